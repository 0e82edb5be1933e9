"""Templates with rules on a message's content. The rules and contents are model-written."""

import random
import re

import numpy as np
import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from packline import RecipeError
from packline.chat.encoder import Encoder
from packline.chat.settings import Settings
from packline.chat.templates.dialect import as_dict
from tests.chat.pictures import encoder_for, filled_in, picture, spellings
from tests.chat.small_templates import chatml
from tests.support import encode, turns
from tests.tokenizers.samples import LAYOUTS

U, A, S = "user", "assistant", "system"

# Each condition on the content `c`, with a content that meets it. "Plain words here" meets none.
CONDITIONS = {
    "'/no_think' in c|lower": "Be quick /NO_THINK",
    "'/no_think' in c.lower()": "Be quick /NO_THINK",
    "500 < c|length < 2000": "w" * 501,
    "c|length == 490": "w" * 490,
    "c|length < 3": "ok",
    "c.count('```') >= 2": "```py\nx\n```",
    "c.startswith('{') and c.endswith('}')": '{"a": 1}',
    "c.endswith(('?', '!'))": "Really?",
    "c[-1] == '?'": "Really?",
    "c[:4] == 'SUDO'": "SUDO now",
    "c[0] == c[1] == 'o'": "oo",
    "c == 'ping'": "ping",
    "c in ['ping', 'pong']": "pong",
    "c in 'a ping b'": "ping",
    "c is eq('ping')": "ping",
    "c is upper": "LOUD",
    "c.isdigit()": "42",
    "c|int(-1) > 7": "42",
    "c|wordcount > 9": "a b c d e f g h i j",
    "c.split()|last == 'stop'": "Now stop",
    "c.splitlines()|length > 2": "a\nb\nc",
    "c.split('0')[0]|length == 2": "A10",
    "c.find('x') == 3": "abcx",
    "c < 'A'": "1 thing",
    "{'ping': true}.get(c)": "ping",
    "{'ping': true}[c]": "ping",
    "'ab' in 'a' ~ c": "bc",
    "'ab' in c ~ 'b'": "ca",
    "'<a>' in '<' ~ c ~ '>'": "a",
    "'aa' in c ~ c": "aba",
    "'\\\\n' in c|tojson": "a\nb",
    "'\\\\n' in [c]|string": "a\nb",
    "'\\\\n' in '%r' % c": "a\nb",
    "'\\\\n' in '{!r}'.format(c)": "a\nb",
    "'&lt;' in c|e": "1 < 2",
    "'&lt;' in (''|safe) + c": "1 < 2",
    "c|select('eq', '#')|list": "a # b",
    "[c]|map('upper')|first == 'PING'": "ping",
    "[c]|map(attribute='0')|first == '#'": "# Title",
    "[{'c': c}]|selectattr('c', 'in', ['ping'])|list": "ping",
    "(c|attr('startswith'))('#')": "# Title",
    "c.strip('*') != c": "**bold**",
}
# The same for rules that take statements. Each sets `ns.hit`.
STATEMENTS = {
    "{% for letter in c %}{% if letter == '#' %}{% set ns.hit = true %}{% endif %}{% endfor %}": "a # b",
    "{% set f = c.startswith %}{% set ns.hit = f('#') %}": "# Title",
    "{% set n = c|length %}{% set ns.hit = n == 2 %}": "ok",
    "{% set t %}[{{ c }}]{% endset %}{% set ns.hit = t.endswith('?]') %}": "Really?",
    "{% set t | upper %}{{ c }}{% endset %}{% set ns.hit = 'PING' in t %}": "a ping",
    "{% macro it(x) %}{{ x }}{% endmacro %}{% set ns.hit = it(c).endswith('?') %}": "Really?",
    "{% set t %}{% autoescape true %}{{ c }}{% endautoescape %}{% endset %}{% set ns.hit = '&' in t %}": "<",
}
RULES = {f"{{% set ns.hit = {each} %}}": content for each, content in CONDITIONS.items()} | STATEMENTS


def template_with(rule, printed="c", role=U, effect="'Note: ' if ns.hit"):
    return (
        chatml(printed, prompt="")
        .replace(
            "{% for m in messages %}",
            "{% for m in messages %}{% set c = m.content %}{% set ns = namespace(hit=false) %}"
            f"{{% if m.role == '{role}' %}}{rule}{{% endif %}}",
        )
        .replace(f"{{{{ {printed} }}}}", f"{{{{ {effect} }}}}{{{{ {printed} }}}}")
    )


def texts_of(encoded):
    spelling = spellings("byte_level")
    pieces = np.split(encoded.ids, np.cumsum(encoded.lengths)[:-1])
    return [b"".join(spelling[n] for n in ids).decode() for ids in pieces]


def by_jinja(template, chats):
    compiled = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(template)
    return [compiled.render(messages=list(map(as_dict, chat.messages))) for chat in chats]


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_that_one_chat_of_many_meets_is_followed(rule):
    template = template_with(rule)
    chats = [turns((U, A), [question, "Yes"]) for question in ["Plain words here", RULES[rule], "Plain too"]]

    encoded = encode(encoder_for(template), chats)

    assert not encoded.rejected
    assert texts_of(encoded) == by_jinja(template, chats)
    assert ["Note: " in text for text in texts_of(encoded)] == [False, True, False]
    assert b"".join(spellings("byte_level")[n] for n in encoded.ids[encoded.trained]) == b"Yes<|im_end|>" * 3


@pytest.mark.parametrize(
    "condition",
    [
        "'/no_think' in c|lower",
        "500 < c|length < 2000",
        "c.count('```') >= 2",
        "c.startswith('{') and c.endswith('}')",
    ],
)
def test_chats_that_a_rule_leaves_alone_are_still_filled_in(condition):
    encoder = encoder_for(template_with(f"{{% set ns.hit = {condition} %}}"))
    chats = [turns((U, A), [question, "Yes"]) for question in ["Plain", CONDITIONS[condition], "More Words"]]

    assert filled_in(encoder, chats) == 2


@pytest.mark.parametrize(
    ("printed", "content", "shown"),
    [
        ("c + ('' if c.endswith('/nothink') else '/nothink')", "Hi /nothink", "Hi /nothink"),
        ("c.removesuffix('/nothink')", "Hi /nothink", "Hi "),
        ("c.split('/nothink')[0]", "Hi /nothink", "Hi "),
        ("c.partition('/nothink')[0]", "Hi /nothink", "Hi "),
        ("c.replace('/nothink', '')|trim", "Hi /nothink", "Hi"),
        ("c[:-1] if c[-1] == '.' else c", "Hi.", "Hi"),
        ("c.rstrip('.!')", "Hi!!", "Hi"),
        ("c|upper if c.endswith('!') else c", "Hi!", "HI!"),
        ("c[:20]", "Hi there", "Hi there"),
    ],
)
def test_a_rule_on_how_a_message_ends_rejects_no_chat(printed, content, shown):
    template = template_with("", f"({printed}) if m.role == 'user' or 'nothink' in c else c")

    assert picture(turns((U, A), [content, "Yes"]), template) == (
        f"<|im_start|>user\n{shown}<|im_end|>\n<|im_start|>assistant\n«Yes<|im_end|>»\n"
    )


@pytest.mark.parametrize("printed", ["c[:40]", "c[-40:]"])
def test_a_template_that_cuts_a_long_message_rejects_the_chat(printed):
    assert picture(
        turns((U, A), ["word " * 50 + "end", "Yes"]), chatml(printed.replace("c", "m.content"))
    ) == ("template_dropped")


def test_a_generation_prompt_that_depends_on_how_the_question_ends_is_not_trained():
    template = chatml("('<think></think>' if m.role == 'assistant' else '') + m.content").replace(
        "{% endif %}", "{{ '<think></think>' if messages[-1].content.endswith('/nothink') }}{% endif %}"
    )

    assert "\n«<think></think>Yes" in picture(turns((U, A), ["Hi", "Yes"]), template)
    assert "\n<think></think>«Yes" in picture(turns((U, A), ["Hi /nothink", "Yes"]), template)


def test_a_reply_that_begins_as_the_generation_prompt_ends_is_masked_alike_on_both_paths():
    template = chatml(prompt="Answer:")
    chats = [turns((U, A), ["Q", reply]) for reply in ("Four", "Answer: four")]

    fast, plain = (encode(encoder_for(template), chats, fill=fill) for fill in (True, False))

    assert fast.trained.tolist() == plain.trained.tolist()
    assert picture(chats[1], template).endswith("Answer:« four<|im_end|>»\n")


def test_a_rule_that_compares_two_messages_is_followed():
    template = chatml("('Again: ' if loop.index0 and m.content == loop.previtem.content else '') + m.content")
    chats = [turns((U, A), ["Hi", reply]) for reply in ("Hello", "Hi")]

    assert texts_of(encode(encoder_for(template), chats)) == by_jinja(template, chats)


def test_a_rule_that_fails_on_one_content_rejects_just_that_chat():
    template = template_with("{% set unused = 1 // (c|length - 2) %}")

    encoded = encode(
        encoder_for(template), [turns((U, A), [question, "Yes"]) for question in ("Plain", "ok")]
    )

    assert {n: error.reason for n, error in encoded.rejected.items()} == {1: "template_refused"}


BITS = [
    "a",
    "b",
    "B",
    "ab",
    " ",
    "\n",
    "#",
    "{",
    "}",
    "```",
    "?",
    ".",
    "1",
    "é",
    '"',
    "<",
    "/x",
    ":",
    "<think>",
]


def random_text(rng, depth=2):
    """An expression for a text that is made from the content `c`."""
    if not depth or rng.random() < 0.35:
        return rng.choice(["c", "c", "c", "messages[0].content", "messages[-1]['content']"])
    inner, word, other = random_text(rng, depth - 1), repr(rng.choice(BITS)), repr(rng.choice(["", *BITS]))
    return rng.choice(
        [
            *[f"({inner}|{name})" for name in ("trim", "lower", "upper", "string", "capitalize", "tojson")],
            *[f"{inner}.{name}({word})" for name in ("strip", "rstrip", "removeprefix", "removesuffix")],
            *[f"{inner}.{name}({word})[{rng.choice([0, -1])}]" for name in ("split", "rpartition")],
            f"{inner}.replace({word}, {other})",
            f"({inner}|replace({word}, {other}))",
            f"{inner}[{rng.choice(['1:', ':-1', ':70', '-70:', '::-1'])}]",
            f"({word} ~ {inner})",
            f"({inner} + {word})",
            f"({inner} ~ {other} ~ {random_text(rng, 0)})",
            f"([{inner}, {word}]|join({other}))",
            f"(messages|map(attribute='content')|join({other}))",
        ]
    )


def random_condition(rng):
    text, word = random_text(rng), repr("".join(rng.choices(BITS, k=rng.choice([1, 1, 2]))))
    compare = rng.choice(["<", "<=", "==", "!=", ">", ">="])
    return rng.choice(
        [
            f"{word} in {text}",
            f"{word} not in {text}",
            f"{text}.startswith({word})",
            f"{text}.endswith({word})",
            f"{text}.count({word}) {compare} {rng.randrange(3)}",
            f"{text}|length {compare} {rng.randrange(6)}",
            f"{rng.randrange(4)} < {text}|length < {rng.randrange(4, 9)}",
            f"{text}.split({word})|length {compare} 2",
            f"{text} {compare} {word}",
            f"{text} in [{word}, '']",
            f"{word} in {{ {text}: 1 }}",
            f"{text} == {random_text(rng, 1)}",
            text,
        ]
    )


def random_template(rng):
    effect = rng.choice(
        [
            "'Note: ' if ns.hit",
            "'<think>' if ns.hit",
            "raise_exception('No') if ns.hit and loop.index0 > 1",
            "''",
        ]
    )
    printed = rng.choice(["c", "c|trim", f"{random_text(rng)} if ns.hit else c"])
    rule = f"{{% set ns.hit = {random_condition(rng)} %}}"
    template = template_with(rule, printed, rng.choice([U, A]), effect)
    if rng.random() < 0.3:
        in_prompt = random_condition(rng)
        template = re.sub(
            "{% endif %}$",
            lambda end: (
                f"{{% set c = messages[-1].content %}}{{{{ {rng.choice(BITS)!r} if {in_prompt} }}}}{end[0]}"
            ),
            template,
        )
    return template


def compare_paths(seed):
    """How many chats were filled in, and how many were kept after a real rendering."""
    rng = random.Random(seed)
    template = random_template(rng)
    try:
        encoder = Encoder(LAYOUTS["byte_level"](), Settings(template))
    except RecipeError:
        return 0, 0
    bits = (
        ["word"] * 6
        + rng.sample(BITS, 5)
        + [each for each in BITS if repr(each)[1:-1] in template and len(each) > 1]
    )
    chats = [
        turns(roles, ["".join(rng.choices(bits, k=rng.choice([1, 1, 2, 3, 25]))) for _ in roles])
        for roles in rng.choices([(U, A), (U, A), (S, U, A, U, A)], k=24)
    ]

    fast, plain = encode(encoder, chats), encode(encoder, chats, fill=False)

    assert (repr(fast.rejected), fast.warnings) == (repr(plain.rejected), plain.warnings), template
    assert [part.tolist() for part in fast[:3]] == [part.tolist() for part in plain[:3]], template
    filled = filled_in(encoder, chats)
    return filled, len(fast.lengths) - filled


@pytest.mark.parametrize("first_seed", [0, 40])
def test_the_fast_path_equals_real_rendering_under_random_rules(first_seed):
    filled, rendered = np.sum([compare_paths(seed) for seed in range(first_seed, first_seed + 40)], axis=0)

    assert min(filled, rendered) > 150  # both paths were really taken
