"""A gate in front of scripted MCP servers, with an agent and an admin."""

import base64
import json
import secrets
import sys
from contextlib import ExitStack
from typing import NamedTuple

from . import mcp_server
from .gate import ANY_PORT
from .mcp_http import HttpServer
from .mcp_server import MODERN
from .mcp_wire import LEGACY, HttpWire, StdioWire
from .process import eventually
from .web import Rest


class Kind(NamedTuple):
    version: str
    transport: str

    def __str__(self):
        return f"{self.version}-{self.transport}"


KINDS = [
    Kind(version, transport) for version in (LEGACY, MODERN) for transport in ("stdio", "http")
]
LEGACY_STDIO, LEGACY_HTTP, MODERN_STDIO, MODERN_HTTP = KINDS
# The gate's own server has a third transport: `effectgate mcp --url`.
DOORS = [*KINDS, Kind(LEGACY, "relay"), Kind(MODERN, "relay")]


def schema(**types):
    return {"type": "object", "properties": {name: {"type": of} for name, of in types.items()}}


def tool(name, input_schema=None, **more):
    usual = {"name": name, "description": f"Does {name}", "inputSchema": input_schema or schema()}
    return usual | more


def form(message, **types):
    """An entry of `inputRequests`."""
    asked = {"message": message, "requestedSchema": {**schema(**types), "required": list(types)}}
    return {"method": "elicitation/create", "params": asked}


def text(words):
    return {"type": "text", "text": words}


def outcome(call):
    assert "state" in call, call
    return call["state"], call["delivery"]


PAY = tool("pay", schema(amount="integer", reference="string"))
STATUS = tool("status", schema(reference="string"))
SUCCEEDED = ("succeeded", "response_received")
FAILED = ("failed", "response_received")
NOT_SENT = ("failed", "not_sent")
LOST = ("unknown", "sent_outcome_unknown")
HELD = ("pending", "not_sent")


class Scripted:
    """The test's side of a scripted server. mcp_server.py describes the script."""

    def __init__(self, folder, kind, script):
        folder.mkdir()
        (folder / "log.jsonl").touch()
        self.folder = folder
        self.script = {"version": kind.version, "on": {}}
        self.set(**script)
        self.http = None
        self.port = 0
        if kind.transport == "http":
            self.start()
            self.address = {"url": f"http://127.0.0.1:{self.port}/mcp"}
        else:
            self.address = {"command": [sys.executable, "-IS", mcp_server.__file__, str(folder)]}

    def start(self):
        self.http = HttpServer(str(self.folder), self.port)
        self.port = self.http.server_port

    def stop(self):
        if self.http:
            self.http.stop()
            self.http = None

    def set(self, **script):
        self.script |= script
        draft = self.folder / "draft.json"
        draft.write_text(json.dumps(self.script))
        draft.replace(self.folder / "script.json")

    def announce(self, **script):
        """Likewise, with a change notice."""
        self.set(**script, notices=self.script.get("notices", 0) + 1)

    def on(self, request, **steps):
        """Sets the steps for a request, in order. With none, it gets the usual answer again."""
        self.set(on={**self.script["on"], request: list(steps.items())})

    def received(self, *methods):
        """What has arrived, even if it was then refused."""
        lines = (self.folder / "log.jsonl").read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if entry.get("method") in methods]

    def deliveries(self, name="pay"):
        """The `params` of each call of that tool."""
        return [m["params"] for m in self.received("tools/call") if m["params"]["name"] == name]

    def was_told_to_stop(self):
        """Of the last call, in the way that its era and transport prescribe."""
        hangs_up = self.http and self.script["version"] == MODERN
        stops = self.received("(hung up)" if hangs_up else "notifications/cancelled")
        return self.received("tools/call")[-1]["id"] in [m["params"]["requestId"] for m in stops]


class Door(Rest):
    def get(self, path):
        return self._ask(path)

    def post(self, path, **body):
        return self._ask(path, json.dumps(body).encode())

    def tools(self):
        return {entry["name"]: entry for entry in self.get("/v1/tools?limit=1000")["tools"]}

    def pins(self):
        return self.get("/v1/pins")["changes"]

    def once(self, call_id, state):
        """The call, once it is in that state."""
        eventually(lambda: self.show(call_id)["state"] == state)
        return self.show(call_id)

    def let_go(self, call_id, **more):
        """Approves a call, and does not wait for it."""
        digest = self.show(call_id)["approval"]["digest"]
        return self.post(f"/v1/calls/{call_id}/approve", digest=digest, **more)


class Node:
    def __init__(self, rig, port=0):
        self._rig = rig
        self.process, self.url = rig.stack.enter_context(rig.gate.serving(port))
        self.agent = self.door("assistant")
        self.admin = self.door("ops")

    def door(self, name):
        return Door(self.url, self._rig.tokens[name])

    def wire(self, version=MODERN, capabilities=None, agent="assistant"):
        return self._rig.opened(HttpWire(self.url, self._rig.tokens[agent], version, capabilities))

    def kill(self):
        self.process.kill()
        self.process.wait()


class Rig:
    def __init__(self, gate, database=None):
        self.gate = gate
        self.stack = ExitStack()
        self.tokens = {}
        self.config = {"listen": "127.0.0.1:0", "sources": {}, "agents": {}, "approvers": {}}
        # Its writes flow, unless a test lowers its level.
        self.agent = self.add_agent("assistant", level="high")
        self.add_approver("ops", admin=True)
        if database:
            key = base64.b64encode(secrets.token_bytes(32)).decode()
            gate.env |= {"DATABASE": database, "MASTER_KEY": key}
            self.config |= {"database": {"env": "DATABASE"}, "master_key": {"env": "MASTER_KEY"}}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stack.close()

    def add_agent(self, name, **settings):
        return self._add("agents", name, {"rate": "off", "hold": "100ms", **settings})

    def add_approver(self, name, **settings):
        return self._add("approvers", name, settings)

    def _add(self, section, name, settings):
        variable = f"{name.upper()}_TOKEN"
        self.gate.env[variable] = self.tokens[name] = secrets.token_hex(24)
        self.config[section][name] = {"token": {"env": variable}, **settings}
        return self.config[section][name]

    def hold_writes(self):
        self.agent["level"] = "safe"

    def server(self, kind=MODERN_HTTP, name="bank", lists=None, mcp=None, **source):
        """Adds a source. Unless `lists` gives other tools, it has `pay` and the read `status`."""
        server = Scripted(self.gate.folder / name, kind, {"tools": lists or [PAY, STATUS]})
        self.stack.callback(server.stop)
        if not lists:
            source["tools"] = {"status": {"effect": "read"}, **source.get("tools", {})}
        self.config["sources"][name] = {"mcp": server.address | (mcp or {}), **source}
        return server

    def write(self):
        (self.gate.folder / "effectgate.yaml").write_text(json.dumps(self.config, indent=2))

    def start(self, offering="bank_pay"):
        """A node, once it offers that tool."""
        self.write()
        node = Node(self)
        eventually(lambda: not offering or offering in node.agent.tools())
        return node

    def start_pair(self, offering="bank_pay"):
        first = self.start(offering)
        return first, self.start(offering) if "database" in self.config else first

    def cli(self, *words, exits=0):
        self.write()
        return self.gate.cli(*words, exits=exits)

    def connect(self, door, capabilities=None):
        node = self.start()
        return node, self.attach(node, door, capabilities)

    def attach(self, node, door, capabilities=None):
        """A client at that kind of door. On stdio it has a gate of its own, on the same data."""
        if door.transport == "http":
            return node.wire(door.version, capabilities)
        command, env = self.stdio_command(node, door.transport)
        wire = self.opened(StdioWire(command, env, self.gate.log_file, door.version, capabilities))
        eventually(lambda: "bank_pay" in wire.tools())
        return wire

    def stdio_command(self, node, transport):
        """The command, and the environment, with which a client starts `effectgate mcp`."""
        if transport == "relay":
            command = [str(self.gate.binary), "mcp", "--url", node.url]
            return command, {"EFFECTGATE_TOKEN": self.tokens["assistant"]}
        return self.gate.command("--agent", "assistant", "mcp", *ANY_PORT), self.gate.env

    def opened(self, wire):
        self.stack.callback(wire.close)
        wire.offered = wire.open()
        return wire
