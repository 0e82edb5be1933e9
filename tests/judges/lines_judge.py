"""Run lines that load records, in the environment of whichever reader they import.

    python lines_judge.py FOLDER

FOLDER/scripts.json lists the scripts. FOLDER/loaded.json gets the rows that each leaves in `rows` or `files`.
"""

import json
import os
import sys
from pathlib import Path
from types import ModuleType

import numpy as np

# These parts of `streaming` are sample data sets that need torchvision and an older transformers.
for part in ("multimodal", "text", "vision"):
    sys.modules[f"streaming.{part}"] = ModuleType(part)


def rows_of(names):
    if "rows" not in names:
        return [{"input_ids": file[n]} for file in names["files"] for n in range(len(file))]
    rows = names["rows"]
    if hasattr(rows, "create_dict_iterator"):
        return rows.create_dict_iterator(num_epochs=1, output_numpy=True)
    return rows


def main(folder):
    os.chdir(folder)
    os.environ["HF_DATASETS_CACHE"] = os.path.abspath("cache")
    loaded = []
    for script in json.loads(Path("scripts.json").read_text()):
        exec(script, names := {})
        loaded.append(
            [{key: np.asarray(value).tolist() for key, value in row.items()} for row in rows_of(names)]
        )
    Path("loaded.json").write_text(json.dumps(loaded))


if __name__ == "__main__":
    main(sys.argv[1])
