"""A gate with the hosted agent `filer`, its host, and a shop that counts its effects."""

import json
import re
import secrets
import signal
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import agent_host
from sample_agent import SCHEMA

from . import postgres
from .certificates import Authority
from .faulty_host import FaultyHandler, FaultyHost, Stall
from .mcp_rig import Node, Rig
from .process import PATIENCE, eventually, free_port, running, wait_for_start
from .sandbox import JSON_BODY, OK
from .upstream import in_background, run_upstream
from .web import exchange

# Each pair of database, way of waiting and transport occurs once.
HOSTS = [
    ("sqlite", "stream", "plain"),
    ("sqlite", "poll", "tls"),
    ("postgres", "stream", "tls"),
    ("postgres", "poll", "plain"),
]
# Only a node that is to die has the short one, so that load cannot cost any other its runs.
SHORT_LEASE, LONG_LEASE = "3s", "60s"
HOST_NAME = "agent.test"
FINAL = ("succeeded", "failed", "cancelled")

READ, REFUND, NOTE, PAYOUT = (
    f"shop_{name}" for name in ["list_orders", "create_refund", "create_note", "create_payout"]
)
LABEL = {"name": "label", "in": "query", "schema": {"type": "string"}}
SHOP = {
    "openapi": "3.0.3",
    "info": {"title": "Shop", "version": "1"},
    "paths": {
        "/orders": {"get": {"operationId": "listOrders", "parameters": [LABEL], **OK}},
        "/refunds": {"post": {"operationId": "createRefund", "requestBody": JSON_BODY, **OK}},
        "/notes": {"post": {"operationId": "createNote", "requestBody": JSON_BODY, **OK}},
        "/payouts": {"post": {"operationId": "createPayout", "requestBody": JSON_BODY, **OK}},
    },
}
# Nothing but the run keeps a refund or a payout from being repeated. A payout waits for a person.
SHOP_TOOLS = {
    "createRefund": {"dedupe": "in_flight"},
    "createPayout": {"dedupe": "in_flight", "level": "high"},
}


def labelled(label):
    return {"body": {"label": label}}


def write(label, tool=REFUND):
    """An entry of the sample agent's `calls`."""
    return {"tool": tool, "arguments": labelled(label)}


def read(label="orders"):
    return {"tool": READ, "arguments": {"label": label}}


def is_closed(document):
    return document.get("error") == "no fenced attempt identity"


class Run:
    """A run as its admin sees it, at the rig's newest node."""

    def __init__(self, rig, run_id):
        self._rig = rig
        self.id = run_id
        self.path = f"/v1/runs/{run_id}"

    def show(self):
        return self._rig.admin.get(self.path)

    def once(self, *states):
        """The run, once it is in one of those states."""
        shown = eventually(lambda: (run := self.show())["state"] in (*states, *FINAL) and run)
        assert shown["state"] in states, (shown, self.moments())
        return shown

    def succeeded(self, attempts=1):
        """Its output."""
        shown = self.once("succeeded")
        assert shown["attempts"] == attempts, self.moments()
        return shown["output"]

    def failed(self, code):
        shown = self.once("failed")
        assert shown["error"]["code"] == code, (shown, self.moments())
        assert shown["error"]["hint"]
        return shown

    def cancel(self, **body):
        return self._rig.admin.post(f"{self.path}/cancel", **body)

    def moments(self, kind=None):
        moments, page = [], {"has_more": True}
        while page["has_more"]:
            page = self._rig.admin.get(f"{self.path}/timeline?after={len(moments)}")
            moments += page["moments"]
        assert [moment["number"] for moment in moments] == list(range(1, len(moments) + 1))
        return [moment for moment in moments if kind in (None, moment["kind"])]

    def payloads(self):
        return [moment["payload"] for moment in self.moments("event")]

    def artifact(self, name):
        """Its bytes, or None."""
        status, body = self._rig.fetch(f"{self.path}/artifacts/{name}")
        return {200: body, 404: None}[status]

    def saved(self):
        """The state in its latest checkpoint."""
        return json.loads(self.artifact("checkpoint") or "{}").get("state")

    def checkpoint(self, puppet, state):
        """Gives the agent that state, and waits until it is stored."""
        puppet.execution.state = state
        eventually(lambda: self.saved() == state)


class Runs(Rig):
    def __init__(self, gate, database=None, waiting="stream", transport="plain"):
        super().__init__(gate, database)
        self.database = database
        self.threads = self.stack.enter_context(ThreadPoolExecutor())
        self.hosts = []
        self._stalls = {}
        self._add_shop()
        self.runtime = {"version": "filer@1.0.0"}
        self.checkpoint_every("500ms")
        self.filer = {"level": "medium", "rate": "off", "hold": "100ms", "runtime": self.runtime}
        self.config["agents"]["filer"] = self.filer
        if transport == "tls":
            self.host = self.use_tls(streams=waiting == "stream")
        else:
            self.host = self.add_host(streams=waiting == "stream")
            self.runtime["endpoint"] = self.host.url

    def checkpoint_every(self, interval):
        self.runtime["checkpoint"] = {"schema": SCHEMA, "interval": interval}

    def add_host(self, tls=None, **options):
        host = FaultyHost(**options)
        server = agent_host.Server(("127.0.0.1", 0), host, tls, FaultyHandler)
        host.url = self.stack.enter_context(in_background(server)).url
        self.stack.callback(host.close)
        self.hosts.append(host)
        return host

    def use_tls(self, **options):
        """Binds the agent to a new host that wants a client certificate. `tls` is the binding's."""
        authority = Authority(self.gate.folder, "agents")
        self.served, client = authority.issue(HOST_NAME), authority.issue("gate.test")
        context = agent_host.mutual_tls(self.served.certificate, self.served.key, authority.file)
        host = self.add_host(context, **options)
        self.tls = {"ca": authority.file, "server_name": HOST_NAME}
        self.tls |= {"certificate": {"file": client.certificate}, "key": {"file": client.key}}
        binding = {"version": "filer@*", "endpoint": host.url, "tls": self.tls}
        self.config["runtimes"] = {"bindings": [binding]}
        return host

    def spawn_host(self, gate_port, *flags, variable="FENCED_MCP_URL"):
        """The example as it is, in a process of its own. Gives that, and its URL."""
        log = self.gate.folder / f"host-{secrets.token_hex(4)}.log"
        command = [sys.executable, "-B", agent_host.__file__, *flags]
        env = {variable: f"http://127.0.0.1:{gate_port}/mcp"}
        process = self.stack.enter_context(running(command, log, env=env))
        self.stack.callback(lambda: print(log.read_text()))
        said = wait_for_start(
            process, log, lambda: re.match(r"listening on (.+)\n", log.read_text())
        )
        return process, said[1]

    def start(self, lease=LONG_LEASE, port=0):
        """A node, which is where agents and the admin go from now on."""
        self.config["lease"] = lease
        self.write()
        # It may start an attempt before it says where it listens.
        port = port or free_port()
        for host in self.hosts:
            host.mcp_url = f"http://127.0.0.1:{port}/mcp"
        self.node = Node(self, port)
        self.admin = self.node.admin
        return self.node

    def stop(self, node=None):
        """Gracefully."""
        process = (node or self.node).process
        process.terminate()
        assert process.wait(PATIENCE) == 0

    def freeze(self, node):
        """Never inside a commit on SQLite, whose one lock would keep every other node out."""
        status = Path(f"/proc/{node.process.pid}/task")

        def is_still():
            return all("\nState:\tT" in file.read_text() for file in status.glob("*/status"))

        def is_frozen():
            node.process.send_signal(signal.SIGSTOP)
            eventually(is_still)
            if self.database or self._can_lock():
                return True
            node.process.send_signal(signal.SIGCONT)
            return False

        eventually(is_frozen)

    def begin(self, *calls, agent="filer", **more):
        """A run of the sample agent or, with no calls, of a puppet."""
        request = {"agent": agent, "goal": "File it", "input": {"calls": calls} if calls else {}}
        shown = self.admin.post("/v1/runs", **request | more)
        assert "id" in shown, shown
        return Run(self, shown["id"])

    def play(self, **more):
        """A run, and the puppet of its first attempt."""
        run = self.begin(**more)
        puppet = self.host.puppet()
        run.once("running")
        return run, puppet

    def resume(self, puppet):
        """Loses that attempt, and gives the puppet of the next."""
        puppet.vanish()
        return self.host.puppet()

    def fetch(self, path):
        return exchange(self.node.url + path, {"Authorization": f"Bearer {self.tokens['ops']}"})

    def effects(self):
        """The label of each write that has reached the shop."""
        return [request.json["label"] for request in self.shop.received if request.body]

    def stall(self, label):
        """The shop keeps its reply to each request with that label."""
        stall = self._stalls[label] = Stall()
        self.stack.callback(stall.release)
        return stall

    def stored(self):
        return postgres.dump(self.database) if self.database else self.gate.stored()

    def _add_shop(self):
        self.shop = self.stack.enter_context(run_upstream())
        self.shop.answer = self._answer
        self.credential = self.gate.env["SHOP_TOKEN"] = secrets.token_hex(24)
        (self.gate.folder / "shop.json").write_text(json.dumps(SHOP))
        source = {"openapi": "shop.json", "url": self.shop.url, "tools": dict(SHOP_TOOLS)}
        self.config["sources"]["shop"] = source | {"auth": {"bearer": {"env": "SHOP_TOKEN"}}}

    def _answer(self, request):
        """Each reply has a number of its own, by which a stored result can be told."""
        label = (request.json if request.body else request.query).get("label")
        number = len(self.shop.received)
        if label in self._stalls:
            self._stalls[label].keep()
        return {"invalid": (422, {}), "silent": None}.get(label, (200, {"number": number}))

    def _can_lock(self):
        [file] = (self.gate.folder / ".effectgate").glob("*.db")
        with closing(sqlite3.connect(file, timeout=0)) as database:
            try:
                database.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError:
                return False
        return True


def soon():
    return (datetime.now(UTC) + timedelta(seconds=1)).isoformat()


def fired(runs, schedule):
    [run] = eventually(lambda: runs.admin.get(f"/v1/runs?schedule={schedule['id']}")["runs"])
    return Run(runs, run["id"])
