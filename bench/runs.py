"""Measures the memory and processor time of one node that holds many waiting runs.

Each run is the example agent with one write, which is held. That is done with a streaming host and
with a polling one, on a new gate each. Every run must be waiting, in its first attempt. All calls
are then approved, and the upstream must get each exactly once. The release binary is built first,
unless EFFECTGATE names one.
"""

from __future__ import annotations

import argparse
import http.client
import json
import os
import re
import resource
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from measure import TARGET, find_binary
from servers import HERE, BenchError, free_ports, listening, threaded

HOST = HERE.parent / "examples" / "agent_host.py"
PATIENCE_SECONDS = 300
TARGET_RUNS, TARGET_MIB = 500, 200
REFUND = {
    "operationId": "createRefund",
    "requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}},
    "responses": {"204": {"description": "Done"}},
}
DESCRIPTION = {
    "openapi": "3.0.3",
    "info": {"title": "Shop", "version": "1"},
    "paths": {"/refunds": {"post": REFUND}},
}
COLUMNS = "{:<11}{:>9}{:>10}{:>13}{:>10}{:>13}{:>9}"


@contextmanager
def upstream(effects: list[int]) -> Iterator[str]:
    """Gives its URL. It adds the order of each refund to `effects`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            effects.append(json.loads(body)["order"])
            self.send_response_only(204)
            self.end_headers()

    with threaded(Handler) as url:
        yield url


class Admin:
    def __init__(self, port: int, token: str) -> None:
        self._port = port
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def ask(self, path: str, body: object = None) -> Any:
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
        gate = http.client.HTTPConnection("127.0.0.1", self._port, timeout=PATIENCE_SECONDS)
        with closing(gate):
            gate.request(method, path, data, self._headers)
            reply = gate.getresponse()
            text = reply.read()
        if reply.status >= 300:
            raise BenchError(f"the reply to {path} was {reply.status} {text[:500]!r}")
        return json.loads(text)

    def await_all(self, state: str, count: int) -> None:
        """Returns once that many runs are in that state, each in its first attempt."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            runs = self.ask("/v1/runs?limit=1000")["runs"]
            if lost := [run for run in runs if run["error"] or run["attempts"] > 1]:
                raise BenchError(f"{len(lost)} runs failed or lost an attempt, such as {lost[0]}")
            states = Counter(run["state"] for run in runs)
            if states == {state: count}:
                return
            if time.monotonic() > deadline:
                raise BenchError(f"not every run is {state}: {dict(states)}")
            time.sleep(0.5)


def configure(folder: Path, shop_url: str, host_port: int) -> None:
    runtime = {"endpoint": f"http://127.0.0.1:{host_port}", "checkpoint": {"schema": "example/v1"}}
    config = {
        "sources": {"shop": {"openapi": "api.json", "url": shop_url}},
        "agents": {"bench": {"rate": "off", "runtime": runtime}},
        "approvers": {"ops": {"token": {"env": "OPS_TOKEN"}, "admin": True}},
    }
    (folder / "api.json").write_text(json.dumps(DESCRIPTION))
    (folder / "effectgate.yaml").write_text(json.dumps(config))


def mib(pid: int, field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def hold(admin: Admin, pid: int, count: int, seconds: int) -> tuple[float, float]:
    """The resident MiB with that many runs waiting, and the share of a core that they take."""
    for order in range(count):
        call = {"tool": "shop_create_refund", "arguments": {"body": {"order": order}}}
        admin.ask("/v1/runs", {"agent": "bench", "goal": "Refund", "input": {"calls": [call]}})
    admin.await_all("waiting", count)
    before, began = cpu_seconds(pid), time.monotonic()
    time.sleep(seconds)
    share = (cpu_seconds(pid) - before) / (time.monotonic() - began)
    admin.await_all("waiting", count)
    return mib(pid, "VmRSS"), share


def release(admin: Admin, effects: list[int], count: int) -> None:
    if effects:
        raise BenchError(f"{len(effects)} refunds were sent before their approval")
    for call in admin.ask("/v1/calls?state=pending&limit=1000")["calls"]:
        admin.ask(f"/v1/calls/{call['id']}/approve", {"digest": call["approval"]["digest"]})
    admin.await_all("succeeded", count)
    if sorted(effects) != list(range(count)):
        raise BenchError(f"{count} runs had {len(effects)} effects, {len(set(effects))} distinct")


def measure(binary: Path, kind: str, count: int, seconds: int) -> float:
    """Prints a row, and gives the peak MiB."""
    effects: list[int] = []
    # Not in /tmp, which may be held in memory, where a durable commit costs nothing.
    with tempfile.TemporaryDirectory(prefix="bench-", dir=TARGET) as name, upstream(effects) as url:
        folder, ports = Path(name), free_ports(["gate", "host"])
        configure(folder, url, ports["host"])
        host = [sys.executable, "-B", str(HOST), "--port", str(ports["host"])]
        host += ["--max-concurrent", str(count), *(["--poll-only"] if kind == "polling" else [])]
        host_env = {"FENCED_MCP_URL": f"http://127.0.0.1:{ports['gate']}/mcp"}
        serve = [str(binary), "serve", "--listen", f"127.0.0.1:{ports['gate']}"]
        env = {"OPS_TOKEN": secrets.token_hex(24)}
        with (
            listening(host, ports["host"], folder / "host.log", host_env),
            listening(serve, ports["gate"], folder / "gate.log", env) as pid,
        ):
            admin = Admin(ports["gate"], env["OPS_TOKEN"])
            admin.ask("/v1/runs")
            idle = mib(pid, "VmRSS")
            resident, share = hold(admin, pid, count, seconds)
            release(admin, effects, count)
            peak = mib(pid, "VmHWM")
    sizes = [f"{size:.1f}" for size in (idle, resident, peak)]
    print(COLUMNS.format(kind, count, *sizes, f"{share:.1%}", len(effects)), flush=True)
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/runs", description=__doc__)
    parser.add_argument("--runs", type=int, default=TARGET_RUNS, help="1 to 1000 (default 500)")
    parser.add_argument(
        "--seconds", type=int, default=35, help="of waiting: 1 to 3600 (default 35)"
    )
    options = parser.parse_args()
    if not 1 <= options.runs <= 1000:
        parser.error("--runs must be from 1 to 1000")
    if not 1 <= options.seconds <= 3600:
        parser.error("--seconds must be from 1 to 3600")
    try:
        # A run has two connections, in the gate and in the host: its stream, and its held call.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        binary = find_binary()
        TARGET.mkdir(exist_ok=True)
        names = ["waiting", "idle MiB", "waiting MiB", "peak MiB", "CPU waiting", "effects"]
        print(COLUMNS.format("host", *names), flush=True)
        kinds = ["streaming", "polling"]
        peak = max(measure(binary, kind, options.runs, options.seconds) for kind in kinds)
    except (BenchError, OSError, subprocess.SubprocessError, http.client.HTTPException) as error:
        sys.exit(f"bench/runs: {error}")
    print("\nMemory is the gate's resident set, and CPU its share of one core.")
    if options.runs == TARGET_RUNS:
        verdict = "met" if peak < TARGET_MIB else "missed"
        print(f"The target, a peak under {TARGET_MIB} MiB, is {verdict}.")


if __name__ == "__main__":
    main()
