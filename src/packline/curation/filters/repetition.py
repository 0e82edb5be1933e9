"""Drop the records in which a reply or a document loops, as a model does when it degenerates.

Sizes are in UTF-8 bytes, so that a Chinese sentence weighs about as much as its translation.
"""

import re
from bisect import bisect
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from packline.curation.filters.base import BatchFilter
from packline.curation.filters.messages import Messages
from packline.model.values.flags import Flags, flags_of

# A loop reaches one of these pairs: so many repeats, and so many bytes in all.
_PROSE_LOOPS = ((8, 100), (5, 200), (3, 1200))
_DATA_LOOPS = ((20, 2000),)  # tables, rules, code and numbers repeat for good reasons
# The repeats that it takes if a counter numbers the lines, and if it stands elsewhere.
_NUMBERED_REPEATS, _COUNTED_REPEATS = 10, 25
_FEWEST_COUNTED_LETTERS = 15  # "Chapter 1, Chapter 2" is only a list

_LONGEST_UNIT = 4000
_PROBE, _STEP = 20, 64  # the shortest loop holds a probe and its next copy, wherever the steps fall

_NUMBER = re.compile(rb"[0-9]{1,9}")
_NUMBERED_LINE = re.compile(
    r"(?:^|\n)\W*(?:[^\W\d]{1,10} ?)?0[.):、：步]|(?:^|[.!?。] ?)[^\W\d]{1,10} ?0[:：]"
)
_NOT_LAYOUT = re.compile(r"[^\W\d_]|[!?！？\ufffd\U0001f300-\U0001faff]")
_TABLE_OR_JSON = re.compile(r'\||"\s*[:,]\s*["\d\[{tfn]|</?\w+/?>')
_CODE = re.compile(r"[{}\[\]<>=;_\\\t]|\w\(|\w,\w| [+*/] |\n  ")
_SENTENCE = re.compile(r"(?:\b[^\W\d_]{2,30},? ){3}[^\W\d_]{2}|[\u3040-\u9fff]{4}|\S[.?!] ")


class Repetition(BatchFilter):
    def objections(self, examples: pa.RecordBatch, settings: Any) -> dict[int, str]:
        return Messages(examples).reply_objections(_is_long_enough, loop_in)


def _is_long_enough(texts: pa.Array) -> Flags:
    return flags_of(pc.greater_equal(pc.binary_length(texts), min(size for _, size in _PROSE_LOOPS)))


class _Run(NamedTuple):
    """A stretch of text that is one unit again and again."""

    start: int
    end: int
    period: int

    @property
    def repeats(self) -> int:
        return (self.end - self.start) // self.period

    def reaches(self, loops: tuple[tuple[int, int], ...]) -> bool:
        return any(self.repeats >= repeats and self.end - self.start >= size for repeats, size in loops)

    def unit(self, data: bytes) -> str:
        start = self.start
        while data[start] & 0xC0 == 0x80:  # the middle of a character
            start += 1
        return data[start : start + self.period].decode(errors="ignore")


def loop_in(text: str) -> str | None:
    data = text.encode()
    for run, is_data in _runs(data):
        if not is_data or run.reaches(_DATA_LOOPS):
            size = len(run.unit(data))
            return f"repeats {size:,} character{'s' * (size != 1)} {run.repeats:,} times"
    return _counted_loop_in(data)


def _counted_loop_in(data: bytes) -> str | None:
    """Find a sentence that repeats with nothing changed but a number that goes up by one."""
    masked, count = _NUMBER.subn(b"0", data)
    if count < _NUMBERED_REPEATS:
        return None
    numbers: list[int] = []
    position = first = 0
    for run, is_data in _runs(masked):
        unit = run.unit(masked)
        letters = len("".join(filter(str.isalpha, unit)).encode())
        fewest = _NUMBERED_REPEATS if _NUMBERED_LINE.search(unit * 2, 1) else _COUNTED_REPEATS
        if is_data or letters < _FEWEST_COUNTED_LETTERS or run.repeats < fewest or run.start < position:
            continue
        numbers = numbers or list(map(int, _NUMBER.findall(data)))
        first, position = first + masked.count(b"0", position, run.start), run.start
        each = unit.count("0")
        columns = [numbers[first + n : first + each * run.repeats : each] for n in range(each)]
        steps = [{after - before for before, after in pairwise(column)} for column in columns]
        if [step for step in steps if step != {0}] == [{1}]:
            return f"repeats {len(unit):,} characters {run.repeats:,} times, with a counter"
    return None


def _runs(data: bytes) -> Iterator[tuple[_Run, bool]]:
    """Yield each run that would be a loop in prose, and whether it is data instead.

    Every few bytes, this looks for the next copy of a short probe. The distance to it is the period to try.
    """
    fences: list[int] | None = None
    covered = 0
    for start in range(0, len(data) - _PROBE, _STEP):
        if start < covered:
            continue
        copy = data.find(data[start : start + _PROBE], start + 1, start + _LONGEST_UNIT + _PROBE)
        if copy < 0 or not (run := _run_at(data, start, copy - start)).reaches(_PROSE_LOOPS):
            continue
        if fences is None:
            fences = [fence.start() for fence in re.finditer(b"```", data)]
        yield run, bisect(fences, run.start + run.period) % 2 == 1 or _looks_like_data(data, run)
        covered = run.end


def _run_at(data: bytes, start: int, period: int) -> _Run:
    """Grow a run both ways, in steps that double while the text repeats and halve when it doesn't."""
    end, step = start + period, _PROBE
    while step:
        if data[end : end + step] == data[end - period : end - period + step]:
            end, step = end + step, step * 2
        else:
            step //= 2
    step = 1
    while step:
        if step <= start and data[start - step : start] == data[start + period - step : start + period]:
            start, step = start - step, step * 2
        else:
            step //= 2
    return _Run(start, end, period)


def _looks_like_data(data: bytes, run: _Run) -> bool:
    twice = run.unit(data) * 2
    if not _NOT_LAYOUT.search(twice) or _TABLE_OR_JSON.search(twice):
        return True
    is_in_brackets = data[max(run.start - 2, 0) : run.start].rstrip().endswith((b"[", b"{", b"("))
    return is_in_brackets or bool(_CODE.search(twice) and not _SENTENCE.search(twice))
