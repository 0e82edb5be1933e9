"""Small outputs with ids above 65,535, and the rows that each trainer should get, built the plain way."""

import base64
import json
import random
from itertools import accumulate, groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from packline.output.version import read_version
from packline.storage import place_of
from tests.support import WORDS, random_chats, run, write_lines

X = -100
START, STOP, PAD = 65_536, 150_000, 70_000


class Sample(NamedTuple):
    ids: list[int]
    trained: list[bool]


def texts(count, seed=0):
    rng = random.Random(seed)
    return [{"text": " ".join(["so", *rng.choices(WORDS, k=rng.choice([1, 9, 90]))])} for _ in range(count)]


def pairs(count):
    turns = [[each["content"] for each in record["messages"]] for record in random_chats(count, most_words=8)]
    return [{"prompt": each[0], "chosen": each[1], "rejected": f"{each[1][:4]} no"} for each in turns]


RECORDS = {"chats": random_chats(60, most_words=8), "texts": texts(60), "pairs": pairs(60)}


def build(folder, kind, output, **changes):
    """One byte is one token, so that the ids can be worked out by hand."""
    ranks = write_lines(
        folder / "ranks.txt", [f"{base64.b64encode(bytes([n])).decode()} {n}" for n in range(256)]
    )
    tokenizer = {"path": str(ranks), "pattern": r"\S+|\s", "eos_token": "<|im_end|>", "pad_token": "<pad>"}
    tokenizer["specials"] = {"<|im_start|>": START, "<|im_end|>": STOP, "<pad>": PAD}
    settings = {"tokenizer": tokenizer, "shards": {"group_tokens": 3000}} | changes
    return run(folder, RECORDS[kind], output={"max_shard_size": "12KB"} | output, **settings)


def samples_of(record):
    if "text" in record:
        ids = [*record["text"].encode(), STOP]
        return [Sample(ids, [True] * len(ids))]
    if "chosen" in record:
        return [_chat([record["prompt"], record[side]]) for side in ("chosen", "rejected")]
    return [_chat([message["content"] for message in record["messages"]])]


def _chat(contents):
    sample = Sample([], [])
    for role, content in zip(["user", "assistant"] * 2, contents, strict=False):
        header, said = [START, *f"{role}\n".encode()], [*content.encode(), STOP]
        sample.ids.extend([*header, *said, 10])
        sample.trained.extend([False] * len(header) + [role == "assistant"] * len(said) + [False])
    return sample


def expected_rows(result, kind, trainer, length=256):
    """The origins say which samples share a row. Every token of every record must be used, once."""
    shifts = trainer in ("yizhao", "mindformers", "megatron_bridge")
    left = {line: samples_of(record) for line, record in enumerate(RECORDS[kind], 1)}
    rows = []
    for origins in _origins_by_row(result):
        if trainer == "trl" and kind == "pairs":
            rows.append(_pair(*left.pop(origins[0]["line"])))
            continue
        samples = [_next_piece(left, each["line"], each["tokens"], shifts) for each in origins]
        assert trainer == "megatron" or sum(len(each.ids) - shifts for each in samples) <= length
        rows.append(COLUMNS[trainer](samples, length))
    assert not any(left.values())
    return rows


def _next_piece(left, line, slots, shifts):
    """Texts that are cut must come in order."""
    ids, trained = left[line].pop(0)
    if len(ids) > slots + shifts:
        left[line].insert(0, Sample(ids[slots:], trained[slots:]))
    return Sample(ids[: slots + shifts], trained[: slots + shifts])


def _origins_by_row(result):
    for file in json.loads(Path(result.manifest).read_text())["splits"]["train"]["files"]:
        origins = pa.ipc.open_file(Path(result.output, file["origins"]["name"])).read_all().to_pylist()
        yield from (list(row) for _, row in groupby(origins, lambda origin: origin["row"]))


def _joined(samples, part):
    return [value for sample in samples for value in part(sample)]


def _padded(values, length, padding):
    return values + [padding] * (length - len(values))


def _next_labels(sample):
    return [token if trained else X for token, trained in zip(*sample, strict=True)][1:]


def _trl(samples, length):
    return {
        "input_ids": _joined(samples, lambda each: each.ids),
        "labels": _joined(samples, lambda each: [X, *_next_labels(each)]),
        "seq_lengths": [len(each.ids) for each in samples],
    }


def _generic(samples, length):
    row = _trl(samples, length)
    return {
        "input_ids": _padded(row["input_ids"], length, PAD),
        "labels": _padded(row["labels"], length, X),
        "position_ids": _padded([n for size in row["seq_lengths"] for n in range(size)], length, 0),
        "segment_ids": _padded([n for n, each in enumerate(samples, 1) for _ in each.ids], length, 0),
    }


def _shifted(samples, length):
    labels = _padded(_joined(samples, _next_labels), length, X)
    return {
        "input_ids": _padded(_joined(samples, lambda each: each.ids[:-1]), length, PAD),
        "labels": labels,
        "loss_mask": [int(label != X) for label in labels],
    }


def _yizhao(samples, length):
    segments = [n for n, each in enumerate(samples, 1) for _ in each.ids[1:]]
    return _shifted(samples, length) | {"attention_mask": _padded(segments, length, 0)}


def _mindformers(samples, length):
    return _shifted(samples, length) | {
        "position_ids": _padded(_joined(samples, lambda each: range(len(each.ids) - 1)), length, 0),
        "actual_seq_len": _padded(list(accumulate(len(each.ids) - 1 for each in samples)), 128, length),
    }


def _megatron_bridge(samples, length):
    return {
        "input_ids": _joined(samples, lambda each: each.ids),
        "loss_mask": _joined(samples, lambda each: [*map(int, each.trained[1:]), 0]),
        "seq_start_id": list(accumulate((len(each.ids) for each in samples[:-1]), initial=0)),
    }


def _tokens(samples, length):
    return {"input_ids": _joined(samples, lambda each: each.ids)}


def _pair(chosen, rejected):
    prompt = chosen.trained.index(True)
    return {
        "prompt_ids": chosen.ids[:prompt],
        "chosen_ids": chosen.ids[prompt:-1],
        "rejected_ids": rejected.ids[prompt:-1],
    }


COLUMNS = {
    "generic": _generic,
    "trl": _trl,
    "yizhao": _yizhao,
    "mindformers": _mindformers,
    "megatron_bridge": _megatron_bridge,
    "megatron": _tokens,
    "tokens": _tokens,
}


def our_rows(result, split="train"):
    layout = read_version(place_of(result.output)).layout
    batches = (
        batch
        for file in result.splits[split]["files"]
        for batch in layout.file_format.read(Path(file), layout.file_spec)
    )
    names = list(layout.file_spec.widths)
    return [row for batch in batches for row in batch.select(names).to_pylist()]
