"""Effectgate as a contender: by each door, on each database."""

from __future__ import annotations

import base64
import os
import secrets
import shutil
import sqlite3
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from compare.contender import Contender, Running, Stage
from measure import Agent, Row, gate_row, send, shop_row
from servers import HERE, BenchError, Server, gate

CHAINING_SECONDS = 30


def find_postgres() -> Path:
    """The folder of its programs."""
    if named := os.environ.get("EFFECTGATE_TEST_PG_BIN"):
        return Path(named).resolve()
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
    if found := shutil.which("pg_ctl") or (installed and installed[-1]):
        return Path(found).resolve().parent
    raise BenchError(
        "PostgreSQL is missing; install it, name the folder of its pg_ctl in "
        "EFFECTGATE_TEST_PG_BIN, or leave it out with --only"
    )


@contextmanager
def _postgres(folder: Path) -> Iterator[tuple[str, int]]:
    """Gives its URL and its first process."""
    script = HERE.parent / "scripts" / "postgres"
    env = os.environ | {"EFFECTGATE_TEST_PG_BIN": str(find_postgres())}
    try:
        done = subprocess.run([script, "start", folder], env=env, stdout=subprocess.PIPE, text=True)
        if done.returncode != 0:
            raise BenchError(
                f"PostgreSQL did not start in {folder}. Under root it runs as `nobody`; if that "
                "user cannot get there, name another folder in CARGO_TARGET_DIR"
            )
        # initdb left its files unsynced, and they must not reach the disk during a measurement.
        subprocess.run(["sync", "--file-system", folder], check=True)
        yield done.stdout.strip(), int((folder / "data" / "postmaster.pid").read_text().split()[0])
    finally:
        subprocess.run([script, "stop", folder], env=env, check=True)


@contextmanager
def _start(door: str, writes: bool, postgres_nodes: int, stage: Stage) -> Iterator[Running]:
    token = secrets.token_hex(24)
    with ExitStack() as stack:
        settings, postgres_pid = {}, None
        if postgres_nodes:
            folder = stack.enter_context(stage.fresh()).folder
            url, postgres_pid = stack.enter_context(_postgres(folder))
            master_key = base64.b64encode(secrets.token_bytes(32)).decode()
            settings = {"database": url, "master_key": master_key}
        nodes = []
        for _ in range(postgres_nodes or 1):
            folder = stack.enter_context(stage.fresh()).folder
            node = gate(stage.binary, folder, stage.shop, token, **settings)
            nodes.append(stack.enter_context(node))
            # It listens before it has a database, and answers only once it has one.
            if send(Row("ready", node.url, "/readyz", None, (), (), False)).status != 200:
                raise BenchError(f"the gate is not ready:\n{node.log.read_text()}")
        agent = Agent(nodes[0].url, token)

        def request(order: str, key: str | None) -> Row:
            row = shop_row(agent, door, order, key, writes=writes)
            return replace(row, other_urls=tuple(node.url for node in nodes[1:]))

        select = partial(_on_server, url) if postgres_nodes else partial(_in_file, folder)
        yield Running(nodes, request, postgres_pid, partial(_count_audited, select))


def _count_audited(select: Callable[[str], int]) -> int:
    deadline = time.monotonic() + CHAINING_SECONDS
    while select("SELECT COUNT(*) FROM audit WHERE position IS NULL"):
        if time.monotonic() > deadline:
            raise BenchError(f"the audit chain is still behind after {CHAINING_SECONDS} s")
        time.sleep(0.1)
    return select("SELECT COALESCE(MAX(position), 0) FROM audit")


def _on_server(url: str, sql: str) -> int:
    return int(subprocess.check_output([find_postgres() / "psql", "-XAtc", sql, url], timeout=30))


def _in_file(folder: Path, sql: str) -> int:
    uri = (folder / ".effectgate" / "effectgate.db").as_uri()
    with closing(sqlite3.connect(f"{uri}?mode=ro", uri=True)) as database:
        return int(database.execute(sql).fetchone()[0])


def check_switches(stage: Stage) -> None:
    """Shows that the configuration which is measured has every check switched on."""
    token = secrets.token_hex(24)
    with stage.fresh() as own, gate(own.binary, own.folder, own.shop, token) as node:
        agent = Agent(node.url, token)
        stranger = replace(agent, agent_token=secrets.token_hex(24))
        negative = {"order": "o-1", "body": {"amount": -1}}
        invalid = gate_row(agent, "MCP", "shop_create_refund", negative, writes=True)
        echo = shop_row(agent, "MCP", "o-echo", writes=False)
        echoed = send(echo)
        # By REST, which does not wait for a person.
        unmatched = shop_row(agent, "REST", "x-1", writes=True)
        switches = {
            "authentication": send(shop_row(stranger, "MCP", "o-1", writes=False)).status == 401,
            "validation": "invalid_arguments" in send(invalid).text,
            "the CEL rule": '"state":"pending"' in send(unmatched).text,
            "secret filtering": echoed.is_right_for(echo) and own.shop.token not in echoed.text,
            "audit": '"held"' in _audit_log(node),
        }
    if off := [name for name, is_on in switches.items() if not is_on]:
        raise BenchError(f"the gate ran without {', '.join(off)}; see bench/effectgate.yaml")


def _audit_log(node: Server) -> str:
    export = [node.command[0], "audit", "export"]
    return subprocess.check_output(export, cwd=node.log.parent, env=node.env, text=True, timeout=30)


def _on_sqlite(door: str, writes: bool) -> Contender:
    kind = "write" if writes else "read"
    label = f"Effectgate, {door} {kind}, SQLite"
    return Contender(f"{door.lower()}-{kind}", label, partial(_start, door, writes, 0), writes)


def _on_postgres(name: str, door: str, writes: bool, nodes: int) -> Contender:
    label = f"Effectgate, {door} {'write' if writes else 'read'}, PostgreSQL"
    label += f", {nodes} nodes" if nodes > 1 else ""
    return Contender(name, label, partial(_start, door, writes, nodes), writes, find_postgres)


GATES = [
    *(_on_sqlite(door, writes) for writes in [False, True] for door in ["MCP", "REST", "proxy"]),
    *(
        _on_postgres(f"postgres-{door.lower()}-{nodes}", door, writes=True, nodes=nodes)
        for door in ["REST", "proxy"]
        for nodes in [1, 2]
    ),
    _on_postgres("postgres-read", "MCP", writes=False, nodes=1),
    _on_postgres("postgres-2", "MCP", writes=True, nodes=2),
    # Between the two that its targets compare it with.
    _on_postgres("postgres-1", "MCP", writes=True, nodes=1),
]
