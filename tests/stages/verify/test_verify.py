from pathlib import Path

import pytest

import packline
from packline import PacklineError, pipeline
from packline.formats import FORMATS
from packline.trainers import TRAINERS
from tests.support import random_chats, write_recipe


def assert_nothing_published(folder):
    assert not [*folder.glob("out/latest.json"), *folder.glob("out/*/manifest.json")]


@pytest.mark.parametrize("name", FORMATS)
def test_a_writer_that_loses_a_row_is_caught(tmp_path, monkeypatch, name):
    write = FORMATS[name].write
    monkeypatch.setattr(
        FORMATS[name], "write", lambda path, rows, spec: write(path, (b[1:] for b in rows), spec)
    )

    output = {"format": name, "trainer": {"olmo": "olmo", "jsonl": "messages"}.get(name, "generic")}

    with pytest.raises(PacklineError, match=f"000[01]{FORMATS[name].suffix} did not read back"):
        packline.run(write_recipe(tmp_path, [{"text": "so " * n} for n in (100, 101, 102)], output=output))

    assert_nothing_published(tmp_path)


def test_a_trainer_that_trains_the_wrong_tokens_is_caught(tmp_path, monkeypatch):
    encode = TRAINERS["generic"].encode

    def trains_all(rows, spec):
        batch = encode(rows, spec)
        return batch.set_column(1, "labels", batch["input_ids"])

    monkeypatch.setattr(TRAINERS["generic"], "encode", trains_all)

    with pytest.raises(PacklineError, match="did not read back"):
        packline.run(write_recipe(tmp_path, random_chats(20, most_words=8)))


def test_a_file_damaged_after_it_was_written_is_caught(tmp_path, monkeypatch):
    def damage_and_verify(run, engine):
        [path] = Path(run.job.output).glob("*/*.parquet")
        path.write_bytes(path.read_bytes().replace(b"PAR1", b"PAR2"))
        return pipeline.verify(run, engine)

    monkeypatch.setitem(pipeline.STAGES, "verify", pipeline.STAGES["verify"]._replace(run=damage_and_verify))

    with pytest.raises(PacklineError, match="checksum"):
        packline.run(write_recipe(tmp_path, random_chats(20, most_words=8)))

    assert_nothing_published(tmp_path)
