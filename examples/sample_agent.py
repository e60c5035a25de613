"""The agent that agent_host.py runs, and its client for the gate's tools.

It makes the calls that its input lists, in order: {"calls": [{"tool": ..., "arguments": ...}]}.
Its state is the results so far, so a resumed execution goes on after the last of those. Its
checkpoint may be older than its last write. It then repeats that, and the gate gives it the stored
result.
"""

import itertools
import json
import threading
import urllib.request
from typing import Any, Protocol

Json = Any

SCHEMA = "example/v1"
CALL_SECONDS = 120
WINDOW_CLOSED = {"error": "no fenced attempt identity"}


class ToolError(Exception):
    """The gate answered with a JSON-RPC error."""


class Tools:
    """An MCP client as plain as the interface's stock one: no session, token or streams."""

    def __init__(self, url: str, protocol: str, identity: dict[str, str]) -> None:
        self._url = url
        self._protocol = protocol
        self._headers = {"Content-Type": "application/json", "Accept": "application/json"}
        self._headers |= identity
        self._ids = itertools.count(1)
        # The identity is a credential, so it goes through no proxy that the environment names.
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def initialize(self) -> Json:
        client = {"name": "example", "version": "1"}
        offer = {"protocolVersion": self._protocol, "capabilities": {}, "clientInfo": client}
        result = self.request("initialize", offer)
        self._post({"method": "notifications/initialized"})
        return result

    def call(self, tool: str, arguments: Json) -> Json:
        """The one JSON document of the result, whether or not that is an error."""
        result = self.request("tools/call", {"name": tool, "arguments": arguments})
        texts = [item["text"] for item in result["content"] if item["type"] == "text"]
        return json.loads("".join(texts))

    def request(self, method: str, params: Json) -> Json:
        reply = json.loads(self._post({"id": next(self._ids), "method": method, "params": params}))
        if "error" in reply:
            raise ToolError(reply["error"])
        return reply["result"]

    def _post(self, message: dict[str, Json]) -> bytes:
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        request = urllib.request.Request(self._url, body, self._headers)
        with self._opener.open(request, timeout=CALL_SECONDS) as reply:
            return bytes(reply.read())


class Task(Protocol):
    """What the host gives its agent."""

    goal: str
    input: Json
    # The next checkpoint. Another thread reads it, so replace it and never change it in place.
    state: Json
    stopped: threading.Event

    def emit(self, kind: str, payload: Json) -> None: ...


def run(task: Task, tools: Tools) -> Json:
    """Gives the execution's output. An exception fails the execution."""
    results = task.state.get("results", [])
    task.emit("agent.started", {"goal": task.goal, "done": len(results)})
    calls = task.input.get("calls", [])[len(results) :]
    if calls:
        tools.initialize()
    for call in calls:
        if task.stopped.is_set():
            break
        result = tools.call(call["tool"], call.get("arguments", {}))
        while result.get("requiresApproval"):
            if task.stopped.wait(0.1):
                return None
            result = tools.call("gate_wait", {"call_id": result["approvalId"]})
        if WINDOW_CLOSED.items() <= result.items():
            raise ToolError("this attempt is over")
        results = [*results, result]
        task.state = {"results": results}
        task.emit("tool.called", {"tool": call["tool"], "done": len(results)})
    # The interface's conformance suite asks for this, to try stopping.
    if task.input.get("blockUntilStopped"):
        task.stopped.wait()
    return {"results": results}
