"""Redact a batch of examples. Arrow picks the strings that may hold a value, and Python sees only those."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from packline.curation.redaction.json_text import DISGUISED, plain
from packline.curation.redaction.parts import with_whole_values
from packline.curation.redaction.stand_ins import ROUNDS, Rule, StandIns
from packline.model.values.arrays import Ints, offsets_of, ranges
from packline.model.values.flags import matching

_LEFT_ALONE = {"role", "reasoning_key", "tool_calls.name", "images", "split", "split_key"}
_PROSE = {"content", "parts", "reasoning", "tool_calls.id"}  # every other string is JSON


class _Leaf(NamedTuple):
    """The strings of one field, such as the contents of all messages."""

    name: str
    strings: pa.Array
    rows: Ints
    messages: Ints  # each string's message, counted through the batch. A record's own fields come after all


def redact_batch(
    examples: pa.RecordBatch, rules: Sequence[Rule]
) -> tuple[pa.RecordBatch, dict[int, Counter[str]]]:
    rows = np.arange(len(examples))
    examples = examples.take(rows)  # a slice or a null may hide strings in its buffers, and a copy does not
    if not rules or not len(examples):
        return examples, {}
    last = np.full(len(rows), np.iinfo(np.int64).max)
    columns = dict(zip(examples.schema.names, examples.columns, strict=True))
    leaves = [leaf for name, column in columns.items() for leaf in _leaves(name, column, rows, last)]
    leaves.sort(key=lambda leaf: leaf.name != "reasoning")  # a message's reasoning is read before its content

    leaves = [_with_whole_values(leaf, rules) if leaf.name == "parts" else leaf for leaf in leaves]

    changed, counts = _redact_leaves(leaves, rules)
    if not changed:
        return examples, {}
    places, new = np.array(sorted(changed)), {}
    for leaf, start in zip(leaves, offsets_of(np.array([len(each.rows) for each in leaves])), strict=False):
        own = places[(places >= start) & (places < start + len(leaf.rows))]
        if len(own):
            new[leaf.name] = _replaced(leaf.strings, own - start, [changed[place] for place in own.tolist()])
    rebuilt = [_rebuilt(name, column, new) for name, column in columns.items()]
    return pa.record_batch(rebuilt, schema=examples.schema), counts


def _with_whole_values(parts: _Leaf, rules: Sequence[Rule]) -> _Leaf:
    firsts = np.append(np.flatnonzero(np.diff(parts.messages, prepend=-1)), len(parts.messages))
    by_message = pa.ListArray.from_arrays(firsts.astype(np.int32), parts.strings)
    several = np.flatnonzero(np.diff(firsts) > 1)
    hinted = hinted_rules(pc.binary_join(by_message.take(several), "").cast(pa.large_string()), rules)
    chosen = several[list(hinted)]
    cut = zip(by_message.take(chosen).to_pylist(), hinted.values(), strict=True)
    texts = [part for own, own_rules in cut for part in with_whole_values(own, own_rules)]
    return parts._replace(
        strings=_replaced(parts.strings, ranges(firsts[chosen], np.diff(firsts)[chosen]), texts)
    )


def _redact_leaves(
    leaves: list[_Leaf], rules: Sequence[Rule]
) -> tuple[dict[int, str], dict[int, Counter[str]]]:
    """Returns the changed strings by their place among all the leaves' strings, and the counts by row."""
    strings = pa.concat_arrays([leaf.strings.cast(pa.large_string()) for leaf in leaves])
    hinted = hinted_rules(strings, rules)
    if not hinted:
        return {}, {}
    rows = np.concatenate([leaf.rows for leaf in leaves])
    is_json = np.concatenate([np.full(len(leaf.rows), leaf.name not in _PROSE) for leaf in leaves])
    order = np.lexsort((np.concatenate([leaf.messages for leaf in leaves]), rows))
    order = order[strings.is_valid().to_numpy(zero_copy_only=False)[order]]
    row_starts = rows[order].searchsorted(np.arange(rows.max() + 2))

    records, changed = defaultdict[int, StandIns](StandIns), dict[int, str]()
    for _ in range(ROUNDS):
        chosen = np.unique(rows[list(hinted)])
        sizes = np.diff(row_starts)[chosen]
        in_order = order[ranges(row_starts[chosen], sizes)]
        places, flags, texts = (
            in_order.tolist(),
            is_json[in_order].tolist(),
            strings.take(in_order).to_pylist(),
        )
        fresh, ends = {}, offsets_of(sizes).tolist()
        for row, start, end in zip(chosen.tolist(), ends, ends[1:], strict=False):
            own = places[start:end]
            own_rules = {index: hinted[place] for index, place in enumerate(own) if place in hinted}
            own_texts = [changed.get(place, text) for place, text in zip(own, texts[start:end], strict=True)]
            for index, text in records[row].redact(own_texts, own_rules, flags[start:end]).items():
                fresh[own[index]] = text
        changed |= fresh
        again = hinted_rules(pa.array(fresh.values(), pa.large_string()), rules)
        hinted = {place: again[index] for index, place in enumerate(fresh) if index in again}
        if not hinted:
            break
    return changed, {row: record.counts for row, record in records.items() if record.counts}


def hinted_rules(strings: pa.Array, rules: Sequence[Rule]) -> dict[int, list[Rule]]:
    """The rules that may find something in each string. Most strings have none, and are left out."""
    hinted = defaultdict[int, list[Rule]](list)
    # The hints that ignore case look for words. In one search with the others, they overflow RE2's cache.
    of_words = [rule for rule in rules if "(?i" in rule.hint]
    places = _matching(strings, "|".join([DISGUISED, *(rule.hint for rule in rules if rule not in of_words)]))
    if of_words:
        places = np.union1d(places, _matching(strings, _any_hint(of_words)))
    if not len(places):
        return hinted
    strings = strings.take(places)
    disguised = _matching(strings, DISGUISED)
    strings = _replaced(strings, disguised, list(map(plain, strings.take(disguised).to_pylist())))
    for rule, matches in _matches_by_rule(strings, places, rules):
        for place in matches.tolist():
            hinted[place].append(rule)
    return hinted


def _matches_by_rule(strings: pa.Array, places: Ints, rules: Sequence[Rule]) -> Iterator[tuple[Rule, Ints]]:
    """A search for many hints costs no more than a search for one, so whole groups are ruled out first."""
    size = -(-len(rules) // 4)
    for group in (rules[start : start + size] for start in range(0, len(rules), size)):
        if not len(matches := _matching(strings, _any_hint(group))):
            continue
        if len(group) == 1:
            yield group[0], places[matches]
        else:
            yield from _matches_by_rule(strings.take(matches), places[matches], group)


def _any_hint(rules: Sequence[Rule]) -> str:
    return "|".join(rule.hint for rule in rules)


def _matching(strings: pa.Array, pattern: str) -> Ints:
    return np.flatnonzero(matching(strings, pattern))


def _replaced(strings: pa.Array, places: Ints, texts: list[str]) -> pa.Array:
    sources = np.arange(len(strings))
    sources[places] = len(strings) + np.arange(len(places))
    return pa.concat_arrays([strings, pa.array(texts, strings.type)]).take(sources)


def _leaves(name: str, array: pa.Array, rows: Ints, messages: Ints) -> Iterator[_Leaf]:
    if name in _LEFT_ALONE or array.null_count == len(array):
        return
    if pa.types.is_string(array.type):
        yield _Leaf(name, array, rows, messages)
    elif pa.types.is_list(array.type):
        parents = pc.list_parent_indices(array).to_numpy()
        inner = np.arange(len(parents)) if name == "sides" else messages[parents]
        yield from _leaves(name, array.values, rows[parents], inner)
    elif pa.types.is_struct(array.type):
        for field in array.type:
            yield from _leaves(_inner_name(name, field), array.field(field.name), rows, messages)


def _rebuilt(name: str, array: pa.Array, new: dict[str, pa.Array]) -> pa.Array:
    """The array with the `new` strings in place of its leaves."""
    nulls = array.is_null() if array.null_count else None
    if pa.types.is_list(array.type):
        return pa.ListArray.from_arrays(
            array.offsets, _rebuilt(name, array.values, new), array.type, mask=nulls
        )
    if pa.types.is_struct(array.type):
        fields = [_rebuilt(_inner_name(name, field), array.field(field.name), new) for field in array.type]
        return pa.StructArray.from_arrays(fields, fields=list(array.type), mask=nulls)
    return new.get(name, array)


def _inner_name(outer: str, field: pa.Field) -> str:
    return f"{field.name}" if outer == "sides" else f"{outer}.{field.name}"
