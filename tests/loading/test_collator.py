"""The arrays that `Collator` makes. tests/trainers/test_isolation.py gives them to real models."""

import subprocess
import sys
from itertools import accumulate
from types import SimpleNamespace

import pytest

import packline
from packline import RecipeError
from tests.support import parquet_rows, printed_lines, random_chats, run, samples
from tests.trainers.outputs import pairs

CHATS = random_chats(12, most_words=3)


@pytest.fixture(autouse=True)
def lists_for_tensors(monkeypatch):
    """This environment has no torch."""
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(from_numpy=lambda array: array.tolist()))


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("collator")
    return {
        (trainer, strategy): run(
            folder, CHATS, pack={"length": 128, "strategy": strategy}, output={"trainer": trainer}
        )
        for trainer in ("generic", "trl")
        for strategy in ("in_order", "none")
    }


def trained(labels):
    return [label for label in labels if label != -100]


def both_forms(result):
    """All the rows as a trainer gives them, and as a batch that `Reader` has filled up."""
    rows = parquet_rows(result)
    return rows, next(iter(packline.Reader(result.output, batch_size=len(rows) + 1)))


@pytest.mark.parametrize("trainer", ["generic", "trl"])
def test_packed_rows_become_one_row_with_every_form_of_boundary(outputs, trainer):
    result, meant = outputs[trainer, "in_order"], list(samples(outputs["generic", "none"]))
    lengths = [len(ids) for ids, _ in meant]
    edges = list(accumulate(lengths, initial=0))

    for rows in both_forms(result):
        batch = packline.Collator(result.output)(rows)

        assert trained(batch.pop("labels")[0]) == [label for _, labels in meant for label in labels]
        assert batch == {
            "input_ids": [[token for ids, _ in meant for token in ids]],
            "position_ids": [[n for length in lengths for n in range(length)]],
            "seq_idx": [[number for number, length in enumerate(lengths) for _ in range(length)]],
            "cu_seq_lens_q": edges,
            "cu_seq_lens_k": edges,
            **dict.fromkeys(["max_length_q", "max_length_k"], max(lengths)),
            "use_cache": False,
        }


def unpadded(batch):
    assert batch.keys() == {"input_ids", "labels", "attention_mask", "use_cache"}
    assert any(map(all, batch["attention_mask"]))
    rows = zip(batch["input_ids"], batch["labels"], batch["attention_mask"], strict=True)
    return [(ids[: sum(mask)], trained(labels)) for ids, labels, mask in rows]


@pytest.mark.parametrize("trainer", ["generic", "trl"])
def test_unpacked_rows_stay_apart_and_are_padded_to_the_longest(outputs, trainer):
    result = outputs[trainer, "none"]

    for rows in both_forms(result):
        assert unpadded(packline.Collator(result.output)(rows)) == list(samples(outputs["generic", "none"]))


def test_each_side_of_a_pair_gets_a_row_and_no_trainer_is_printed(tmp_path):
    result = run(tmp_path, pairs(5))

    assert unpadded(packline.Collator(result.output)(parquet_rows(result))) == list(samples(result))
    assert "trainer.train()" not in printed_lines(result)


def test_a_batch_of_filler_rows_carries_no_loss(outputs):
    output = outputs["trl", "none"].output
    [filler] = packline.Reader(output, batch_size=24, rank=1, world_size=2)

    assert packline.Collator(output)(filler)["labels"] == [[-100, -100]]


def test_rows_that_would_be_trained_wrongly_are_refused(outputs):
    generic, trl = (outputs[trainer, "in_order"] for trainer in ("generic", "trl"))
    row = parquet_rows(trl)[0]
    cases = {
        "remove_unused_columns=False": (generic, [row]),
        "without shift_labels": (
            generic,
            next(iter(packline.Reader(generic.output, batch_size=1, shift_labels=True))),
        ),
        "truncate": (trl, [row | {"input_ids": row["input_ids"][:9], "labels": row["labels"][:9]}]),
        "a list of rows": (trl, row),
    }

    for remedy, (result, rows) in cases.items():
        with pytest.raises(RecipeError, match=remedy):
            packline.Collator(result.output)(rows)


@pytest.mark.parametrize(("records", "trainer"), [(CHATS, "mindformers"), (pairs(3), "trl")])
def test_another_trainers_output_is_refused(tmp_path, records, trainer):
    with pytest.raises(RecipeError, match="to generic"):
        packline.Collator(run(tmp_path, records, output={"trainer": trainer}).output)


def test_a_processor_must_fit_the_output(outputs):
    result = outputs["trl", "none"]
    rows = parquet_rows(result)

    def collate(tokens, **media):
        tokenizer = SimpleNamespace(get_vocab=lambda: {"last": tokens - 1})
        return packline.Collator(result.output, SimpleNamespace(tokenizer=tokenizer, **media))(rows)

    assert collate(10**6, image_token_id=99_999) == packline.Collator(result.output)(rows)
    with pytest.raises(RecipeError, match="has 10 tokens"):
        collate(10)
    with pytest.raises(RecipeError, match="where it has no image"):
        collate(10**6, image_token_id=rows[0]["input_ids"][0])
    with pytest.raises(RecipeError, match="Give a transformers processor"):
        packline.Collator(result.output, "a name")


def test_it_imports_neither_torch_nor_transformers_until_it_is_used():
    code = "import sys; sys.modules.update(torch=None, transformers=None); from packline import Collator"

    subprocess.run([sys.executable, "-c", code], check=True)
