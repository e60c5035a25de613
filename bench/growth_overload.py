"""A gate past its capacity: first its upstream stalls, and then its writer cannot keep up.

Each client makes one write after another, and waits as long as a refusal says. It gives up on a
call that takes too long, and makes a new one, so a queue without a bound would grow all the time.
"""

from __future__ import annotations

import asyncio
import gc
import json
import random
import re
import sqlite3
import statistics
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field

from growth_client import END_OF_HEAD, LINES, Line, Reply, body_length, on_lines, requests
from growth_rig import PATIENCE_SECONDS, WRITE, Finding, Gate, Rig, note
from measure import FROM_UPSTREAM
from servers import BenchError

GIVE_UP_SECONDS = 5
MOST_REFUSAL_MS = 100
MOST_MEMORY_RATIO = 1.1
MOST_RECOVERY_SECONDS = 10
# The gate has recovered once this many writes in a row have succeeded.
RECOVERED = 20
SAMPLES = 100
PROBE_PAUSE_SECONDS = 0.25
# Of each second, for how long the writer is kept from the database.
LOCKED_SECONDS = 0.95

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Shop:
    """An upstream that can stall, and takes more connections than the benchmark's nginx."""

    def __init__(self) -> None:
        self.answering = asyncio.Event()
        self.answering.set()
        self.delivered: Counter[bytes] = Counter()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        body = json.dumps({"source": FROM_UPSTREAM}).encode()
        head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d"
        # Python 3.11 logs a handler that is cancelled, as those left at the end are.
        endings = asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError
        with closing(writer), suppress(*endings):
            while True:
                request, _ = await _message(reader)
                self.delivered[_order(request)] += 1
                await self.answering.wait()
                writer.write(head % len(body) + END_OF_HEAD + body)


@dataclass
class Clients:
    gate: Gate
    writes: Iterator[bytes]
    are_done: bool = False
    succeeded: list[bytes] = field(default_factory=list)
    refused: list[bytes] = field(default_factory=list)
    without_retry_after: list[bytes] = field(default_factory=list)

    async def insist(self, delay: float) -> None:
        """One client, until all are done."""
        await asyncio.sleep(delay)
        while not self.are_done:
            connection = await asyncio.open_connection("127.0.0.1", self.gate.port)
            with closing(connection[1]), suppress(TimeoutError):
                while not self.are_done:
                    if pause := await self.write(connection):
                        # Spread out, as a client should, or all would come back at once.
                        await asyncio.sleep(pause * random.uniform(1, 2))

    async def recover(self) -> None:
        connection = await asyncio.open_connection("127.0.0.1", self.gate.port)
        with closing(connection[1]):
            in_a_row = 0
            while in_a_row < RECOVERED:
                pause = await self.write(connection, PATIENCE_SECONDS)
                in_a_row = 0 if pause else in_a_row + 1
                await asyncio.sleep(pause)

    async def write(self, connection: Connection, patience: int = GIVE_UP_SECONDS) -> float:
        (reader, writer), request = connection, next(self.writes)
        writer.write(request)
        async with asyncio.timeout(patience):
            return self.record(request, Reply(*await _message(reader)))

    def time_refusals(self, start: float, end: float) -> list[float]:
        """In threads, since a time taken on the clients' busy loop would be mostly its own."""

        def probe(line: Line, number: int) -> list[float]:
            times_ms = []
            time.sleep(PROBE_PAUSE_SECONDS * number / LINES)
            while time.monotonic() < end:
                request = next(self.writes)
                if self.record(request, line.ask(request)):
                    times_ms.append(line.last_ms)
                time.sleep(PROBE_PAUSE_SECONDS)
            return times_ms

        time.sleep(max(start - time.monotonic(), 0))
        return sorted(on_lines(self.gate, probe))

    def record(self, request: bytes, reply: Reply) -> float:
        """Gives the seconds to wait, which are 0 after a success."""
        if reply.error.get("code") != "unavailable":
            reply.expect()
            self.succeeded.append(_order(request))
            return 0
        self.refused.append(_order(request))
        if not reply.error.get("retry_after"):
            self.without_retry_after.append(_order(request))
        return float(reply.error.get("retry_after") or 1)


async def _stall(shop: Shop, _: Gate, seconds: int) -> None:
    shop.answering.clear()
    await asyncio.sleep(seconds)
    shop.answering.set()


async def _slow_writer(_: Shop, gate: Gate, seconds: int) -> None:
    """As a slow disk would. Clients alone saturate the writer only where they are the faster."""

    def take_turns() -> None:
        with closing(sqlite3.connect(gate.database, timeout=PATIENCE_SECONDS)) as database:
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                database.execute("BEGIN IMMEDIATE")
                time.sleep(LOCKED_SECONDS)
                database.rollback()
                time.sleep(1 - LOCKED_SECONDS)

    await asyncio.to_thread(take_turns)


def flood(rig: Rig, count: int, seconds: int) -> Iterator[Finding]:
    for name, trouble in [("Stalled upstream", _stall), ("Saturated writer", _slow_writer)]:
        # A collection among so many connections would be counted in some refusal's time.
        gc.disable()
        try:
            findings = asyncio.run(_flood(rig, trouble, count, seconds))
        except (asyncio.IncompleteReadError, TimeoutError) as error:
            raise BenchError(f"{name}: the gate hung up, or did not recover: {error!r}") from error
        finally:
            gc.enable()
        for finding in findings:
            yield finding._replace(measure=f"{name}, {count:,} connections: {finding.measure}")


async def _flood(
    rig: Rig, trouble: Callable[[Shop, Gate, int], Awaitable[None]], count: int, seconds: int
) -> list[Finding]:
    shop = Shop()
    async with await asyncio.start_server(shop.serve, "127.0.0.1", 0, backlog=count) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        # No call times out, so none frees its place while the upstream stalls.
        with rig.gate(shop={"url": url, "timeout": "10m"}) as gate:
            clients = Clients(gate, requests(gate, WRITE))
            await clients.recover()
            # They arrive over the first quarter.
            crowd = asyncio.gather(*(clients.insist(seconds / 4 * n / count) for n in range(count)))
            now = time.monotonic()
            probes = asyncio.create_task(
                asyncio.to_thread(clients.time_refusals, now + seconds / 2, now + seconds)
            )
            memory, _ = await asyncio.gather(_watch(gate, seconds), trouble(shop, gate, seconds))
            clients.are_done, ended = True, time.monotonic()
            await asyncio.wait_for(clients.recover(), PATIENCE_SECONDS)
            recovery = time.monotonic() - ended
            refusals_ms, _ = await asyncio.wait_for(asyncio.gather(probes, crowd), PATIENCE_SECONDS)
            # A refused write that was still sent would have arrived by then.
            await asyncio.to_thread(gate.settle)
    _check(clients, shop.delivered)
    note(f"{len(clients.succeeded):,} successes, {shop.delivered.total():,} deliveries")
    return [*_judge_refusals(refusals_ms, clients), *_judge_gate(memory, recovery)]


async def _watch(gate: Gate, seconds: int) -> list[float]:
    began, memory = time.monotonic(), []
    for number in range(1, SAMPLES + 1):
        await asyncio.sleep(began + seconds * number / SAMPLES - time.monotonic())
        memory.append(gate.resident_mib())
    return memory


def _check(clients: Clients, delivered: Counter[bytes]) -> None:
    faults = {
        "were delivered again": sum(times > 1 for times in delivered.values()),
        "succeeded, but were not delivered": sum(it not in delivered for it in clients.succeeded),
        "were refused, but delivered": sum(it in delivered for it in clients.refused),
    }
    for fault, count in faults.items():
        if count:
            raise BenchError(f"{count} writes {fault}")


def _judge_refusals(times_ms: list[float], clients: Clients) -> Iterator[Finding]:
    quick = f"p99 at most {MOST_REFUSAL_MS} ms"
    if not times_ms:
        yield Finding("refusals", "none; raise --flood if the gate had room", quick, False)
        return
    p50, p99 = (times_ms[len(times_ms) * percent // 100] for percent in [50, 99])
    yield Finding(
        "refusals",
        f"p50 {p50:.1f} ms, p99 {p99:.1f} ms, of {len(times_ms):,}",
        quick,
        p99 <= MOST_REFUSAL_MS,
    )
    total, bare = len(clients.refused), len(clients.without_retry_after)
    yield Finding("refusals with `retry_after`", f"{total - bare:,} of {total:,}", "all", not bare)


def _judge_gate(memory: list[float], recovery: float) -> Iterator[Finding]:
    quarter = SAMPLES // 4
    # All the clients have come by the third quarter, and the first have given up.
    early, late = (statistics.median(memory[n * quarter :][:quarter]) for n in [2, 3])
    yield Finding(
        "median memory, last quarter against third",
        f"{late / early:.2f} times: {late:.0f} against {early:.0f} MiB",
        f"at most {MOST_MEMORY_RATIO}",
        late / early <= MOST_MEMORY_RATIO,
    )
    yield Finding(
        f"from its end to {RECOVERED} successes in a row",
        f"{recovery:.1f} s",
        f"at most {MOST_RECOVERY_SECONDS} s",
        recovery <= MOST_RECOVERY_SECONDS,
    )


async def _message(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    head = await reader.readuntil(END_OF_HEAD)
    return head, await reader.readexactly(body_length(head))


def _order(request: bytes) -> bytes:
    return bytes(re.findall(rb"o-\d{12}", request)[0])
