"""A recipe that uses all of curate, on each engine and store, and after damage."""

import random
import shutil
from pathlib import Path

import pytest

from packline.cli import main
from packline.store.shards import KINDS
from tests.curation import plain
from tests.faults.test_damage import flip_a_bit
from tests.stages.curate.runs import assert_accounted_for
from tests.support import built, chat, messy_lines, run, version_bytes, write_lines


def run_all(folder, **changes):
    rng = random.Random(0)
    stories = [plain.prose(rng, 40) for _ in range(12)]
    copies = [plain.edited(rng, each, rng.randint(0, 1)) for each in stories * 3]
    write_lines(folder / "a.jsonl", messy_lines(50)[0])
    write_lines(folder / "b.jsonl", [chat("".join(each), "So") for each in stories + copies])
    write_lines(folder / "eval.jsonl", [{"question": "".join(stories[0])}])
    greeted = [chat("Hi", "Yes", f"Q{n}", "Mail a@example.com or call +1 415 555 2671") for n in range(9)]
    (folder / "mine.py").write_text(
        "def keep(examples):\n    return ['Q7' not in each.text for each in examples]"
    )
    write_lines(folder / "c" / "train.jsonl", greeted)
    write_lines(folder / "c" / "test.jsonl", [chat("Hi", "Hello", "Q3", "No", "Why", "So")])
    result = run(
        folder,
        sources=[*({"path": f"{name}.jsonl", "name": name} for name in "ab"), {"path": "c", "name": "b"}],
        curate={
            "filters": ["repetition", {"pattern": "Q8"}, "mine:keep"],
            "redact": "all",
            "dedup": "near",
            "decontaminate": [{"path": "eval.jsonl"}],
            "splits": {"validation": 0.3},
        },
        pack={"mix": {"weights": {"a": 1, "b": 3}, "tokens": 3000}},
        shards={"source_size": 6000, "group_tokens": 1500},
        max_rejected=0.5,
        **changes,
    )
    return result, Path(result.rejects).read_text().replace(str(folder), "")


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    result, rejects = run_all(tmp_path_factory.mktemp("plain"))
    assert list(result.records["filtered"]) == [
        "repetition",
        "pattern",
        "mine:keep",
        "contaminated",
        "duplicate",
        "held_out",
        "not_drawn",
    ]
    assert len(result.splits) == 3 and built(result)["curate"] > 3
    assert_accounted_for(result)
    return version_bytes(result), rejects


@pytest.mark.slow
@pytest.mark.parametrize("engine", [{"workers": 2}, {"kind": "spark"}])
def test_every_engine_gives_the_same_bytes(tmp_path, request, expected, engine):
    if "kind" in engine:
        request.getfixturevalue("spark")

    result, rejects = run_all(tmp_path, engine=engine)

    assert (version_bytes(result), rejects) == expected


@pytest.mark.slow
def test_so_does_a_store_in_s3_which_keeps_no_scraps(tmp_path, s3, bucket, expected):
    from packline.storage import place_of

    result, rejects = run_all(tmp_path, store=f"{bucket}/store")

    assert (version_bytes(result), rejects) == expected
    assert not [each for each in place_of(f"{bucket}/store").walk() if ".partial" in each.name and each.size]


def test_a_damaged_store_is_built_again_and_gc_keeps_just_what_is_needed(tmp_path, expected):
    run(
        tmp_path,
        [chat("Q", "A")],
        curate={"decontaminate": [{"path": str(write_lines(tmp_path / "e.jsonl", [{"text": "x"}]))}]},
    )
    first, _ = run_all(tmp_path)
    for path in [path for kind in KINDS for path in tmp_path.glob(f".packline/{kind}/*/*.arrow")]:
        flip_a_bit(path)
    shutil.rmtree(first.output)

    result, rejects = run_all(tmp_path)

    assert (version_bytes(result), rejects) == expected
    assert main(["gc", str(tmp_path / "recipe.yaml"), "--keep", "1"]) == 0
    assert len(list(tmp_path.glob(".packline/runs/*"))) == 1
    for kind in ("filter", "redact", "traits"):
        assert len(list(tmp_path.glob(f".packline/{kind}/*/*.json"))) == built(first)["export"]
    assert built(run_all(tmp_path)[0]) == {}
