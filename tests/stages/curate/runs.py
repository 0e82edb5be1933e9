"""Ways to look at what a curated run did."""

import json
import re
from pathlib import Path

import pyarrow as pa

from tests.support import read_lines


def placed(result):
    """For each split, the file name and line of each sample, in the order of the rows."""
    manifest = json.loads(Path(result.manifest).read_text())
    return {
        name: [
            (manifest["inputs"][origin["input"]]["name"], origin["line"])
            for file in split["files"]
            for origin in pa.ipc.open_file(Path(result.output, file["origins"]["name"]))
            .read_all()
            .to_pylist()
        ]
        for name, split in manifest["splits"].items()
    }


def removed(result, reason):
    """The file name and line of each record that goes for this reason, and of the one that it names."""
    found = {}
    for entry in read_lines(result.rejects):
        if entry["reason"] == reason:
            named = re.search(r"([^/]+), line (\d+)", entry["message"])
            found[Path(entry["file"]).name, entry["line"]] = named and (named[1], int(named[2]))
    assert len(found) == result.records["filtered"].get(reason, 0)
    return found


def assert_accounted_for(result):
    records, listed = (
        result.records,
        [(Path(each["file"]).name, each["line"]) for each in read_lines(result.rejects)],
    )
    kept = {each for split in placed(result).values() for each in split}
    assert len(listed) == sum(records["rejected"].values()) + sum(records["filtered"].values())
    assert len(kept) == records["kept"]
    assert len({*kept, *listed}) == len(kept) + len(listed) == records["read"]
