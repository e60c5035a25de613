"""Counts duplicates when a contender is killed between the upstream's effect and its reply."""

from __future__ import annotations

import http.client
import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from compare.contender import Contender, Running, Stage
from measure import FROM_UPSTREAM, Row, send
from servers import BenchError, Shop

KILLS = 5
# To each kind of upstream.
CALLS_A_KILL = 4
PATIENCE_SECONDS = 60
IGNORES, HONOURS = "ignores", "honours"


@dataclass(frozen=True)
class Tally:
    calls: int
    duplicated: int
    # What the retries were told: `success` or `unknown`.
    told: dict[str, int]


@dataclass(frozen=True)
class Kills:
    label: str
    key_ignored: Tally
    key_honoured: Tally


def measure_kills(stage: Stage, contender: Contender) -> Kills:
    with _Upstream() as upstream, stage.fresh() as own:
        threading.Thread(target=upstream.serve_forever, daemon=True).start()
        try:
            with contender.start(replace(own, shop=Shop(upstream.server_port))) as running:
                orders = [it for n in range(KILLS) for it in _kill(running, upstream, n)]
                # After the last kill, so that the gate's lease is waited for only once.
                told = {order: _retry(running.request(order, f"key-{order}")) for order in orders}
                # A repeat that nobody waits for counts too.
                time.sleep(1)
        finally:
            upstream.shutdown()

    def tally(kind: str) -> Tally:
        own = [order for order in orders if kind in order]
        duplicated = sum(upstream.effects[order] > 1 for order in own)
        return Tally(len(own), duplicated, dict(Counter(told[order] for order in own)))

    return Kills(contender.label, tally(IGNORES), tally(HONOURS))


def _kill(running: Running, upstream: _Upstream, number: int) -> list[str]:
    """Makes calls, and kills their sender once all have had their effect. Returns their orders."""
    orders = [f"o-{kind}-{number}-{n}" for kind in [IGNORES, HONOURS] for n in range(CALLS_A_KILL)]
    with ThreadPoolExecutor(len(orders)) as clients:
        calls = [clients.submit(send, running.request(order, f"key-{order}")) for order in orders]
        with upstream.changed:
            arrived = upstream.changed.wait_for(
                lambda: all(upstream.effects[order] for order in orders), PATIENCE_SECONDS
            )
        if not arrived or any(call.done() for call in calls):
            ended = [call.exception() or call.result() for call in calls if call.done()]
            raise BenchError(f"not every call was waiting at the upstream for the kill: {ended}")
        running.servers[0].kill_and_restart()
    return orders


def _retry(row: Row) -> str:
    deadline, reply = time.monotonic() + PATIENCE_SECONDS, None
    while time.monotonic() < deadline:
        with suppress(OSError, http.client.HTTPException):
            reply = send(row)
            if reply.status == 200 and FROM_UPSTREAM in reply.text:
                return "success"
            if '"state":"unknown"' in reply.text:
                return "unknown"
        time.sleep(0.2)
    raise BenchError(f"a retry got no outcome in {PATIENCE_SECONDS} s; its last reply was {reply}")


class _Upstream(ThreadingHTTPServer):
    """Never answers an order's first request. It honours keys for the orders that say so."""

    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Refund)
        self.changed = threading.Condition()
        self.effects: Counter[str] = Counter()
        self._keys: set[str] = set()

    def refund(self, order: str, key: str | None) -> bool:
        """Whether this is the order's first request."""
        with self.changed:
            is_first = not self.effects[order]
            if not (HONOURS in order and key in self._keys):
                self.effects[order] += 1
            if key:
                self._keys.add(key)
            self.changed.notify_all()
        return is_first


class _Refund(BaseHTTPRequestHandler):
    server: _Upstream
    timeout = PATIENCE_SECONDS

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        # The sender is killed on purpose, at any point of this.
        with suppress(ConnectionError):
            if self.server.refund(self.path.rpartition("/")[2], self.headers["Idempotency-Key"]):
                self.rfile.read()  # Until the sender is gone.
                return
            body = json.dumps({"status": "done", "source": FROM_UPSTREAM}).encode()
            self.send_response_only(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
