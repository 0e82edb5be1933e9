"""A proxy on loopback, in front of the tests' S3 server, that makes the faults which that server doesn't."""

import http.client
import re
import threading
from collections import Counter
from contextlib import closing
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
        self.is_conditional = "If-Match" in self.headers or "If-None-Match" in self.headers
        self.is_download = self.command == "GET" and "list-type" not in self.path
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
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream)) as server:
            server.request(self.command, self.path, self.body, headers)
            reply = server.getresponse()
            return reply.status, dict(reply.getheaders()), reply.read()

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
        for name, value in ({"Content-Length": len(body)} | headers).items():
            if not re.fullmatch("(?i)transfer-encoding|connection", name):
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[:most])
        self.close_connection = most is not None and most < len(body)

    def refuse(self, status, code):
        self.answer(status, {}, f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode())

    def cut_off(self):
        status, headers, body = self.forward()
        self.answer(status, headers, body, len(body) // 2)

    def lose_reply(self):
        self.forward()
        self.answered = self.close_connection = True

    def log_message(self, *_):
        pass
