"""A tiny model's folder, a few records for each task, and a way to hand their outputs to a judge."""

import json
import random
from typing import NamedTuple

from packline.runs.outcome.result import Result
from tests.support import chat, judge, printed_lines, run
from tests.trainers.real.meant import NO_LOSS, Sample, meant_samples

SPECIALS = [
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>"),
    *("<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"),
]
PAD, START, STOP, VISION_START, VISION_END, IMAGE, VIDEO = range(256, 256 + len(SPECIALS))
TEMPLATE = (
    "{{ opening }}{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}"
    "{% if 'name' in message %} ({{ message.name }}){% endif %}"
    "{% for call in message.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

# The weights are large, so that what a token sees shows in its hidden state.
_SIZES = {"hidden_size": 16, "intermediate_size": 16, "initializer_range": 0.5}
_TEXT = _SIZES | {"vocab_size": 272, "num_hidden_layers": 1, "max_position_embeddings": 4096}
_TEXT |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8}
_TEXT |= {"bos_token_id": None, "eos_token_id": STOP, "pad_token_id": PAD}
_MROPE = {"rope_type": "default", "mrope_section": [2, 1, 1]}
CONFIGS = {
    "llama": _TEXT | {"architectures": ["LlamaForCausalLM"]},
    "qwen3_vl": {
        "architectures": ["Qwen3VLForConditionalGeneration"],
        "text_config": _TEXT | {"rope_parameters": _MROPE},
        "vision_config": _SIZES
        | {"depth": 1, "num_heads": 2, "out_hidden_size": 16, "deepstack_visual_indexes": []},
        "image_token_id": IMAGE,
        "video_token_id": VIDEO,
        "vision_start_token_id": VISION_START,
        "vision_end_token_id": VISION_END,
    },
}


def write_model(folder, model_type):
    """One byte is one token, and has its value as its id. The judge adds the weights."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in shown]
    vocab = {chr(byte): byte for byte in shown} | {chr(256 + n): byte for n, byte in enumerate(hidden)}
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    files = {
        "config.json": CONFIGS[model_type] | {"model_type": model_type},
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [{"id": n, "content": each} | flags for n, each in enumerate(SPECIALS, PAD)],
            "pre_tokenizer": as_bytes,
            "decoder": as_bytes,
            "model": {"type": "BPE", "vocab": vocab, "merges": []},
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": "<|im_end|>",
            "pad_token": "<|endoftext|>",
            "chat_template": TEMPLATE,
        },
    }
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def _chats(count):
    """Every third chat has two replies. No two messages are alike."""
    rng = random.Random(0)
    for n in range(count):
        contents = [f"{n}.{turn} " + "é" * rng.randint(1, 6) for turn in range(2 if n % 3 else 4)]
        yield chat(*contents, split="validation" if n % 4 == 3 else "train")


CHATS = list(_chats(16))
PAIRS = [
    {"prompt": each["messages"][:-1], "chosen": each["messages"][-1]["content"], "rejected": f"No {n}"}
    | {"split": each["split"]}
    for n, each in enumerate(CHATS)
]
LABELLED = [each | {"label": n < len(CHATS) // 2} for n, each in enumerate(CHATS)]  # the good ones first


class Case(NamedTuple):
    result: Result
    meant: dict[str, list[Sample]]  # for each split
    given: dict  # to the judge


def case(folder, name, records, output, *, model_type="llama", length=256, judged=None, **settings):
    """Run packline in folder/name. `judged` has more keys for the judge."""
    model = write_model(folder / model_type, model_type)
    settings = {"tokenizer": {"path": str(model)}, "chat": {"template": None}} | settings
    settings["pack"] = {"length": length} | settings.get("pack", {})
    result = run(folder / name, records, output=output, **settings)
    unlabelled = [{key: value for key, value in each.items() if key != "label"} for each in records]
    meant = meant_samples(folder / name / "meant", unlabelled, **settings)
    if settings.get("task") in ("preference", "kto", "rl"):
        meant = {split: list(map(last_reply, samples)) for split, samples in meant.items()}
    known = [each.ids for samples in meant.values() for each in samples]
    given = {"lines": printed_lines(result), "model": str(model), "known": known}
    return Case(result, meant, given | (judged or {}))


def last_reply(sample):
    """The sample up to its last stop token, with only its last reply trained."""
    stop = len(sample.ids) - 1  # a line break follows
    start = max(n for n in range(stop) if sample.labels[n] == NO_LOSS) + 1
    return Sample(sample.ids[:stop], [NO_LOSS] * start + sample.ids[start:stop])


def label_of(sample):
    """The label of the record in `LABELLED` that a sample came from."""
    first_words = bytes(sample.ids[len("_user\n") : sample.ids.index(STOP)]).decode()
    return next(each["label"] for each in LABELLED if each["messages"][0]["content"] == first_words)


def seen_by(name, folder, cases, overlay):
    """Run all cases in one judge, which says for each what the trainer saw."""
    (folder / "cases.json").write_text(json.dumps({key: each.given for key, each in cases.items()}))
    judge(name, folder, environment="torch", overlay=overlay)
    return json.loads((folder / "seen.json").read_text())


def samples_in(rows, known):
    """Cut rows of ids and labels into known samples, whatever boundaries the trainer believes in.

    What is left of a row is padding, unless it is trained.
    """
    for ids, labels in rows:
        while sample := next((each for each in known if ids[: len(each.ids)] == each.ids), None):
            size = len(sample.ids)
            yield Sample(ids[:size], labels[:size])
            ids, labels = ids[size:], labels[size:]
        if set(labels) - {NO_LOSS}:
            yield Sample(ids, labels)


def rows_of(batches, prefix=""):
    for batch in batches:
        yield from zip(batch[f"{prefix}input_ids"], batch[f"{prefix}labels"], strict=True)


def pairs_in(batches, samples_of):
    """A batch of pairs has all chosen sides, and then all rejected sides."""
    for batch in batches:
        sides = list(samples_of(batch))
        yield from zip(sides[: len(sides) // 2], sides[len(sides) // 2 :], strict=True)


def in_pairs(samples):
    return list(zip(samples[::2], samples[1::2], strict=True))


def prompt_and_reply(sample):
    start = next(n for n, label in enumerate(sample.labels) if label != NO_LOSS)
    return sample.ids[:start], [label for label in sample.labels if label != NO_LOSS]


def assert_trained_apart(seen, meant):
    """The weights changed, and in each batch, each sample had the hidden states that it has alone."""
    assert seen["learned"]
    assert seen["compared"] == sum(map(len, meant.values()))
    assert seen["leak"] < 1e-3
