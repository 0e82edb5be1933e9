"""Check a `generic` Parquet output of a ChatML model against transformers, as `datasets` loads it.

    python transformers_judge.py TOKENIZER RUN_JSON

RUN_JSON is the run.json of a run. Prints counts as JSON, and fails on the first difference.

    python transformers_judge.py texts TOKENIZER JSON_LINES

Prints the ids of each `text`, with one end token.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from datasets import load_dataset
from transformers import AutoTokenizer, PreTrainedTokenizerFast

HEADER, STOP = "<|im_start|>assistant\n", "<|im_end|>"


def expected_mask(tokenizer, messages):
    """From character offsets, which packline never uses: a token is trained if it touches a reply."""
    text = tokenizer.apply_chat_template(messages, tokenize=False)
    in_reply = np.zeros(len(text), bool)
    end = 0
    for message in messages:
        if message["role"] == "assistant":
            start = text.index(HEADER, end) + len(HEADER)
            end = start + len(message["content"] + STOP)
            assert text[start:end] == message["content"] + STOP
            in_reply[start:end] = True
    offsets = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
    return [bool(in_reply[start:end].any()) for start, end in offsets]


def samples(run, cache):
    """Each sample's input, line, ids and labels."""
    version = Path(run["output"])
    dataset = load_dataset(str(version), cache_dir=cache)["train"].with_format("numpy")
    assert len(dataset) == run["splits"]["train"]["rows"]
    files = json.loads((version / "manifest.json").read_text())["splits"]["train"]["files"]
    tables = [pa.ipc.open_file(version / file["origins"]["name"]).read_all() for file in files]
    origins = iter(pa.concat_tables(tables).to_pylist())
    for row in dataset:
        for segment in range(1, row["segment_ids"].max() + 1):
            here, origin = row["segment_ids"] == segment, next(origins)
            assert row["position_ids"][here].tolist() == list(range(origin["tokens"]))
            yield origin["input"], origin["line"], row["input_ids"][here], row["labels"][here]
    assert next(origins, None) is None


def main(name, run_file):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(name)
    controls = tokenizer.get_added_vocab()
    run = json.loads(Path(run_file).read_text())
    lines = [Path(file["path"]).read_bytes().split(b"\n") for file in run["inputs"]]
    counts = {"equal": 0, "typed_control": 0, "tokens": 0, "trained_tokens": 0}
    seen = set()
    with tempfile.TemporaryDirectory() as cache:
        for file, line, ids, labels in samples(run, cache):
            assert (file, line) not in seen
            seen.add((file, line))
            record = json.loads(lines[file][line - 1])
            messages = record.get("messages") or record["conversations"]
            counts["tokens"] += len(ids)
            counts["trained_tokens"] += int((labels != -100).sum())
            if any(control in message["content"] for message in messages for control in controls):
                assert tokenizer.decode(ids) == tokenizer.apply_chat_template(messages, tokenize=False)
                blank = tokenizer.apply_chat_template([m | {"content": "x"} for m in messages])["input_ids"]
                found, wanted = ([i for i in each if i in controls.values()] for each in (ids, blank))
                assert found == wanted, (file, line)
                replies = "".join(m["content"] + STOP for m in messages if m["role"] == "assistant")
                assert tokenizer.decode(labels[labels != -100]).strip() == replies.strip(), (file, line)
                counts["typed_control"] += 1
            else:
                assert ids.tolist() == tokenizer.apply_chat_template(messages)["input_ids"], (file, line)
                assert (labels == np.where(expected_mask(tokenizer, messages), ids, -100)).all(), (file, line)
                counts["equal"] += 1
    print(json.dumps(counts))


def texts(name, path):
    tokenizer = AutoTokenizer.from_pretrained(name)  # GPT-2's files alone name no end token
    end = tokenizer.eos_token_id
    encoded = [tokenizer.encode(json.loads(line)["text"]) for line in Path(path).read_bytes().splitlines()]
    print(json.dumps([ids if ids[-1] == end else [*ids, end] for ids in encoded]))


if __name__ == "__main__":
    texts(*sys.argv[2:]) if sys.argv[1] == "texts" else main(*sys.argv[1:])
