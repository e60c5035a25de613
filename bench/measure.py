"""Measures allowed reads and durable writes through the gate, beside a plain nginx proxy.

Every call is authenticated, passes one CEL rule and gets a credential. A wrong reply, or a write
that did not reach the upstream exactly once, ends the run. The release binary is built first,
unless EFFECTGATE names one.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from servers import HERE, BenchError, Servers, run_servers

TARGET = HERE.parent / os.environ.get("CARGO_TARGET_DIR", "target")
CONNECTIONS = 64
THREADS = 2
MCP_VERSION = "2026-07-28"
FROM_UPSTREAM = "bench-upstream"
FRESH_SUCCESS = (FROM_UPSTREAM, '"state":"succeeded"', '"replayed":false')
COLUMNS = "{:<20}{:>9}{:>10}{:>9}{:>9}{:>10}{:>11}"


@dataclass(frozen=True)
class Row:
    """One kind of request. load.lua replaces ORDER in its path or body."""

    name: str
    url: str
    path: str
    body: object
    headers: tuple[str, ...]
    expected: tuple[str, ...]
    writes: bool


@dataclass(frozen=True)
class Figures:
    """What load.lua reports."""

    right: int
    wrong: int
    seconds: float
    p50_ms: float
    p99_ms: float


def rows(servers: Servers) -> list[Row]:
    """The floor first. Each has its own orders, so that no row's write repeats another's."""
    refund = {"amount": 100}
    floor = "/refunds/o-nginx-ORDER"
    found = [Row("nginx plain proxy", servers.proxy_url, floor, refund, (), (FROM_UPSTREAM,), True)]
    for door in ["REST", "MCP"]:
        order = {"order": f"o-{door}-ORDER"}
        found.append(gate_row(servers, door, "shop_get_order", order, writes=False))
        write = {**order, "body": refund}
        found.append(gate_row(servers, door, "shop_create_refund", write, writes=True))
    return found


def gate_row(servers: Servers, door: str, tool: str, arguments: object, *, writes: bool) -> Row:
    headers = [f"Authorization: Bearer {servers.agent_token}"]
    body: object
    if door == "REST":
        path, body = "/v1/calls", {"tool": tool, "arguments": arguments}
    else:
        meta = {
            "io.modelcontextprotocol/protocolVersion": MCP_VERSION,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        params = {"name": tool, "arguments": arguments, "_meta": meta}
        path, body = "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        headers += [
            "Accept: application/json, text/event-stream",
            f"MCP-Protocol-Version: {MCP_VERSION}",
            "Mcp-Method: tools/call",
            f"Mcp-Name: {tool}",
        ]
    name = f"{door} {'write' if writes else 'read'}"
    return Row(name, servers.gate_url, path, body, tuple(headers), FRESH_SUCCESS, writes)


def load(row: Row, seconds: int, folder: Path) -> tuple[Figures, list[str]]:
    """Runs wrk, and returns its figures and the call ids in the replies."""
    ids = folder / "acknowledged"
    command = ["wrk", f"-t{THREADS}", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout", "10s"]
    for header in ["Content-Type: application/json", *row.headers]:
        command += ["-H", header]
    command += ["-s", str(HERE / "load.lua"), row.url, "--"]
    command += [str(ids), row.path, json.dumps(row.body), *row.expected]
    done = subprocess.run(command, capture_output=True, text=True, timeout=seconds + 30)
    if done.returncode != 0 or done.stderr:
        raise BenchError(f"{row.name}: wrk failed:\n{done.stdout}{done.stderr}")
    figures = Figures(**json.loads(done.stdout.splitlines()[-1]))
    if figures.wrong or not figures.right:
        raise BenchError(f"{row.name}: replies were wrong or missing:\n{done.stdout}")
    files = folder.glob(f"{ids.name}.*")
    return figures, [call_id for file in files for call_id in file.read_text().split()]


def take_deliveries(log: Path) -> list[list[str]]:
    """Empties the upstream's log of writes, once it is quiet. Each is a path and a call id."""
    size = -1
    for _ in range(60):
        if size == log.stat().st_size:
            deliveries = [line.split() for line in log.read_text().splitlines()]
            os.truncate(log, 0)
            return deliveries
        size = log.stat().st_size
        time.sleep(0.5)
    raise BenchError("writes still reach the upstream long after the load has stopped")


def check_deliveries(row: Row, replies: int, ids: list[str], deliveries: list[list[str]]) -> None:
    # wrk stops with up to one request unanswered on each connection.
    least, most = (replies, replies + CONNECTIONS) if row.writes else (0, 0)
    if not least <= len(deliveries) <= most:
        raise BenchError(f"{row.name}: {replies} replies, but {len(deliveries)} writes delivered")
    if repeats := len(deliveries) - len({path for path, _ in deliveries}):
        raise BenchError(f"{row.name}: {repeats} writes were delivered again")
    if row.writes and row.expected == FRESH_SUCCESS:
        matched = len(set(ids) & {call_id for _, call_id in deliveries})
        if matched != replies:
            raise BenchError(f"{row.name}: only {matched} of {replies} replies match a delivery")


def measure(servers: Servers, seconds: int) -> None:
    print(f"{CONNECTIONS} connections, {seconds} s a row, {os.cpu_count()} cores shared by all\n")
    print(COLUMNS.format("", "calls/s", "of nginx", "p50 ms", "p99 ms", "replies", "delivered"))
    floor = 0.0
    for row in rows(servers):
        figures, ids = load(row, seconds, servers.folder)
        deliveries = take_deliveries(servers.folder / "deliveries.log")
        check_deliveries(row, figures.right, ids, deliveries)
        rate = figures.right / figures.seconds
        floor = floor or rate
        speed = [f"{number:.2f}" for number in [rate / floor, figures.p50_ms, figures.p99_ms]]
        counts = [f"{figures.right:,}", f"{len(deliveries):,}" if row.writes else "-"]
        print(COLUMNS.format(row.name, f"{rate:,.0f}", *speed, *counts), flush=True)
    print("\nEvery reply was right, and every write that was answered was delivered once.")
    print(f"Up to {CONNECTIONS} more were delivered, but not yet answered, when wrk stopped.")


def find_binary() -> Path:
    if named := os.environ.get("EFFECTGATE"):
        return Path(named).resolve()
    build = ["cargo", "build", "--release", "--workspace", "--locked"]
    subprocess.run(build, cwd=HERE.parent, check=True)
    return TARGET / "release" / "effectgate"


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("--seconds", type=int, default=5, help="for each row: 1 to 60 (default 5)")
    seconds = parser.parse_args().seconds
    if not 1 <= seconds <= 60:
        parser.error("--seconds must be from 1 to 60")
    try:
        binary = find_binary()
        # Not in /tmp, which may be held in memory, where a durable commit costs nothing.
        TARGET.mkdir(exist_ok=True)
        with (
            tempfile.TemporaryDirectory(prefix="bench-", dir=TARGET) as folder,
            run_servers(binary, Path(folder)) as servers,
        ):
            measure(servers, seconds)
    except (BenchError, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"bench/run: {error}")


if __name__ == "__main__":
    main()
