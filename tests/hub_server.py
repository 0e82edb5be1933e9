"""A hub on loopback. It follows the Hugging Face hub's documented API, as far as packline reads from it."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from tests.storage.proxy import serving

TOKEN = "hf_secret0123456789"
_PAGE = 3
_IN_LFS = (".parquet", ".gz")


def _blob_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Hub(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Request)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.branches, self.gated = {}, {}, set()
        self.requests = []  # each one's method, path and headers
        self.fault = lambda request: None  # it may answer a request, and then returns True

    def commit(self, name, files, branch="main"):
        files = {path: data.encode() if type(data) is str else data for path, data in files.items()}
        commit = _blob_id(repr(files).encode())
        self.commits[name, commit], self.branches[name, branch] = files, commit
        return commit

    def downloads(self, ending):
        return [
            headers for method, path, headers in self.requests if method == "GET" and path.endswith(ending)
        ]

    def handle_error(self, request, client_address):
        """A client may hang up whenever it likes."""


class _Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        hub.requests.append((self.command, url.path, self.headers))
        if hub.fault(self):
            return None
        found = re.fullmatch(r"(?:/api|/cdn)?/datasets/([^/]+/[^/]+)/(\w+)/([^/]+)/?(.*)", url.path)
        name, action, revision, path = map(unquote, found.groups()) if found else [""] * 4
        if not any(name == each for each, _ in hub.commits):
            return self.refuse(401, "RepoNotFound")
        commit = hub.branches.get((name, revision), revision)
        if (files := hub.commits.get((name, commit))) is None:
            return self.refuse(404, "RevisionNotFound")
        if action == "revision":
            return self.answer(200, {}, json.dumps({"id": name, "sha": commit}).encode())
        if action == "tree":
            return self._tree(files, path, int(dict(parse_qsl(url.query)).get("cursor", 0)))
        is_signed, is_cdn = self.headers["Authorization"] == f"Bearer {TOKEN}", url.path.startswith("/cdn")
        if name in hub.gated and not (is_signed or is_cdn or path == "README.md"):
            return self.refuse(401, "GatedRepo")
        if (data := files.get(path)) is None:
            return self.refuse(404, "EntryNotFound")
        if path.endswith(_IN_LFS) and not is_cdn:  # the same server under another name, as another host
            link = {"X-Linked-Etag": f'"{hashlib.sha256(data).hexdigest()}"', "X-Linked-Size": len(data)}
            location = f"http://localhost:{hub.server_port}/cdn{url.path}"
            return self.answer(302, link | {"X-Repo-Commit": commit, "Location": location}, b"")
        return self._file(data, {"X-Repo-Commit": commit, "ETag": f'"{_blob_id(data)}"'})

    do_HEAD = do_GET

    def _tree(self, files, folder, cursor):
        prefix, entries = folder and f"{folder}/", {}
        for path, data in sorted(files.items()):
            if path.startswith(prefix):
                name, is_folder, _ = path.removeprefix(prefix).partition("/")
                kind, size = ("directory", 0) if is_folder else ("file", len(data))
                entries[name] = {"type": kind, "oid": _blob_id(data), "size": size, "path": prefix + name}
        if not entries:
            return self.refuse(404, "EntryNotFound")
        more = f'<{self.server.url}{urlsplit(self.path).path}?cursor={cursor + _PAGE}>; rel="next"'
        page = json.dumps(list(entries.values())[cursor : cursor + _PAGE]).encode()
        return self.answer(200, {"Link": more} if len(entries) > cursor + _PAGE else {}, page)

    def _file(self, data, headers):
        if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")):
            return self.answer(200, headers, data)
        start, stop = int(wanted[1]), min(int(wanted[2] or len(data)) + 1, len(data))
        if start >= len(data):
            return self.answer(416, {}, b"")
        return self.answer(
            206, headers | {"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}"}, data[start:stop]
        )

    def refuse(self, status, code):
        return self.answer(status, {"X-Error-Code": code}, b'{"error": "No."}')

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)
        return True

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The library reads its variables when it is imported, so this process needs its constants set too."""
    from huggingface_hub import constants, file_download, hf_hub_url

    with serving(Hub()) as server:
        settings = {"ENDPOINT": server.url, "HUB_CACHE": tmp_path / "cache", "TOKEN_PATH": tmp_path / "token"}
        for name, value in settings.items():
            monkeypatch.setenv(f"HF_{name}", str(value))
            monkeypatch.setattr(constants, name if name == "ENDPOINT" else f"HF_{name}", str(value))
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        for module in (constants, file_download):  # older releases copy it
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        assert hf_hub_url("a/b", "c").startswith(server.url)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        monkeypatch.setattr("packline.storage.remote.client.PAUSE_SECONDS", [0] * 6)
        yield server
