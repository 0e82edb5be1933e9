import json

import pytest

from packline.cli import main


@pytest.fixture
def command(capsys, monkeypatch):
    monkeypatch.setattr("packline.cli.stop_on_signals", lambda: None)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0}, raising=False)

    def call(*arguments, status=0):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == status
        printed, call.errors = capsys.readouterr()
        return call.errors if status else json.loads(printed) if "--json" in arguments else printed

    return call
