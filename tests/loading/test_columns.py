"""What a batch holds, for each trainer and format."""

from itertools import pairwise

import numpy as np
import pytest

from packline import Layout, Mesh, Reader, RecipeError, block_causal_mask, cu_seqlens
from tests.loading.batches import FILLER, all_rows, listed
from tests.support import COMPRESSED_FORMATS, TOKEN_FORMATS
from tests.trainers.outputs import PAD, X, expected_rows

pytestmark = pytest.mark.usefixtures("small_windows")

OUTPUTS = [
    *({"format": name} for name in TOKEN_FORMATS),
    *({"format": name, "compression": compression} for name, compression in COMPRESSED_FORMATS),
]
IN_ORDER = {"strategy": "in_order"}
MESH = Mesh({"data": 2, "sequence": 4})


def padded(values, width, padding):
    return [*values, *[padding] * (width - len(values))]


def marks(lengths, width):
    return {
        "position_ids": padded([n for size in lengths for n in range(size)], width, 0),
        "segment_ids": padded([n for n, size in enumerate(lengths, 1) for _ in range(size)], width, 0),
    }


@pytest.mark.parametrize("output", OUTPUTS, ids=str)
def test_documents_come_in_the_stored_order_from(made, output):
    result = made("texts", trainer="megatron", **output | {"max_shard_size": "16KB"})
    documents = [row["input_ids"] for row in expected_rows(result, "texts", "megatron")]
    width = max(map(len, documents))

    rows = all_rows(Reader(result.output, batch_size=7))

    assert rows == [
        {
            "input_ids": padded(ids, width, PAD),
            "labels": padded([X, *ids[1:]], width, X),
            **marks([len(ids)], width),
        }
        for ids in [*documents, [], [], []]
    ]


@pytest.mark.parametrize("output", [each for each in OUTPUTS if each["format"] != "megatron"], ids=str)
def test_padded_rows_come_as_they_are_stored_in(made, output):
    result = made(**output)
    expected = expected_rows(result, "chats", "generic")

    batches = list(Reader(result.output, batch_size=len(expected) - 1))

    assert all_rows(batches) == expected + [FILLER] * (len(expected) - 2)
    assert list(batches[0]) == list(FILLER)
    for column in (column for batch in batches for column in batch.values()):
        assert (column.dtype, column.flags.c_contiguous, column.flags.writeable) == (np.int32, True, True)


@pytest.mark.parametrize(
    ("trainer", "filler"),
    [
        ("yizhao", {"input_ids": {PAD}, "labels": {X}, "attention_mask": {0}, "loss_mask": {0}}),
        (
            "mindformers",
            {
                "input_ids": {PAD},
                "labels": {X},
                "loss_mask": {0},
                "position_ids": {0},
                "actual_seq_len": {256},
            },
        ),
    ],
)
def test_a_filling_row_carries_no_loss_for(made, trainer, filler):
    result = made(trainer=trainer)

    *rows, last = all_rows(Reader(result.output, batch_size=result.splits["train"]["rows"] + 1))

    assert rows == expected_rows(result, "chats", trainer)
    assert {name: set(values) for name, values in last.items()} == filler


@pytest.mark.parametrize("pack", [IN_ORDER, {"strategy": "none"}], ids=str)
def test_trl_rows_are_padded_to_those_of_generic(made, pack):
    result = made(pack=pack, trainer="trl")

    rows = all_rows(Reader(result.output, batch_size=11))

    lengths = [[size for size in row.pop("seq_lengths", []) if size] for row in rows]
    assert rows == all_rows(Reader(made(pack=pack).output, batch_size=11))
    if pack == IN_ORDER:
        assert list(filter(None, lengths)) == [
            row["seq_lengths"] for row in expected_rows(result, "chats", "trl")
        ]


def test_megatron_bridge_rows_are_padded_and_marked(made):
    result = made(trainer="megatron_bridge")
    stored = expected_rows(result, "chats", "megatron_bridge")
    most = max(len(row["seq_start_id"]) for row in stored)

    rows = all_rows(Reader(result.output, batch_size=len(stored) + 1))

    assert rows == [
        {
            "input_ids": padded(row["input_ids"], 256 + most, PAD),
            "loss_mask": padded(row["loss_mask"], 256 + most, 0),
            "seq_start_id": padded(row["seq_start_id"], most, -1),
            **marks([b - a for a, b in pairwise([*row["seq_start_id"], len(row["input_ids"])])], 256 + most),
        }
        for row in [*stored, {"input_ids": [], "loss_mask": [], "seq_start_id": []}]
    ]


def test_pairs_come_with_masks_and_refuse_a_shift_or_a_cut(made):
    result = made("pairs", trainer="trl")
    stored = expected_rows(result, "pairs", "trl")

    rows = all_rows(Reader(result.output, batch_size=61))

    assert rows == [
        {name: padded(ids, 256, PAD) for name, ids in row.items()}
        | {name[:-3] + "mask": padded([1] * len(ids), 256, 0) for name, ids in row.items()}
        for row in [*stored, dict.fromkeys(stored[0], ())]
    ]
    for options in ({"shift_labels": True}, {"layout": Layout(MESH, [None, "sequence"]), "device": 0}):
        with pytest.raises(RecipeError, match="no labels to shift and no sequence to cut"):
            Reader(result.output, batch_size=2, **options)


def predictions(batches):
    """Each token that is given a target, with that target."""
    return sorted(
        (token, label)
        for row in all_rows(batches)
        for token, label in zip(row["input_ids"], row["labels"], strict=True)
        if label != X
    )


@pytest.mark.parametrize("trainer", ["generic", "trl", "yizhao", "mindformers", "megatron_bridge"])
def test_shifted_labels_are_the_same_targets_for(made, trainer):
    stored_shifted = Reader(made(trainer="yizhao").output, batch_size=5)

    reader = Reader(made(trainer=trainer).output, batch_size=5, shift_labels=True)

    assert predictions(reader) == predictions(stored_shifted) != []


def test_no_label_is_lost_or_wrong_where_a_sequence_is_cut(made, caplog):
    output, layout = made().output, Layout(Mesh({"sequence": 64}), [None, "sequence"])

    parts = [
        next(iter(Reader(output, batch_size=4, layout=layout, device=device, shift_labels=True)))
        for device in range(64)
    ]

    whole = next(iter(Reader(output, batch_size=4)))
    assert layout.join([part["labels"] for part in parts]).tolist() == [
        [*row[1:], X] for row in whole["labels"]
    ]
    assert "shift_labels" not in caplog.text


@pytest.mark.parametrize(("trainer", "warns"), [("generic", True), ("yizhao", False)])
def test_cutting_labels_that_are_not_shifted_gets_a_warning(made, caplog, trainer, warns):
    Reader(made(trainer=trainer).output, batch_size=2, layout=Layout(MESH, ["data"]), device=0)
    assert "shift_labels" not in caplog.text

    Reader(made(trainer=trainer).output, batch_size=2, layout=Layout(MESH, [None, "data"]), device=0)

    assert ("Give shift_labels=True" in caplog.text) == warns


@pytest.mark.parametrize("axes", [["data", "sequence"], ["sequence", "data"], [None, "data"], ["data", None]])
@pytest.mark.parametrize("trainer", ["generic", "mindformers", "trl"])
def test_a_device_gets_its_part_of_each_batch_and_its_rows_boundaries_whole(made, trainer, axes):
    output, layout = made(trainer=trainer).output, Layout(MESH, axes)
    layouts = dict.fromkeys(["actual_seq_len", "seq_lengths"], Layout(MESH, [axes[0], None]))
    whole = list(Reader(output, batch_size=8, seed=1))

    for device in range(8):
        parts = Reader(output, batch_size=8, seed=1, layout=layout, device=device)

        assert listed(parts) == listed(
            {name: layouts.get(name, layout).split(column)[device] for name, column in batch.items()}
            for batch in whole
        )


def test_cu_seqlens_ends_a_sample_at_each_change_and_at_each_rows_end():
    ends = cu_seqlens([[1, 1, 2, 0], [1, 1, 1, 1], [1, 0, 0, 0], [0, 0, 0, 0]])

    assert (ends.tolist(), ends.dtype) == ([0, 2, 3, 4, 8, 9, 12, 16], np.int32)
    assert cu_seqlens([0, 1, 1]).tolist() == [0, 1, 3]


def test_a_token_attends_only_to_its_own_sample_up_to_itself():
    rows = np.sort(np.random.default_rng(0).integers(0, 4, (20, 9))).tolist()

    assert block_causal_mask(rows).tolist() == [
        [[key <= query and row[key] == row[query] for key in range(9)] for query in range(9)] for row in rows
    ]
    assert block_causal_mask([1, 2]).tolist() == [[True, False], [False, True]]


def test_the_helpers_refuse_a_whole_batch():
    with pytest.raises(RecipeError, match="Give a row of integers"):
        cu_seqlens({"segment_ids": [1]})
