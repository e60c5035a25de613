"""An MCP client with no SDK, for tests of what is on the wire."""

import itertools
import json
import socket
import subprocess
import threading
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

from .mcp_server import META, MODERN
from .process import PATIENCE, eventually

LEGACY = "2025-11-25"
CALL = "dev.effectgate/call"
TASKS = {"extensions": {f"{META}tasks": {}}}
FORMS = {"elicitation": {"form": {}}}
URLS = {"elicitation": {"url": {}}}


class Wire:
    def __init__(self, version, capabilities):
        self.version = version
        self.capabilities = capabilities or {}
        # Every message from the gate, on any stream.
        self.heard = []
        self._ids = itertools.count(1)

    def open(self):
        """Gives the gate's capabilities."""
        if self.version == MODERN:
            return self.result("server/discover")["capabilities"]
        hello = self.result(
            "initialize",
            protocolVersion=self.version,
            capabilities=self.capabilities,
            clientInfo={"name": "wire", "version": "1"},
        )
        self.put({"method": "notifications/initialized"})
        return hello["capabilities"]

    def send(self, method, meta=None, **params):
        """Gives the request's id."""
        meta = dict(meta or {})
        if self.version == MODERN:
            meta[f"{META}protocolVersion"] = MODERN
            meta[f"{META}clientCapabilities"] = self.capabilities
        request = next(self._ids)
        self.put({"id": request, "method": method, "params": {**params, "_meta": meta}})
        return request

    def reply(self, request):
        return eventually(
            lambda: [m for m in self.heard if m.get("id") == request and "method" not in m]
        )[0]

    def ask(self, method, **params):
        return self.reply(self.send(method, **params))

    def result(self, method, **params):
        reply = self.ask(method, **params)
        assert "result" in reply, reply
        return reply["result"]

    def call(self, name, arguments=None, **params):
        return self.result("tools/call", name=name, arguments=arguments or {}, **params)

    def tools(self):
        return {tool["name"]: tool for tool in self.result("tools/list")["tools"]}

    def task(self, task, status):
        """The task, once it has that status."""
        eventually(lambda: self.result("tasks/get", taskId=task)["status"] == status)
        return self.result("tasks/get", taskId=task)

    def told(self, method):
        """The gate's notifications and requests of that method."""
        return [message for message in self.heard if message.get("method") == method]

    def cancel(self, request):
        self.put({"method": "notifications/cancelled", "params": {"requestId": request}})

    def listen(self):
        if self.version == MODERN:
            self.send("subscriptions/listen", notifications={"toolsListChanged": True})
            eventually(lambda: self.told("notifications/subscriptions/acknowledged"))


class StdioWire(Wire):
    def __init__(self, command, env, log, version, capabilities):
        super().__init__(version, capabilities)
        with log.open("ab") as errors:
            self._process = subprocess.Popen(
                command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors
            )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self._process.stdout:
            self.heard.append(json.loads(line))

    def put(self, message):
        self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self._process.stdin.flush()

    def close(self):
        with self._process:
            self._process.kill()
            self._reader.join(PATIENCE)


class HttpWire(Wire):
    def __init__(self, url, token, version, capabilities):
        super().__init__(version, capabilities)
        self.url = url
        self.session = None
        self._token = token
        self._sockets = {}

    def put(self, message):
        headers = {"Content-Type": "application/json"}
        if self.version == MODERN and "method" in message:
            params = message.get("params", {})
            headers["Mcp-Method"] = message["method"]
            if name := params.get("name") or params.get("uri") or params.get("taskId"):
                headers["Mcp-Name"] = name
        connection = self._begin("POST", json.dumps({"jsonrpc": "2.0", **message}), headers)
        if "method" in message and "id" in message:
            self._sockets[message["id"]] = connection.sock
            self._in_background(connection.getresponse, message["id"])
        else:
            with connection.getresponse() as reply:
                assert reply.status == 202, reply.read()
            connection.close()

    def cancel(self, request):
        if self.version == MODERN:
            self._sockets[request].shutdown(socket.SHUT_RDWR)
        else:
            super().cancel(request)

    def listen(self):
        super().listen()
        if self.version != MODERN:
            connection = self._begin("GET", None, {})
            self._sockets["GET"] = connection.sock
            reply = connection.getresponse()
            assert reply.status == 200, reply.read()
            self._in_background(lambda: reply, None)

    def close(self):
        for connection in self._sockets.values():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()

    def _begin(self, method, body, headers):
        headers |= {
            "Authorization": f"Bearer {self._token}",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": self.version,
            **({"Mcp-Session-Id": self.session} if self.session else {}),
        }
        connection = HTTPConnection(urlsplit(self.url).netloc, timeout=PATIENCE)
        connection.request(method, "/mcp", body, headers)
        return connection

    def _in_background(self, get_reply, request):
        threading.Thread(target=self._read, args=[get_reply, request], daemon=True).start()

    def _read(self, get_reply, request):
        with suppress(OSError, HTTPException), get_reply() as reply:
            self.session = reply.headers["Mcp-Session-Id"] or self.session
            media = reply.headers.get_content_type()
            if media == "application/json":
                self.heard.append({"id": request, **json.load(reply)})
            elif media != "text/event-stream":
                self.heard.append({"id": request, "status": reply.status, "text": reply.read()})
            for line in reply:
                if line.startswith(b"data:") and line[5:].strip():
                    self.heard.append(json.loads(line[5:]))
