"""An image is a part of its question."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.media.pictures import asking, data_uri, picture, run_with_images, stored_samples
from tests.support import chat, read_lines, write_lines

IMAGES = [data_uri(picture(seed=seed)) for seed in range(30)]
LONG = "It is a green pear that lies on a wooden table beside two apples, a knife and a cloth. " * 3


def reasons(result):
    return {each["line"]: each["reason"] for each in read_lines(result.rejects)}


@pytest.mark.parametrize(("dedup", "copies"), [("exact", [31]), ("near", [31, 32])])
def test_chats_that_differ_only_in_their_images_are_no_duplicates(tmp_path, dedup, copies):
    records = [asking(each, answer=LONG) for each in [*IMAGES, IMAGES[9]]]
    records += [asking(IMAGES[8], answer=LONG + "So."), chat("What is it?", LONG)]
    records += [asking(*IMAGES[:2], answer=LONG), asking(*IMAGES[1::-1], answer=LONG)]

    result = run_with_images(tmp_path, records, curate={"dedup": dedup}, pack={"length": 512})

    assert reasons(result) == dict.fromkeys(copies, "duplicate")


def test_one_question_about_many_images_is_spread_over_the_splits(tmp_path):
    records = [asking(each, answer=answer) for each in IMAGES for answer in ("A pear.", "A fruit.")]

    result = run_with_images(tmp_path, records, curate={"splits": {"test": 0.5}})

    held_out = set(stored_samples(result, "test"))
    assert 10 < len(held_out) < 50 and all((line - 1 ^ 1) + 1 in held_out for line in held_out)


def test_a_held_out_question_leaks_only_with_its_own_image(tmp_path):
    write_lines(tmp_path / "data" / "test.jsonl", [asking(IMAGES[0])])

    result = run_with_images(tmp_path, [asking(IMAGES[0], answer="A fruit."), asking(IMAGES[1])])

    assert reasons(result) == {1: "held_out"}


def test_an_evaluation_items_mark_does_not_hide_its_question(tmp_path):
    question = "Which zebra stands nearest to Oslo?"
    write_lines(tmp_path / "eval.jsonl", [asking("a.jpg", question=question)])
    records = [asking(IMAGES[0], question=question), asking(IMAGES[1])]

    result = run_with_images(tmp_path, records, curate={"decontaminate": [{"path": "eval.jsonl"}]})

    assert reasons(result) == {1: "contaminated"}


def test_redaction_changes_the_text_beside_an_image_and_warns_of_the_image(tmp_path, caplog):
    expected = stored_samples(run_with_images(tmp_path, [asking(IMAGES[0], question="Is it <EMAIL_1>?")]))

    result = run_with_images(
        tmp_path, [asking(IMAGES[0], question="Is it al@example.com?")], curate={"redact": "all"}
    )

    assert stored_samples(result) == expected
    assert "Images stay as they are" in caplog.text


def test_split_by_keeps_an_image_together_under_any_file_name(tmp_path):
    records = [
        asking({"bytes": picture(seed=n // 6), "path": f"{n}.jpg"}, question=f"{n}?") for n in range(36)
    ]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "data")

    result = run_with_images(tmp_path, curate={"splits": {"test": 0.5}, "split_by": "images"})

    train, test = ({(line - 1) // 6 for line in stored_samples(result, name)} for name in ("train", "test"))
    assert train.isdisjoint(test)
