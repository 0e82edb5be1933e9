"""A proxy on loopback, in front of a storage server, that makes the faults which that server doesn't."""

import http.client
import re
import threading
from collections import Counter
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Proxy(ThreadingHTTPServer):
    """`fault` gets each request, and may answer it. Those that it leaves go to the server."""

    request_queue_size = 128

    def __init__(self, server_port):
        super().__init__(("127.0.0.1", 0), Request)
        self.upstream = server_port
        self.fault = lambda request: None
        self.tries = Counter()
        self.lock = threading.Lock()

    def handle_error(self, request, client_address):
        """A client may hang up whenever it likes."""


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.answered = False
        is_conditional = re.search("(?i)If-(None-)?Match|ifGenerationMatch", f"{self.path}{self.headers}")
        self.is_conditional_put = self.command in ("PUT", "POST") and bool(is_conditional)
        is_about_objects = re.search("list-type|comp=|^/storage/v1/", self.path)
        self.is_download = self.command == "GET" and not is_about_objects
        with self.server.lock:
            self.server.tries[self.command, self.path] += 1
            self.tries = self.server.tries[self.command, self.path]  # of this method and path, so far
        self.server.fault(self)
        if not self.answered:
            self.answer(*self.forward())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def forward(self, without=()):
        """The server's status, headers and body. Leaving a header out takes a new signature."""
        headers = {name: value for name, value in self.headers.items() if name not in ("Expect", *without)}
        if without:
            headers = self._signed(headers)
        return self.ask(self.command, self.path, self.body, headers)

    def ask(self, method, path, body=None, headers=()):
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream)) as server:
            server.request(method, path, body, dict(headers))
            reply = server.getresponse()
            return reply.status, dict(reply.getheaders()), reply.read()

    def sign(self):
        """Let a request without credentials through, as a public bucket does."""
        from azure.storage.blob import generate_container_sas

        from tests.storage.clouds import ACCOUNT, ACCOUNT_KEY

        if self.path.startswith(f"/{ACCOUNT}/"):
            signature = generate_container_sas(
                ACCOUNT, "tests", ACCOUNT_KEY, permission="rl", expiry="2100-01-01"
            )
            self.path += ("&" if "?" in self.path else "?") + signature
        elif self.path.startswith("/tests"):
            self.answer(*self.forward(without=["Authorization"]))

    def give_token(self):
        """Answer as Google's token server does, if that is who is asked."""
        if self.path == "/token":
            self.answer(200, {}, b'{"access_token": "a-token", "expires_in": 3600}')
        return self.answered

    def _signed(self, headers):
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        from tests.s3_server import KEY, SECRET

        request = AWSRequest(self.command, f"http://{headers['Host']}{self.path}", headers, self.body)
        S3SigV4Auth(Credentials(KEY, SECRET), "s3", "us-east-1").add_auth(request)
        return dict(request.headers)

    def answer(self, status, headers, body, most=None):
        """With `most`, the connection ends after that many bytes of the body."""
        self.answered = True
        self.send_response_only(status)
        lowered = {name.lower(): value for name, value in headers.items()}
        for name, value in ({"content-length": len(body)} | lowered).items():
            if not re.fullmatch("(?i)transfer-encoding|connection", name):
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[:most])
        self.close_connection = most is not None and most < len(body)

    def refuse(self, status, code):
        self.answer(
            status,
            {"x-ms-error-code": code},
            f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode(),
        )

    def cut_off(self):
        status, headers, body = self.forward()
        self.answer(status, headers, body, len(body) // 2)

    def lose_reply(self):
        self.forward()
        self.answered = self.close_connection = True

    def log_message(self, *_):
        pass


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def slow_down(request):
    if request.tries % 5:  # four times in a row, which is more than the libraries try
        request.refuse(503, "SlowDown")


def cut_off(request):
    if request.command == "GET" and request.tries % 3:
        request.cut_off()


def lose_replies(request):
    if request.tries % 2:
        request.lose_reply()
