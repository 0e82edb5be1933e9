"""Keep a reply that ends with a typed end token, which its source means, from getting a second one."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from packline.chat.templates.base import Rendered
from packline.model.example import Example


def without_ends(chat: Example, ending_of: Callable[[str], str]) -> tuple[Example, str]:
    """Cut the end token off each reply. Returns the chat, and the token that the chat ended with, or ""."""
    messages, end = [], ""
    for message in chat.messages:
        *earlier, last = message.parts or [message.content or ""]
        if end := ending_of(last) if message.role == "assistant" and not message.tool_calls else "":
            last = last.rstrip().removesuffix(end)
            message = (
                replace(message, parts=[*earlier, last]) if message.parts else replace(message, content=last)
            )
        messages.append(message)
    return replace(chat, messages=messages), end


def ended_with(end: str, rendered: Rendered, stops: Iterable[str]) -> Rendered:
    """Put the typed token in place of the template's last stop, if the two differ."""
    at, stop = max((rendered.text.rfind(stop), stop) for stop in stops)
    if stop == end or at < 0:
        return rendered
    text = rendered.text[:at] + end
    return rendered._replace(
        text=text,
        spans=[(start, len(text) if last > at else last) for start, last in rendered.spans],
        ends=[each._replace(position=len(text)) if each.position > at else each for each in rendered.ends],
    )
