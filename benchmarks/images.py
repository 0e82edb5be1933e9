"""Compare preparing chats with images against running the model's processor for their lengths.

    python benchmarks/images.py FOLDER

The first run fills FOLDER with chats and JPEG files, which takes 0.6 MB for each. The processor only counts.
packline also tokenizes, packs, copies every image into the output and checks the copies.
"""

import argparse
import io
import json
import random
import statistics
import tempfile
from pathlib import Path

import numpy as np
from harness import (
    PEERS,
    WORKERS,
    pin_cores,
    python_of,
    recipe_command,
    run,
    summed_pss,
    tokenizer_folder,
    write_recipe,
)
from PIL import Image

SIZES = [(1600, 1200), (1920, 1080), (2048, 1536), (1200, 1600), (1280, 960), (2000, 1333)]
WORDS = ["what", "is", "the", "colour", "of", "a", "bird", "near", "two", "people", "left", "water", "tree"]


def photograph(width: int, height: int, seed: int) -> Image.Image:
    """Soft shapes under grain, which takes about as many bytes for a pixel as a photograph does."""
    rng = np.random.default_rng(seed)
    shapes = Image.fromarray(rng.integers(30, 226, (24, 32, 3), np.uint8)).resize((width, height))
    return Image.fromarray(
        (np.asarray(shapes) + rng.normal(0, 6, (height, width, 1))).clip(0, 255).astype(np.uint8)
    )


def write_chats(file: Path, count: int) -> None:
    """Every file has other bytes. One in ten is to be rotated."""
    rng, lines = random.Random(0), []
    pictures = [photograph(*size, seed) for seed, size in enumerate(SIZES)]
    (file.parent / "photos").mkdir(parents=True, exist_ok=True)
    for number in range(count):
        exif = Image.Exif()
        exif.update({270: f"Photo {number}", 274: 6 if number % 10 == 0 else 1})
        rng.choice(pictures).save(data := io.BytesIO(), "JPEG", quality=88, exif=exif)
        (file.parent / (path := f"photos/{number}.jpg")).write_bytes(data.getvalue())
        question, answer = (
            {"type": "text", "text": " ".join(rng.choices(WORDS, k=words))} for words in (12, 80)
        )
        turns = {"user": [{"type": "image", "path": path}, question], "assistant": [answer]}
        lines.append(
            json.dumps({"messages": [{"role": role, "content": parts} for role, parts in turns.items()]})
        )
    file.write_text("\n".join(lines) + "\n")


def run_packline(file: Path, model: Path, *, watch_memory: bool = False) -> tuple[float, int, int]:
    """The seconds, the tokens, and the peak memory of all the processes together."""
    peaks = [0]
    with tempfile.TemporaryDirectory(dir=file.parent.parent) as scratch:
        command = recipe_command(write_recipe(Path(scratch), file, model), ["output.trainer=trl"])
        seconds, printed = run(
            [command], (lambda: peaks.append(summed_pss())) if watch_memory else None, 0.05
        )
    return seconds, json.loads(printed)["splits"]["train"]["tokens"], max(peaks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--chats", type=int, default=5000)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct", help="hub name or folder")
    parser.add_argument("--runs", type=int, default=3, help="of packline. The processor runs once")
    parser.add_argument("--alone", action="store_true", help="leave out the processor")
    options = parser.parse_args()
    model, file = tokenizer_folder(options.model), options.folder.resolve() / f"chats-{options.chats}.jsonl"
    if not file.exists():
        write_chats(file, options.chats)
    pin_cores()

    times = [run_packline(file, model)[0] for _ in range(options.runs)]
    _, tokens, peak = run_packline(file, model, watch_memory=True)
    seconds = statistics.median(times)
    print(f"packline: {seconds:.1f} s ({min(times):.1f} to {max(times):.1f}), {tokens:,} tokens")
    print(f"all its processes together: {peak / 1e6:.0f} MB")
    if not options.alone:
        peer = [python_of("torch"), PEERS / "processor_lengths.py", model, file]
        theirs, printed = run([[*peer, part, WORKERS] for part in range(WORKERS)])
        print(f"processor: {theirs:.1f} s, {sum(map(int, printed.split())):,} tokens")
        print(f"packline is {theirs / seconds:.0f} times as fast")


if __name__ == "__main__":
    main()
