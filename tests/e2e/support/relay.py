"""A relay on loopback that delivers every request, and loses the reply to each write."""

import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from .process import PATIENCE

FRAMING = {"connection", "content-length", "transfer-encoding"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.reads.append(self.path)
        reply, body = self._deliver(self.server.rewrite(self.path))
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in FRAMING:
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.server.writes.append(f"{self.command} {self.path}")
        self._deliver(self.path)
        self.server.after_write()

    do_DELETE = do_PATCH = do_PUT = do_POST

    def _deliver(self, path):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with closing(HTTPConnection(self.server.target, timeout=PATIENCE)) as connection:
            connection.request(self.command, path, body, dict(self.headers))
            reply = connection.getresponse()
            return reply, reply.read()


class Relay(ThreadingHTTPServer):
    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.target = urlsplit(target).netloc
        self.reads = []
        self.writes = []
        # A test may change the path of each read, and act before a write's connection is closed.
        self.rewrite = lambda path: path
        self.after_write = lambda: None


@contextmanager
def run_relay(target):
    with Relay(target) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
