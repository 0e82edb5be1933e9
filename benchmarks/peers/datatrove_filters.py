"""datatrove's Gopher and FineWeb filters at their defaults, for filters.py.

    python benchmarks/peers/datatrove_filters.py CORPUS_FOLDER

Prints JSON: for each filter, whether it keeps each text, and the processor time that each text took.
"""

import json
import sys
import time
from pathlib import Path

from datatrove.data import Document
from datatrove.pipeline.filters import FineWebQualityFilter, GopherQualityFilter, GopherRepetitionFilter

FILTERS = {
    "quality": GopherQualityFilter(),
    "repetition": GopherRepetitionFilter(),
    "fineweb": FineWebQualityFilter(),
}

if __name__ == "__main__":
    files = sorted(Path(sys.argv[1]).glob("*.jsonl"))
    lines = (line for file in files for line in file.read_bytes().splitlines())
    documents = [Document(json.loads(line)["text"], id="") for line in lines]
    FILTERS["quality"].filter(Document("Load spaCy before the clock starts.", id=""))
    results = {name: {"kept": [], "seconds": []} for name in FILTERS}
    for name, each in FILTERS.items():
        for document in documents:
            started = time.process_time()
            results[name]["kept"].append(each.filter(document) is True)
            results[name]["seconds"].append(time.process_time() - started)
    print(json.dumps(results))
