"""Model-written chats, as a user would save them. Each text is a word that says whose it is."""


def say(role, content, **other):
    return {"role": role, "content": content, **other}


def call(number, content="", **other):
    function = {"name": "weather", "arguments": {"city": f"Argument{number}", "days": 3}}
    calls = [{"id": f"call{number:05}", "type": "function", "function": function}]
    return say("assistant", content, tool_calls=calls, **other)


def result(number, content=None):
    content = f"Result{number}" if content is None else content
    return say("tool", content, name="weather", tool_call_id=f"call{number:05}")


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "Definition1 茶 <b> & it's",
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "description": "Definition2"},
                    "days": {"type": "integer", "description": "Definition3"},
                },
                "required": ["city"],
            },
        },
    }
]
Q1, Q2 = say("user", "Question1"), say("user", "Question2")
A1, A2 = say("assistant", "Answer1"), say("assistant", "Answer2")
TWO_CALLS = call(1) | {"tool_calls": call(1)["tool_calls"] + call(2)["tool_calls"]}
NO_TEXT_ARGUMENT = call(1)
NO_TEXT_ARGUMENT["tool_calls"][0]["function"]["arguments"] = {"Argument1": 3}
NO_CONTENT = {key: value for key, value in call(1).items() if key != "content"}

_PLAIN = {
    "plain": [Q1, A1],
    "multi_turn": [Q1, A1, Q2, A2],
    "system": [say("system", "System1"), Q1, A1, Q2, A2],
    "parts": [say("user", parts("Question1", "Question2")), say("assistant", parts("Answer1", "Answer2"))],
    "reply_after_reply": [Q1, A1, A2],
    "reply_after_blank": [Q1, say("assistant", "", weight=0), A1],
    "reply_first": [A1, Q1, A2],
}
_WITH_TOOLS = {
    "tools": [Q1, call(1), result(1), A1, Q2, A2],
    "call_without_content": [Q1, NO_CONTENT, result(1), A1],
    "no_text_argument": [Q1, NO_TEXT_ARGUMENT, result(1), A1],
    "call_last": [Q1, call(1)],
    "two_calls": [Q1, TWO_CALLS, result(1), result(2), A1],
    "two_steps": [Q1, call(1), result(1), call(2), result(2), A1],
    "text_and_call": [Q1, call(1, "Answer1"), result(1), A2],
    "call_after_reply": [Q1, A1, call(1), result(1), A2],
    "number_result": [Q1, call(1), result(1, 4242), A1],
    "empty_result": [Q1, call(1), result(1, ""), A1],
}
CHATS = {name: {"messages": messages} for name, messages in _PLAIN.items()} | {
    name: {"messages": messages, "tools": TOOLS} for name, messages in _WITH_TOOLS.items()
}


def thinking(reply, number):
    return reply | {"reasoning_content": f"Thought{number}."}


def in_tags(messages):
    """The same messages, with each reasoning in think tags."""
    return [
        {key: value for key, value in each.items() if key != "reasoning_content"}
        | {"content": f"<think>\n{each['reasoning_content']}\n</think>\n\n{each['content']}"}
        if "reasoning_content" in each
        else each
        for each in messages
    ]


def exchange(number, *, thinks=True, calls=()):
    """A question, a call and a result for each number in `calls`, and the answer."""
    steps = [each for n in calls for each in (thinking(call(n), n) if thinks else call(n), result(n))]
    answer = say("assistant", f"Answer{number}")
    return [say("user", f"Question{number}"), *steps, thinking(answer, number) if thinks else answer]


REASONED = {
    "one": {"messages": exchange(1)},
    "three": {"messages": [say("system", "System1"), *exchange(1), *exchange(2), *exchange(3)]},
    "mixed": {
        "messages": [*exchange(1), *exchange(2, thinks=False), *exchange(3), *exchange(4, thinks=False)]
    },
    "trace": {"messages": exchange(1, calls=[2, 3]), "tools": TOOLS},
    "two_traces": {
        "messages": [
            *exchange(1, calls=[2, 3]),
            *exchange(4, thinks=False, calls=[5]),
            *exchange(6, calls=[7]),
        ],
        "tools": TOOLS,
    },
    "long_trace": {"messages": [*exchange(1), *exchange(2, calls=range(10, 21))], "tools": TOOLS},
}
