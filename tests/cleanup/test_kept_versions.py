"""`packline gc --keep` leaves the versions that are tagged or being read."""

import os
import pickle
import subprocess
import sys
from gc import collect
from pathlib import Path
from unittest.mock import Mock

import pytest

import packline
from packline import PacklineError
from packline.cleanup import outputs
from packline.output.history import reader_holds as readers
from packline.output.history.folder import Output
from packline.output.history.names import tag
from packline.storage import place_of
from packline.storage.disk import DiskPlace
from packline.storage.remote import client
from tests.cleanup.test_gc import versions
from tests.processes import wait_for
from tests.support import age, built, chat, run


def exists(result):
    return bool(place_of(result.manifest).state())


def test_plain_gc_says_what_keep_would_free(tmp_path, gc):
    versions(tmp_path, "A", "B", "C")

    for flags in (["--dry-run"], []):
        said = gc(tmp_path / "out", *flags)
        assert "With --keep 1, gc would also delete 2 older versions" in said

    size = said.rpartition("and free ")[2].removesuffix(" more.\n")
    assert gc(tmp_path / "out", "--keep", 1).startswith(f"Deleted {size}:")
    assert "--keep" not in gc(tmp_path / "out")


def test_a_tagged_version_stays_with_its_shards_and_its_report(tmp_path, gc):
    tagged, plain, _ = versions(tmp_path, "A", "B", "C")
    tag(Output(place_of(tmp_path / "out")), "v1", tagged.fingerprint)

    assert f"Kept {tagged.fingerprint}, which is tagged v1" in gc(tmp_path / "out", "--keep", 1)

    assert (exists(tagged), Path(tagged.report).exists(), exists(plain)) == (True, True, False)
    assert built(versions(tmp_path, "A")[0]) == {}


def test_damaged_tags_stop_gc(tmp_path, gc):
    old, _ = versions(tmp_path, "A", "B")
    (tmp_path / "out" / "tags.json").write_text("{")

    assert "tags.json is damaged" in gc(tmp_path / "out", "--keep", 1, status=1)
    assert exists(old)


def test_a_version_that_gc_has_begun_to_delete_gets_no_tag(tmp_path, gc, monkeypatch):
    old, _ = versions(tmp_path, "A", "B")
    output = Output(place_of(tmp_path / "out"))
    monkeypatch.setattr(outputs, "_delete_unless_rewritten", Mock(side_effect=KeyboardInterrupt))
    gc(tmp_path / "out", "--keep", 1, status=130)

    with pytest.raises(PacklineError, match="begun to delete"):
        tag(output, "v1", old.fingerprint)

    assert output.tags() == {}


@pytest.mark.parametrize("storage", ["usual", "read-only", "without locks"])
def test_a_version_stays_for_as_long_as_a_reader_of_it_exists(tmp_path, gc, monkeypatch, storage):
    def refuse(*_, **__):
        raise OSError(30, "Read-only file system")

    old, _ = versions(tmp_path, "A", "B")
    with monkeypatch.context() as patch:
        if storage == "read-only":
            patch.setattr(DiskPlace, "staged", refuse)
        elif storage == "without locks":
            patch.setattr("fcntl.flock", refuse)
        reader = packline.Reader(old.output, batch_size=1)
    copy = reader if storage == "read-only" else pickle.loads(pickle.dumps(reader))
    del reader

    assert "which a Reader has open" in gc(tmp_path / "out", "--keep", 1)
    assert copy.batches_per_epoch == 1 and exists(old)

    assert len(list(copy)) == 1
    del copy
    wait_for("the note to go", lambda: not list(tmp_path.glob("out/.readers/*")), 10)
    gc(tmp_path / "out", "--keep", 1)
    assert not exists(old)


def test_a_reader_on_another_machine_holds_until_its_note_expires(tmp_path, gc, monkeypatch):
    old, _ = versions(tmp_path, "A", "B")
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "trainer")
        patch.setattr("fcntl.flock", lambda *_: None)  # its lock stays on its machine
        patch.setattr(readers, "_release", lambda *_: None)  # and it is killed
        packline.Reader(old.output, batch_size=1)

    gc(tmp_path / "out", "--keep", 1)
    assert exists(old)

    age(tmp_path / "out" / ".readers", hours=2)
    gc(tmp_path / "out", "--keep", 1)
    assert not exists(old) and not list(tmp_path.glob("out/.readers/*"))


def test_a_reader_of_a_copy_writes_nothing(tmp_path):
    copy = Path(run(tmp_path, [chat("Q", "A")]).output).rename(tmp_path / "data" / "copy")
    (tmp_path / "data" / "runs" / "tensorboard").mkdir(parents=True)

    reader = packline.Reader(copy, batch_size=1)

    assert len(reader) == 1 and sorted(os.listdir(copy.parent)) == ["chats.jsonl", "copy", "runs"]


@pytest.mark.slow
def test_a_reader_may_be_collected_while_s3s_client_is_being_made(tmp_path, bucket):
    reader = packline.Reader(run(tmp_path, [chat("Q", "A")], output={"path": bucket}).output, batch_size=1)
    assert place_of(f"{bucket}/.readers").children()

    with client._connecting:
        del reader
        collect()  # a request that was retried may have left the reader in a cycle

    wait_for("the note to go", lambda: not place_of(f"{bucket}/.readers").children())


@pytest.mark.slow
@pytest.mark.parametrize("in_s3", [False, True])
def test_a_reader_in_another_process_holds_its_version(tmp_path, gc, request, in_s3):
    root = request.getfixturevalue("bucket") if in_s3 else str(tmp_path / "out")
    old, _ = versions(tmp_path, "A", "B", output={"path": root})
    code = "import packline, sys; r = packline.Reader(sys.argv[1], batch_size=1); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    with subprocess.Popen([sys.executable, "-c", code, f"{root}@{old.fingerprint}"], **pipes) as trainer:
        trainer.stdout.readline()
        gc(root, "--keep", 1)
        assert exists(old)
        trainer.communicate(b"\n") if in_s3 else trainer.kill()

    gc(root, "--keep", 1)
    assert not exists(old)
