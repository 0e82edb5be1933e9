"""One model-written conversation, with reasoning and two calls, as each format saves it."""

import json

SYSTEM, QUESTION, THOUGHT = "Be brief.", "When is high tide at Hull and Leith?", "I should look up both."
ANSWER, LAST_THOUGHT, PORTS, TIMES = (
    "At two and at three.",
    "Both are in.",
    ["Hull", "Leith"],
    ["14:00", "15:00"],
)
IDS = ["call00001", "call00002"]
SCHEMA = {
    "type": "object",
    "properties": {"port": {"type": "string", "description": "Where."}},
    "required": ["port"],
}
NAMED = {"name": "tide", "description": "Time of high tide"}
FUNCTION = NAMED | {"parameters": SCHEMA}
CALLS = [{"name": "tide", "arguments": {"port": port}} for port in PORTS]
BY_ID = list(zip(IDS, CALLS, TIMES, strict=True))


def text(said, kind="text", key="text"):
    return {"type": kind, key: said}


def say(role, content, **other):
    return {"role": role, "content": content, **other}


OPENAI = {
    "tools": [{"type": "function", "function": FUNCTION}],
    "messages": [
        say("system", SYSTEM),
        say("user", QUESTION),
        say(
            "assistant",
            None,
            reasoning_content=THOUGHT,
            tool_calls=[{"id": key, "type": "function", "function": call} for key, call, _ in BY_ID],
        ),
        *(say("tool", time, tool_call_id=key) for key, _, time in BY_ID),
        say("assistant", ANSWER, reasoning_content=LAST_THOUGHT),
    ],
}
_REQUEST = OPENAI | {"model": "m", "tool_choice": "auto", "messages": OPENAI["messages"][:-1]}
_RESPONSE = {
    "id": "r1",
    "choices": [{"index": 0, "finish_reason": "stop", "message": OPENAI["messages"][-1] | {"refusal": None}}],
    "usage": {"total_tokens": 9},
}

ANTHROPIC = {
    "system": [text(SYSTEM) | {"cache_control": {"type": "ephemeral"}}],
    "tools": [NAMED | {"input_schema": SCHEMA}],
    "thinking": {"type": "enabled", "budget_tokens": 1024},
    "messages": [
        say("user", [text(QUESTION)]),
        say(
            "assistant",
            [
                text(THOUGHT, "thinking", "thinking") | {"signature": "c2ln"},
                text("SECRET", "redacted_thinking", "data"),
                *(
                    {"type": "tool_use", "id": key, "name": "tide", "input": call["arguments"]}
                    for key, call, _ in BY_ID
                ),
            ],
        ),
        say(
            "user",
            [
                {"type": "tool_result", "tool_use_id": key, "content": [text(time)], "is_error": False}
                for key, _, time in BY_ID
            ],
        ),
        say("assistant", [text(LAST_THOUGHT, "thinking", "thinking"), text(ANSWER)]),
    ],
}


def _reasoning_item(thought):
    summary = [text("SECRET summary of what the model was thinking", "summary_text")]
    return {
        "type": "reasoning",
        "id": "rs",
        "summary": summary,
        "encrypted_content": "SECRET",
        "content": [text(thought, "reasoning_text")],
    }


RESPONSES = {
    "instructions": SYSTEM,
    "tools": [{"type": "function", **FUNCTION, "strict": False}],
    "reasoning": {"effort": "low"},
    "input": [
        say("user", [text(QUESTION, "input_text")], type="message"),
        _reasoning_item(THOUGHT),
        *(
            {
                "type": "function_call",
                "id": "fc",
                "call_id": key,
                "name": "tide",
                "arguments": json.dumps(call["arguments"]),
            }
            for key, call, _ in BY_ID
        ),
        *({"type": "function_call_output", "call_id": key, "output": time} for key, _, time in BY_ID),
    ],
    "output": [
        _reasoning_item(LAST_THOUGHT),
        _reasoning_item("") | {"content": None},
        say(
            "assistant",
            [text(ANSWER, "output_text") | {"annotations": []}],
            type="message",
            status="completed",
        ),
    ],
}

_GEMINI_SCHEMA = json.loads(
    json.dumps(SCHEMA).replace('"object"', '"OBJECT"').replace('"string"', '"STRING"')
)
GEMINI = {
    "systemInstruction": {"parts": [{"text": SYSTEM}]},
    "tools": [{"functionDeclarations": [NAMED | {"parameters": _GEMINI_SCHEMA | {"enum": None}}]}],
    "generationConfig": {"temperature": 0.2},
    "contents": [
        {"role": "user", "parts": [{"text": QUESTION}]},
        {
            "role": "model",
            "parts": [
                {"text": THOUGHT, "thought": True},
                *(
                    {
                        "functionCall": {"name": "tide", "args": call["arguments"]},
                        "thoughtSignature": "SECRET",
                    }
                    for call in CALLS
                ),
            ],
        },
        {
            "role": "user",
            "parts": [{"functionResponse": {"name": "tide", "response": {"output": time}}} for time in TIMES],
        },
        {"role": "model", "parts": [{"text": LAST_THOUGHT, "thought": True}, {"text": ANSWER}]},
    ],
}

BEDROCK = {
    "schemaVersion": "bedrock-conversation-2024",
    "system": [{"text": SYSTEM}, {"cachePoint": {"type": "default"}}],
    "toolConfig": {
        "tools": [{"toolSpec": NAMED | {"inputSchema": {"json": SCHEMA}}}],
        "toolChoice": {"auto": {}},
    },
    "messages": [
        say("user", [{"text": QUESTION}]),
        say(
            "assistant",
            [
                {"reasoningContent": {"reasoningText": {"text": THOUGHT, "signature": "c2ln"}}},
                {"reasoningContent": {"redactedContent": "SECRET"}},
                *(
                    {"toolUse": {"toolUseId": key, "name": "tide", "input": call["arguments"]}}
                    for key, call, _ in BY_ID
                ),
            ],
        ),
        say(
            "user",
            [
                {"toolResult": {"toolUseId": key, "status": "success", "content": [{"text": time}]}}
                for key, _, time in BY_ID
            ],
        ),
        say("assistant", [{"reasoningContent": {"reasoningText": {"text": LAST_THOUGHT}}}, {"text": ANSWER}]),
    ],
}

ATIF = {
    "schema_version": "ATIF-v1.7",
    "agent": {"name": "tides", "version": "1", "tool_definitions": OPENAI["tools"]},
    "steps": [
        {"step_id": 1, "source": "system", "message": SYSTEM},
        {"step_id": 2, "source": "user", "message": QUESTION},
        {
            "step_id": 3,
            "source": "agent",
            "message": "",
            "reasoning_content": THOUGHT,
            "tool_calls": [
                {"tool_call_id": key, "function_name": "tide", "arguments": call["arguments"]}
                for key, call, _ in BY_ID
            ],
            "observation": {"results": [{"source_call_id": key, "content": time} for key, _, time in BY_ID]},
            "metrics": {"prompt_tokens": 9},
        },
        {"step_id": 4, "source": "agent", "message": ANSWER, "reasoning_content": LAST_THOUGHT},
    ],
}

_START = OPENAI["messages"][:2]
FORMS = {
    "openai": OPENAI,
    "logged completion": _REQUEST | _RESPONSE,
    "request and response": {"request": _REQUEST, "response": _RESPONSE},
    "request and response as text": {"request": json.dumps(_REQUEST), "response": json.dumps(_RESPONSE)},
    "batch": {"custom_id": "a", "body": _REQUEST, "response": {"status_code": 200, "body": _RESPONSE}},
    "anthropic": ANTHROPIC,
    "logged anthropic": {
        "request": ANTHROPIC | {"messages": ANTHROPIC["messages"][:-1]},
        "response": ANTHROPIC["messages"][-1] | {"type": "message", "stop_reason": "end_turn"},
    },
    "responses": RESPONSES,
    "responses in one list": RESPONSES | {"input": RESPONSES["input"] + RESPONSES["output"], "output": None},
    "gemini": GEMINI,
    "logged gemini": {
        "request": GEMINI | {"contents": GEMINI["contents"][:-1]},
        "response": {"candidates": [{"content": GEMINI["contents"][-1], "finishReason": "STOP"}]},
    },
    "bedrock": BEDROCK,
    "logged bedrock": BEDROCK
    | {"messages": BEDROCK["messages"][:-1], "output": {"message": BEDROCK["messages"][-1]}},
    "atif": ATIF,
    "swift": {
        "tools": json.dumps([FUNCTION]),
        "messages": [
            *_START,
            say("assistant", "", reasoning_content=THOUGHT),
            *(say("tool_call", json.dumps(call)) for call in CALLS),
            *(say("tool_response", time) for time in TIMES),
            OPENAI["messages"][-1],
        ],
    },
    "llama-factory": {
        "tools": json.dumps([FUNCTION]),
        "messages": [
            *(say(each["role"], [text(each["content"], key="value")], loss_weight=0.0) for each in _START),
            say(
                "assistant",
                [
                    text(THOUGHT, "reasoning", "value"),
                    *(text(json.dumps(call), "tool_call", "value") for call in CALLS),
                ],
            ),
            *(say("tool", [text(time, key="value")]) for time in TIMES),
            say(
                "assistant",
                [text(LAST_THOUGHT, "reasoning", "value"), text(ANSWER, key="value")],
                loss_weight=1.0,
            ),
        ],
    },
    "cohere": {
        "preamble": SYSTEM,
        "tools": [
            NAMED
            | {"parameter_definitions": {"port": {"type": "str", "description": "Where.", "required": True}}}
        ],
        "messages": [
            say("User", QUESTION),
            {
                "role": "Chatbot",
                "tool_plan": THOUGHT,
                "tool_calls": [{"name": "tide", "parameters": call["arguments"]} for call in CALLS],
            },
            *(say("tool", [{"type": "document", "document": {"data": time}}]) for time in TIMES),
            say("Chatbot", [text(LAST_THOUGHT, "thinking", "thinking"), text(ANSWER)]),
        ],
    },
    "harmony": {
        "tools": OPENAI["tools"],
        "messages": [
            *_START,
            say("assistant", THOUGHT, channel="analysis"),
            *(
                say(
                    "assistant",
                    json.dumps(call["arguments"]),
                    channel="commentary",
                    recipient="functions.tide",
                )
                for call in CALLS
            ),
            *(say("tool", time) for time in TIMES),
            say("assistant", LAST_THOUGHT, channel="analysis"),
            say("assistant", ANSWER, channel="final"),
        ],
    },
}

# Its tags are undone only once the template is known.
HERMES = {
    "conversations": [
        {
            "from": "system",
            "value": f"{SYSTEM}\nYou are a function calling AI model. You are provided with function "
            f"signatures within <tools></tools> XML tags.\n<tools>\n{json.dumps(OPENAI['tools'])}\n</tools>\n"
            "For each function call return a json object within <tool_call></tool_call> XML tags as "
            "follows:\n<tool_call>\n{…}\n</tool_call>",
        },
        {"from": "human", "value": QUESTION},
        {
            "from": "gpt",
            "value": "".join(f"<tool_call>\n{json.dumps(call)}\n</tool_call>\n" for call in CALLS),
            "thinking": THOUGHT,
        },
        {"from": "tool", "value": "".join(f"<tool_response>\n{time}\n</tool_response>\n" for time in TIMES)},
        {"from": "gpt", "value": ANSWER, "thinking": LAST_THOUGHT},
    ]
}
