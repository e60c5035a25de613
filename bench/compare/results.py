"""All that a run has measured, and how that stands against the targets."""

from __future__ import annotations

import os
import platform
import re
import statistics
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from compare.kills import Kills
from compare.speed import Speed
from compare.starts import Starts
from measure import CONNECTIONS


@dataclass(frozen=True)
class Target:
    measure: str
    # None if this run left out what it needs.
    figure: float | None
    bound: float
    is_minimum: bool
    unit: str

    @property
    def verdict(self) -> str:
        if self.figure is None:
            return "not measured"
        is_met = self.figure >= self.bound if self.is_minimum else self.figure <= self.bound
        return "met" if is_met else "missed"


@dataclass(frozen=True)
class Results:
    machine: str
    seconds: int
    speeds: list[Speed]
    starts: Starts | None
    kills: list[Kills]

    def speed(self, name: str, connections: int = CONNECTIONS) -> Speed | None:
        found = (it for it in self.speeds if (it.name, it.connections) == (name, connections))
        return next(found, None)

    def targets(self) -> Iterator[Target]:
        read, write = self.speed("mcp-read"), self.speed("mcp-write")
        for name, it, bound in [("Reads", read, 0.55), ("Durable writes, SQLite", write, 0.2)]:
            figure = it.of_nginx if it else None
            yield Target(f"{name}, {CONNECTIONS} connections", figure, bound, True, "of nginx")

        name = f"Durable writes, PostgreSQL, {CONNECTIONS} connections"
        yield Target(name, self._ratio("postgres-1", "restate"), 5, True, "times Restate")
        two = self._ratio("postgres-2", "postgres-1")
        yield Target("The same with two nodes", two, 0.8, True, "of one node")

        alone = self.speed("mcp-write", 1)
        figure = alone.sample.p50_ms / write_floor(alone).ms if alone else None
        yield Target("Durable write, p50, one connection", figure, 2, False, "times the floor")

        for name, key in [
            ("reads", "mcp-read"),
            ("writes, SQLite", "mcp-write"),
            ("writes, PostgreSQL", "postgres-1"),
        ]:
            it = self.speed(key)
            yield Target(f"Memory under {name}", it.sample.mib if it else None, 40, False, "MiB")

        starts = self.starts
        fresh, existing = (starts.fresh_ms, starts.existing_ms) if starts else (None, None)
        yield Target("Start to first call, fresh data folder", fresh, 50, False, "ms")
        yield Target("Start to first call, existing data folder", existing, 50, False, "ms")

    def _ratio(self, name: str, other: str) -> float | None:
        above, below = self.speed(name), self.speed(other)
        return above.sample.rate / below.sample.rate if above and below else None


@dataclass(frozen=True)
class WriteFloor:
    """What a durable write cannot beat: one nginx hop and two SQLite commits."""

    hop_ms: float
    commit_ms: float

    @property
    def ms(self) -> float:
        return self.hop_ms + 2 * self.commit_ms


def write_floor(speed: Speed) -> WriteFloor:
    hop_ms = statistics.mean(floor.nginx.p50_ms for floor in speed.floors)
    return WriteFloor(hop_ms, statistics.mean(floor.commit_ms for floor in speed.floors))


def describe_machine(folder: Path) -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    model = models[0] if models else platform.machine()
    disk = subprocess.check_output(["df", "--output=fstype", folder], text=True).split()[-1]
    return f"{len(os.sched_getaffinity(0))} cores of {model}, data on {disk}"
