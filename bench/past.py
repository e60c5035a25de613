"""Ninety days of finished calls, copied from real ones straight into a gate's database."""

from __future__ import annotations

import json
import os
import random
import secrets
import sqlite3
import subprocess
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from servers import BenchError

HOUR = 3600
DAYS = 90
# Each list has the busiest first.
TOOLS = [f"shop_action{number}" for number in range(30)]
AGENTS = {f"agent{number}": "europe" if number % 4 == 3 else "default" for number in range(12)}
STATES = {"succeeded": 940, "failed": 30, "rejected": 15, "expired": 10, "cancelled": 5}
# The pairs of filters that cost most are those of which each matches much, and both nothing.
BUSIEST, NEVER_ITS_TOOL, NEVER_SUCCEEDS = "agent0", TOOLS[1], "agent2"
# They are only in the oldest hundredth.
RETIRED_AGENT, RETIRED_TOOL = "retired", "shop_retired"

Row = tuple[str | int, ...]


class Stored(NamedTuple):
    """What the console can find a call by."""

    id: str
    tenant: str
    agent: str
    tool: str
    session: str
    state: str
    second: int


class Sqlite:
    name = "SQLite"

    def __init__(self, file: Path) -> None:
        self.file = file

    def texts(self, select: str) -> list[str]:
        with closing(sqlite3.connect(self.file)) as database:
            return [text for (text,) in database.execute(select)]

    def insert(self, table: str, columns: list[str], rows: Iterable[Row]) -> None:
        marks = ", ".join("?" * len(columns))
        with closing(sqlite3.connect(self.file)) as database, database:
            # The gate sets its own journal again.
            for setting in ["journal_mode = OFF", "synchronous = OFF", "cache_size = -65536"]:
                database.execute(f"PRAGMA {setting}")
            database.executemany(
                f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})", rows
            )

    def settle(self) -> None:
        # No ANALYZE, since the gate runs none.
        with self.file.open("rb") as file:
            os.fsync(file)


class Postgres:
    name = "PostgreSQL"

    def __init__(self, url: str) -> None:
        self.url = url
        self._psql = ["psql", "--no-psqlrc", "--quiet", "--no-align", "--tuples-only", url, "-c"]

    def texts(self, sql: str) -> list[str]:
        return subprocess.check_output([*self._psql, sql], text=True).splitlines()

    def insert(self, table: str, columns: list[str], rows: Iterable[Row]) -> None:
        copy = f"COPY {table} ({', '.join(columns)}) FROM STDIN"
        with subprocess.Popen([*self._psql, copy], stdin=subprocess.PIPE, text=True) as psql:
            assert psql.stdin
            for row in rows:
                psql.stdin.write("\t".join(map(str, row)).replace("\\", "\\\\") + "\n")
        if psql.returncode:
            raise BenchError(f"psql could not fill {table}")

    def settle(self) -> None:
        # As autovacuum would have, long ago.
        self.texts("ANALYZE")


@contextmanager
def new_database(server_url: str) -> Iterator[Postgres]:
    server, name = Postgres(server_url), f"bench_{secrets.token_hex(6)}"
    server.texts(f"CREATE DATABASE {name}")
    try:
        yield Postgres(urlsplit(server_url)._replace(path=f"/{name}").geturl())
    finally:
        server.texts(f"DROP DATABASE {name} WITH (FORCE)")


def invent(count: int) -> list[Stored]:
    """The oldest first. The newest is two hours old, so that no hour has real calls too."""
    chance = random.Random(0)
    agents, tools = (
        chance.choices(names, [1 / rank for rank in range(1, len(names) + 1)], k=count)
        for names in [list(AGENTS), TOOLS]
    )
    states = chance.choices(list(STATES), list(STATES.values()), k=count)
    span = DAYS * 24 * HOUR
    start = int(time.time()) - 2 * HOUR - span
    calls = []
    for number, (agent, tool, state) in enumerate(zip(agents, tools, states, strict=True)):
        if number < count // 100 and number % 5 == 0:
            agent, tool = RETIRED_AGENT, RETIRED_TOOL
        elif agent == BUSIEST and tool == NEVER_ITS_TOOL:
            tool = TOOLS[0]
        elif agent == NEVER_SUCCEEDS and state == "succeeded":
            state = "failed"
        second = start + number * span // count
        uuid7 = f"{second * 1000:012x}70008{number:015x}"
        tenant, session = AGENTS.get(agent, "default"), f"{agent}-{number // 500}"
        calls.append(Stored(f"call_{uuid7}", tenant, agent, tool, session, state, second))
    return calls


def tally(calls: Iterable[Stored]) -> Counter[tuple[int, str, str, str]]:
    """As in the table `tallies`, but with the hour in seconds."""
    return Counter(
        (call.second // HOUR * HOUR, call.tenant, call.agent, call.state)
        for call in calls
        if call.state != "pending"
    )


def store(database: Sqlite | Postgres, calls: list[Stored]) -> None:
    """Makes each call a copy of the database's real call in that state.

    Sealed arguments and results cannot be copied, so the copies are as retention leaves a call.
    Each has its last audit entry, placed before the start of the chain.
    """
    records = _templates(database.texts("SELECT record FROM calls"), "state")
    entries = _templates(database.texts("SELECT entry FROM audit"), "action")

    def filled(templates: dict[str, str]) -> Iterator[tuple[Stored, str]]:
        for call in calls:
            at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(call.second))
            names = {"id": call.id, "tenant": call.tenant, "agent": call.agent, "tool": call.tool}
            yield call, templates[call.state] % dict(names, session=call.session, at=at)

    database.insert(
        "calls",
        ["id", "tenant", "agent", "tool", "session", "state", "open", "record"],
        ((*call[:6], 0, record) for call, record in filled(records)),
    )
    database.insert(
        "audit",
        ["tenant", "call", "entry", "position"],
        (
            (call.tenant, call.id, entry, position)
            for position, (call, entry) in enumerate(filled(entries), -len(calls))
        ),
    )
    database.insert(
        "tallies",
        ["hour", "tenant", "agent", "state", "count"],
        ((key[0] * 10**6, *key[1:], count) for key, count in tally(calls).items()),
    )
    database.settle()


def _templates(texts: list[str], by: str) -> dict[str, str]:
    blanks: dict[str, object] = {
        **{name: f"%({name})s" for name in ["tenant", "agent", "tool", "session"]},
        **dict.fromkeys(["id", "key", "call"], "%(id)s"),
        **dict.fromkeys(["at", "created_at", "since"], "%(at)s"),
        "forgotten": True,
    }
    templates = {}
    for text in texts:
        real = json.loads(text.replace("%", "%%"))
        blank = {name: blanks.get(name, value) for name, value in real.items()}
        templates[real[by]] = json.dumps(blank, separators=(",", ":"))
    return templates
