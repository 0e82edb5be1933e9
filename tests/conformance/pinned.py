"""Which templates do what, by name, so that a failure says which template moved.

After a change that is meant to move some, run the conformance tests with PIN_TEMPLATES=1 and without `-n`.
"""

import json
import os
from pathlib import Path

PINNED = Path(__file__).with_name("pinned.json")


def assert_pinned(what, names):
    pinned = json.loads(PINNED.read_text())
    if os.environ.get("PIN_TEMPLATES"):
        pinned[what] = " ".join(sorted(names))
        PINNED.write_text(json.dumps(pinned, indent=1, sort_keys=True) + "\n")
    before = set(pinned[what].split())

    assert set(names) == before, (
        f"{what}: now also {sorted(set(names) - before)}, and no longer {sorted(before - set(names))}"
    )
