"""Each kind of storage on loopback, with its vendor's own client to put and get the tests' files."""

import base64
import json
import os
import subprocess
import threading
import uuid
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import pytest

from packline.storage.remote import client
from tests.storage.proxy import Proxy, serving
from tests.support import ROOT, need_program

ACCOUNT, ACCOUNT_KEY = "testaccount", base64.b64encode(b"test-secret-0123456789").decode()


def connection_string(port, secret=f"AccountKey={ACCOUNT_KEY}"):
    return f"AccountName={ACCOUNT};{secret};BlobEndpoint=http://127.0.0.1:{port}/{ACCOUNT}"


@pytest.fixture(scope="module")
def azurite():
    """A client for the container `tests`."""
    from azure.core.exceptions import AzureError
    from azure.storage.blob import ContainerClient

    from tests.processes import free_port, wait_for

    folder = ROOT / ".venvs" / "azurite" / "node_modules" / ".bin"
    program = need_program("azurite-blob", "Azurite, which `make test-slow` installs with npm", folder)
    port = free_port()
    options = ["--inMemoryPersistence", "--silent", "--disableTelemetry", "--skipApiVersionCheck"]
    with subprocess.Popen(
        [program, "--blobHost=127.0.0.1", f"--blobPort={port}", *options],
        env=os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"},
        stdout=subprocess.DEVNULL,
    ) as server:
        try:
            container = ContainerClient.from_connection_string(
                connection_string(port), "tests", retry_total=0
            )

            def create():
                try:
                    return container.create_container()
                except AzureError:
                    return None

            wait_for("Azurite", create)
            yield container
        finally:
            server.kill()


class GoogleRules:
    """What Google's documentation promises and the emulator leaves out: conditions, generations and pages."""

    def __init__(self):
        self.lock = threading.Lock()

    def __call__(self, request):
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query))
        bucket, _, name = url.path.partition("/b/")[2].partition("/o")
        with self.lock:
            if "ifGenerationMatch" in query or request.is_download:
                name = unquote(name[1:]) or json.loads(request.body.splitlines()[3])["name"]
                status, _, body = request.ask("GET", f"/storage/v1/b/{bucket}/o/{quote(name, safe='')}")
                now = json.loads(body) if status == 200 else {"generation": "0"}
                if request.is_download and status != 200:
                    return request.refuse(404, "notFound")
                if query.get("ifGenerationMatch", now["generation"]) != now["generation"]:
                    return request.refuse(412, "conditionNotMet")
            status, headers, body = request.forward()
        if request.is_download:
            headers["X-Goog-Generation"] = now["generation"]
            if "Range" in request.headers and not body:
                return request.refuse(416, "requestedRangeNotSatisfiable")
        elif request.command == "GET" and not name and status == 200:
            body = self._page(
                json.loads(body), int(query.get("pageToken", 0)), int(query.get("maxResults", 1000))
            )
            headers = {"Content-Type": "application/json"}
        return request.answer(status, headers, body)

    def _page(self, listing, start, size):
        found = sorted(
            [*listing["items"], *listing["prefixes"]],
            key=lambda each: each["name"] if type(each) is dict else each,
        )
        some, end = found[start : start + size], start + size
        page = {
            "items": [each for each in some if type(each) is dict],
            "prefixes": [each for each in some if type(each) is str],
        }
        return json.dumps(page | ({"nextPageToken": str(end)} if found[end:] else {})).encode()


@pytest.fixture(scope="module")
def gcs():
    """A client for the bucket `tests`."""
    from gcp_storage_emulator.server import create_server
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.storage import Client

    from tests.processes import free_port

    port = free_port()
    with (
        create_server("127.0.0.1", port, in_memory=True, default_bucket="tests"),
        serving(Proxy(port)) as front,
    ):
        front.fault = GoogleRules()
        options = {"api_endpoint": f"http://127.0.0.1:{front.server_port}"}
        yield Client("test", AnonymousCredentials(), client_options=options).bucket("tests")


def _s3(request):
    s3 = request.getfixturevalue("s3")

    def names(prefix):
        return [each["Key"] for each in s3.list_objects_v2(Bucket="tests", Prefix=prefix).get("Contents", [])]

    return SimpleNamespace(
        address=s3.meta.endpoint_url,
        variables=lambda port: {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"},
        put=lambda key, data: s3.put_object(Bucket="tests", Key=key, Body=data),
        get=lambda key: s3.get_object(Bucket="tests", Key=key)["Body"].read(),
        names=names,
    )


def _gs(request):
    bucket = request.getfixturevalue("gcs")
    return SimpleNamespace(
        address=bucket.client.api_endpoint,
        variables=lambda port: {"STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}"},
        put=lambda key, data: bucket.blob(key).upload_from_string(data, "application/octet-stream"),
        get=lambda key: bucket.blob(key).download_as_bytes(),
        names=lambda prefix: [blob.name for blob in bucket.list_blobs(prefix=prefix)],
    )


def _az(request):
    container = request.getfixturevalue("azurite")
    return SimpleNamespace(
        address=container.url,
        variables=lambda port: {"AZURE_STORAGE_CONNECTION_STRING": connection_string(port)},
        put=lambda key, data: container.upload_blob(key, data, overwrite=True),
        get=lambda key: container.download_blob(key).readall(),
        names=lambda prefix: list(container.list_blob_names(name_starts_with=prefix)),
    )


class Folder:
    """An empty folder at `uri`. packline reaches it through `proxy`, and these methods go straight there."""

    def __init__(self, scheme, service, proxy):
        self.scheme, self.proxy, self._service = scheme, proxy, service
        self._prefix = uuid.uuid4().hex
        self.uri = f"{scheme}://tests/{self._prefix}"

    def put(self, name, data):
        self._service.put(f"{self._prefix}/{name}", data)

    def get(self, name):
        return self._service.get(f"{self._prefix}/{name.removeprefix(f'{self.uri}/')}")

    def files(self, folder=""):
        prefix = f"{self._prefix}{folder.removeprefix(self.uri)}/"
        return {key.removeprefix(prefix): self._service.get(key) for key in self._service.names(prefix)}


class DiskFolder:
    scheme = "disk"

    def __init__(self, path):
        self.uri = str(path)

    def put(self, name, data):
        Path(self.uri, name).parent.mkdir(parents=True, exist_ok=True)
        Path(self.uri, name).write_bytes(data)

    def get(self, name):
        return Path(self.uri, name).read_bytes()

    def files(self, folder=""):
        root = Path(self.uri, folder)
        return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


CLOUDS = {"s3": _s3, "gs": _gs, "az": _az}


def on(*schemes):
    """Run a test on only these kinds of storage."""
    return pytest.mark.parametrize("folder", schemes, indirect=True)


@pytest.fixture
def folder(request, tmp_path, monkeypatch):
    """The waits between tries are left out."""
    if request.param == "disk":
        yield DiskFolder(tmp_path / "storage")
        return
    service = CLOUDS[request.param](request)
    with serving(Proxy(urlsplit(service.address).port)) as proxy:
        for name, value in service.variables(proxy.server_port).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(client, "PAUSE_SECONDS", [0] * len(client.PAUSE_SECONDS))
        monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
        monkeypatch.setattr("azure.storage.blob._download.time", SimpleNamespace(sleep=lambda _: None))
        yield Folder(request.param, service, proxy)


def google_key(token_url):
    """The content of a service account's key file."""
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    text = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()).decode()
    return {
        "type": "service_account",
        "client_email": "a@example.com",
        "private_key": text,
        "token_uri": token_url,
    }


def give_google_key(tmp_path, folder, monkeypatch):
    """With this key, the library asks the proxy for its tokens."""
    key = google_key(f"http://127.0.0.1:{folder.proxy.server_port}/token")
    (tmp_path / "key.json").write_text(json.dumps(key))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
