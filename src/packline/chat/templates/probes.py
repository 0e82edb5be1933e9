"""Small chats that reveal how a template behaves. Each text is a word that no template contains."""

import json
from typing import Any

from packline.chat.templates.base import RARE
from packline.model.example import Example, Message, ToolCall


def word(number: int) -> str:
    return f"{RARE}p{number}z"


def say(role: str, number: int) -> Message:
    return Message(role, word(number))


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
CALL = Message("assistant", tool_calls=[ToolCall("look", {"at": word(5)}, _CALL_ID)])
RESULT = Message("tool", word(6), other_keys={"name": "look", "tool_call_id": _CALL_ID})


PLAIN_CHAT = Example([Message("user", "Question"), Message("assistant", "Answer")])


TOOL_CHAT = Example([QUESTION, CALL, RESULT, say("assistant", 4)], tools=json.dumps(TOOLS))
