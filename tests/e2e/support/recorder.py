"""An API with one write, which records what reaches it. Any GET gives its description."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TEXT = {"type": "string"}
DESCRIPTION = {
    "openapi": "3.0.3",
    "info": {"title": "Refunds", "version": "1"},
    "paths": {
        "/orders/{order}/refunds": {
            "post": {
                "operationId": "createRefund",
                "parameters": [
                    {"name": "order", "in": "path", "required": True, "schema": TEXT},
                    {"name": "notify", "in": "query", "schema": TEXT},
                    {"name": "X-Desk", "in": "header", "schema": TEXT},
                ],
                "requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}},
                "responses": {"201": {"description": "The refund"}},
            }
        }
    },
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.fetched.append(self.path)
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.description)))
        self.end_headers()
        self.wfile.write(self.server.description)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.received.append((self.path, self.headers["X-Desk"], json.loads(body)))
        self.send_response(201)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")


class Recorder(ThreadingHTTPServer):
    description = json.dumps(DESCRIPTION).encode()

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received = []
        self.fetched = []


@contextmanager
def run_recorder():
    with Recorder() as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
