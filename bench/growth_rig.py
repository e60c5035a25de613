"""What the parts of bench/growth share: an upstream, gates in front of it, and findings."""

from __future__ import annotations

import json
import secrets
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from measure import TARGET, Agent, Row, gate_row, take_deliveries
from runs import cpu_seconds, mib
from servers import HERE, BenchError, Shop, free_port, listening, nginx

READ, WRITE = "shop_get_order", "shop_create_refund"
PATIENCE_SECONDS = 120


class Finding(NamedTuple):
    measure: str
    figure: str
    target: str = "none"
    is_met: bool | None = None


@dataclass(frozen=True)
class Gate:
    folder: Path
    port: int
    pid: int
    tokens: dict[str, str]

    @property
    def database(self) -> Path:
        return self.folder / ".effectgate" / "effectgate.db"

    def row(self, tool: str, order: str, agent: str = "bench") -> Row:
        """The request that bench/run makes. An order that starts with `o-` is allowed."""
        writes = tool != READ
        arguments = {"order": order, **({"body": {"amount": 100}} if writes else {})}
        door = Agent(f"http://127.0.0.1:{self.port}", self.tokens[agent])
        return gate_row(door, "MCP", tool, arguments, writes=writes)

    def select(self, sql: str) -> Any:
        """One value. The connection is brief, since a reader keeps the WAL from starting over."""
        with closing(sqlite3.connect(f"{self.database.as_uri()}?mode=ro", uri=True)) as database:
            return database.execute(sql).fetchone()[0]

    def resident_mib(self) -> float:
        return mib(self.pid, "VmRSS")

    def core_share(self, seconds: float) -> float:
        """Of one core, over the next `seconds`."""
        before, began = cpu_seconds(self.pid), time.monotonic()
        time.sleep(seconds)
        return (cpu_seconds(self.pid) - before) / (time.monotonic() - began)

    def settle(self) -> None:
        """Waits until the gate has stopped writing, so that no turn pays for the one before."""
        wal = Path(f"{self.database}-wal")
        # The audit entries of reads wait for a second.
        until(lambda: time.time() - wal.stat().st_mtime > 1.2, "the gate did not stop writing")


@dataclass(frozen=True)
class Rig:
    binary: Path
    folder: Path
    shop: Shop

    @property
    def deliveries(self) -> Path:
        return self.folder / "deliveries.log"

    @contextmanager
    def gate(
        self,
        *,
        folder: Path | None = None,
        shop: dict[str, str] | None = None,
        agents: dict[str, dict[str, str]] | None = None,
        rules: Sequence[object] = (),
        **settings: object,
    ) -> Iterator[Gate]:
        """Runs a gate like bench/run's, with these additions. Without a `folder` it is new."""
        folder = folder or Path(tempfile.mkdtemp(dir=self.folder))
        agents = {"bench": {}, "other": {}} | (agents or {})
        tokens = {name: secrets.token_hex(24) for name in agents}
        source = {
            "openapi": str(HERE / "api.yaml"),
            "url": self.shop.url,
            "auth": {"bearer": {"env": "SHOP_TOKEN"}},
            "tenants": ["*"],
        }
        config = {
            "sources": {"shop": source | (shop or {}), "depot": source},
            "agents": {
                name: {"token": {"env": name}, "rate": "off", **own} for name, own in agents.items()
            },
            "policy": [{"when": "args.order.startsWith('o-')", "decision": "allow"}, *rules],
            **settings,
        }
        (folder / "effectgate.yaml").write_text(json.dumps(config))
        port = free_port()
        serve = [str(self.binary), "serve", "--listen", f"127.0.0.1:{port}"]
        env = {"SHOP_TOKEN": self.shop.token, **tokens}
        with listening(serve, port, folder / "gate.log", env) as pid:
            yield Gate(folder, port, pid, tokens)

    def check_delivered(self, call_ids: Iterable[str]) -> None:
        """Since the last check, the upstream must have had each of these once, and no other."""
        answered = Counter(call_ids)
        delivered = Counter(call_id for _, call_id in take_deliveries(self.deliveries))
        if delivered != answered:
            lost, extra = (answered - delivered).total(), (delivered - answered).total()
            raise BenchError(f"{lost} answered writes were not delivered, and {extra} others were")


@contextmanager
def run_rig(binary: Path) -> Iterator[Rig]:
    # Not in /tmp, which may be held in memory, where a durable commit costs nothing.
    TARGET.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=TARGET) as name:
        rig = Rig(binary, Path(name), Shop(free_port()))
        with nginx("upstream", rig.folder, rig.shop):
            yield rig


def until(is_so: Callable[[], bool], complaint: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_so():
        if time.monotonic() > deadline:
            raise BenchError(f"{complaint} within {PATIENCE_SECONDS} s")
        time.sleep(0.1)


def note(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)
