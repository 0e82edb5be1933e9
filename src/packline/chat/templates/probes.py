"""Small chats that show a template's habits. Each text is a word that the template itself won't hold."""

from typing import Any

from packline.chat.templates.base import RARE, Message


def word(number: int) -> str:
    return f"{RARE}p{number}z"


def say(role: str, number: int) -> Message:
    return {"role": role, "content": word(number)}


SYSTEM = say("system", 0)
QUESTION, REPLY = say("user", 1), say("assistant", 2)
EXCHANGES = [QUESTION, REPLY, say("user", 3), say("assistant", 4)]

TOOLS: list[dict[str, Any]] = [
    {
        "type": "function",
        "function": {
            "name": "look",
            "description": "Looks.",
            "parameters": {
                "type": "object",
                "properties": {"at": {"type": "string", "description": "Where."}},
                "required": ["at"],
            },
        },
    }
]
_CALL_ID = "abc123xyz"  # Mistral's templates want nine characters
CALL: Message = {
    "role": "assistant",
    "content": "",
    "tool_calls": [
        {"id": _CALL_ID, "type": "function", "function": {"name": "look", "arguments": {"at": word(5)}}}
    ],
}
RESULT = say("tool", 6) | {"name": "look", "tool_call_id": _CALL_ID}
