import pytest

from packline.formats import base
from packline.loading import feed, order
from tests.trainers.outputs import build


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """Builds an output of several files, each of several blocks, once for each set of settings."""
    store, results = str(tmp_path_factory.mktemp("store")), {}

    def make(kind="chats", pack=None, **output):
        if (key := repr([kind, pack, output])) not in results:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(base, "BLOCK_BYTES", 5000)
                output = {"max_shard_size": "32KB"} | output
                results[key] = build(
                    tmp_path_factory.mktemp("made"), kind, output, pack=pack or {}, store=store
                )
        return results[key]

    return make


@pytest.fixture
def small_windows(monkeypatch):
    """So that a few dozen rows make several groups, windows and stretches."""
    monkeypatch.setattr(order, "GROUP_FILES", 2)
    monkeypatch.setattr(order, "WINDOW_BLOCKS", 3)
    monkeypatch.setattr(feed, "STRETCH_BYTES", 20_000)
