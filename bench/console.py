"""Measures each request of the console's inbox, history and call pages, over a million calls.

The release binary is built first, unless EFFECTGATE names one. It makes one call with each outcome,
which are copied in its database, and then some hundreds that wait for a person. Every reply is
checked against a list that is kept here. It needs 2.2 GB of disk.
"""

from __future__ import annotations

import argparse
import base64
import gc
import http.client
import json
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from http.server import BaseHTTPRequestHandler
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import past
from measure import TARGET, find_binary
from past import AGENTS, BUSIEST, HOUR, TOOLS, Postgres, Sqlite, Stored
from servers import BenchError, free_port, listening, threaded

HELD, UNKNOWN = 300, 20
GOAL_MS = 100
ROUNDS = 9
# A slow request gets fewer rounds, down to three.
SECONDS_A_ROW = 1
PATIENCE_SECONDS = 60
# What the console asks for, or is given.
PAGE, INBOX, SIMILAR = 50, 100, 10
COLUMNS = "{:<62}{:>6}{:>11}{:>10}{}"


class Shop(BaseHTTPRequestHandler):
    """Answers with the `status` that it is sent, or hangs up if that is 0."""

    def do_POST(self) -> None:
        if status := json.loads(self.rfile.read(int(self.headers["Content-Length"])))["status"]:
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


class Client:
    """One connection to the gate, as one agent or person."""

    def __init__(self, port: int, headers: dict[str, str]) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
        self.headers = {"Content-Type": "application/json", **headers}
        self.last_ms = 0.0
        self.last_cookie = ""

    def ask(self, path: str, body: object = None) -> Any:
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        began = time.perf_counter()
        self.connection.request(method, path, data, self.headers)
        response = self.connection.getresponse()
        reply = response.read()
        self.last_ms = (time.perf_counter() - began) * 1000
        self.last_cookie = response.getheader("Set-Cookie", "").split(";")[0]
        if response.status >= 300:
            raise BenchError(f"{method} {path} gave {response.status} {reply[:500]!r}")
        return json.loads(reply)

    def sign_in(self, **proof: str) -> None:
        csrf = self.ask("/session", proof)["csrf"]
        self.headers |= {"Cookie": self.last_cookie, "Effectgate-CSRF": csrf}

    def close(self) -> None:
        self.connection.close()


class Gate:
    """A gate whose every write waits for the approver `alice`."""

    def __init__(self, binary: Path, folder: Path, shop_url: str, database: str | None) -> None:
        self.binary, self.folder = binary, folder
        self.port = free_port()
        self.env = {name: secrets.token_hex(24) for name in [*AGENTS, "alice"]}
        self.config: dict[str, object] = {
            "listen": f"127.0.0.1:{self.port}",
            "sources": {"shop": {"openapi": "api.json", "url": shop_url, "tenants": ["*"]}},
            "agents": {
                name: {"token": {"env": name}, "tenant": tenant, "rate": "off"}
                for name, tenant in AGENTS.items()
            },
            "approvers": {"alice": {"token": {"env": "alice"}}},
        }
        if database:
            key = base64.b64encode(secrets.token_bytes(32)).decode()
            self.env |= {"DATABASE": database, "KEY": key}
            self.config |= {"database": {"env": "DATABASE"}, "master_key": {"env": "KEY"}}
        body = {"content": {"application/json": {"schema": {"type": "object"}}}}
        paths = {
            f"/{name}": {"post": {"operationId": name, "requestBody": body}}
            for name in (tool.removeprefix("shop_") for tool in TOOLS)
        }
        api = {"openapi": "3.1.0", "info": {"title": "Shop", "version": "1"}, "paths": paths}
        (folder / "api.json").write_text(json.dumps(api))

    @contextmanager
    def serving(self, **settings: str) -> Iterator[None]:
        (self.folder / "effectgate.yaml").write_text(json.dumps(self.config | settings))
        with listening([str(self.binary), "serve"], self.port, self.folder / "gate.log", self.env):
            yield

    def ask(self, by: str, path: str, body: object = None) -> Any:
        with closing(Client(self.port, {"Authorization": f"Bearer {self.env[by]}"})) as client:
            return client.ask(path, body)

    def call(self, state: str, agent: str = BUSIEST, tool: str = TOOLS[0]) -> Stored:
        """Makes a call, and brings it to this state."""
        status = {"failed": 422, "unknown": 0}.get(state, 204)
        order, session = secrets.token_hex(8), f"{agent}-now"
        body = {"order": order, "amount": 4900, "reason": "It came broken.", "status": status}
        request = {"tool": tool, "arguments": {"body": body}, "session": session}
        call = self.ask(agent, "/v1/calls", request)
        path = f"/v1/calls/{call['id']}"
        if state in ["succeeded", "failed", "unknown"]:
            self.ask("alice", f"{path}/approve", {"digest": call["approval"]["digest"]})
        elif verb := {"rejected": "reject", "cancelled": "cancel"}.get(state):
            self.ask("alice", f"{path}/{verb}", {"reason": "It was refunded already."})
        deadline = time.monotonic() + PATIENCE_SECONDS
        while call["state"] != state:
            if time.monotonic() > deadline:
                raise BenchError(f"a call did not become {state}: {call}")
            time.sleep(0.01)
            call = self.ask(agent, path)
        second = seconds(call["created_at"])
        return Stored(call["id"], AGENTS[agent], agent, tool, session, state, second)

    def link(self) -> str:
        """The code that signs the operator in."""
        said = subprocess.check_output(
            [self.binary, "--json", "login"], cwd=self.folder, env=self.env, text=True
        )
        return str(re.findall(r"/login#(\w+)", said)[0])


@dataclass(frozen=True)
class Case:
    name: str
    path: str
    rows: int
    is_right: Callable[[Any], bool]


class Cases:
    """The requests of a person who sees one tenant, or all, and the replies that they must get."""

    def __init__(self, calls: list[Stored], tenant: str | None) -> None:
        self.is_operator = tenant is None
        self.calls = sorted((it for it in calls if tenant in (None, it.tenant)), reverse=True)
        self.tallies = past.tally(self.calls)

    def __iter__(self) -> Iterator[Case]:
        agents = {name for name, own in AGENTS.items() if self.is_operator or own == "default"}
        yield Case(
            "me", "/v1/me", len(agents), lambda me: agents <= {it["name"] for it in me["agents"]}
        )
        yield self.inbox()
        old = self.calls[len(self.calls) * 9 // 10]
        deep = old.id
        filters = [
            {},
            *({"state": state} for state in ["pending", "sending", "unknown", *past.STATES]),
            *({"agent": agent} for agent in [BUSIEST, past.RETIRED_AGENT, "nobody"]),
            *({"tool": tool} for tool in [TOOLS[0], past.RETIRED_TOOL, "nothing"]),
            *({"session": session} for session in [old.session, "none"]),
            {"cursor": deep},
            {"cursor": deep, "state": "cancelled"},
            {"cursor": deep, "agent": BUSIEST},
            {"agent": BUSIEST, "state": "pending"},
            {"agent": BUSIEST, "state": "sending"},
            {"agent": BUSIEST, "state": "cancelled"},
            {"agent": "nobody", "state": "failed"},
            {"agent": past.NEVER_SUCCEEDS, "state": "succeeded"},
            {"agent": BUSIEST, "tool": TOOLS[-1]},
            {"agent": BUSIEST, "tool": past.NEVER_ITS_TOOL},
            {"agent": past.RETIRED_AGENT, "tool": TOOLS[0]},
            {"agent": BUSIEST, "tool": "nothing"},
            {"agent": BUSIEST, "session": "none"},
            {"tool": TOOLS[0], "state": "unknown"},
            {"tool": TOOLS[-1], "state": "cancelled"},
            {"tool": "nothing", "state": "failed"},
            {"tool": TOOLS[0], "session": "none"},
            {"session": old.session, "state": "failed"},
            {"agent": BUSIEST, "tool": past.NEVER_ITS_TOOL, "state": "succeeded"},
        ]
        if self.is_operator:
            filters += [{"tenant": tenant} for tenant in ["europe", "nowhere"]]
        yield from map(self.history, filters)
        yield from map(self.chart, [24, 168, 720, 2160])
        yield self.chart(2160, agent=BUSIEST)
        yield self.chart(2160, agent="nobody")
        if self.is_operator:
            yield self.chart(2160, tenant="europe")
        yield from self.page("a held call", self.matching(1, state="pending")[0])
        yield from self.page("an old call", old)
        yield from self.page("a retired tool's call", self.matching(1, tool=past.RETIRED_TOOL)[0])

    def matching(self, limit: int, cursor: str | None = None, **wanted: str) -> list[Stored]:
        found = (call for call in self.calls if call.id < cursor) if cursor else iter(self.calls)
        for name, value in wanted.items():
            found = having(found, name, value)
        return list(islice(found, limit))

    def inbox(self) -> Case:
        calls = self.matching(INBOX, state="pending") + self.matching(INBOX, state="unknown")

        def is_right(inbox: Any) -> bool:
            is_whole = all(call["arguments"] and call["review"] for call in inbox["calls"])
            return are(inbox["calls"], calls) and is_whole and inbox["more"]

        return Case("inbox", "/v1/inbox", len(calls), is_right)

    def history(self, wanted: dict[str, str]) -> Case:
        calls = self.matching(PAGE + 1, **wanted)
        has_more = len(calls) > PAGE
        words = ("90% deep" if key == "cursor" else f"{key}={wanted[key]}" for key in wanted)
        return Case(
            " ".join(["history", *words]),
            f"/v1/calls?{urlencode({**wanted, 'limit': PAGE})}",
            len(calls[:PAGE]),
            lambda page: are(page["calls"], calls[:PAGE]) and bool(page["next_cursor"]) == has_more,
        )

    def chart(self, hours: int, **wanted: str) -> Case:
        since = time.time() - hours * HOUR
        counts: Counter[tuple[int, str]] = Counter()
        for (hour, tenant, agent, state), count in self.tallies.items():
            if hour > since - HOUR and wanted.items() <= {("tenant", tenant), ("agent", agent)}:
                counts[hour, state] += count

        def is_right(chart: Any) -> bool:
            shown = {(seconds(it["hour"]), it["state"]): it["count"] for it in chart["hours"]}
            # The hour in which the span begins may be left out.
            start = time.time() - hours * HOUR
            whole = {key for key in counts if key[0] >= start}
            return shown.items() <= counts.items() and whole <= shown.keys()

        words = [f"chart of {hours} hours", *(f"{key}={wanted[key]}" for key in wanted)]
        path = f"/v1/outcomes?{urlencode({'hours': hours, **wanted})}"
        return Case(" ".join(words), path, sum(key[0] >= since for key in counts), is_right)

    def page(self, name: str, call: Stored) -> Iterator[Case]:
        path = f"/v1/calls/{call.id}"
        yield Case(name, path, 1, lambda shown: are([shown], [call]) and "review" in shown)
        alike = self.matching(SIMILAR + 1, tenant=call.tenant, tool=call.tool)
        similar = [other for other in alike if other != call][:SIMILAR]
        action = "held" if call.state == "pending" else call.state

        def is_right(history: Any) -> bool:
            timeline = [(entry["call"], entry["action"]) for entry in history["timeline"]]
            return are(history["similar"], similar) and timeline == [(call.id, action)]

        yield Case(f"{name}: timeline and similar calls", f"{path}/history", len(similar), is_right)


def having(calls: Iterator[Stored], name: str, value: str) -> Iterator[Stored]:
    field = attrgetter(name)
    return (call for call in calls if field(call) == value)


def are(shown: list[dict[str, Any]], calls: list[Stored]) -> bool:
    names = ["id", "tenant", "agent", "tool", "state"]
    fields = attrgetter(*names)
    return [tuple(call[name] for name in names) for call in shown] == list(map(fields, calls))


def seconds(timestamp: str) -> int:
    return int(datetime.fromisoformat(timestamp).timestamp())


def time_case(person: Client, case: Case) -> list[float]:
    times: list[float] = []
    while len(times) < 3 or (len(times) < ROUNDS and sum(times) < SECONDS_A_ROW * 1000):
        reply = person.ask(case.path)
        if not case.is_right(reply):
            raise BenchError(f"the reply to {case.path} is wrong: {json.dumps(reply)[:1000]}")
        times.append(person.last_ms)
    return times


def report(gate: Gate, title: str, cases: Cases, **proof: str) -> list[float]:
    """Prints a table, and gives its medians."""
    print(f"\n{COLUMNS.format(title, 'rows', 'median ms', 'worst ms', '')}")
    medians = []
    with closing(Client(gate.port, {})) as person:
        person.sign_in(**proof)
        for case in cases:
            times = time_case(person, case)
            medians.append(statistics.median(times))
            figures = [f"{medians[-1]:.1f}", f"{max(times):.1f}"]
            mark = "  slow" if medians[-1] >= GOAL_MS else ""
            print(COLUMNS.format(case.name, case.rows, *figures, mark), flush=True)
    return medians


def run(gate: Gate, database: Sqlite | Postgres, count: int) -> None:
    began = time.monotonic()
    with gate.serving(approval_ttl="3s"):
        calls = [gate.call(state) for state in past.STATES]
    copies = past.invent(count)
    past.store(database, copies)
    with gate.serving():
        calls += [gate.call("unknown", tool=TOOLS[number % 2 * 2]) for number in range(UNKNOWN)]
        agents = list(AGENTS)
        for number in range(HELD):
            calls.append(gate.call("pending", agents[number % len(agents)], TOOLS[number % 7 * 2]))
        calls += copies
        took = time.monotonic() - began
        print(f"{database.name}: {len(calls):,} calls, {HELD} of them held, stored in {took:.0f} s")
        medians = report(gate, "An approver", Cases(calls, "default"), token=gate.env["alice"])
        medians += report(gate, "The operator", Cases(calls, None), link=gate.link())
    fast = sum(median < GOAL_MS for median in medians)
    print(f"\nEvery reply was right. {fast} of {len(medians)} medians are under {GOAL_MS} ms,")
    print(f"and the highest is {max(medians):.1f} ms.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/console", description=__doc__)
    parser.add_argument(
        "--calls", type=int, default=10**6, help="to copy: 1000 to 5000000 (default 1000000)"
    )
    parser.add_argument(
        "--postgres",
        metavar="URL",
        help="in place of SQLite, make and then drop a database on this server; needs psql",
    )
    options = parser.parse_args()
    if not 1000 <= options.calls <= 5 * 10**6:
        parser.error("--calls must be from 1000 to 5000000")
    # A collection among a million objects would be counted in some request's time.
    gc.disable()
    try:
        binary = find_binary()
        TARGET.mkdir(exist_ok=True)
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory("", "bench-", TARGET)))
            shop_url = stack.enter_context(threaded(Shop))
            server = options.postgres
            postgres = stack.enter_context(past.new_database(server)) if server else None
            gate = Gate(binary, folder, shop_url, postgres.url if postgres else None)
            run(gate, postgres or Sqlite(folder / ".effectgate" / "effectgate.db"), options.calls)
    except (BenchError, OSError, subprocess.SubprocessError, http.client.HTTPException) as error:
        sys.exit(f"bench/console: {error}")


if __name__ == "__main__":
    main()
