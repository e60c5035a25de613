"""Measures what hostile and heavy requests cost the gate, and another agent of the same tenant.

Each case gets a new gate with default settings, under a cap on memory and processor time. While it
runs, a bystander makes one small read after another. A case reports how long its slowest answer
took, the gate's peak memory, and the bystander's latency. An answer that the case does not expect
ends the run. The release binary is built first, unless EFFECTGATE names one.
"""

from __future__ import annotations

import argparse
import http.client
import json
import multiprocessing
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.connection import Connection
from pathlib import Path
from resource import RLIMIT_NOFILE, getrlimit, setrlimit

from measure import TARGET, find_binary
from servers import BenchError, free_port, listening, threaded
from stream import MB, peak_mib

PATIENCE_SECONDS = 300
CAPS = ["prlimit", f"--data={3 << 30}", "--cpu=600", "--core=0"]
READ_PAUSE_SECONDS = 0.005
COLUMNS = "{:<42}{:<22}{:>12}{:>10}{:>12}{:>10}"
TOKENS = {name: secrets.token_hex(24) for name in ["BUSY", "HELD", "BYSTANDER"]}

FILTER = {"$ref": "#/components/schemas/Filter"}
FILTERS = {"type": "array", "items": FILTER}
BRANCHES: list[dict[str, object]] = [
    {"and": FILTERS},
    {"or": FILTERS},
    {"not": FILTER},
    {"field": {"type": "string"}, "equals": {}},
]
QUADRATIC_RULE = "args.body.ids.all(a, args.body.ids.exists_one(b, a == b))"


@dataclass(frozen=True)
class Answer:
    status: int
    seconds: float


@dataclass(frozen=True)
class Case:
    name: str
    # Takes the gate's port, and where to leave connections that stay open until the case ends.
    run: Callable[[int, ExitStack], list[Answer]]
    statuses: set[int]


def operation(name: str, schema: object = None) -> dict[str, object]:
    body = {"requestBody": {"content": {"application/json": {"schema": schema}}}} if schema else {}
    return {"operationId": name, "responses": {"200": {"description": "Done"}}, **body}


def configure(folder: Path, url: str) -> None:
    paths = {
        "/small": {"get": operation("small")},
        "/large": {"get": operation("large")},
        "/notes": {"post": operation("write", {"type": "object"})},
        "/filters": {"post": operation("filter", FILTER)},
        "/ids": {"post": operation("ids", {"type": "object"})},
    }
    branches = [{"type": "object", "required": list(it), "properties": it} for it in BRANCHES]
    description = {
        "openapi": "3.0.3",
        "info": {"title": "Limits", "version": "1"},
        "paths": paths,
        "components": {"schemas": {"Filter": {"oneOf": branches}}},
    }
    agents = {
        name.lower(): {"token": {"env": name}, "level": level, "rate": "off"}
        for name, level in [("BUSY", "high"), ("HELD", "safe"), ("BYSTANDER", "safe")]
    }
    config = {
        "sources": {"api": {"openapi": "api.json", "url": url}},
        "agents": agents,
        "policy": [{"tools": ["api_ids"], "when": QUADRATIC_RULE, "decision": "allow"}],
    }
    (folder / "api.json").write_text(json.dumps(description))
    (folder / "effectgate.yaml").write_text(json.dumps(config))


@contextmanager
def upstream() -> Iterator[str]:
    """Gives its URL. `/large` answers 7 MB, and anything else a few bytes."""
    large = json.dumps({"text": "x" * 7 * MB}).encode()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self) -> None:
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = large if self.path == "/large" else b"{}"
            head = (
                b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
            )
            with suppress(ConnectionError):
                self.wfile.write(head % len(body) + body)

        def do_POST(self) -> None:
            self.do_GET()

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with threaded(Handler, Server) as url:
        yield url


def call(tool: str, body: str | None = None) -> bytes:
    arguments = "{}" if body is None else f'{{"body":{body}}}'
    return f'{{"tool":"api_{tool}","arguments":{arguments}}}'.encode()


def post(gate: http.client.HTTPConnection, agent: str, body: bytes) -> Answer:
    began = time.perf_counter()
    gate.request("POST", "/v1/calls", body, {"Authorization": f"Bearer {TOKENS[agent]}"})
    reply = gate.getresponse()
    text = reply.read()
    if reply.status == 200 and b'"state":"succeeded"' not in text:
        raise BenchError(f"a call did not succeed: {text[:500]!r}")
    return Answer(reply.status, time.perf_counter() - began)


def connect(port: int) -> closing[http.client.HTTPConnection]:
    return closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS))


def at_once(agent: str, bodies: list[bytes], port: int, _: ExitStack) -> list[Answer]:
    def one(body: bytes) -> Answer:
        with connect(port) as gate:
            return post(gate, agent, body)

    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(one, bodies))


def unfinished(request: bytes, count: int, port: int, kept: ExitStack) -> list[Answer]:
    """Begins each request on a connection of its own. One that is not answered gives nothing."""
    answers = []
    for _ in range(count):
        began = time.perf_counter()
        stream = kept.enter_context(socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS))
        # The gate may refuse it before it has read all of it.
        with suppress(ConnectionError):
            stream.sendall(request)
        stream.settimeout(0.1)
        with suppress(TimeoutError):
            answers.append(Answer(int(stream.recv(12)[9:]), time.perf_counter() - began))
    return answers


def cases() -> dict[str, Case]:
    def rows(count: int) -> str:
        return '{"rows":[' + ",".join(['{"":0}'] * count) + "]}"

    def calls(name: str, agent: str, bodies: list[bytes], *statuses: int) -> Case:
        return Case(name, partial(at_once, agent, bodies), set(statuses))

    nested = '{"and":[' * 12 + '{"field":7}' + "]}" * 12
    ids = json.dumps({"ids": list(range(50_000))})
    writes = [call("write", json.dumps({"n": n, "text": "x" * 7 * MB})) for n in range(16)]
    head = f"POST /v1/calls HTTP/1.1\r\nAuthorization: Bearer {TOKENS['BUSY']}\r\n"
    upload = f"{head}Content-Length: {8 * MB}\r\n\r\n".encode() + b" " * (8 * MB - 1)
    endless = b"GET /healthz HTTP/1.1\r\nx: " + b"a" * 400_000
    bomb = rows(1_140_000)
    return {
        "schema": calls("A recursive oneOf, 12 deep", "BUSY", [call("filter", nested)], 422),
        "rule": calls("A nested loop over 50,000 ids", "BUSY", [call("ids", ids)], 403),
        "missing": calls("8 MB of objects, to no tool", "HELD", [call("absent", bomb)], 404),
        "values": calls("8 MB of objects, to a held tool", "HELD", [call("write", bomb)], 413),
        "most": calls(
            "The most objects that are held", "HELD", [call("write", rows(174_750))], 202
        ),
        "uploads": Case("150 unfinished uploads of 8 MB", partial(unfinished, upload, 150), {503}),
        "replies": calls("64 replies of 7 MB at once", "BUSY", [call("large")] * 64, 200, 503),
        "writes": calls("16 writes of 7 MB at once", "BUSY", writes, 200),
        "heads": Case(
            "1,000 unfinished heads of 400 kB", partial(unfinished, endless, 1000), {431}
        ),
    }


def stand_by(port: int, parent: Connection) -> None:
    """Says that it is warm, reads until it is told to stop, and sends back each read's answer."""
    with connect(port) as gate:
        post(gate, "BYSTANDER", call("small"))
        parent.send(None)
        answers = [post(gate, "BYSTANDER", call("small"))]
        while not parent.poll(READ_PAUSE_SECONDS):
            answers.append(post(gate, "BYSTANDER", call("small")))
    parent.send(answers)


def measure(case: Case, port: int, pid: int) -> None:
    # In a process of its own, so that it does not wait for this interpreter's lock.
    context = multiprocessing.get_context("fork")
    near, far = context.Pipe()
    bystander = context.Process(target=stand_by, args=(port, far), daemon=True)
    bystander.start()
    far.close()
    near.recv()
    with ExitStack() as kept:
        answers = case.run(port, kept)
        near.send(None)
        reads: list[Answer] = near.recv()
        peak = peak_mib(pid)
    bystander.join()
    statuses = Counter(answer.status for answer in answers)
    if not answers or statuses.keys() - case.statuses or any(it.status != 200 for it in reads):
        refused = sum(it.status != 200 for it in reads)
        raise BenchError(f"{case.name}: it got {dict(statuses)}, and {refused} reads were refused")
    latencies = [1000 * read.seconds for read in reads]
    figures = [
        ", ".join(f"{count} x {status}" for status, count in sorted(statuses.items())),
        f"{1000 * max(answer.seconds for answer in answers):,.1f}",
        peak,
        f"{statistics.median(latencies):,.1f}",
        f"{max(latencies):,.1f}",
    ]
    print(COLUMNS.format(case.name, *figures), flush=True)


def main() -> None:
    known = cases()
    parser = argparse.ArgumentParser(prog="bench/limits", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(known), help="the cases (default all)")
    options = parser.parse_args()
    setrlimit(RLIMIT_NOFILE, (getrlimit(RLIMIT_NOFILE)[1],) * 2)
    try:
        binary = find_binary()
        TARGET.mkdir(exist_ok=True)
        print(COLUMNS.format("", "answers", "slowest ms", "peak MiB", "read p50 ms", "max ms"))
        for name in options.only or known:
            with (
                tempfile.TemporaryDirectory(prefix="bench-", dir=TARGET) as folder,
                upstream() as url,
            ):
                configure(Path(folder), url)
                port = free_port()
                serve = [*CAPS, str(binary), "serve", "--listen", f"127.0.0.1:{port}"]
                with listening(serve, port, Path(folder) / "gate.log", TOKENS) as pid:
                    measure(known[name], port, pid)
    except (
        BenchError,
        EOFError,
        OSError,
        subprocess.SubprocessError,
        http.client.HTTPException,
    ) as error:
        sys.exit(f"bench/limits: {error!r}")


if __name__ == "__main__":
    main()
