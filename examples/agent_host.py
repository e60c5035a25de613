"""An agent host: it serves the Agent Runtime Interface, version 1, for sample_agent.py.

    FENCED_MCP_URL=http://127.0.0.1:7710/mcp python3 examples/agent_host.py

It needs Python 3.11 or later, and nothing else. Like the stock hosts it keeps everything in memory.
To host an agent of your own, replace `sample_agent.run`, or override `Host.work`.
"""

import argparse
import json
import os
import re
import ssl
import sys
import threading
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

import sample_agent
from sample_agent import Json, Tools

KIB, MIB = 1 << 10, 1 << 20
MAX_BODY_BYTES = 2 * MIB
MAX_EVENT_BYTES = 256 * KIB
PAGE_EVENTS, PAGE_BYTES = 256, MIB
MAX_RETAINED = 4096
KEEPALIVE_SECONDS = 10

# For each of the protocol's names: the header of a reply, and that of an MCP request.
HEADERS = {
    "fenced": ("Fenced-Runtime-Interface", "X-Fenced-Execution"),
    "agentos": ("AgentOS-Runtime-Interface", "X-Agentos-Execution"),
}
ROUTES = {
    "health": "GET /health",
    "start": "POST /executions:start",
    "events": "GET /executions/(?P<id>[^/]+)/events",
    "stream": "GET /executions/(?P<id>[^/]+)/events/stream",
    "result": "GET /executions/(?P<id>[^/]+)/result",
    "checkpoint": "POST /executions/(?P<id>[^/]+):checkpoint",
    "restore": "POST /executions/(?P<id>[^/]+):restore",
    "stop": "POST /executions/(?P<id>[^/]+):stop",
}
START_TEXT_BYTES = {"executionId": 128, "agentVersionRef": 256, "goal": 16 * KIB}
GRANTS = ["tools", "models", "memory", "secrets"]

Reply = tuple[int, Json]


class Refusal(Exception):
    """An error of the protocol."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        self.reply: Reply = status, {"code": code, "detail": detail, "status": status}


class Execution:
    """One start of the agent. It is the agent's `Task`."""

    def __init__(self, request: Json, state: Json, max_events: int) -> None:
        self.request = request
        self.id: str = request["executionId"]
        self.goal: str = request["goal"]
        self.input = request["input"]
        self.state = state
        self.stopped = threading.Event()
        self.events: list[Json] = []
        self.ending: dict[str, Json] | None = None
        self.changed = threading.Condition()
        self._max_events = max_events

    def emit(self, kind: str, payload: Json) -> None:
        with self.changed:
            if len(self.events) >= self._max_events or len(encode(payload)) > MAX_EVENT_BYTES:
                raise ValueError("the event is too large, or one too many")
            if not self.ending:
                event = {"type": kind, "payload": payload, "occurredAt": now()}
                self.events.append({"sequence": len(self.events) + 1, **event})
                self.changed.notify_all()

    def end(self, status: str, **more: Json) -> None:
        """The first ending is permanent."""
        with self.changed:
            self.ending = self.ending or {"status": status, "completedAt": now(), **more}
            self.changed.notify_all()

    def result(self) -> dict[str, Json]:
        return {"executionId": self.id, **(self.ending or {"status": "RUNNING"})}

    def status(self) -> dict[str, Json]:
        return {"executionId": self.id, "status": self.result()["status"]}

    def page(self, after: int) -> dict[str, Json]:
        waiting = self.events[after:]
        events, size = [], 0
        for event in waiting[:PAGE_EVENTS]:
            size += len(encode(event))
            if size > PAGE_BYTES:
                break
            events.append(event)
        cursor = {"nextAfter": after + len(events), "truncated": len(events) < len(waiting)}
        return {"executionId": self.id, "events": events, **cursor}

    def news(self, after: int) -> tuple[list[Json], bool]:
        """The later events, and whether they are the last. It waits a while for either."""
        with self.changed:
            self.changed.wait_for(lambda: self.events[after:] or self.ending, KEEPALIVE_SECONDS)
            return self.events[after:], self.ending is not None


class Host:
    """The executions, and what each route does to them."""

    max_events = 1024

    def __init__(
        self, mcp_url: str, name: str = "fenced", streams: bool = True, max_concurrent: int = 16
    ) -> None:
        self.mcp_url = mcp_url
        self.name = name
        # The stream came after the protocol's renaming.
        self.streams = streams and name == "fenced"
        self.max_concurrent = max_concurrent
        self.executions: dict[str, Execution] = {}
        self._restored: dict[str, Json] = {}
        self._lock = threading.Lock()

    def work(self, execution: Execution) -> Json:
        """Runs the agent, on a thread of its own, and gives its output."""
        return sample_agent.run(execution, self.tools(execution.id))

    def tools(self, execution_id: str) -> Tools:
        return Tools(self.mcp_url, self.protocol("v1"), {HEADERS[self.name][1]: execution_id})

    def protocol(self, version: str) -> str:
        return f"{self.name}.runtime.interface/{version}"

    def find(self, execution_id: str) -> Execution:
        if execution := self.executions.get(execution_id):
            return execution
        raise Refusal(404, "EXECUTION_NOT_FOUND", "there is no such execution")

    def health(self, version: str) -> Reply:
        with self._lock:
            load = {"maxConcurrent": self.max_concurrent, "activeExecutions": self._active()}
        protocols = [self.protocol(version)]
        return 200, {
            "status": "SERVING",
            "protocolVersions": protocols,
            "adapter": "example",
        } | load

    def start(self, request: Json) -> Reply:
        check_start(request)
        with self._lock:
            if known := self.executions.get(request["executionId"]):
                if known.request != request:
                    raise Refusal(409, "EXECUTION_CONFLICT", "that id has another request")
                return 200, known.status() | {"replayed": True}
            if self._active() >= self.max_concurrent:
                raise Refusal(429, "CAPACITY_EXHAUSTED", "every slot is taken")
            if len(self.executions) >= MAX_RETAINED:
                self._evict()
            state = self._restored.pop(request["executionId"], {})
            execution = Execution(request, state, self.max_events)
            self.executions[execution.id] = execution
        threading.Thread(target=self._execute, args=[execution], daemon=True).start()
        return 202, {"executionId": execution.id, "status": "ACCEPTED", "replayed": False}

    def result(self, execution_id: str) -> Reply:
        result = self.find(execution_id).result()
        return 202 if result["status"] == "RUNNING" else 200, result

    def checkpoint(self, execution_id: str) -> Reply:
        state = self.find(execution_id).state
        checkpoint = {"schemaVersion": sample_agent.SCHEMA, "state": state, "createdAt": now()}
        return 200, {"executionId": execution_id, "checkpoint": checkpoint}

    def restore(self, execution_id: str, request: Json) -> Reply:
        """Keeps the state for the start that follows."""
        if not has_keys(request, "executionId", "checkpoint"):
            raise Refusal(400, "INVALID_JSON", "a restore has an executionId and a checkpoint")
        if request["executionId"] != execution_id:
            raise Refusal(422, "RESTORE_ID_MISMATCH", "the path has another id")
        checkpoint = request["checkpoint"]
        if not has_keys(checkpoint, "schemaVersion", "state", "createdAt"):
            raise Refusal(422, "INVALID_CHECKPOINT", "a key is missing or unknown")
        if checkpoint["schemaVersion"] != sample_agent.SCHEMA:
            raise Refusal(422, "RESTORE_FAILED", "the agent does not know that schema")
        with self._lock:
            if len(self._restored) >= MAX_RETAINED:
                del self._restored[next(iter(self._restored))]
            self._restored[execution_id] = checkpoint["state"]
        return 200, {"executionId": execution_id, "restored": True}

    def stop(self, execution_id: str) -> Reply:
        execution = self.find(execution_id)
        execution.end("CANCELLED", errorCode="EXECUTION_CANCELLED", error="it was stopped")
        execution.stopped.set()
        return 202, execution.status()

    def _execute(self, execution: Execution) -> None:
        try:
            output = self.work(execution)
            fits = len(encode(output)) <= MAX_BODY_BYTES
        except Exception:
            # The cause stays here: it may hold what the worker is not to see.
            traceback.print_exc()
            execution.end("FAILED", errorCode="ADAPTER_FAILED", error="the agent failed")
            return
        if fits:
            execution.end("SUCCEEDED", output=output)
        else:
            execution.end("FAILED", errorCode="INVALID_RESULT", error="the output is too large")

    def _active(self) -> int:
        return sum(not execution.ending for execution in self.executions.values())

    def _evict(self) -> None:
        oldest = next((known for known in self.executions.values() if known.ending), None)
        if not oldest:
            raise Refusal(429, "RETENTION_EXHAUSTED", "every record is in use")
        del self.executions[oldest.id]


class Handler(BaseHTTPRequestHandler):
    """One request. It speaks HTTP/1.0, so closing the connection ends a stream."""

    server: "Server"
    timeout = 60
    version = "v1"

    def do_GET(self) -> None:
        try:
            body = self._body()
            self.answer(*self._route(), body)
        except Refusal as refusal:
            self.reply(*refusal.reply)

    do_POST = do_GET

    def answer(self, route: str, execution_id: str, body: Json) -> None:
        host = self.server.host
        match route:
            case "health":
                self.reply(*host.health(self.version))
            case "start":
                self.reply(*host.start(body))
            case "events":
                self.reply(200, host.find(execution_id).page(self._cursor()))
            case "stream" if host.streams:
                self._stream(host.find(execution_id), self._cursor())
            case "result":
                self.reply(*host.result(execution_id))
            case "checkpoint":
                self.reply(*host.checkpoint(execution_id))
            case "restore":
                self.reply(*host.restore(execution_id, body))
            case "stop":
                self.reply(*host.stop(execution_id))
            case _:
                raise Refusal(404, "ROUTE_NOT_FOUND", "there is no such route")

    def reply(self, status: int, document: Json) -> None:
        body = encode(document)
        self.head(status, {"Content-Type": "application/json", "Content-Length": str(len(body))})
        self.wfile.write(body)

    def head(self, status: int, headers: dict[str, str]) -> None:
        host = self.server.host
        self.send_response(status)
        self.send_header(HEADERS[host.name][0], host.protocol(self.version))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def frame(self, name: str, document: Json) -> None:
        self.wfile.write(b"event: %b\ndata: %b\n\n" % (name.encode(), encode(document)))

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing: a path has an execution's id, which is a credential."""

    def _stream(self, execution: Execution, after: int) -> None:
        self.head(200, {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
        ended = False
        while not ended:
            events, ended = execution.news(after)
            after += len(events)
            for event in events:
                self.frame("event", event)
            if not events:
                self.wfile.write(b": keepalive\n\n")
        self.frame("result", execution.result())

    def _route(self) -> tuple[str, str]:
        """The route's name, and the execution that it is about. Either may be empty."""
        if prefixed := re.fullmatch("/(v1|v1alpha1)(/.*)", urlsplit(self.path).path):
            self.version, path = prefixed.groups()
            for route, pattern in ROUTES.items():
                method, pattern = pattern.split()
                found = re.fullmatch(pattern, path)
                if found and method == self.command:
                    return route, found.groupdict().get("id", "")
                if found and found.groupdict():
                    raise Refusal(405, "METHOD_NOT_ALLOWED", f"use {method}")
        return "", ""

    def _cursor(self) -> int:
        after = parse_qs(urlsplit(self.path).query).get("after", ["0"])[0]
        if not re.fullmatch("[0-9]{1,18}", after):
            raise Refusal(400, "INVALID_CURSOR", "after is a whole number")
        return int(after)

    def _body(self) -> Json:
        if self.command == "GET":
            return None
        with suppress(ValueError, RecursionError):
            length = int(self.headers.get("Content-Length", ""))
            if 0 <= length <= MAX_BODY_BYTES:
                return json.loads(self.rfile.read(length), object_pairs_hook=without_duplicates)
        raise Refusal(400, "INVALID_JSON", "send up to 2 MiB of JSON, with a Content-Length")


class Server(ThreadingHTTPServer):
    # A gate that has just started may connect for all of its runs at once.
    request_queue_size = 1024

    def __init__(
        self,
        address: tuple[str, int],
        host: Host,
        tls: ssl.SSLContext | None = None,
        handler: type[Handler] = Handler,
    ) -> None:
        super().__init__(address, handler)
        self.host = host
        self.url = f"{'https' if tls else 'http'}://{address[0]}:{self.server_port}"
        if tls:
            # Each handshake is left to its request's thread, so that a slow one holds up no other.
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A worker may hang up at any time.
        if not isinstance(sys.exception(), ConnectionError | ssl.SSLEOFError):
            super().handle_error(request, client_address)


def mutual_tls(certificate: str, key: str, client_ca: str) -> ssl.SSLContext:
    """Serves only clients that have a certificate from `client_ca`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    context.load_verify_locations(client_ca)
    context.verify_mode = ssl.CERT_REQUIRED
    return context


def check_start(request: Json) -> None:
    if not has_keys(request, *START_TEXT_BYTES, "input", "capabilities"):
        raise Refusal(400, "INVALID_JSON", "a field is missing or unknown")
    for field, limit in START_TEXT_BYTES.items():
        text = request[field]
        if not isinstance(text, str) or not text.strip() or len(text.encode()) > limit:
            raise Refusal(422, "INVALID_START", f"{field} is text of 1 to {limit} bytes")
    for kind in GRANTS:
        names = isinstance(request["capabilities"], dict) and request["capabilities"].get(kind)
        if not isinstance(names, list) or len(names) > 256:
            raise Refusal(422, "INVALID_START", f"capabilities.{kind} lists up to 256 names")


def has_keys(document: Json, *keys: str) -> bool:
    return isinstance(document, dict) and document.keys() == set(keys)


def without_duplicates(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    document = dict(pairs)
    if len(document) < len(pairs):
        raise ValueError("a key is repeated")
    return document


def encode(document: Json) -> bytes:
    return json.dumps(document, separators=(",", ":"), allow_nan=False).encode()


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def main() -> None:
    parser = argparse.ArgumentParser(description="Hosts the sample agent.")
    parser.add_argument("--address", default="127.0.0.1", help="any other needs --tls")
    parser.add_argument("--port", type=int, default=8088, help="8088 by default; 0 is any")
    parser.add_argument("--name", choices=HEADERS, default="fenced", help="the protocol's name")
    parser.add_argument("--poll-only", action="store_true", help="offer no event stream")
    parser.add_argument("--max-concurrent", type=int, default=16, metavar="N", help="16 by default")
    files = ("CERTIFICATE", "KEY", "CLIENT_CA")
    parser.add_argument("--tls", nargs=3, metavar=files, help="PEM files, for mutual TLS")
    options = parser.parse_args()
    mcp_url = os.environ.get("FENCED_MCP_URL", os.environ.get("AGENTOS_MCP_URL"))
    if not mcp_url:
        parser.error("set FENCED_MCP_URL to the gate's /mcp, such as http://127.0.0.1:7710/mcp")
    if options.address not in ("127.0.0.1", "localhost") and not options.tls:
        parser.error("the interface has no authentication of its own, so that address needs --tls")

    host = Host(mcp_url, options.name, not options.poll_only, options.max_concurrent)
    tls = mutual_tls(*options.tls) if options.tls else None
    with Server((options.address, options.port), host, tls) as server, suppress(KeyboardInterrupt):
        print(f"listening on {server.url}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
