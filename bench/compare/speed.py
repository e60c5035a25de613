"""Each contender under load, alone, between two measurements of the floor."""

from __future__ import annotations

import itertools
import sqlite3
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from compare.contender import NGINX, NGINX_READ, Contender, Running, Stage
from compare.usage import watch
from measure import Row, check_deliveries, load, send, take_deliveries
from servers import BenchError, Shop

# The upstream writes its log every 0.1 s.
QUIET_SECONDS = 0.25
# Few, so that a slow peer has no backlog when its first row begins.
WARMING_CONNECTIONS = 8
COMMITS = 300
# The audit entries of reads wait for a second.
AUDIT_SECONDS = 5
_loads = itertools.count()


@dataclass(frozen=True)
class Sample:
    """One load. CPU and memory are of all the contender's processes, with PostgreSQL's apart."""

    rate: float
    p50_ms: float
    p99_ms: float
    cpu_ms: float
    mib: float
    postgres_cpu_ms: float
    postgres_mib: float
    replies: int
    delivered: int


@dataclass(frozen=True)
class Floor:
    """nginx, and one commit to SQLite on the same disk."""

    nginx: Sample
    commit_ms: float


@dataclass(frozen=True)
class Speed:
    name: str
    label: str
    durable: bool
    connections: int
    sample: Sample
    floors: list[Floor]

    @property
    def of_nginx(self) -> float:
        return self.sample.rate / statistics.mean(floor.nginx.rate for floor in self.floors)


def measure_speeds(
    stage: Stage, contenders: list[Contender], counts: list[int], seconds: int
) -> list[Speed]:
    """nginx comes first, as the median of all its loads. `stage.folder` has the upstream's log."""
    brief = max(1, seconds // 3)
    # The most connections go last, so that what they leave to be done slows no other load.
    counts = sorted(counts)
    floors, speeds = [_floors(stage, counts, brief)], []
    for it in contenders:
        with stage.fresh() as own, it.start(own) as running:
            _sample(stage, it, running, WARMING_CONNECTIONS, max(1, seconds // 2))
            samples = {count: _sample(stage, it, running, count, seconds) for count in counts}
            plain = NGINX if running.request("ORDER", None).writes else NGINX_READ
        floors.append(_floors(stage, counts, brief))
        for count, sample in samples.items():
            around = [floor[plain, count] for floor in floors[-2:]]
            speeds.append(Speed(it.name, it.label, it.durable, count, sample, around))
            print(f"{it.name} at {count}: {sample.rate:,.0f} calls/s", file=sys.stderr)
    return [_median(*key, (floor[key] for floor in floors)) for key in floors[0]] + speeds


def _median(plain: Contender, connections: int, floors: Iterable[Floor]) -> Speed:
    ranked = sorted(floors, key=lambda floor: floor.nginx.rate)
    median = ranked[len(ranked) // 2]
    return Speed(plain.name, plain.label, plain.durable, connections, median.nginx, [median])


def _floors(stage: Stage, counts: list[int], seconds: int) -> dict[tuple[Contender, int], Floor]:
    # No contender runs meanwhile: its background work would lower the floor, in its own favour.
    with stage.fresh() as own:
        floors, commit_ms = {}, _commit_ms(own.folder)
    for plain in [NGINX_READ, NGINX]:
        with stage.fresh() as own, plain.start(own) as running:
            for count in counts:
                sample = _sample(stage, plain, running, count, seconds)
                floors[plain, count] = Floor(sample, commit_ms)
    return floors


def _sample(
    stage: Stage, contender: Contender, running: Running, connections: int, seconds: int
) -> Sample:
    prefix = f"o-{next(_loads):03}-"
    row = replace(running.request(f"{prefix}ORDER", None), name=contender.name)
    before = _requests_served(stage.shop)
    audited = running.count_audited() if running.count_audited else 0
    with (
        watch([server.pid for server in running.servers], "Rss") as own,
        watch([running.postgres_pid] if running.postgres_pid else [], "Pss") as postgres,
    ):
        figures, ids = load(row, seconds, stage.folder, connections)
        # Still watched, since work that was put off is part of a call's cost.
        logged = take_deliveries(stage.folder / "deliveries.log", QUIET_SECONDS)
        if running.count_audited:
            # A write has one entry as it is claimed, and one for its outcome.
            _await_audit(running.count_audited, audited + figures.right * (2 if row.writes else 1))
    writes = [delivery for delivery in logged if prefix in delivery[0]]
    check_deliveries(row, figures.right, ids, writes, connections)
    # Reads are not logged, but nginx counts them, and the request for the count.
    delivered = len(writes) if row.writes else _requests_served(stage.shop) - before - 1
    if not row.writes and not figures.right <= delivered <= figures.right + connections:
        raise BenchError(f"{row.name}: {figures.right} replies, but {delivered} reads delivered")
    return Sample(
        rate=figures.right / figures.seconds,
        p50_ms=figures.p50_ms,
        p99_ms=figures.p99_ms,
        cpu_ms=own.cpu_seconds * 1000 / delivered,
        mib=own.peak_mib,
        postgres_cpu_ms=postgres.cpu_seconds * 1000 / delivered,
        postgres_mib=postgres.peak_mib,
        replies=figures.right,
        delivered=delivered,
    )


def _await_audit(count_audited: Callable[[], int], least: int) -> None:
    deadline = time.monotonic() + AUDIT_SECONDS
    while (found := count_audited()) < least:
        if time.monotonic() > deadline:
            raise BenchError(f"the audit log has {found} entries, and should have {least} or more")
        time.sleep(0.1)


def _requests_served(shop: Shop) -> int:
    headers = (f"Authorization: Bearer {shop.token}",)
    status = send(Row("status", shop.url, "/status", None, headers, (), False))
    return int(status.text.splitlines()[2].split()[2])


def _commit_ms(folder: Path) -> float:
    """The median, for one row a commit, with the gate's own settings for durability."""
    with closing(sqlite3.connect(folder / "floor.db", isolation_level=None)) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE rows (body BLOB);"
            # A log that is still growing is slower to sync than one in use, so it is grown first.
            f"INSERT INTO rows VALUES (zeroblob({COMMITS * 4 * 4096})); PRAGMA wal_checkpoint;"
        )
        times = []
        for _ in range(COMMITS):
            began = time.perf_counter()
            database.execute("INSERT INTO rows VALUES (zeroblob(200))")
            times.append(time.perf_counter() - began)
    return statistics.median(times) * 1000
