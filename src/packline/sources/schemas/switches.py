"""Read the switches that say what is trained: on a record, a reply or a part, or as a list beside a chat."""

from typing import Any

from msgspec.structs import replace

from packline.errors import Rejected
from packline.model.conventions.keys import SWITCHES
from packline.model.example import Message
from packline.model.reasons import BAD_SWITCH, SWITCHED_OFF
from packline.sources.schemas.fields import Fields
from packline.sources.schemas.shapes import structure_in

_NAMES = frozenset(SWITCHES)
_IN_CELLS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


def as_flag(value: Any) -> bool | None:
    """What a record's true, false, 1 or 0 says, also as the text of a CSV cell. None for any other value."""
    return _IN_CELLS.get(str(value).strip().lower()) if type(value) in (str, bool, int, float) else None


def take_switch(holder: Fields, place: str, *, counts: bool = True) -> bool:
    """Whether a message or a part is switched on. A switch that does not count is taken but not checked."""
    if _NAMES.isdisjoint(holder.values):
        return True
    switches = {key: holder.take(key) for key in SWITCHES if key in holder}
    values = list(switches.values())
    if counts and any(value not in (0, 1) or value != values[0] for value in values):
        raise _bad(" and ".join(f"{key}: {value!r:.40}" for key, value in switches.items()), place)
    return not counts or all(values)


def require_switched_on(record: Fields) -> None:
    """Filter a record whose own switch is off. Any value other than on and off is left unused."""
    for key in () if _NAMES.isdisjoint(record.values) else SWITCHES:
        if (is_on := as_flag(record.get(key))) is None:
            continue
        if not is_on:
            raise Rejected(SWITCHED_OFF, f"{record.path_of(key)!r} is {record.get(key)}.", field=key)
        record.take(key)


def with_listed_switches(messages: list[Message], record: Fields) -> list[Message]:
    """Apply each list of switches beside a chat. Such a list has one for each message, or for each reply."""
    for key in () if _NAMES.isdisjoint(record.values) else SWITCHES:
        if type(values := structure_in(record.get(key))) is not list or not values:
            continue
        record.take(key)
        replies = [n for n, message in enumerate(messages) if message.role == "assistant"]
        if len(values) not in (len(messages), len(replies)):
            problem = (
                f"{record.path_of(key)!r} has {len(values):,} switches, but the chat has {len(messages):,} "
                f"messages, of which {len(replies):,} are replies."
            )
            raise Rejected(BAD_SWITCH, problem, "Give one for each message, or for each reply.", field=key)
        messages = list(messages)
        for count, n in enumerate(replies):
            if (value := values[n if len(values) == len(messages) else count]) not in (0, 1):
                raise _bad(f"{value!r:.40} for message {n + 1}", repr(record.path_of(key)))
            if not value:
                messages[n] = replace(messages[n], switched_off=True)
    return messages


def _bad(shown: str, place: str) -> Rejected:
    return Rejected(
        BAD_SWITCH, f"There is {shown} in {place}. A reply is trained or not, so give 1, 0, true or false."
    )
