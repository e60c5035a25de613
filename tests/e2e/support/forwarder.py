"""Adds an agent's token to each request, for a client that cannot, and changes no other byte."""

import re
import socket
import threading
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

from .upstream import in_background


class Handler(StreamRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.target) as gate, suppress(OSError):
            threading.Thread(target=self._return_replies, args=[gate], daemon=True).start()
            while head := b"".join(iter(self._header_line, b"")):
                length = re.search(rb"(?im)^content-length: *(\d+)", head)
                body = self.rfile.read(int(length[1]) if length else 0)
                gate.sendall(head + self.server.credential + b"\r\n" + body)
            gate.shutdown(socket.SHUT_RDWR)

    def _header_line(self):
        line = self.rfile.readline()
        return b"" if line == b"\r\n" else line

    def _return_replies(self, gate):
        with suppress(OSError):
            while data := gate.recv(65536):
                self.connection.sendall(data)
            self.connection.shutdown(socket.SHUT_RDWR)


class Forwarder(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, url, token):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.target = (urlsplit(url).hostname, urlsplit(url).port)
        self.credential = f"Authorization: Bearer {token}\r\n".encode()


def run_forwarder(url, token):
    return in_background(Forwarder(url, token))
