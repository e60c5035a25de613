"""A gate that is left alone, and one that is used steadily for a long time."""

from __future__ import annotations

import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from growth_client import LINES, Line, on_lines, requests
from growth_copies import created_ms
from growth_rig import READ, WRITE, Finding, Gate, Rig, note

MOST_IDLE_SHARE = 0.01
MOST_MEMORY_RATIO = 1.1
# The size to which the gate cuts the file back. A WAL beyond it is not being checkpointed.
MOST_WAL_MIB = 64
MOST_BEHIND_SECONDS = 5
LEAST_SHARE_OF_RATE = 0.98
SAMPLES = 1200


class Sample(NamedTuple):
    resident_mib: float
    wal_mib: float
    behind_seconds: float


def idle(rig: Rig, seconds: int) -> Iterator[Finding]:
    with rig.gate() as gate, closing(Line(gate)) as line:
        # So that whatever a first call starts is running.
        line.ask(next(requests(gate, READ))).expect()
        rig.check_delivered([line.ask(next(requests(gate, WRITE))).expect()])
        gate.settle()
        share = gate.core_share(seconds)
    target = f"under {MOST_IDLE_SHARE:.0%}"
    yield Finding(
        f"Idle for {seconds} s", f"{share:.2%} of a core", target, share < MOST_IDLE_SHARE
    )


def soak(rig: Rig, seconds: int, rate: int) -> Iterator[Finding]:
    # Retention is at work well before the second quarter, with which the last is compared.
    retention = max(seconds // 20, 1)
    over = threading.Event()
    with rig.gate(retention=f"{retention}s") as gate, ThreadPoolExecutor(1) as thread:
        load = thread.submit(_pace, gate, rate, over)
        samples: list[Sample] = []
        began = time.monotonic()
        try:
            while not load.done() and len(samples) < SAMPLES:
                time.sleep(
                    max(began + seconds * (len(samples) + 1) / SAMPLES - time.monotonic(), 0)
                )
                samples.append(_sample(gate, retention))
                if len(samples) % (SAMPLES // 20) == 0:
                    note("{:.1f} MiB, WAL {:.1f} MiB, {:.1f} s behind".format(*samples[-1]))
        finally:
            over.set()
        reached = len(ids := load.result()) / (time.monotonic() - began)
        rig.check_delivered(ids)

    memory, wal, behind = zip(*samples, strict=True)
    quarter = SAMPLES // 4
    early, late = (statistics.median(memory[n * quarter :][:quarter]) for n in [1, 3])
    yield Finding(
        f"Soak of {seconds:,} s: writes, beside as many reads",
        f"{reached:,.0f} a second",
        f"the {rate:,} that are offered",
        reached >= rate * LEAST_SHARE_OF_RATE,
    )
    yield Finding(
        "Soak: median memory, last quarter against second",
        f"{late / early:.2f} times: {late:.1f} against {early:.1f} MiB",
        f"flat: at most {MOST_MEMORY_RATIO}",
        late / early <= MOST_MEMORY_RATIO,
    )
    yield Finding(
        "Soak: the WAL at its largest",
        f"{max(wal):.1f} MiB",
        f"bounded: at most {MOST_WAL_MIB} MiB",
        max(wal) <= MOST_WAL_MIB,
    )
    yield Finding(
        f"Soak: the longest that arguments outlast a retention of {retention} s",
        f"{max(behind):.1f} s",
        f"keeps up: at most {MOST_BEHIND_SECONDS} s",
        max(behind) <= MOST_BEHIND_SECONDS,
    )


def _pace(gate: Gate, rate: int, over: threading.Event) -> list[str]:
    """Makes `rate` writes and reads a second, and gives the writes' ids."""
    reads, writes, began = requests(gate, READ), requests(gate, WRITE), time.monotonic()

    def keep_pace(line: Line, number: int) -> list[str]:
        ids: list[str] = []
        try:
            # By the clock, so that a line which has been held up catches up.
            while not over.wait(began + (len(ids) * LINES + number) / rate - time.monotonic()):
                ids.append(line.ask(next(writes)).expect())
                line.ask(next(reads)).expect()
        finally:
            # One line's failure ends them all.
            over.set()
        return ids

    return on_lines(gate, keep_pace)


def _sample(gate: Gate, retention: int) -> Sample:
    # By what is still there, and not by what the gate says it has removed.
    oldest = gate.select("SELECT MIN(call) FROM parts")
    age = time.time() - created_ms(oldest) / 1000 if oldest else 0
    wal = Path(f"{gate.database}-wal").stat().st_size / 2**20
    return Sample(gate.resident_mib(), wal, max(age - retention, 0))
