import numpy as np
import pytest

from packline.model.rows import Rows
from packline.trainers import TRAINERS
from packline.trainers.base import RowSpec, Tally
from tests.support import from_tokens

X = -100
# Three samples: 1 2 3 | 4 5 in one row, and 6 7 8 9 in the next. The 4 is flagged, as `train_on: all` would.
ROWS = Rows(
    from_tokens(range(1, 10), [0, 1, 1, 1, 1, 0, 0, 1, 0], [3, 2, 4]),
    np.array([0, 0, 1]),
)


def spec(length, packed=True, pad_id=0, most_samples=2):
    return RowSpec(length, packed, pad_id, most_samples)


def test_generic_rows_keep_samples_apart_and_train_no_first_token():
    batch = TRAINERS["generic"].encode(ROWS, spec(6, pad_id=3))

    assert batch.to_pydict() == {
        "input_ids": [[1, 2, 3, 4, 5, 3], [6, 7, 8, 9, 3, 3]],
        "labels": [[X, 2, 3, X, 5, X], [X, X, 8, X, X, X]],  # the real 3 is trained, and the padding is not
        "position_ids": [[0, 1, 2, 0, 1, 0], [0, 1, 2, 3, 0, 0]],
        "segment_ids": [[1, 1, 1, 2, 2, 0], [1, 1, 1, 1, 0, 0]],
    }
    assert TRAINERS["generic"].tally(ROWS) == Tally(rows=2, samples=3, tokens=9, trained_tokens=4)


def test_yizhao_labels_are_shifted_within_each_sample():
    batch = TRAINERS["yizhao"].encode(ROWS, spec(4))

    assert batch.to_pydict() == {
        "input_ids": [[1, 2, 4, 0], [6, 7, 8, 0]],
        "labels": [[2, 3, 5, X], [X, 8, X, X]],
        "attention_mask": [[1, 1, 2, 0], [1, 1, 1, 0]],
        "loss_mask": [[1, 1, 1, 0], [0, 1, 0, 0]],
    }


def test_unpacked_yizhao_rows_are_padded_on_the_left():
    batch = TRAINERS["yizhao"].encode(ROWS.slice(1, 2), spec(5, packed=False))

    assert batch["input_ids"].to_pylist() == [[0, 0, 6, 7, 8]]
    assert batch["labels"].to_pylist() == [[X, X, X, 8, X]]


def test_trl_rows_are_neither_shifted_nor_padded():
    assert TRAINERS["trl"].encode(ROWS, spec(6)).to_pydict() == {
        "input_ids": [[1, 2, 3, 4, 5], [6, 7, 8, 9]],
        "labels": [[X, 2, 3, X, 5], [X, X, 8, X]],
        "seq_lengths": [[3, 2], [4]],
    }


def test_mindformers_rows_are_shifted_and_list_where_samples_end():
    assert TRAINERS["mindformers"].encode(ROWS, spec(4)).to_pydict() == {
        "input_ids": [[1, 2, 4, 0], [6, 7, 8, 0]],
        "labels": [[2, 3, 5, X], [X, 8, X, X]],
        "loss_mask": [[1, 1, 1, 0], [0, 1, 0, 0]],
        "position_ids": [[0, 1, 0, 0], [0, 1, 2, 0]],
        "actual_seq_len": [[2, 3] + [4] * 126, [3] + [4] * 127],
    }


@pytest.mark.parametrize(("samples", "width"), [(127, 128), (128, 256), (300, 384)])
def test_mindformers_has_room_for_every_sample_and_the_rows_end(samples, width):
    assert TRAINERS["mindformers"].columns(spec(4096, most_samples=samples))["actual_seq_len"].width == width


def test_megatron_bridge_rows_hold_whole_samples_and_a_shifted_mask():
    assert TRAINERS["megatron_bridge"].encode(ROWS, spec(3)).to_pydict() == {
        "input_ids": [[1, 2, 3, 4, 5], [6, 7, 8, 9]],
        "loss_mask": [[1, 1, 0, 1, 0], [0, 1, 0, 0]],
        "seq_start_id": [[0, 3], [0]],
    }
