"""Image files, chats that use them, and a model folder for each family."""

import base64
import io
import json
import random
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from packline.tokenizers.spec import added_token
from tests.support import MATERIAL, run
from tests.tokenizers.models import write_model
from tests.tokenizers.samples import byte_level_spec


@cache
def picture(width=64, height=48, seed=0, format="JPEG", orientation=None, **options):
    """A file's bytes. The picture is a few blocks of colour, so that a large one is quick to make."""
    blocks = np.random.default_rng(seed).integers(0, 256, (5, 7, 3), np.uint8)
    image = Image.fromarray(blocks).resize((width, height), Image.Resampling.NEAREST)
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][274] = orientation
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def save(path, *arguments, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(picture(*arguments, **options))
    return path


def data_uri(data):
    return f"data:image/jpeg;base64,{base64.b64encode(data).decode()}"


def asking(*images, question="What is it?", answer="A pear.", **other):
    """A record as LLaMA-Factory has them."""
    said = [("user", "<image>" * len(images) + question), ("assistant", answer)]
    return {
        "messages": [{"role": role, "content": text} for role, text in said],
        "images": list(images),
        **other,
    }


def random_size(rng, longest):
    """Many are thin, tiny, or at the edge between two counts."""
    edge = rng.choice([14, 16, 48, 256]) * rng.randint(1, 8) + rng.choice([-1, 0, 0, 1])
    one, other = (
        rng.choice([rng.randint(4, longest), rng.randint(4, 40), min(edge, longest)]) for _ in range(2)
    )
    return one, other


def random_chats_with_images(folder, count, longest, seed=0):
    """Chats in transformers' own form, with each image's file in `folder`."""
    rng, chats = random.Random(seed), []
    for number in range(count):
        messages = []
        for turn in range(rng.choice([1, 1, 2])):
            parts = [
                {"type": "text", "text": rng.choice(["Why", "\nWhy?", "the water\n", " 茶 "])}
                for _ in range(2)
            ]
            for n in range(0 if number % 5 == 4 else rng.choice([1, 1, 2] if not turn else [0, 1])):
                form = rng.choice(["JPEG", "JPEG", "PNG", "WEBP"])
                name = f"{number}-{turn}-{n}.{form.lower()}"
                save(folder / name, *random_size(rng, longest), rng.getrandbits(16), form, rng.randint(0, 8))
                parts[rng.randint(0, 2) : rng.randint(0, 2)] = [{"type": "image", "path": name}]
            messages += [
                {"role": "user", "content": parts},
                {"role": "assistant", "content": [{"type": "text", "text": f"It is {number}."}]},
            ]
        chats.append({"messages": messages})
    return chats


_QWEN_TAGS = "<|im_start|> <|im_end|> <|vision_start|> <|image_pad|> <|vision_end|> <|video_pad|>"
_QWEN_3 = {"size": {"longest_edge": 16777216, "shortest_edge": 65536}, "patch_size": 16, "merge_size": 2}
_GEMMA_4_NAMES = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"} | {
    "boa_token": "<|audio>",
    "eoa_token": "<audio|>",
    "audio_token": "<|audio|>",
}
_GEMMA_3_NAMES = {
    "boi_token": "<start_of_image>",
    "eoi_token": "<end_of_image>",
    "image_token": "<image_soft_token>",
}
_TILES = " ".join(f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7))

# By model_type: the processor's class, its image processor's config, its tags with the stop second, the
# tokenizer's names for tags, and the name of its template in the trl wheel.
MODELS = {
    "qwen2_vl": (
        "Qwen2VL",
        {"size": {"shortest_edge": 3136, "longest_edge": 1003520}},
        _QWEN_TAGS,
        {},
        "qwen2_5_vl",
    ),
    "qwen2_5_vl": (
        "Qwen2_5_VL",
        {"min_pixels": 3136, "max_pixels": 12845056, "patch_size": 14},
        _QWEN_TAGS,
        {},
        "qwen2_5_vl",
    ),
    "qwen3_vl": ("Qwen3VL", _QWEN_3, _QWEN_TAGS, {}, "qwen3_vl"),
    "qwen3_5": ("Qwen3VL", _QWEN_3, _QWEN_TAGS, {}, "qwen3_5_nothink"),
    "gemma3": (
        "Gemma3",
        {"size": {"height": 32, "width": 32}, "do_pan_and_scan": None},
        "<start_of_turn> <end_of_turn>",
        _GEMMA_3_NAMES,
        "gemma3",
    ),
    "gemma4": (
        "Gemma4",
        {"max_soft_tokens": 280, "patch_size": 16},
        "<|turn> <turn|> <|channel> <channel|> <|video|>",
        _GEMMA_4_NAMES,
        "gemma4_v10",
    ),
    "idefics3": (
        "Idefics3",
        {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}},
        f"<|im_start|> <end_of_utterance> <fake_token_around_image> <image> <global-img> {_TILES}",
        {},
        "smolvlm",
    ),
}
_TEMPLATE = (
    "{% for m in messages %}OPEN{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ 'IMAGE' if part.type == 'image' else part.text }}{% endfor %}{% endif %}"
    "STOP\n{% endfor %}{% if add_generation_prompt %}OPENassistant\n{% endif %}"
)


def write_vision_model(folder, model_type="qwen2_5_vl", *, has_real_template=False, **others):
    """Gives the keys of a recipe that uses it. `others` replace its JSON files."""
    processor, images, tags, names, template = MODELS[model_type]
    tags = [*tags.split(), *names.values(), "<s>", "</s>"]
    spec = byte_level_spec()
    first = len(spec["model"]["vocab"])
    spec["added_tokens"] = [added_token(tag, first + n) for n, tag in enumerate(tags)]
    spec["added_tokens"] += [
        added_token(tag, first + len(tags) + n, special=False)
        for n, tag in enumerate(["<think>", "</think>"])
    ]
    image = {"gemma3": "<start_of_image>", "gemma4": "<|image|>", "idefics3": "<image>"}.get(
        model_type, "".join(tags[2:5])
    )
    source = _TEMPLATE.replace("OPEN", tags[0]).replace("STOP", tags[1]).replace("IMAGE", image)
    if has_real_template:
        source = (MATERIAL / "trl" / "chat_templates" / f"{template}.jinja").read_text()
    named = {
        "bos_token": "<s>",
        "eos_token": tags[1],
        "pad_token": "</s>",
        "extra_special_tokens": names,
        **names,
    }
    layers = {"layer_types": ["linear_attention", "full_attention"]} if model_type == "qwen3_5" else {}
    files = {
        "config": {"model_type": model_type, "vision_config": {}, "text_config": layers},
        "tokenizer": spec,
        "tokenizer_config": named | {"chat_template": source},
        "preprocessor_config": images | {"processor_class": f"{processor}Processor"},
        "processor_config": {"gemma3": {"image_seq_length": 4}, "idefics3": {"image_seq_len": 4}}.get(
            model_type
        ),
    }
    return write_model(folder, **files | others)


def run_with_images(folder, records=None, model_type="qwen2_5_vl", **changes):
    if not (folder / model_type).exists():
        write_vision_model(folder / model_type, model_type)
    keys = {"tokenizer": {"path": model_type}, "chat": {"template": None} | changes.pop("chat", {})}
    return run(folder, records, **keys | {"max_rejected": 1} | changes)


class Stored(NamedTuple):
    ids: list[int]
    labels: list[int]
    images: list[tuple[bytes, int, int]]


def stored_samples(result, split="train"):
    """Each sample of a Parquet output by its line: its ids, its labels, and its images' files and spans."""
    folder, found = Path(result.output), {}
    listing = folder / "images.list"
    names = pa.ipc.open_file(listing).read_all()["name"].to_pylist() if listing.exists() else []
    for file in json.loads(Path(result.manifest).read_text())["splits"][split]["files"]:
        rows, start, last = pq.read_table(folder / file["file"]["name"]).to_pylist(), 0, None
        for origin in pa.ipc.open_file(folder / file["origins"]["name"]).read_all().to_pylist():
            row, start = rows[origin["row"]], start if origin["row"] == last else 0
            end = start + origin["tokens"]
            images = [
                ((folder / "images" / names[n][:2] / names[n]).read_bytes(), first - start, stop - start)
                for n, first, stop in zip(
                    *(row.get(f"image_{key}", []) for key in ("numbers", "starts", "ends")), strict=True
                )
                if start <= first < end
            ]
            found.setdefault(origin["line"], []).append(
                Stored(row["input_ids"][start:end], row["labels"][start:end], images)
            )
            start, last = end, origin["row"]
    return found
