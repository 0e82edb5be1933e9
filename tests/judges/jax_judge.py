"""Put arrays on eight CPU devices with `NamedSharding`, and print what each device holds.

python jax_judge.py MESH_CASES
"""

import json
import sys
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def split(case):
    mesh = Mesh(np.reshape(jax.devices(), list(case["mesh"].values())), list(case["mesh"]))
    placed = jax.device_put(np.array(case["array"]), NamedSharding(mesh, PartitionSpec(*case["axes"])))
    held = {shard.device: np.asarray(shard.data).tolist() for shard in placed.addressable_shards}
    return [held[device] for device in jax.devices()]


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 8)
    print(json.dumps(list(map(split, json.loads(Path(sys.argv[1]).read_text())))))
