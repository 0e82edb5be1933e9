import pickle
import sys

import numpy as np
import pytest
from scipy.sparse import coo_array

from packline import Layout, Mesh, RecipeError
from tests.sharding.cases import MESH_CASES, layout_of, partitions_of, random_meshes

MESH = Mesh({"data": 2, "model": 3})
ROWS = Layout(MESH, ["data", None])


@pytest.mark.parametrize("case", MESH_CASES)
def test_the_parts_are_tensorflows(case):
    assert partitions_of(case) == case["parts"]
    assert layout_of(case).join(case["parts"]).tolist() == case["array"]


def test_join_undoes_split_whose_parts_are_views():
    for case in random_meshes(200):
        layout, array = layout_of(case), np.array(case["array"], np.float32)
        array.flat[0] = np.nan

        parts = layout.split(array)

        assert all(np.shares_memory(part, array) for part in parts)
        np.testing.assert_array_equal(layout.join(parts), array, strict=True)


def test_sparse_parts_hold_what_dense_ones_do():
    for case in filter(lambda case: case["axes"], random_meshes(60)):
        layout, array = layout_of(case), np.array(case["array"]) % 3

        parts = layout.split(array, sparse=True)

        assert all(isinstance(part, coo_array) for part in parts)
        assert [part.toarray().tolist() for part in parts] == [part.tolist() for part in layout.split(array)]
        assert layout.join(parts).tolist() == array.tolist()


def test_sparse_parts_say_that_they_need_scipy(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.sparse", None)

    with pytest.raises(RecipeError, match="pip install scipy"):
        ROWS.split(np.eye(2), sparse=True)


def test_a_scalar_goes_to_every_device_under_any_layout():
    assert ROWS.split(7) == [7] * 6
    assert ROWS.join([7] * 6) == 7


def test_uniform_is_the_same_under_every_layout_and_for_one_device():
    for seed, case in enumerate(random_meshes(100)):
        layout, shape = layout_of(case), np.shape(case["array"])
        [whole] = Layout(Mesh({"one": 1}), [None] * len(shape)).uniform(shape, seed)

        parts = layout.uniform(shape, seed)

        assert layout.join(parts).tolist() == whole.tolist()
        for device, part in enumerate(parts):
            np.testing.assert_array_equal(layout.uniform(shape, seed, device=device), part, strict=True)


def test_uniform_is_even_and_unrelated_between_seeds_and_neighbours():
    one, other = (ROWS.join(ROWS.uniform((400, 500), seed)).ravel() for seed in (0, 1))

    assert 0 <= one.min() < one.max() < 1
    assert np.abs(np.histogram(one, 20, (0, 1))[0] - 10_000).max() < 400
    assert np.abs(np.corrcoef([one, other, np.roll(one, 1), np.roll(one, 500)]) - np.eye(4)).max() < 0.01


def test_uniforms_values_never_change():
    assert ROWS.uniform((2, 2), 7, device=3).tolist() == [[0.8676743338827593, 0.008371153332651149]]


def test_one_part_of_a_random_array_too_large_for_any_machine():
    layout = Layout(Mesh({"x": 1 << 24, "y": 1 << 24}), ["x", "y"])

    assert layout.uniform((1 << 26, 1 << 25), (1, 2), device=(1 << 48) - 1).shape == (4, 2)


def test_a_layout_is_a_value():
    assert {pickle.loads(pickle.dumps(ROWS))} == {Layout(Mesh({"data": 2, "model": 3}), ("data", None))}
    assert Mesh({"model": 3, "data": 2}) != MESH


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: Mesh({"x": 0}), "mesh axis 'x' is 0"),
        (lambda: Mesh({"x": 2.0}), "whole number"),
        (lambda: Mesh([2, 3]), "names and sizes"),
        (lambda: Layout(MESH, "data"), "a mesh and a list"),
        (lambda: Layout(MESH, ["batch"]), r"'batch' is not an axis of Mesh\({'data': 2, 'model': 3}\)"),
        (lambda: Layout(MESH, ["data", "data"]), "'data' is used twice"),
        (lambda: ROWS.split(np.eye(3)), r"Axis 0 of the shape \(3, 3\) .* 2 devices of mesh axis 'data'"),
        (lambda: ROWS.split(np.ones(4)), r"names 2 axes, but the shape \(4,\) has 1"),
        (lambda: ROWS.split({"labels": np.eye(2)}), "A dict can't be split"),
        (lambda: ROWS.split(coo_array(np.eye(2)), sparse=True), "A coo_array can't be split"),
        (lambda: ROWS.split(1, sparse=True), "Leave sparse out"),
        (lambda: ROWS.join([np.eye(2)] * 2), "2 parts, but .* 6 devices"),
        (lambda: ROWS.join([np.eye(2)] * 5 + [np.ones((1, 2))]), r"Part 5 has the shape \(1, 2\)"),
        (lambda: ROWS.join([np.eye(2), -np.eye(2)] * 3), "Parts 0 and 1 differ"),
        (lambda: ROWS.uniform((3, 3), 0), "does not divide"),
        (lambda: ROWS.uniform((2, 2), None), "seed is None"),
        (lambda: ROWS.uniform((2, 2), 0, device=6), "device is 6. .* from 0 to 5"),
        (lambda: ROWS.uniform((1 << 40, 1 << 40), 0), "smaller"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(call, said):
    with pytest.raises(RecipeError, match=said):
        call()
