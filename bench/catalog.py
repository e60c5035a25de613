"""Measures how soon GitHub's description is ready, beside FastMCP, and search over Graph's.

The release binary is built first, unless EFFECTGATE names one. FastMCP is installed from PyPI under
target/. Both servers of the comparison run in a network namespace that has only loopback.
"""

from __future__ import annotations

import argparse
import http.client
import json
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlencode

from compare.install import FASTMCP_ENV, PYTHON, install_python_peers, version
from measure import MCP_VERSION, TARGET, find_binary
from servers import HERE, ISOLATED, BenchError, free_ports, listening

PATIENCE_SECONDS = 120
ROUNDS = 20
QUERIES = [
    "list my calendar events",
    "send an email",
    "create a user",
    "add a member to a group",
    "upload a file to a drive",
    "delete a chat message",
    "get",
    "microsoft graph",
    "me.ListMessages",
    "GET /users/alice/messages",
    "find the unread messages in my inbox from last week, then create a task for each of them "
    "in the team's plan and post a summary with the attachments to the channel",
]
COLUMNS = "{:<16}{:>10}{:>10}{:>24}{:>20}"


@dataclass(frozen=True)
class Start:
    """One server, from its start to its first tool list."""

    seconds: float
    list_bytes: int
    mib: float
    mib_after_search: float | None


@dataclass(frozen=True)
class Stdio:
    """An MCP server on standard input and output."""

    pid: int
    requests: IO[bytes]
    replies: IO[bytes]
    log: Path

    def ask(self, method: str, **params: object) -> bytes:
        params["_meta"] = {
            "io.modelcontextprotocol/protocolVersion": MCP_VERSION,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        self.requests.write(json.dumps(request).encode() + b"\n")
        self.requests.flush()
        return self.replies.readline()

    def result(self, reply: bytes) -> dict[str, Any]:
        result: dict[str, Any] = json.loads(reply or "{}").get("result", {})
        if not result or result.get("isError"):
            raise BenchError(f"the reply was {reply[:500]!r}\n{self.log.read_text()}")
        return result

    def resident_mib(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024


@contextmanager
def stdio_server(command: list[str], log: Path) -> Iterator[Stdio]:
    pipe = subprocess.PIPE
    with (
        log.open("wb") as errors,
        subprocess.Popen(
            [*ISOLATED, *command], cwd=log.parent, stdin=pipe, stdout=pipe, stderr=errors
        ) as process,
    ):
        assert process.stdin
        assert process.stdout
        watchdog = threading.Timer(PATIENCE_SECONDS, process.kill)
        watchdog.start()
        try:
            yield Stdio(process.pid, process.stdin, process.stdout, log)
        finally:
            watchdog.cancel()
            process.kill()


def start(command: list[str], folder: Path, *, search: bool) -> Start:
    began = time.perf_counter()
    with stdio_server(command, folder / "server.log") as server:
        reply = server.ask("tools/list")
        seconds, mib = time.perf_counter() - began, server.resident_mib()
        if not server.result(reply)["tools"]:
            raise BenchError("the tool list is empty")
        if not search:
            return Start(seconds, len(reply), mib, None)
        found = server.ask("tools/call", name="gate_search", arguments={"query": "create an issue"})
        if "api_issues_create" not in json.dumps(server.result(found)):
            raise BenchError(f"search did not find how to create an issue: {found!r}")
        return Start(seconds, len(reply), mib, server.resident_mib())


def configured(parent: Path, description: Path, url: str) -> Path:
    """A new folder with a configuration and no data."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    config = {
        "sources": {"api": {"openapi": str(description), "url": url}},
        "agents": {"bench": {"token": {"file": "token"}, "rate": "off"}},
    }
    (folder / "effectgate.yaml").write_text(json.dumps(config))
    (folder / "token").touch(mode=0o600)
    (folder / "token").write_text(secrets.token_hex(24))
    return folder


def addresses() -> tuple[int, str]:
    """A port for the gate, and a URL for the description, to which nothing is sent."""
    ports = free_ports(["gate", "upstream"])
    return ports["gate"], f"http://127.0.0.1:{ports['upstream']}"


def compare_starts(binary: Path, github: Path, folder: Path, runs: int) -> None:
    port, url = addresses()
    gate = [str(binary), "mcp", "--listen", f"127.0.0.1:{port}"]
    settings = map("=".join, FASTMCP_ENV.items())
    peer = ["env", *settings, str(PYTHON), str(HERE / "fastmcp_server.py"), str(github), url]
    ours, theirs = [], []
    for _ in range(runs):
        ours.append(start(gate, configured(folder, github, url), search=True))
        theirs.append(start(peer, folder, search=False))

    print(f"GitHub, from process start to the first tools/list: the median run of {runs}\n")
    print(COLUMNS.format("", "seconds", "RSS MiB", "RSS after a search MiB", "tools/list bytes"))
    medians = [sorted(starts, key=lambda run: run.seconds)[runs // 2] for starts in [ours, theirs]]
    for name, run in zip(["Effectgate", f"FastMCP {version('fastmcp')}"], medians, strict=True):
        after = f"{run.mib_after_search:.1f}" if run.mib_after_search else "-"
        figures = [f"{run.seconds:.3f}", f"{run.mib:.1f}", after, f"{run.list_bytes:,}"]
        print(COLUMNS.format(name, *figures))
    print(f"\nFastMCP takes {medians[1].seconds / medians[0].seconds:.1f} times as long.\n")


def search_ms(connection: http.client.HTTPConnection, token: str, query: str) -> float:
    began = time.perf_counter()
    path = f"/v1/tools?{urlencode({'q': query, 'limit': 10})}"
    connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
    response = connection.getresponse()
    body = response.read()
    elapsed = time.perf_counter() - began
    if response.status != 200 or not json.loads(body).get("tools"):
        raise BenchError(f"{query!r} found nothing: {response.status} {body[:500]!r}")
    return elapsed * 1000


def time_searches(binary: Path, graph: Path, parent: Path) -> None:
    port, url = addresses()
    folder = configured(parent, graph, url)
    token = (folder / "token").read_text()
    serve = [str(binary), "serve", "--listen", f"127.0.0.1:{port}"]
    with (
        listening(serve, port, folder / "gate.log"),
        closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)) as gate,
    ):
        # The port may open before the description is loaded, which is no part of a search.
        gate.request("GET", "/readyz")
        gate.getresponse().read()
        first = search_ms(gate, token, QUERIES[0])
        times = [(search_ms(gate, token, query), query) for query in QUERIES * ROUNDS]
    worst, slowest = max(times)
    print(f"Microsoft Graph, GET /v1/tools?q=: {len(QUERIES)} queries, {ROUNDS} times each\n")
    print(f"first search, which builds the index {first:9.1f} ms")
    print(f"median                               {statistics.median(t for t, _ in times):9.1f} ms")
    print(f"worst                                {worst:9.1f} ms  ({slowest[:40]})")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/catalog", description=__doc__)
    parser.add_argument(
        "--corpus",
        type=Path,
        default=HERE.parent.parent / "shared" / "corpus",
        help="has github.json.gz and microsoft-graph.json.gz (default ../shared/corpus)",
    )
    parser.add_argument("--runs", type=int, default=3, help="starts of each: 1 to 20 (default 3)")
    options = parser.parse_args()
    if not 1 <= options.runs <= 20:
        parser.error("--runs must be from 1 to 20")
    github, graph = (
        options.corpus.resolve() / f"{n}.json.gz" for n in ["github", "microsoft-graph"]
    )
    for description in [github, graph]:
        if not description.is_file():
            parser.error(f"{description} is missing; name its folder with --corpus")
    try:
        subprocess.run([*ISOLATED, "true"], check=True)
        binary = find_binary()
        install_python_peers()
        with tempfile.TemporaryDirectory(prefix="bench-", dir=TARGET) as folder:
            compare_starts(binary, github, Path(folder), options.runs)
            time_searches(binary, graph, Path(folder))
    except (BenchError, OSError, subprocess.SubprocessError, http.client.HTTPException) as error:
        sys.exit(f"bench/catalog: {error}")


if __name__ == "__main__":
    main()
