"""A group that points at its tokens gives the same rows as a group that holds them."""

import pytest

from packline.storage import place_of
from packline.store.shards import Store
from tests.support import WORDS, built, chat, random_chats, run, version_bytes

TEXTS = [{"text": " ".join(WORDS * size)} for size in (1, 30, 2, 9, 1, 14)]
PAIRS = [{"prompt": f"Why {n}", "chosen": "So " * n, "rejected": "No"} for n in range(1, 30)]
LONG = chat("Go on", "chain " * 300)
SMALL = {"source_size": 2000, "group_tokens": 2500}
CASES = {
    "chats": ([*random_chats(40), LONG], {"pack": {"overflow": "truncate"}}),
    "pairs": (PAIRS, {}),
    "repeats": (random_chats(10), {"sources": [{"path": "data", "repeat": 2.5}]}),
    **{
        f"texts, {strategy}, {trainer}, {multiple}": (
            TEXTS + random_chats(10),
            {
                "pack": {"strategy": strategy, "shuffle": True, "multiple": multiple},
                "output": {"trainer": trainer},
            },
        )
        for strategy in ("best_fit", "concat")
        for trainer, multiple in [("trl", 1), ("generic", 1), ("generic", 8)]
    },
}


def groups_in(folder):
    store = Store(place_of(folder / ".packline"))
    return [store.samples(store.find("pack", path.stem)) for path in folder.glob(".packline/pack/*/*.json")]


@pytest.mark.parametrize("case", CASES)
def test_both_forms_of_a_group_give_the_same_bytes(tmp_path, monkeypatch, case):
    records, keys = CASES[case]
    pointing = run(tmp_path / "a", records, shards=SMALL, **keys)

    monkeypatch.setattr("packline.stages.pack._MOST_READS", 0)
    holding = run(tmp_path / "b", records, shards=SMALL, **keys)

    assert version_bytes(pointing) == version_bytes(holding)
    assert not any(group.per_token for group in groups_in(tmp_path / "a"))
    assert all(group.per_token for group in groups_in(tmp_path / "b"))


@pytest.mark.parametrize(
    ("keys", "holds_tokens"),
    [
        ({"shards": {"compression": "zstd"}}, True),
        ({"shards": {"group_tokens": 50}}, True),
        ({"shards": {"compression": "zstd", "group_tokens": 500}, "pack": {"strategy": "in_order"}}, False),
    ],
)
def test_tokens_move_only_where_a_shuffle_would_have_every_shard_read_at_a_cost(tmp_path, keys, holds_tokens):
    run(tmp_path, random_chats(80), **keys)

    assert {bool(group.per_token) for group in groups_in(tmp_path) if len(group)} == {holds_tokens}


def test_a_token_shard_that_is_damaged_after_packing_is_built_again(tmp_path):
    first = run(tmp_path, random_chats(40), shards=SMALL)
    shard = next(tmp_path.glob(".packline/tokenize/*/*.arrow"))
    shard.write_bytes(shard.read_bytes()[::-1])

    again = run(tmp_path, shards=SMALL, output={"path": "other"})

    assert version_bytes(again) == version_bytes(first)
    assert built(again) == {"tokenize": 1, "write": 1, "verify": 1}
