"""Read what two tasks need: a labelled reply for `kto`, and a prompt with its ground truth for `rl`."""

from msgspec.structs import replace

from packline.errors import Rejected, escaped
from packline.model.conventions.keys import TRUTHS, VERDICTS, is_missing, value_at
from packline.model.example import Example, Kind
from packline.model.reasons import NO_PROMPT
from packline.sources.json_parsing import as_json
from packline.sources.schemas.fields import Fields
from packline.sources.schemas.records.chats import chat_example, with_history
from packline.sources.schemas.records.prompts import take_prompt
from packline.sources.schemas.shapes import ends_on_reply, structure_in
from packline.sources.schemas.switches import as_flag


def labelled(example: Example, record: Fields) -> Example:
    """Give a chat its record's label. The replies that the label is not about become context."""
    if example.kind != Kind.CHAT:
        what = "a preference pair" if example.kind == Kind.PAIR else "a text"
        raise Rejected("bad_label", f"The record is {what}, and task: kto needs one labelled reply.")
    given = (
        [record.take(key) for key in VERDICTS if key in record] if example.label is None else [example.label]
    )
    if not given:
        problem = "The record has no 'label' or 'kto_tag'."
        raise Rejected("bad_label", problem, "Name the label's column in the source's columns, as `label`.")
    flags = set(map(as_flag, given))
    if None in flags or len(flags) > 1:
        shown = " and ".join(f"{each!r:.40}" for each in given)
        raise Rejected(
            "bad_label", f"The label is {shown}.", "Give true or 1 for a good reply, and else false or 0."
        )

    roles = example.roles
    # Beside a whole chat, a label is about the last reply. Beside a completion, it is about all of that.
    marks = ("assistant",) if ends_on_reply(record.get("messages")) else ("user",)
    first = max((n for n, role in enumerate(roles) if role in marks), default=0)
    messages = [
        replace(each, switched_off=True) if n < first and each.role == "assistant" else each
        for n, each in enumerate(example.messages)
    ]
    return replace(example, messages=messages, label=float(True in flags))


def read_prompt(record: Fields) -> Example:
    if not (messages := take_prompt(record)):
        raise record.missing("a prompt, such as 'prompt', 'question' or 'messages'")
    example = as_prompt(chat_example(with_history(messages, record), record))
    values = record.values | {"reward_model": structure_in(record.get("reward_model"))}
    truths = (each for name in TRUTHS if not is_missing(each := value_at(values, name)) and each != "")
    return (
        example if (truth := next(truths, None)) is None else replace(example, truth=escaped(as_json(truth)))
    )


def as_prompt(example: Example) -> Example:
    """The chat without the replies at its end. The last one's calls or text are the ground truth."""
    messages, last = list(example.messages), example.messages[-1]
    if not last.role:
        raise Rejected(NO_PROMPT, "The record is a text, and task: rl needs a prompt.")
    while messages[-1].role == "assistant":
        messages.pop()
    said = as_json([call.as_dict() for call in last.tool_calls]) if last.tool_calls else last.text
    truth = escaped(as_json(said)) if last.role == "assistant" and said else None
    return replace(example, messages=messages, dispreferred=None, label=None, is_prompt=True, truth=truth)
