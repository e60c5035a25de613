"""The scripted MCP server on streamable HTTP: with sessions if it is legacy."""

import json
import secrets
import select
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .mcp_server import CHANGED, MODERN, Exchange, Server

EVENTS = "text/event-stream"


class Handler(BaseHTTPRequestHandler):
    # The media type of the reply, once it has begun.
    media = None
    new_session = None
    # The event id after which the stream was cut.
    cut_at = None

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if message.get("method") == "initialize":
            self.new_session = secrets.token_hex(8)
            self.server.sessions.add(self.new_session)
        if not self.admit(message):
            return
        if "method" in message and "id" in message:
            Exchange(self.server.scripted, self, message).run()
        else:
            self.begin(202, "text/plain")

    def do_GET(self):
        if not self.admit({"method": "(GET)"}):
            return
        if self.modern():
            self.begin(405, "text/plain")
            return
        self.begin(200, EVENTS)
        scripted, kept = self.server.scripted, self.server.kept
        if not (event := self.headers["Last-Event-ID"]):
            scripted.announce_changes(self, CHANGED)
        elif scripted.wait(self, lambda: event in kept):
            self.send(kept[event])

    def do_DELETE(self):
        if self.admit({"method": "(DELETE)"}):
            self.server.sessions.discard(self.headers["Mcp-Session-Id"])
            self.begin(200, "text/plain")

    def modern(self):
        return self.server.scripted.script()["version"] == MODERN

    def admit(self, message):
        """Logs the message, and refuses it if it needs a session and has none."""
        session = self.new_session or self.headers["Mcp-Session-Id"]
        admitted = self.modern() or session in self.server.sessions
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.scripted.log({**message, "headers": headers, "refused": not admitted})
        if not admitted:
            self.begin(404 if session else 400, "text/plain")
        return admitted

    def begin(self, status, media):
        if self.media:
            return
        self.media = media
        self.send_response_only(status)
        self.send_header("Content-Type", media)
        self.send_header("Connection", "close")
        if self.new_session:
            self.send_header("Mcp-Session-Id", self.new_session)
        self.end_headers()

    def send(self, message):
        if self.cut_at:
            self.server.kept[self.cut_at] = message
            return
        self.begin(200, EVENTS if "method" in message else "application/json")
        text = json.dumps(message)
        self.write((f"data: {text}\n\n" if self.media == EVENTS else text).encode())

    def write(self, data):
        self.begin(200, "application/json")
        self.wfile.write(data)

    def cut(self):
        self.begin(200, EVENTS)
        self.cut_at = secrets.token_hex(4)
        self.write(f"id: {self.cut_at}\nretry: 50\ndata:\n\n".encode())

    def gone(self):
        # Each connection has one request, so only its end can make it readable.
        return bool(select.select([self.connection], [], [], 0)[0])

    def vanish(self):
        """Returning from the handler closes the connection."""


class HttpServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, folder, port):
        super().__init__(("127.0.0.1", port), Handler)
        self.scripted = Server(folder)
        self.sessions = set()
        self.kept = {}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()
        self.scripted.stopped.set()
