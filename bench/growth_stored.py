"""Writes a second with many stored calls, against an empty database."""

from __future__ import annotations

import secrets
import shutil
import statistics
import time
from collections.abc import Iterator
from contextlib import closing

from growth_client import Line, requests
from growth_copies import multiply
from growth_rig import WRITE, Finding, Gate, Rig, note
from measure import CONNECTIONS, check_deliveries, load, take_deliveries
from servers import BenchError

REAL = 100
LEAST_RATIO = 0.7


def compare(rig: Rig, count: int, rounds: int, seconds: int) -> Iterator[Finding]:
    count -= count % REAL
    with rig.gate() as seed, closing(Line(seed)) as line:
        writes = requests(seed, WRITE)
        rig.check_delivered([line.ask(next(writes)).expect() for _ in range(REAL)])
        seed.settle()
    began = time.monotonic()
    multiply(seed.database, REAL, count)
    size = seed.database.stat().st_size
    note(f"stored in {time.monotonic() - began:.0f} s, at {size // count:,} bytes a call")

    empty_rates, full_rates = [], []
    with rig.gate(folder=seed.folder) as full:
        if (found := full.select("SELECT COUNT(*) FROM calls")) != count:
            raise BenchError(f"{found} calls are stored, and not {count}")
        for _ in range(rounds):
            # A new one each time, or it would not be empty.
            with rig.gate() as empty:
                empty_rates.append(_rate(rig, empty, seconds))
            shutil.rmtree(empty.folder)
            full_rates.append(_rate(rig, full, seconds))
            full.settle()
            note(f"writes a second: {empty_rates[-1]:,.0f} empty, {full_rates[-1]:,.0f} full")
    with_none, with_many = statistics.median(empty_rates), statistics.median(full_rates)
    yield Finding(
        f"Writes at {CONNECTIONS} connections, {count:,} stored calls ({size / 10**9:.1f} GB)",
        f"{with_many / with_none:.2f} of empty: {with_many:,.0f} against {with_none:,.0f} a second",
        f"at least {LEAST_RATIO}",
        with_many / with_none >= LEAST_RATIO,
    )


def _rate(rig: Rig, gate: Gate, seconds: int) -> float:
    # The first second only warms the gate up, since one of the two is new.
    for length in [1, seconds]:
        row = gate.row(WRITE, f"o-{secrets.token_hex(4)}-ORDER")
        figures, ids = load(row, length, rig.folder)
        check_deliveries(row, figures.right, ids, take_deliveries(rig.deliveries))
    return figures.right / figures.seconds
