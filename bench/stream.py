"""Measures the gate's memory and rate while one long stream of events passes through the proxy.

The call is a write with a credential, so every event is searched for that secret. A stream that
lacks an event, or does not end with the last one, ends the run. The release binary is built first,
unless EFFECTGATE names one.
"""

from __future__ import annotations

import argparse
import http.client
import json
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from measure import TARGET, find_binary
from servers import BenchError, free_port, listening, threaded

MB = 1_000_000
CHUNK_BYTES = 64_000
PATIENCE_SECONDS = 120
EVENT = b'data: {"index":"%010d","text":"%b"}\n\n'
OPERATION = {
    "operationId": "createStream",
    "responses": {"200": {"description": "Events", "content": {"text/event-stream": {}}}},
}
DESCRIPTION = {
    "openapi": "3.0.3",
    "info": {"title": "Events", "version": "1"},
    "paths": {"/events": {"post": OPERATION}},
}
COLUMNS = "{:<16}{:>12}{:>10}{:>8}{:>11}{:>15}"


def filler(event_bytes: int) -> bytes:
    return (b"and so on " * event_bytes)[: event_bytes - len(EVENT % (0, b""))]


@contextmanager
def upstream(events: int, event_bytes: int) -> Iterator[str]:
    """Gives its URL. It sends numbered events as fast as they are taken."""
    text, step = filler(event_bytes), max(1, CHUNK_BYTES // event_bytes)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            self.send_response_only(200)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Transfer-Encoding", "chunked")
            self.send_header("Connection", "close")
            self.end_headers()
            # The reader reports a stream that the gate has cut.
            with suppress(ConnectionError):
                for start in range(0, events, step):
                    indices = range(start, min(start + step, events))
                    chunk = b"".join(EVENT % (index, text) for index in indices)
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
                self.wfile.write(b"0\r\n\r\n")

    with threaded(Handler) as url:
        yield url


def configure(folder: Path, url: str, total_bytes: int) -> None:
    source = {
        "openapi": "api.json",
        "url": url,
        "auth": {"bearer": {"env": "API_TOKEN"}},
        "stream": {"max_bytes": 2 * total_bytes, "timeout": "24h"},
    }
    agent = {"token": {"env": "AGENT_TOKEN"}, "level": "medium"}
    config = {"sources": {"api": source}, "agents": {"bench": agent}}
    (folder / "api.json").write_text(json.dumps(DESCRIPTION))
    (folder / "effectgate.yaml").write_text(json.dumps(config))


def peak_mib(pid: int) -> str:
    status = Path(f"/proc/{pid}/status").read_text()
    kib = int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
    return f"{kib / 1024:.1f}"


def read_stream(port: int, token: str, pid: int, events: int, event_bytes: int) -> None:
    def report(name: str) -> None:
        seconds = time.perf_counter() - began
        rates = [f"{size / MB / seconds:.1f}", f"{count / seconds:,.0f}"]
        figures = [f"{count:,}", f"{seconds:.2f}", *rates, peak_mib(pid)]
        print(COLUMNS.format(name, *figures), flush=True)

    print(f"{events:,} events of {event_bytes:,} bytes, in one stream through the proxy\n")
    print(COLUMNS.format("", "events", "seconds", "MB/s", "events/s", "peak RSS MiB"))
    # 100 MB, or a tenth of a run that is smaller than the default.
    mark: int | None = min(100 * MB, events * event_bytes // 10)
    size = count = 0
    tail = b""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)) as gate:
        gate.request("GET", "/readyz")
        gate.getresponse().read()
        print(COLUMNS.format("before", "", "", "", "", peak_mib(pid)), flush=True)
        began = time.perf_counter()
        gate.request("POST", "/proxy/api/events", headers={"Authorization": f"Bearer {token}"})
        reply = gate.getresponse()
        if reply.status != 200:
            raise BenchError(f"the reply was {reply.status} {reply.read(500)!r}")
        while block := reply.read(CHUNK_BYTES):
            size += len(block)
            count += (tail[-1:] + block).count(b"\n\n")
            tail = (tail + block)[-event_bytes:]
            if mark is not None and size >= mark:
                report(f"after {mark / MB:g} MB")
                mark = None
    if count != events or tail != EVENT % (events - 1, filler(event_bytes)):
        raise BenchError(f"{count:,} of {events:,} events came, ending in {tail[-300:]!r}")
    report(f"after {size / MB:,.0f} MB")
    print("\nEvery event came. The upstream and the reader share one Python process.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/stream", description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000, help="1 to 100000 (default 1000)")
    parser.add_argument("--event-bytes", type=int, default=250, help="50 to 100000 (default 250)")
    options = parser.parse_args()
    if not 1 <= options.megabytes <= 100_000:
        parser.error("--megabytes must be from 1 to 100000")
    if not 50 <= options.event_bytes <= 100_000:
        parser.error("--event-bytes must be from 50 to 100000")
    events = options.megabytes * MB // options.event_bytes
    env = {name: secrets.token_hex(24) for name in ["AGENT_TOKEN", "API_TOKEN"]}
    try:
        binary = find_binary()
        TARGET.mkdir(exist_ok=True)
        with (
            tempfile.TemporaryDirectory(prefix="bench-", dir=TARGET) as folder,
            upstream(events, options.event_bytes) as url,
        ):
            configure(Path(folder), url, options.megabytes * MB)
            port = free_port()
            serve = [str(binary), "serve", "--listen", f"127.0.0.1:{port}"]
            with listening(serve, port, Path(folder) / "gate.log", env) as pid:
                read_stream(port, env["AGENT_TOKEN"], pid, events, options.event_bytes)
    except (BenchError, OSError, subprocess.SubprocessError, http.client.HTTPException) as error:
        sys.exit(f"bench/stream: {error}")


if __name__ == "__main__":
    main()
