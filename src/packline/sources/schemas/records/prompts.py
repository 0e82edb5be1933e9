"""Find a record's prompt and completion under their usual names, including Alpaca's."""

from packline.errors import Rejected
from packline.model.conventions.keys import COMPLETIONS, INPUTS, INSTRUCTIONS, PROMPTS, keys_of
from packline.model.example import Message
from packline.model.reasons import NO_SCHEMA
from packline.sources.json_parsing import as_json
from packline.sources.schemas.base import unsupported
from packline.sources.schemas.fields import Fields
from packline.sources.schemas.records.chats import as_text, repeats, turns_under
from packline.sources.schemas.shapes import messages_in


def completion_key(record: Fields) -> str | None:
    if record.get("output") and record.get("instruction") and not record.get("completion"):
        return "output"
    return _one_of(COMPLETIONS, record, "completion")


def take_prompt(record: Fields) -> list[Message]:
    """The messages before a completion or a pair's sides. If `messages` is set, `prompt` must repeat them."""
    if record.get("messages"):
        messages = turns_under(record, "messages", "user")
        if record.get("prompt") and not repeats(turns_under(record, "prompt", "user"), messages):
            raise unsupported("both 'messages' and another 'prompt'")
        return messages
    # In a record with all of Alpaca's keys, `prompt` only repeats them inside some template.
    is_alpaca = record.get("instruction") and completion_key(record) == "output"
    if is_alpaca and str(record.get("instruction")).strip() in str(record.get("prompt")):
        record.set_aside("prompt")
    has_lead = any(record.get(name) not in (None, "") for name in INSTRUCTIONS)
    names = tuple(name for name in PROMPTS if name != "input" or not (has_lead or record.get(name) == ""))
    if (key := "instruction" if is_alpaca else _one_of(names, record, "prompt")) is None:
        return []
    start = as_text(record.take(key))
    record.values[key] = start = messages_in(start) or start
    if type(start) is not str:
        return turns_under(record, key, "user")
    if key != "input" and type(data := record.get("input")) in (list, dict, bool) and data not in ([], {}):
        record.values["input"] = as_json(data)
    more = {name: text for name in INPUTS if name != key and type(text := as_text(record.get(name))) is str}
    for name in more:
        record.take(name)
    # A key that is named `prompt` may hold its input already.
    more = {name: text for name, text in more.items() if text and not (key == "prompt" and text in start)}
    record.reading.question = list(map(record.path_of, [key, *more]))
    return [Message("user", "\n".join([start, *more.values()]))]


def _one_of(names: tuple[str, ...], record: Fields, field: str) -> str | None:
    """Find the key that holds a field. packline's own name wins. Two aliases that disagree are rejected."""
    present = [name for name in names if name in record]
    filled = [name for name in present if record.get(name) != ""] or present
    rivals = [name for name in filled if record.get(name) != record.get(filled[0])]
    if rivals and filled[0] != field:
        problem = (
            f"Either '{filled[0]}' or '{rivals[0]}' could be the {field}, among {keys_of(record.values)}."
        )
        raise Rejected(NO_SCHEMA, problem)
    return next(iter(filled), None)
