import numpy as np
import pyarrow as pa
import pytest

from packline import PacklineError
from packline.storage import place_of
from packline.storage.documents import read_json
from packline.store.compression import from_frames, to_frame


def test_a_write_that_fails_leaves_the_old_file_and_no_scraps(tmp_path):
    (tmp_path / "file").write_text("old")

    with pytest.raises(OSError, match="No space") as caught, place_of(tmp_path / "file").staged() as path:
        path.write_text("half")
        raise OSError(28, "No space left on device")

    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("file", "old")]
    assert caught.value.filename == str(tmp_path / "file")


def test_a_document_from_a_newer_release_is_refused_and_not_taken_for_damaged(tmp_path):
    (tmp_path / "latest.json").write_text('{"format_version": 2}')

    with pytest.raises(PacklineError, match="newer packline"):
        read_json(place_of(tmp_path / "latest.json"), dict)


def test_a_compressed_frame_frees_its_memory():
    batch, before = (
        pa.record_batch({"numbers": np.random.default_rng(0).random(10_000)}),
        pa.total_allocated_bytes(),
    )

    for _ in range(20):
        assert list(from_frames(to_frame(batch, "zstd"))) == [batch]

    assert pa.total_allocated_bytes() - before < batch.nbytes
