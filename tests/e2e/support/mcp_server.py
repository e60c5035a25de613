"""An MCP server that does what FOLDER/script.json says, and logs to FOLDER/log.jsonl.

Run with FOLDER as its argument, it serves stdio; mcp_http.py serves it over HTTP. It uses no SDK,
so that it can break the protocol. The script is read for each message, and has:

    version     the one revision that it speaks
    tools, resources, resourceTemplates, prompts     what it lists
    page        how many of those a page has
    notices     a number: each change of it sends a change notice
    on          steps to take in place of the usual answer, by "METHOD NAME", "METHOD CURSOR"
                or "METHOD"

A step is `[NAME, ARGUMENT]`, for the method `do_NAME` of `Exchange`. If no step ends the exchange,
the usual answer follows.
"""

import json
import os
import sys
import threading
import time

MODERN = "2026-07-28"
META = "io.modelcontextprotocol/"
LISTS = {
    "tools/list": "tools",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "prompts/list": "prompts",
}
INFO = {"name": "scripted", "version": "1"}
# Tells children apart, which may have the same process id in namespaces of their own.
CHILD = os.urandom(8).hex()
CHANGED = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}


class Server:
    def __init__(self, folder):
        self.folder = folder
        self.stopped = threading.Event()
        self.added = []
        self.cancelled = set()

    def script(self):
        with open(f"{self.folder}/script.json") as file:
            return json.load(file)

    def log(self, entry):
        if entry.get("method") == "notifications/cancelled":
            self.cancelled.add(entry["params"]["requestId"])
        line = json.dumps({**entry, "child": CHILD, "at": time.monotonic()}) + "\n"
        # One write, since several children share the file.
        with open(f"{self.folder}/log.jsonl", "ab", buffering=0) as file:
            file.write(line.encode())

    def wait(self, peer, condition):
        """Says whether the condition came to hold while the peer was there."""
        while not condition():
            if self.stopped.wait(0.02) or peer.gone():
                return False
        return True

    def notices(self):
        return self.script().get("notices", 0) + len(self.added)

    def announce_changes(self, peer, notice):
        # From 0, so that a listener who comes late still hears of a change.
        told = 0
        while self.wait(peer, lambda told=told: self.notices() != told):
            told = self.notices()
            peer.send(notice)


class Exchange:
    """One request. A step that gives true has ended it."""

    def __init__(self, server, peer, message):
        self.server = server
        self.peer = peer
        self.id = message["id"]
        self.method = message["method"]
        self.params = message.get("params") or {}
        self.arguments = self.params.get("arguments") or {}
        self.script = server.script()
        self.modern = self.script["version"] == MODERN

    def run(self):
        on = self.script.get("on", {})
        name = self.params.get("name") or self.params.get("uri") or self.params.get("cursor")
        steps = on.get(f"{self.method} {name}", on.get(self.method, []))
        if not any(getattr(self, f"do_{step}")(argument) for step, argument in steps):
            self.answer()

    def answer(self):
        offered = {"tools": {"listChanged": True}}
        if self.script.get("resources"):
            offered["resources"] = {}
        if self.script.get("prompts"):
            offered |= {"prompts": {}, "completions": {}}
        match self.method, self.modern:
            case "server/discover", True:
                self.do_result({"supportedVersions": [MODERN], "capabilities": offered})
            case "initialize", False:
                version = self.script["version"]
                self.do_result(
                    {"protocolVersion": version, "capabilities": offered, "serverInfo": INFO}
                )
            case "ping", False:
                self.do_result({})
            case "subscriptions/listen", True:
                self.listen()
            case method, _ if method in LISTS:
                self.list_page(LISTS[method])
            case "tools/call", _:
                self.do_say(json.dumps(self.echo()))
            case "resources/read", _:
                uri = self.params["uri"]
                text = f"{uri} at {os.path.basename(self.server.folder)}"
                self.do_result({"contents": [{"uri": uri, "mimeType": "text/plain", "text": text}]})
            case "prompts/get", _:
                content = {"type": "text", "text": json.dumps(self.echo())}
                self.do_result({"messages": [{"role": "user", "content": content}]})
            case "completion/complete", _:
                self.do_result({"completion": {"values": [self.params["argument"]["value"] + "s"]}})
            case _:
                self.do_error({"code": -32601, "message": "no such method"})

    def echo(self):
        answers = self.params.get("inputResponses")
        return {"arguments": self.arguments, **({"answers": answers} if answers else {})}

    def listen(self):
        tag = {"_meta": {f"{META}subscriptionId": self.id}}
        honoured = {"notifications": {"toolsListChanged": True}, **tag}
        self.do_notify(["notifications/subscriptions/acknowledged", honoured])
        self.server.announce_changes(self.peer, {**CHANGED, "params": tag})

    def list_page(self, key):
        items = self.script.get(key, []) + (self.server.added if key == "tools" else [])
        start = int(self.params.get("cursor", 0))
        end = start + self.script.get("page", len(items))
        more = {"nextCursor": str(end)} if end < len(items) else {}
        self.do_result({key: items[start:end], **more})

    def do_result(self, result):
        if self.modern:
            cached = self.method in (*LISTS, "server/discover", "resources/read")
            hints = {"ttlMs": 0, "cacheScope": "private"} if cached else {}
            result = {"resultType": "complete", **hints, **result}
        self.peer.send({"jsonrpc": "2.0", "id": self.id, "result": result})
        return True

    def do_error(self, error):
        self.peer.send({"jsonrpc": "2.0", "id": self.id, "error": error})
        return True

    def do_say(self, text):
        return self.do_result({"content": [{"type": "text", "text": text}]})

    def do_greet(self, argument):
        return self.do_say(f"Hello, {self.arguments[argument]}!")

    def do_ask(self, rounds):
        """Asks for each round's inputs in turn, until the last has been answered."""
        turn = int(self.params.get("requestState", "round 0").removeprefix("round "))
        if set(rounds[turn]) <= set(self.params.get("inputResponses") or {}):
            turn += 1
        if turn == len(rounds):
            return False
        asked = {"inputRequests": rounds[turn], "requestState": f"round {turn}"}
        return self.do_result({"resultType": "input_required", **asked})

    def do_notify(self, notice):
        self.peer.send({"jsonrpc": "2.0", "method": notice[0], "params": notice[1]})

    def do_progress(self, progress, **more):
        if (token := self.params.get("_meta", {}).get("progressToken")) is not None:
            report = {"progressToken": token, "progress": progress, "total": 100, **more}
            self.do_notify(["notifications/progress", report])

    def do_report(self, message):
        self.do_progress(1, message=message)

    def do_request(self, method):
        self.peer.send({"jsonrpc": "2.0", "id": method, "method": method, "params": {}})

    def do_sleep(self, seconds):
        """For that long, or for as long as the argument of that name says."""
        time.sleep(self.arguments.get(seconds, 0) if isinstance(seconds, str) else seconds)

    def do_stall(self, _):
        """Until the test releases it, or the client leaves."""
        if self.server.wait(self.peer, lambda: self.server.script().get("released")):
            return False
        self.server.log({"method": "(hung up)", "params": {"requestId": self.id}})
        return True

    def do_await_cancellation(self, _):
        self.server.wait(self.peer, lambda: self.id in self.server.cancelled)

    def do_add_tool(self, _):
        name = f"added_{len(self.server.added)}"
        tool = {"name": name, "description": "A new tool", "inputSchema": {"type": "object"}}
        self.server.added.append(tool)

    def do_endless_list(self, shape):
        """A page with a new cursor, and `count` new tools with descriptions of `size` bytes."""
        page = int(self.params.get("cursor", 0)) + 1
        tool = {"description": "x" * shape["size"], "inputSchema": {"type": "object"}}
        tools = [{"name": f"t{page}_{n}", **tool} for n in range(shape["count"])]
        return self.do_result({"tools": tools, "nextCursor": str(page)})

    def do_endless_message(self, _):
        self.peer.write(b'{"jsonrpc": "2.0", "result": {"text": "')
        while not self.server.stopped.is_set():
            self.peer.write(b"x" * 65536)
        return True

    def do_write(self, text):
        self.peer.write(text.encode())

    def do_stderr(self, text):
        print(text, file=sys.stderr, flush=True)

    def do_vanish(self, _):
        """A child exits, and an HTTP server hangs up."""
        self.peer.vanish()
        return True

    def do_status(self, status):
        self.peer.begin(status, "text/plain")
        return True

    def do_cut(self, _):
        """Ends the stream after an event id. The answer is kept for a GET that names the id."""
        self.peer.cut()


class Stdio:
    def __init__(self):
        self.lock = threading.Lock()

    def send(self, message):
        self.write(json.dumps(message).encode() + b"\n")

    def write(self, data):
        with self.lock:
            try:
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()
            except BrokenPipeError:
                self.vanish()

    def gone(self):
        return False

    def vanish(self):
        os._exit(1)


def serve_stdio(server):
    peer = Stdio()
    server.log({"method": "(started)", "env": dict(os.environ), "cwd": os.getcwd()})
    for line in sys.stdin.buffer:
        message = json.loads(line)
        server.log(message)
        if message.get("method") == "notifications/initialized":
            threading.Thread(target=server.announce_changes, args=[peer, CHANGED]).start()
        elif "method" in message and "id" in message:
            threading.Thread(target=Exchange(server, peer, message).run).start()
    os._exit(0)


if __name__ == "__main__":
    serve_stdio(Server(sys.argv[1]))
