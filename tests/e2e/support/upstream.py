"""An API on loopback that records each request, and answers as its test says."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email import policy
from email.message import Message
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    # The path and the query, as they came.
    target: str
    headers: Message
    body: bytes

    @property
    def route(self):
        return f"{self.method} {urlsplit(self.target).path}"

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode(), keep_blank_values=True))

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def parts(self):
        """The file name and the contents of each part of a multipart body, by its name."""
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        message = BytesParser(policy=policy.HTTP).parsebytes(head + self.body)
        return {
            part.get_param("name", header="Content-Disposition"): (
                part.get_filename(),
                part.get_payload(decode=True),
            )
            for part in message.iter_parts()
        }

    def mentions(self, text):
        return text.encode() in f"{self.target}\n{self.headers}".encode() + self.body


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        self.server.received.append(request)
        self.close_connection = True
        answer = self.server.answer(request)
        if answer is None:
            return
        status, value = answer
        self.send_response(status)
        self.send_header("Connection", "close")
        self.send_header("Request-Id", "req_upstream")
        self.send_header("X-Request-Id", "req_upstream")
        if isinstance(value, Iterator):
            self._send_events(value)
        else:
            self._send_json(value)

    do_CONNECT = do_DELETE = do_PATCH = do_POST = do_PUT = do_GET

    def _send_json(self, value):
        body = value if isinstance(value, bytes) else json.dumps(value).encode()
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _send_events(self, events):
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for data in events:
            if data is None:
                return
            event = f"data: {data}\n\n".encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")


class Upstream(ThreadingHTTPServer):
    def __init__(self, address=("127.0.0.1", 0)):
        super().__init__(address, Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()

    def reset(self):
        self.received = []
        # Gives a status, with JSON, bytes or an iterator of events' data. None, for either the
        # answer or an event, hangs up.
        self.answer = lambda request: (200, {})


@contextmanager
def in_background(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def run_upstream():
    return in_background(Upstream())
