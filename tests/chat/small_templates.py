"""Model-written templates, each with one of the habits that real ones have."""


def chatml(content="m.content", end="'<|im_end|>\\n'", before="", prompt=""):
    return (
        f"{before}{{% for m in messages %}}"
        f"{{{{ '<|im_start|>' + m.role + '\\n' }}}}{{{{ {content} }}}}{{{{ {end} }}}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{{{{ '<|im_start|>assistant\\n{prompt}' }}}}{{% endif %}}"
    )


TEMPLATES = {
    "plain": chatml(),
    "trims": chatml("m.content | trim"),
    "strips_newlines": chatml("m.content.lstrip('\\n')"),
    "collapses_blank_lines": chatml("m.content.replace('\\n\\n', '\\n')"),
    "default_system": chatml(
        before="{{ '<|im_start|>system\\nBe kind<|im_end|>\\n' if messages[0].role != 'system' }}"
    ),
    "forgets_reasoning": chatml(
        "m.content if loop.last or m.role != 'assistant' else m.content.split('</think>')[-1]",
        prompt="<think>",
    ),
    "ends_last_turn_differently": chatml(
        end="eos_token if loop.last and m.role == 'assistant' else '<|im_end|>'"
    ),
    "has_a_keyword": chatml("m.content.replace('/quiet', '')"),
    "quotes_tool_results": chatml("m.content | tojson if m.role == 'tool' else m.content"),
    "never_closes_a_turn": (
        "{% for m in messages %}{{ {'assistant': '<s>', 'tool': '<think>'}.get(m.role, '<|im_start|>') }}"
        "{{ m.content }}{% endfor %}{% if add_generation_prompt %}<s>{% endif %}"
    ),
    "cuts_long_contents": chatml("m.content[-600:]"),
    "no_headers": (
        "{{ bos_token }}{% for m in messages %}"
        "{% if m.role == 'assistant' %}{{ ' ' + m.content + eos_token }}"
        "{% else %}{{ '[INST] ' + m.content + ' [/INST]' }}{% endif %}{% endfor %}"
    ),
    "text_headers": (
        "{% for m in messages %}{{ m.role | title }}:{{ m.content }}"
        "{{ eos_token if m.role == 'assistant' else '\\n' }}{% endfor %}"
        "{% if add_generation_prompt %}Assistant:{% endif %}"
    ),
    "joins_replies": (
        "{% for m in messages %}{% set reply = m.role == 'assistant' %}"
        "{% set goes_on = reply and not loop.first and loop.previtem.role == m.role %}"
        "{{ ' ' if goes_on else '<|im_start|>' + m.role + '\\n' }}"
        "{{ m.content }}{{ '<|im_end|>\\n' if not reply or loop.last or loop.nextitem.role != m.role }}"
        "{% endfor %}{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
    ),
    "generation_tags": chatml().replace(
        "{{ m.content }}", "{% generation %}{{ m.content }}{% endgeneration %}"
    ),
}


def with_tools(call="c.function | tojson", content="m.content", tool="t | tojson"):
    """ChatML with definitions first, and calls after a reply's content."""
    calls = f"{{% for c in m.tool_calls %}}[{{{{ {call} }}}}]{{% endfor %}}"
    tools = f"{{% for t in tools or [] %}}{{{{ {tool} }}}}{{% endfor %}}"
    return chatml(content, before=tools).replace(f"{{{{ {content} }}}}", f"{{{{ {content} }}}}{calls}")


# A rule that few contents meet, and that names no string to look for.
HIDDEN_RULE = chatml("('!' if m.content[0] == m.content[1] else '') + m.content")


def reasoning(when, *, thought="'<think>' ~ m.reasoning_content ~ '</think>'", prompt=""):
    """Short turns with tools. A reply's reasoning is printed `when` a condition holds."""
    return (
        "{% set last = namespace(question=-1) %}{% for m in messages %}"
        "{% if m.role == 'user' %}{% set last.question = loop.index0 %}{% endif %}{% endfor %}"
        "{% for t in tools or [] %}{{ t | tojson }}{% endfor %}"
        "{% for m in messages %}{{ '<|im_start|>' ~ m.role[0] ~ '\\n' }}"
        f"{{% if m.reasoning_content and ({when}) %}}{{{{ {thought} }}}}{{% endif %}}{{{{ m.content }}}}"
        "{% for c in m.tool_calls %}[{{ c.function.name }} {{ c.function.arguments | tojson }}]{% endfor %}"
        "<|im_end|>{% endfor %}"
        f"{{{{ '<|im_start|>a\\n{prompt}' if add_generation_prompt }}}}"
    )


TEMPLATES |= {
    "keeps_all_reasoning": reasoning("true"),
    "reasons_since_the_question": reasoning("loop.index0 > last.question"),
    "reasons_in_the_last_reply": reasoning("loop.last"),
}
