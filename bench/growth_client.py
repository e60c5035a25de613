"""Calls on bare sockets. http.client would add so much time to each that ratios would shrink."""

from __future__ import annotations

import itertools
import json
import re
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

from growth_rig import PATIENCE_SECONDS, Gate
from measure import FROM_UPSTREAM
from servers import BenchError

END_OF_HEAD = b"\r\n\r\n"
LINES = 32
Result = TypeVar("Result")
_numbers = itertools.count()


def requests(gate: Gate, tool: str, prefix: str = "o-", agent: str = "bench") -> Iterator[bytes]:
    """Endless, and each for an order that no other request of this process has."""
    blank = "#" * 12
    row = gate.row(tool, prefix + blank, agent)
    body = json.dumps(row.body)
    head = [f"POST {row.path} HTTP/1.1", f"Host: 127.0.0.1:{gate.port}", *row.headers]
    head += ["Content-Type: application/json", f"Content-Length: {len(body)}"]
    before, after = "\r\n".join([*head, "", body]).encode().split(blank.encode())
    # Unlike a generator, a map can be shared by threads.
    return map(lambda number: b"%b%012d%b" % (before, number, after), _numbers)


def body_length(head: bytes) -> int:
    if length := re.search(rb"(?i)\r\ncontent-length: *(\d+)", head):
        return int(length[1])
    raise BenchError(f"a message has no Content-Length: {head[:500]!r}")


class Reply:
    def __init__(self, head: bytes, body: bytes) -> None:
        if not head.startswith(b"HTTP/1.1 200 "):
            raise BenchError(f"a call was answered with {head[:200]!r} {body[:500]!r}")
        self.body = body
        meta = json.loads(body).get("result", {}).get("_meta", {})
        self.call: dict[str, Any] = meta.get("dev.effectgate/call", {})
        self.error: dict[str, Any] = meta.get("dev.effectgate/error", {})

    def expect(self, state: str = "succeeded") -> str:
        """The id of the call, which must be new and in this state."""
        is_whole = state != "succeeded" or FROM_UPSTREAM.encode() in self.body
        if self.call.get("state") != state or self.call["replayed"] or not is_whole:
            raise BenchError(f"a call should be new and {state}, but is {self.body[:1000]!r}")
        return str(self.call["id"])


class Line:
    """One connection to a gate."""

    def __init__(self, gate: Gate) -> None:
        self.socket = socket.create_connection(("127.0.0.1", gate.port), PATIENCE_SECONDS)
        self.last_ms = 0.0

    def ask(self, request: bytes) -> Reply:
        began = time.perf_counter()
        self.socket.sendall(request)
        received = self._more()
        while END_OF_HEAD not in received:
            received += self._more()
        head, _, body = received.partition(END_OF_HEAD)
        length = body_length(head)
        while len(body) < length:
            body += self._more()
        self.last_ms = (time.perf_counter() - began) * 1000
        return Reply(head, body)

    def _more(self) -> bytes:
        if piece := self.socket.recv(65536):
            return piece
        raise BenchError("the gate hung up before it had answered")

    def close(self) -> None:
        self.socket.close()


def on_lines(gate: Gate, work: Callable[[Line, int], list[Result]]) -> list[Result]:
    """Does the work on each of LINES numbered connections at once."""

    def on_line(number: int) -> list[Result]:
        with closing(Line(gate)) as line:
            return work(line, number)

    with ThreadPoolExecutor(LINES) as threads:
        return [result for results in threads.map(on_line, range(LINES)) for result in results]
