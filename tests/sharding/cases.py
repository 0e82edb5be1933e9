"""Seeded cases, with the keys of those in data/sharding/, whose results are from TensorFlow 2.22."""

import math
import random

import numpy as np

from packline import Layout, Mesh, TableLayout
from tests.support import ROOT, read_lines

MESH_CASES = read_lines(ROOT / "tests/data/sharding/mesh.jsonl")
TABLE_CASES = read_lines(ROOT / "tests/data/sharding/tables.jsonl")


def random_meshes(count, shapes=None):
    rng = random.Random(count)
    for _ in range(count):
        sizes = rng.choice(shapes) if shapes else [rng.randint(1, 3) for _ in range(rng.randint(1, 3))]
        mesh = dict(zip(rng.sample("xyz", len(sizes)), sizes, strict=True))
        axes = rng.sample([*mesh, None, None], rng.randint(0, 3))
        shape = [mesh.get(name, 1) * rng.randint(1, 3) for name in axes]
        yield {"mesh": mesh, "axes": axes, "array": np.arange(math.prod(shape)).reshape(shape).tolist()}


def random_tables(count):
    rng = random.Random(count)
    for _ in range(count):
        shards, offset, size, width = (
            rng.randint(1, 6),
            rng.randint(0, 3),
            rng.randint(1, 4),
            rng.randint(1, 4),
        )
        height = offset + size + rng.randint(0, 2)
        yield {
            "shape": [rng.randint(1, shards * size), rng.randint(1, width)],
            "shards": shards,
            "offset": offset,
            "size": size,
            "rotation": rng.randint(-7, 13),
            "stacked": np.arange(shards * height * width).reshape(-1, width).tolist(),
        }


def layout_of(case):
    return Layout(Mesh(case["mesh"]), case["axes"])


def partitions_of(case):
    return [part.tolist() for part in layout_of(case).split(np.array(case["array"]))]


def table_layout_of(case):
    return TableLayout(*(case[key] for key in ("shape", "shards", "offset", "size", "rotation")))


def table_of(case):
    layout = table_layout_of(case)
    blocks, positions = layout.locate(range(layout.shape[0]))
    return {
        "table": layout.extract(np.array(case["stacked"])).tolist(),
        "shard_of_row": blocks.tolist(),
        "position_of_row": positions.tolist(),
    }
