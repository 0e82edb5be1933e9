"""Split arrays and read stacked tables with TensorFlow's own functions.

    python tensorflow_judge.py MESH_CASES TABLE_CASES

Each file is a JSON list. It prints the parts of each array, and each table with the places of its rows.
"""

import json
import math
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.dtensor.python import layout as dtensor
from tensorflow.dtensor.python import numpy_util
from tensorflow.python.tpu import tpu_embedding_v3_utils as sparse_core


def split(case):
    shape = list(case["mesh"].values())
    devices = list(range(math.prod(shape)))
    specs = [
        tf.DeviceSpec(job="localhost", replica=0, task=0, device_type="CPU", device_index=n) for n in devices
    ]
    mesh = dtensor.Mesh(list(case["mesh"]), np.reshape(devices, shape), devices, specs)
    layout = dtensor.Layout([name or dtensor.UNSHARDED for name in case["axes"]], mesh)
    parts = numpy_util.unpack(np.array(case["array"]), layout)
    return {
        "parts": [part.tolist() for part in parts],
        "array": numpy_util.unpacked_to_numpy(parts, layout).tolist(),
    }


def read(case):
    shards, offset, rotation = case["shards"], case["offset"], case["rotation"]
    stacked = tf.constant(case["stacked"])
    padded = sparse_core.unshuffle_from_sc_to_cpu(stacked, shards, offset, case["size"], rotation)
    blocks, positions = sparse_core.map_indices_in_shard(shards, offset, rotation, tf.range(case["shape"][0]))
    return {
        "table": sparse_core.remove_padding_from_sc(padded, case["shape"]).numpy().tolist(),
        "shard_of_row": blocks.numpy().tolist(),
        "position_of_row": positions.numpy().tolist(),
    }


if __name__ == "__main__":
    meshes, tables = (json.loads(Path(name).read_text()) for name in sys.argv[1:])
    print(json.dumps([list(map(split, meshes)), list(map(read, tables))]))
