"""Check that other record files hold the same samples as a run of packline, in any order.

    python benchmarks/agreement.py RUN_JSON {packline,trl,datatrove,sentencepiece} FILE...

Equal samples pair off first, and then those that each known difference explains. If any is left over, the
exit status is 1.
"""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from samples import read_samples, token, tokens_of

Key = Callable[[str], Hashable]
Edit = Callable[[str], str]

EQUAL = "are equal"
LINE_BREAK = "differ only in that TRL also trains the line break after a stop token"
THOUGHTS = "differ in that line break, and in an empty think block that TRL adds to each earlier reply"
TYPED = "have the same text, but type a special token, which packline keeps as text"
CUT = "are the same up to where one was cut to fit a row"
REJECTED = "are not in packline's output, which lists as many rejects or more"


@dataclass
class Run:
    """What a run of packline says about itself."""

    vocabulary: Sequence[bytes]
    length: int | None
    rejected: int = 0
    typed_control: int = 0

    def spell(self, *texts: str, trained: bool = True) -> str:
        """One token for each text."""
        return "".join(token(self.vocabulary.index(text.encode()), trained) for text in texts)

    def decode(self, sample: str) -> tuple[bytes, bytes]:
        """The text, and for each of its bytes whether it is trained."""
        pieces = [(self.vocabulary[id], trained) for id, trained in tokens_of(sample)]
        flags = b"".join(bytes([trained]) * len(text) for text, trained in pieces)
        return b"".join(text for text, _ in pieces), flags


class Unpaired:
    """The samples of each side that have no partner yet. The methods return how many pairs they made."""

    def __init__(self, ours: Iterable[str], theirs: Iterable[str]) -> None:
        self.ours, self.theirs = list(ours), list(theirs)

    def pair(self, our_key: Key, their_key: Key, most: int | None = None) -> int:
        waiting = defaultdict(list)
        for sample in self.ours:
            waiting[our_key(sample)].append(sample)
        pairs, left = 0, []
        for sample in self.theirs:
            if pairs != most and (partners := waiting.get(their_key(sample))):
                partners.pop()
                pairs += 1
            else:
                left.append(sample)
        self.ours, self.theirs = [sample for samples in waiting.values() for sample in samples], left
        return pairs

    def pair_cut(self, length: int | None, edit_ours: Edit, edit_theirs: Edit) -> int:
        """Pair a sample that fills a whole row with one that starts the same way and goes on."""
        waiting, left = [(sample, edit_ours(sample)) for sample in self.ours], []
        for their_sample in self.theirs:
            theirs = edit_theirs(their_sample)
            for position, (our_sample, ours) in enumerate(waiting):
                if (len(their_sample) == length and ours.startswith(theirs)) or (
                    len(our_sample) == length and theirs.startswith(ours)
                ):
                    del waiting[position]
                    break
            else:
                left.append(their_sample)
        pairs = len(self.theirs) - len(left)
        self.ours, self.theirs = [sample for sample, _ in waiting], left
        return pairs


def same(sample: str) -> str:
    return sample


def untrain_line_breaks(run: Run) -> Edit:
    trained = run.spell("<|im_end|>", "\n")
    untrained = run.spell("<|im_end|>") + run.spell("\n", trained=False)
    return lambda sample: sample.replace(trained, untrained)


def drop_empty_thoughts(run: Run) -> tuple[Edit, Edit]:
    """One edit for the replies before the last, and one for all, since a cut sample may lack its last."""
    if b"<think>" not in run.vocabulary:
        return same, same
    start, gap, end, line_break = run.spell("<think>", "\n\n", "</think>", "\n")
    block = f"{start}{gap}{end}(?:{gap}|{line_break}{line_break})"
    cut_block = f"{start}(?:{gap}(?:{end}{line_break}?)?)?$"
    earlier = re.compile(f"{block}(?=.*{run.spell('<|im_start|>', trained=False)})")
    every = re.compile(f"{block}|{cut_block}")
    return lambda sample: earlier.sub("", sample), lambda sample: every.sub("", sample)


def explain(left: Unpaired, peer: str, run: Run) -> dict[str, int]:
    """Pair off the samples, and count their samples under the first explanation that is enough."""
    counts = {EQUAL: left.pair(same, same)}
    if peer == "packline":
        return counts
    untrain = drop_earlier = drop_all = same
    if peer == "trl":
        untrain, (drop_earlier, drop_all) = untrain_line_breaks(run), drop_empty_thoughts(run)
        counts[LINE_BREAK] = left.pair(same, untrain)
        counts[THOUGHTS] = left.pair(same, lambda sample: drop_earlier(untrain(sample)))
    if peer != "sentencepiece":  # which keeps them as text too
        counts[TYPED] = left.pair(
            run.decode, lambda sample: run.decode(drop_earlier(untrain(sample))), most=run.typed_control
        )
    counts[CUT] = left.pair_cut(run.length, drop_all, lambda sample: drop_all(untrain(sample)))
    if not left.ours and len(left.theirs) <= run.rejected:
        counts[REJECTED], left.theirs = len(left.theirs), []
    return counts


def main(run_json: str, peer: str, *files: str) -> None:
    result = json.loads(Path(run_json).read_text())
    run = Run(
        pa.ipc.open_file(f"{result['output']}/tokens.vocabulary").read_all()["bytes"].to_pylist(),
        json.loads(Path(result["manifest"]).read_text())["layout"]["rows"]["length"],
        sum(result["records"]["rejected"].values()),
        result["records"]["warnings"].get("typed_control", 0),
    )
    with_labels = peer in ("packline", "trl")
    left = Unpaired(
        read_samples(result["splits"]["train"]["files"], with_labels), read_samples(files, with_labels)
    )
    print(f"{len(left.theirs):,} samples, {sum(map(len, left.theirs)):,} tokens")
    for explanation, count in explain(left, peer, run).items():
        if count:
            print(f"{count:13,} {explanation}")
    for name, samples in (("packline's", left.ours), ("these", left.theirs)):
        if samples:
            start = run.decode(min(samples))[0].decode(errors="replace")[:300]
            print(f"{len(samples):13,} of {name} are UNEXPLAINED, such as {start!r}")
    sys.exit(bool(left.ours or left.theirs))


if __name__ == "__main__":
    main(*sys.argv[1:])
