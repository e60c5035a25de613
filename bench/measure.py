"""One kind of request under load from wrk, with every reply and every delivery checked."""

from __future__ import annotations

import http.client
import json
import os
import subprocess
import time
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from servers import HERE, BenchError

TARGET = HERE.parent / os.environ.get("CARGO_TARGET_DIR", "target")
CONNECTIONS = 64
THREADS = 2
MCP_VERSION = "2026-07-28"
FROM_UPSTREAM = "bench-upstream"
FRESH_SUCCESS = (FROM_UPSTREAM, '"state":"succeeded"', '"replayed":false')
REFUND = {"amount": 100}


@dataclass(frozen=True)
class Agent:
    """A gate, as its agent knows it."""

    gate_url: str
    agent_token: str


@dataclass(frozen=True)
class Row:
    """One kind of request. load.lua replaces ORDER in its path or body. No body is a GET."""

    name: str
    url: str
    path: str
    body: object
    headers: tuple[str, ...]
    expected: tuple[str, ...]
    writes: bool
    # Of further nodes, among which wrk's threads are shared out.
    other_urls: tuple[str, ...] = ()

    @property
    def names_its_call(self) -> bool:
        return self.expected == FRESH_SUCCESS or self.path.startswith("/proxy/")


@dataclass(frozen=True)
class Figures:
    """What load.lua reports."""

    right: int
    wrong: int
    seconds: float
    p50_ms: float
    p99_ms: float


def plain_row(url: str, order: str, key: str | None = None, *, writes: bool = True) -> Row:
    """A request in the shop's own API."""
    path, body = (f"/refunds/{order}", REFUND) if writes else (f"/orders/{order}", None)
    headers = (f"Idempotency-Key: {key}",) if key else ()
    return Row("plain HTTP", url, path, body, headers, (FROM_UPSTREAM,), writes)


def mcp_row(url: str, tool: str, arguments: object, key: str | None = None) -> Row:
    meta = {
        "io.modelcontextprotocol/protocolVersion": MCP_VERSION,
        "io.modelcontextprotocol/clientCapabilities": {},
        **({"dev.effectgate/idempotency_key": key} if key else {}),
    }
    params = {"name": tool, "arguments": arguments, "_meta": meta}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = (
        "Accept: application/json, text/event-stream",
        f"MCP-Protocol-Version: {MCP_VERSION}",
        "Mcp-Method: tools/call",
        f"Mcp-Name: {tool}",
    )
    return Row("MCP", url, "/mcp", body, headers, (FROM_UPSTREAM,), True)


def shop_row(agent: Agent, door: str, order: str, key: str | None = None, *, writes: bool) -> Row:
    """Refunds or reads an order through the gate's door: MCP, REST or proxy."""
    if door == "proxy":
        row = plain_row(agent.gate_url, order, key, writes=writes)
        headers = (*row.headers, f"Authorization: Bearer {agent.agent_token}")
        return replace(row, name="proxy", path=f"/proxy/shop{row.path}", headers=headers)
    tool = "shop_create_refund" if writes else "shop_get_order"
    arguments = {"order": order, "body": REFUND} if writes else {"order": order}
    return gate_row(agent, door, tool, arguments, writes=writes, key=key)


def gate_row(
    agent: Agent,
    door: str,
    tool: str,
    arguments: object,
    *,
    writes: bool,
    key: str | None = None,
) -> Row:
    headers: tuple[str, ...] = (f"Authorization: Bearer {agent.agent_token}",)
    body: object
    if door == "REST":
        path, body = "/v1/calls", {"tool": tool, "arguments": arguments}
        headers += (f"Idempotency-Key: {key}",) if key else ()
    else:
        mcp = mcp_row(agent.gate_url, tool, arguments, key)
        path, body, headers = mcp.path, mcp.body, headers + mcp.headers
    name = f"{door} {'write' if writes else 'read'}"
    return Row(name, agent.gate_url, path, body, headers, FRESH_SUCCESS, writes)


@dataclass(frozen=True)
class Reply:
    status: int
    text: str

    def is_right_for(self, row: Row) -> bool:
        return self.status == 200 and all(text in self.text for text in row.expected)


def send(row: Row) -> Reply:
    """Sends the request once, as it is, on a new connection."""
    headers = dict(line.split(": ", 1) for line in ["Content-Type: application/json", *row.headers])
    method, body = ("GET", None) if row.body is None else ("POST", json.dumps(row.body).encode())
    with closing(http.client.HTTPConnection(urlsplit(row.url).netloc, timeout=40)) as connection:
        connection.request(method, row.path, body, headers)
        response = connection.getresponse()
        return Reply(response.status, response.read().decode())


def load(
    row: Row, seconds: int, folder: Path, connections: int = CONNECTIONS
) -> tuple[Figures, list[str]]:
    """Runs wrk, and returns its figures and the call ids in the replies."""
    ids = folder / "acknowledged"
    for stale in folder.glob(f"{ids.name}.*"):
        stale.unlink()
    command = ["wrk", f"-t{min(THREADS, connections)}", f"-c{connections}", f"-d{seconds}s"]
    for header in ["Content-Type: application/json", *row.headers]:
        command += ["-H", header]
    command += ["--timeout", "10s", "-s", str(HERE / "load.lua"), row.url, "--"]
    command += [str(ids), row.path, "" if row.body is None else json.dumps(row.body), *row.expected]
    ports = " ".join(str(urlsplit(url).port) for url in [row.url, *row.other_urls])
    env = os.environ | {"LOAD_PORTS": ports}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=seconds + 30)
    if done.returncode != 0 or done.stderr:
        raise BenchError(f"{row.name}: wrk failed:\n{done.stdout}{done.stderr}")
    figures = Figures(**json.loads(done.stdout.splitlines()[-1]))
    if figures.wrong or not figures.right:
        raise BenchError(f"{row.name}: replies were wrong or missing:\n{done.stdout}")
    files = folder.glob(f"{ids.name}.*")
    return figures, [call_id for file in files for call_id in file.read_text().split()]


def take_deliveries(log: Path, quiet_seconds: float = 0.5) -> list[list[str]]:
    """Empties the upstream's log of writes, once it is quiet. Each is a path and a call id."""
    size = -1
    for _ in range(60):
        if size == log.stat().st_size:
            deliveries = [line.split() for line in log.read_text().splitlines()]
            os.truncate(log, 0)
            return deliveries
        size = log.stat().st_size
        time.sleep(quiet_seconds)
    raise BenchError("writes still reach the upstream long after the load has stopped")


def check_deliveries(
    row: Row,
    replies: int,
    ids: list[str],
    deliveries: list[list[str]],
    connections: int = CONNECTIONS,
) -> None:
    # wrk stops with up to one request unanswered on each connection.
    least, most = (replies, replies + connections) if row.writes else (0, 0)
    if not least <= len(deliveries) <= most:
        raise BenchError(f"{row.name}: {replies} replies, but {len(deliveries)} writes delivered")
    if repeats := len(deliveries) - len({path for path, _ in deliveries}):
        raise BenchError(f"{row.name}: {repeats} writes were delivered again")
    if row.writes and row.names_its_call:
        matched = len(set(ids) & {call_id for _, call_id in deliveries})
        if matched != replies:
            raise BenchError(f"{row.name}: only {matched} of {replies} replies match a delivery")


def find_binary() -> Path:
    if named := os.environ.get("EFFECTGATE"):
        return Path(named).resolve()
    build = ["cargo", "build", "--release", "--workspace", "--locked"]
    subprocess.run(build, cwd=HERE.parent, check=True)
    return TARGET / "release" / "effectgate"
