"""From the start of the gate's process to the reply to its first call, a durable write by MCP."""

from __future__ import annotations

import secrets
import statistics
import time
from dataclasses import dataclass

from compare.contender import Stage
from measure import Agent, send, shop_row
from servers import BenchError, gate

STARTS = 9


@dataclass(frozen=True)
class Starts:
    """Medians. The existing folder is the fresh one, after `kill -9`."""

    fresh_ms: float
    existing_ms: float


def measure_starts(stage: Stage) -> Starts:
    fresh, existing = [], []
    for _ in range(STARTS):
        with stage.fresh() as own:
            fresh.append(_start_ms(own))
            existing.append(_start_ms(own))
    return Starts(statistics.median(fresh), statistics.median(existing))


def _start_ms(stage: Stage) -> float:
    token = secrets.token_hex(24)
    node = gate(stage.binary, stage.folder, stage.shop, token)
    row = shop_row(Agent(node.url, token), "MCP", f"o-{secrets.token_hex(6)}", writes=True)
    began = time.perf_counter()
    with node:
        reply = send(row)
        elapsed = time.perf_counter() - began
    if not reply.is_right_for(row):
        raise BenchError(f"the first call after a start was answered with {reply}")
    return elapsed * 1000
