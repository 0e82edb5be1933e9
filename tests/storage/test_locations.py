import os
import signal
import subprocess
import sys
import tempfile

import pytest

from packline import RecipeError
from packline.cleanup import Sweep
from packline.cleanup.leftovers import clear_temporary_folders
from packline.storage import place_of
from packline.storage.remote.azure import _account
from packline.storage.temporary import temporary_folder
from tests.support import run


@pytest.mark.parametrize(
    "uri",
    [
        "gs://key:SECRET@bucket/a",
        "az://container/a?sv=1&sig=SECRET",
        "abfss://container@SECRET.example.com/a",
        "abfss://container@account.dfs.core.windows.net.SECRET.com/a",
        "hf://user:SECRET@datasets/a/b",
        "hf://datasets/a/b/c?token=SECRET",
        "hf://datasets/SECRET",
        "hf://datasets/a/b/../../SECRET",
    ],
)
def test_a_uri_with_a_secret_or_a_foreign_host_is_refused_and_not_quoted(uri):
    with pytest.raises(RecipeError, match=r"^expected") as caught:
        place_of(uri)

    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize("keys", [{"store": "hf://datasets/a/b"}, {"output": {"path": "hf://datasets/a/b"}}])
def test_nothing_is_written_to_the_hub(tmp_path, keys):
    with pytest.raises(RecipeError, match="only reads from the hub"):
        run(tmp_path, **keys)


def test_one_azure_accounts_secrets_never_go_to_another():
    variables = {"AZURE_STORAGE_ACCOUNT": "mine", "AZURE_STORAGE_SAS_TOKEN": "SECRET"}

    own, other = (_account("", f"{name}.dfs.core.chinacloudapi.cn", variables) for name in ("mine", "other"))

    assert own["sharedaccesssignature"] == "SECRET" and "SECRET" not in other.values()
    assert other["blobendpoint"] == "https://other.blob.core.chinacloudapi.cn"
    with pytest.raises(RecipeError, match="names no storage account"):
        place_of("az://container/a").state()


def test_gc_clears_the_temporary_folder_of_a_killed_process_and_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    killed = (
        "import os; from packline.storage.temporary import temporary_folder\n"
        "with temporary_folder() as folder: (folder / 'a').write_text('12345'); os.kill(os.getpid(), 9)"
    )
    ended = subprocess.run([sys.executable, "-c", killed], env=os.environ | {"TMPDIR": str(tmp_path)})
    (tmp_path / "packline-checkout" / "files").mkdir(parents=True)

    with temporary_folder() as in_use:
        clear_temporary_folders(Sweep(24, dry_run=True))
        clear_temporary_folders(sweep := Sweep(24, dry_run=False))

        assert (ended.returncode, dict(sweep.bytes)) == (-signal.SIGKILL, {"temporary folders": 5})
        assert set(tmp_path.iterdir()) == {tmp_path / "packline-checkout", in_use.parent}
