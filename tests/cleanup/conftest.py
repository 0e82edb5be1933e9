import pytest

from packline.cli import main


@pytest.fixture
def gc(capsys, monkeypatch):
    monkeypatch.setattr("packline.cli.stop_on_signals", lambda: None)

    def call(target, *flags, status=0):
        assert main(["gc", *map(str, [target, *flags])]) == status
        return "".join(capsys.readouterr())

    return call
