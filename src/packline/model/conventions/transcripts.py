"""Transcripts with `Human:` and `Assistant:`, as in Anthropic's HH-RLHF."""

import re

from packline.model.example import Message

START = "\n\nHuman:"
_SPEAKER = re.compile(r"\n\n(Human|Assistant): ?")


def is_transcript(text: str) -> bool:
    return text.startswith(START)


def turns_of_transcript(text: str) -> list[Message]:
    _, *parts = _SPEAKER.split(text)
    turns = zip(parts[::2], parts[1::2], strict=True)
    return [Message("user" if speaker == "Human" else "assistant", said) for speaker, said in turns]
