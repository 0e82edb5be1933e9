"""`output.keep`: in the origins, and in the batches of `Reader`."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from packline import PacklineError, Reader, RecipeError
from packline.model.values.field_types import column_of, common_type, type_of
from tests.support import SMALL, chat, origins, random_chats, run, write_lines


def test_each_sample_has_its_id_its_source_and_the_kept_fields(tmp_path):
    records = [
        each | {"meta": {"customer": f"c{each['id']}"}, "score": each["id"] / 2} for each in random_chats(30)
    ]
    pq.write_table(pa.Table.from_pylist(records[:15]), tmp_path / "a.parquet")
    write_lines(tmp_path / "b.jsonl", [*records[15:], chat("Has", "none")])
    sources = [{"path": "a.parquet", "name": "tickets"}, {"path": "b.jsonl"}]

    result = run(
        tmp_path, sources=sources, output={"keep": ["id", "meta.customer", "score"]}, pack={"length": 512}
    )

    found = {each["id"]: (each["source"], each["meta.customer"], each["score"]) for each in origins(result)}
    expected = {n: ("tickets" if n < 15 else "sources[1]", f"c{n}", n / 2) for n in range(30)}
    assert found == expected | {None: ("sources[1]", None, None)}


@pytest.mark.parametrize("trainer", ["generic", "axolotl"])
def test_the_reader_gives_each_segments_fields(tmp_path, trainer):
    records = [{"text": "so " * (n + 1), "id": n, "source": f"s{n % 3}"} for n in range(60)]
    output = {"keep": ["source"], "trainer": trainer, "max_shard_size": "12KB"}
    result = run(tmp_path, records, output=output, **SMALL)
    lengths = {each["id"]: each["tokens"] for each in origins(result)}

    found = {}
    for batch in Reader(result.output, batch_size=4, seed=1, keep=["id", "source", "source_name"]):
        for row, segments in enumerate(batch["segment_ids"]):
            for n in range(segments.max()):
                fields = batch["source"][row, n], batch["source_name"][row, n]
                found[batch["id"][row, n]] = (*fields, (segments == n + 1).sum())

    assert len(result.splits["train"]["files"]) > 1
    assert found == {n: (f"s{n % 3}", "sources[0]", lengths[n]) for n in range(60)}
    with pytest.raises(PacklineError, match="customer"):
        Reader(result.output, batch_size=4, keep=["customer"])


def test_a_field_that_no_record_has_stops_the_run(tmp_path):
    with pytest.raises(RecipeError, match=r"output\.keep: no record has 'custmer'"):
        run(tmp_path, [chat("Q", "A", customer="acme")], output={"keep": ["custmer"]})


def test_any_json_values_share_one_column_however_they_are_sharded():
    rng = random.Random(0)

    def value(depth=0):
        plain = [None, None, True, 3, 2**63, 2**53 + 1, 0.5, "text"]
        if depth > 2 or rng.random() < 0.5:
            return rng.choice(plain)
        items = [value(depth + 1) for _ in range(rng.randint(0, 2))]
        return rng.choice([items, dict(zip(rng.sample("abc", 2), items, strict=False))])

    for _ in range(1000):
        shards = [[value() for _ in range(rng.randint(1, 2))] for _ in range(2)]

        kind = common_type(map(type_of, shards))

        assert kind == type_of(shards[0] + shards[1])
        assert len(pa.chunked_array([column_of(each, kind) for each in shards])) == sum(map(len, shards))
