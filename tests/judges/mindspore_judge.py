"""MindSpore's own view of MindRecord files. Runs in an environment that has MindSpore.

read OUT.json FILE...       the rows, as MindDataset gives them; one FILE is passed as a string
write ROWS.json FILE HEADER_SIZE PAGE_SIZE       the same rows, written by FileWriter
"""

import json
import sys
from pathlib import Path

import numpy as np
from mindspore.dataset import MindDataset
from mindspore.mindrecord import FileWriter


def read(out, *files):
    dataset = MindDataset(list(files) if len(files) > 1 else files[0], shuffle=False)
    rows = list(dataset.create_dict_iterator(num_epochs=1, output_numpy=True))
    assert all(column.dtype == np.int32 for row in rows for column in row.values())
    Path(out).write_text(
        json.dumps([{name: column.tolist() for name, column in row.items()} for row in rows])
    )


def write(rows_file, file, header_size, page_size):
    rows = json.loads(Path(rows_file).read_text())
    writer = FileWriter(file)
    writer.set_header_size(int(header_size))
    writer.set_page_size(int(page_size))
    writer.add_schema({name: {"type": "int32", "shape": [-1]} for name in rows[0]}, "packline")
    for row in rows:
        writer.write_raw_data([{name: np.array(values, np.int32) for name, values in row.items()}])
    writer.commit()


if __name__ == "__main__":
    {"read": read, "write": write}[sys.argv[1]](*sys.argv[2:])
