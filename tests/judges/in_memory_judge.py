"""Give packline some real `datasets` objects, and a frame of the newest pandas. Prints the results."""

import json
import sys
from pathlib import Path

import datasets
import pandas

import packline


def texts_of(data, folder):
    output = {"path": folder / "out", "trainer": "messages", "format": "jsonl"}
    try:
        result = packline.run(
            packline.Recipe(name="a", sources=[{"data": data}], store=folder, output=output)
        )
    except packline.RecipeError as error:
        return str(error)
    return sorted(
        json.loads(line)["text"] for file in result.splits["train"]["files"] for line in Path(file).open()
    )


dataset = datasets.Dataset.from_dict({"text": [f"text {n}" for n in range(6)]})
given = {
    "filtered": dataset.filter(lambda _, n: n % 2 == 0, with_indices=True)
    .shuffle(seed=0)
    .with_format("numpy"),
    "transformed": dataset.with_transform(lambda batch: batch),
    "splits": datasets.DatasetDict(train=dataset),
    "streamed": dataset.to_iterable_dataset(),
    "pandas": pandas.DataFrame({"text": ["a", "b"]}),
}
print(json.dumps({name: texts_of(data, Path(sys.argv[1], name)) for name, data in given.items()}))
