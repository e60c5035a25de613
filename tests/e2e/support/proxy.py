"""A gate's proxy before a loopback upstream, and a bad line to it."""

import gzip
import secrets
import select
import socket
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

import pytest

from .gate import Gate
from .upstream import Upstream, in_background, run_upstream
from .web import Rest


@dataclass
class Proxy:
    gate: Gate
    upstream: Upstream
    url: str
    credential: str
    approver: Rest

    @contextmanager
    def for_one_test(self):
        """Gives the upstream, and afterwards checks that it saw only the source's credential."""
        self.upstream.reset()
        start = len(self.gate.log())
        yield self.upstream
        # Shown only when the test has failed.
        print(self.gate.log()[start:])
        for request in self.upstream.received:
            assert request.headers.get_all("Authorization") == [f"Bearer {self.credential}"]
            assert not request.mentions(self.gate.agent_token)
        assert self.credential not in self.gate.log()


@contextmanager
def run_proxy(gate, name, file, base_path, tools, **settings):
    """A vendor's description takes seconds to load in a debug build, so tests share this."""
    credential = f"sk_test_{secrets.token_hex(16)}"
    description = gzip.decompress(file.read_bytes())
    with run_upstream() as upstream, pytest.MonkeyPatch.context() as patch:
        # The SDKs obey the developer's proxy settings.
        patch.setenv("no_proxy", "*")
        url, settings = upstream.url + base_path, {**settings, "tools": tools}
        gate.configure(name, description, url, credential, None, settings, level="low", rate="off")
        token = gate.add_approver()
        with gate.serving() as (_, address):
            yield Proxy(gate, upstream, f"{address}/proxy/{name}", credential, Rest(address, token))


class Splice(BaseRequestHandler):
    def handle(self):
        self.server.connections += 1
        is_first = self.server.connections == 1
        with socket.create_connection(self.server.target) as gate, suppress(ConnectionError):
            other = {self.request: gate, gate: self.request}
            while True:
                for end in select.select(list(other), [], [])[0]:
                    data = end.recv(65536)
                    if not data or (is_first and end is gate):
                        return
                    other[end].sendall(data)


class BadLine(ThreadingTCPServer):
    """Passes bytes to and from `url`, but cuts the first connection as its reply begins."""

    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), Splice)
        parts = urlsplit(url)
        self.target = (parts.hostname, parts.port)
        self.url = f"http://127.0.0.1:{self.server_address[1]}{parts.path}"
        self.connections = 0


def run_bad_line(url):
    return in_background(BadLine(url))
