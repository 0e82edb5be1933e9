import json

import pytest

from tests.sharding.cases import partitions_of, random_meshes, random_tables, table_of
from tests.support import judge

pytestmark = pytest.mark.slow


def saved(path, cases):
    path.write_text(json.dumps(cases))
    return path


def test_tensorflow_splits_arrays_and_reads_tables_alike(tmp_path):
    meshes, tables = list(random_meshes(300)), list(random_tables(300))

    split, read = json.loads(
        judge("tensorflow", saved(tmp_path / "m", meshes), saved(tmp_path / "t", tables))
    )

    assert split == [{"parts": partitions_of(case), "array": case["array"]} for case in meshes]
    assert read == list(map(table_of, tables))


def test_jax_puts_the_same_part_on_each_of_eight_devices(tmp_path):
    cases = list(random_meshes(200, [[8], [2, 4], [4, 2], [1, 8], [2, 2, 2], [4, 1, 2]]))

    held = json.loads(judge("jax", saved(tmp_path / "cases", cases)))

    assert held == list(map(partitions_of, cases))
