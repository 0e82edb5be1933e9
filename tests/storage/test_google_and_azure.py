"""What is particular to Google Cloud Storage and to Azure: their credentials, their URIs and their errors."""

import gzip

import pytest

from packline import PacklineError, RecipeError
from packline.errors import TransientError
from packline.storage import place_of
from tests.storage.clouds import ACCOUNT, ACCOUNT_KEY, give_google_key, on
from tests.support import run

pytestmark = pytest.mark.slow


@on("gs")
def test_a_google_key_gives_the_token_and_a_revoked_one_its_remedy(tmp_path, folder, monkeypatch):
    folder.put("a", b"data")
    give_google_key(tmp_path, folder, monkeypatch)
    place, tokens = place_of(f"{folder.uri}/a"), set()
    folder.proxy.fault = lambda request: request.give_token() or tokens.add(request.headers["Authorization"])

    assert (place.read_bytes(), place.size(), tokens) == (b"data", 4, {"Bearer a-token"})

    revoked = b'{"error": "invalid_grant"}'
    folder.proxy.fault = lambda request: request.answer(400 if request.path == "/token" else 401, {}, revoked)
    with pytest.raises(TransientError, match="expired or were revoked"):
        place.read_bytes()


@on("gs")
@pytest.mark.parametrize("content", [None, "", "[]", '{"type": "service_account", "private_key": "SECRET"}'])
def test_a_bad_google_key_file_is_named(tmp_path, folder, monkeypatch, content):
    if content is not None:
        (tmp_path / "key.json").write_text(content)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))

    with pytest.raises(RecipeError, match=r"key\.json is not a Google credentials file") as caught:
        place_of(folder.uri).children()

    assert "SECRET" not in str(caught.value)


@on("gs", "az")
def test_an_object_that_is_marked_as_gzip_is_read_as_it_is_stored(tmp_path, folder):
    """`gcloud storage cp -Z` stores such objects."""

    def marked(request):
        status, headers, body = request.forward()
        request.answer(status, headers | ({"Content-Encoding": "gzip"} if request.is_download else {}), body)

    folder.put("a.jsonl", gzip.compress(b'{"text": "so"}\n' * 3))
    folder.proxy.fault = marked

    assert run(tmp_path, sources=[{"path": f"{folder.uri}/a.jsonl"}]).records["kept"] == 3


@on("az")
@pytest.mark.parametrize("secret", ["AZURE_STORAGE_KEY", "AZURE_STORAGE_SAS_TOKEN"])
def test_azure_takes_a_key_or_a_signature_and_every_form_of_uri(folder, monkeypatch, secret):
    from azure.storage.blob import generate_container_sas

    signature = generate_container_sas(ACCOUNT, "tests", ACCOUNT_KEY, permission="rwdl", expiry="2100-01-01")
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", ACCOUNT)
    monkeypatch.setenv(
        "AZURE_STORAGE_SERVICE_ENDPOINT", f"http://127.0.0.1:{folder.proxy.server_port}/{ACCOUNT}"
    )
    monkeypatch.setenv(secret, ACCOUNT_KEY if secret.endswith("KEY") else f"?{signature}")
    key = place_of(f"{folder.uri}/a").key
    place_of(f"az://tests/{key}").write_bytes(b"data")

    for root in (
        "abfs://tests",
        f"abfss://tests@{ACCOUNT}.dfs.core.windows.net",
        f"WASBS://tests@{ACCOUNT}.blob.core.windows.net",
    ):
        assert place_of(f"{root}/{key}").read_bytes() == b"data"
    for wrong in ("c2VjcmV0", "not base64!", ""):
        monkeypatch.setenv(secret, wrong)
        with pytest.raises(PacklineError, match="Azure credentials") as caught:
            place_of(f"az://tests/{key}").read_bytes()
        assert not isinstance(caught.value, TransientError) and (not wrong or wrong not in str(caught.value))


@on("az")
def test_the_folders_of_a_data_lake_are_not_files(tmp_path, folder, azurite):
    """Azurite has no hierarchical namespace, so the test makes the marks that the service would show."""
    root = place_of(folder.uri)
    for name in ("data", "data/more", "out"):
        azurite.upload_blob((root / name).key, b"", metadata={"hdi_isfolder": "true"})
    folder.put("data/more/a.jsonl", b'{"text": "so"}')

    assert [each.name for each in root.walk()] == ["data/more/a.jsonl"]
    assert (
        run(tmp_path, sources=[{"path": f"{root}/data"}], output={"path": f"{root}/out"}).records["kept"] == 1
    )


@on("az")
def test_an_archived_blob_is_named_with_the_way_to_restore_it(tmp_path, folder, azurite):
    folder.put("old.jsonl", b'{"text": "so"}')
    azurite.get_blob_client(place_of(f"{folder.uri}/old.jsonl").key).set_standard_blob_tier("Archive")

    with pytest.raises(PacklineError, match=r"old\.jsonl is archived.*set-tier"):
        run(tmp_path, sources=[{"path": folder.uri}])
