"""The fast path for plain records: a simple chat, a text, or a prompt and its completion. Most are plain.

`plan` works out from one record what each key is for. JSON is then parsed straight into Arrow columns
(`json_columns`), and a table's columns are used as they are (`table_columns`). Checks run on whole columns.

The fast path may filter a record, but never rejects one. It leaves any doubtful record to `RecordReader`.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from packline.errors import Rejected
from packline.model.conventions.keys import ABSENT, value_at
from packline.model.example import Kind
from packline.model.example_batch import HAS_TEXT, WHITESPACE, plain_batch
from packline.model.reasons import WHERE
from packline.model.values.arrays import Ints, offsets_of, sums
from packline.model.values.flags import flags_of, matching
from packline.sources.fast_path.json_columns import json_columns
from packline.sources.fast_path.plan import PLAIN_ROLES, KeyPlan, PlainColumns, plan_for
from packline.sources.fast_path.table_columns import table_columns
from packline.sources.files.chunks import Chunk, JsonChunk
from packline.sources.rules import RecordReader, id_as_json
from packline.sources.schemas.contents.messages import MAX_MESSAGES
from packline.sources.schemas.unused import Beside, suspects
from packline.sources.split_names import split_of_value

_ROLE_NAMES, _ROLES = zip(*PLAIN_ROLES.items(), strict=True)
_HAS_NO_LIST = f"^[{WHITESPACE}]*[^{WHITESPACE}[]"  # a text that starts with a bracket may hold messages
# A text that may be a request or a response.
_IS_LOGGED = rf"(?is)^[{WHITESPACE}]*\{{.*(messages|contents|input|_?reason|error)|^(data|event): "
_BESIDE = {"chat": Beside.CHAT, "text": Beside.TEXT, "completion": Beside.QUESTION}


class Plain(NamedTuple):
    is_done: NDArray[np.bool_]  # for each line of the chunk, whether the fast path has dealt with it
    examples: pa.RecordBatch | None = None
    filtered: Sequence[tuple[int, str | None, Rejected]] = ()  # each filtered record's line, id and reason


def read_plain(chunk: Chunk, first_line: int, reader: RecordReader) -> Plain:
    is_done = np.zeros(len(chunk), np.bool_)
    rules = reader.rules
    sample = None if rules.transform or rules.task else chunk.first_record()
    if sample is None or (plan := plan_for(sample, reader)) is None:
        return Plain(is_done)
    columns = json_columns(chunk, plan) if isinstance(chunk, JsonChunk) else table_columns(chunk, plan)
    if columns is None or not len(columns.lines):
        return Plain(is_done)

    counts, roles, contents, is_plain = _messages(columns, plan)
    lines, filtered = first_line + columns.lines, []
    of_record = {"id": list(map(id_as_json, columns.ids))} if plan.id else {}
    if plan.split_keys or rules.partition or rules.where or rules.split_by:
        outcomes = _outcomes(columns, plan, reader)
        ids = of_record.get("id") or [None] * len(outcomes)
        is_filtered = np.array([isinstance(each, Rejected) for each in outcomes])
        filtered = [(int(lines[n]), ids[n], outcomes[n]) for n in np.flatnonzero(is_filtered).tolist()]
        is_done[columns.lines[is_filtered]] = True
        is_plain &= np.array([type(each) is tuple for each in outcomes])
        split_keys, splits = zip(
            *(each if type(each) is tuple else (None, None) for each in outcomes), strict=True
        )
        of_record |= {"split_key": list(split_keys), "split": list(splits)}
    if rules.keep:
        rows = zip(*map(columns.values_of, plan.kept), columns.lines, strict=True)
        records = (rules.partition | dict(zip(plan.kept, row, strict=False)) for row in rows)
        of_record["kept"] = list(map(reader.kept_of, records))
    is_plain = _without_doubts(columns, plan, reader, is_plain)
    is_done[columns.lines[is_plain]] = True
    if is_plain.any():
        reader.note_columns(rules.partition | sample)
    kind = Kind.TEXT if plan.form == "text" else Kind.CHAT
    examples = plain_batch(lines, kind, counts, roles, contents, **of_record)
    return Plain(is_done, examples if is_plain.all() else examples.filter(is_plain), filtered)


def _messages(columns: PlainColumns, plan: KeyPlan) -> tuple[Ints, pa.Array, pa.Array, NDArray[np.bool_]]:
    """Each record's number of messages, their roles and contents, and whether each record is plain."""
    count, is_plain = len(columns.lines), columns.is_plain
    if plan.form == "text":
        (texts,) = columns.bodies
        return np.ones(count, np.int64), pa.repeat("", count), texts, is_plain & matching(texts, HAS_TEXT)
    if plan.form == "completion":
        by_record = np.arange(2 * count).reshape(2, -1).T.ravel()
        roles = pa.array(["user", "assistant"]).take(np.arange(2 * count) % 2)
        prompts, completions, *inputs = columns.bodies
        is_plain = is_plain & matching(prompts, _HAS_NO_LIST) & matching(completions, _HAS_NO_LIST)
        is_plain &= ~matching(prompts, _IS_LOGGED) & ~matching(completions, _IS_LOGGED)
        for more in inputs:  # Alpaca's input follows the instruction
            prompts = pc.if_else(
                matching(more, "(?s)."), pc.binary_join_element_wise(prompts, more, "\n"), prompts
            )
        return np.full(count, 2), roles, pa.concat_arrays([prompts, completions]).take(by_record), is_plain

    counts, (names, contents) = columns.counts, columns.bodies
    roles, offsets = pa.array(_ROLES).take(pc.index_in(names, pa.array(_ROLE_NAMES))), offsets_of(counts)
    is_sound = flags_of(roles.is_valid()) & flags_of(contents.is_valid())
    is_reply = np.append(False, flags_of(pc.equal(roles, "assistant")))  # indexed by message number, from 1
    has_prompt = sums(is_reply[1:].astype(np.int64), offsets) < counts
    is_whole = has_prompt & (counts <= MAX_MESSAGES) & is_reply[offsets[1:]]
    return counts, roles, contents, is_plain & is_whole & (sums(is_sound.astype(np.int64), offsets) == counts)


def _without_doubts(
    columns: PlainColumns, plan: KeyPlan, reader: RecordReader, is_plain: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Leave each record with a suspect field to the slow path, and note the unused fields of the others."""
    partition, beside, ignored = reader.rules.partition, _BESIDE[plan.form], reader.rules.ignored
    values = {
        key: columns.values_of(key) if key in plan.keys else [None] * len(is_plain)
        for key in plan.unused
        if key != plan.id or key in plan.checked
    }
    values |= {key: [value] * len(is_plain) for key, value in partition.items() if key in values}
    for key in plan.checked:

        @lru_cache(1024, typed=True)  # labels repeat
        def is_clear(value: Any, key: str = key) -> bool:
            return not any(suspects(key, value, beside, ignored))

        clear = [
            (is_clear.__wrapped__ if type(each) in (list, dict) else is_clear)(each) for each in values[key]
        ]
        is_plain = is_plain & np.array(clear, np.bool_)
    reader.note_unused(
        key for key, column in values.items() if any(each is not None for each in compress(column, is_plain))
    )
    return is_plain


def _outcomes(columns: PlainColumns, plan: KeyPlan, reader: RecordReader) -> list[Any]:
    """For each record: (split key, split), the `Rejected` that filters it, or None for the slow path."""
    known: dict[str, Any] = {}  # a cache, since many records share these values

    def outcome_of(values: tuple[Any, ...]) -> Any:
        record = reader.rules.partition | {
            key: value
            for key, value in zip(plan.split_keys, values, strict=True)
            if value is not msgspec.UNSET
        }
        try:
            split_key, split = reader.split_values(record)
        except Rejected as error:
            # The message for a missing column lists all the record's keys, so leave it to `RecordReader`.
            return None if error.reason != WHERE or value_at(record, error.problem.field) is ABSENT else error
        split = split_of_value(split)
        return (split_key, split) if split_key or split or not reader.rules.split_by else None

    rows = zip(*columns.split_values, strict=True) if plan.split_keys else [()] * len(columns.lines)
    return [
        known[key] if (key := repr(row)) in known else known.setdefault(key, outcome_of(row)) for row in rows
    ]
