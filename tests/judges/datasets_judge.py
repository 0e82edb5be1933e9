"""What `datasets` reads and writes.

python datasets_judge.py load FOLDER…      prints the rows of each folder, as JSON
python datasets_judge.py save JSON FOLDER  saves a list of records as a dataset with two splits
"""

import json
import sys
import tempfile
from pathlib import Path

from datasets import Dataset, DatasetDict, load_dataset


def load(*folders):
    with tempfile.TemporaryDirectory() as cache:
        rows = [load_dataset(folder, split="train", cache_dir=cache).to_list() for folder in folders]
    print(json.dumps(rows, default=str))


def save(path, folder):
    rows = Dataset.from_list(json.loads(Path(path).read_text()))
    DatasetDict(train=rows, test=rows.select([0])).save_to_disk(folder, num_shards={"train": 3, "test": 1})
    Dataset.load_from_disk(f"{folder}/train").map(lambda _: {"id": 0})  # leaves a cache file there


if __name__ == "__main__":
    {"load": load, "save": save}[sys.argv[1]](*sys.argv[2:])
