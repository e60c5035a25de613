"""A model that says what its test tells it to, in the wire format of each of three vendors.

The test plays the model, one turn at a time, while a real client runs:

    ran = model.shell("ls")    # the client's shell tool runs it, and sends the output back
    model.finish()
"""

import json
import queue
import re
import secrets
import shlex
import ssl
import time
from http.server import ThreadingHTTPServer
from typing import NamedTuple

from .network import PUBLIC_ADDRESS
from .process import PATIENCE
from .upstream import Handler, in_background

LAST_WORDS = "That is all."


class Ran(NamedTuple):
    code: int
    output: str


class Anthropic:
    hosts = ("api.anthropic.com", "platform.claude.com")
    shell_tool = "Bash"

    def asks_model(self, request):
        return request.route == "POST /v1/messages"

    def shell(self, command):
        return {"name": self.shell_tool, "input": {"command": command}}

    def mcp(self, request, tool, arguments):
        return {"name": _offered(request, tool), "input": arguments}

    def call(self, call_id, call):
        block = {"type": "tool_use", "id": call_id, "name": call["name"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call["input"])}
        return self._message(call_id, block, delta, "tool_use")

    def say(self, text):
        delta = {"type": "text_delta", "text": text}
        return self._message("text", {"type": "text", "text": ""}, delta, "end_turn")

    def output(self, call_id, body):
        contents = (message["content"] for message in body["messages"])
        blocks = (block for blocks in contents if isinstance(blocks, list) for block in blocks)
        return next(_text(b["content"]) for b in blocks if b.get("tool_use_id") == call_id)

    def _message(self, name, block, delta, stop_reason):
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{name}", "type": "message", "role": "assistant", "usage": usage}
        return [
            {"type": "message_start", "message": {**message, "model": "scripted", "content": []}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage},
            {"type": "message_stop"},
        ]


class OpenAi:
    """Codex gives its default model one tool, which runs JavaScript that calls the others."""

    hosts = ("api.openai.com", "chatgpt.com", "auth.openai.com")
    shell_tool = "exec_command"

    def asks_model(self, request):
        return request.route in ("POST /v1/responses", "POST /backend-api/codex/responses")

    def shell(self, command):
        # A login shell would take its PATH from /etc/profile.
        arguments = json.dumps({"cmd": command, "login": False, "yield_time_ms": 30_000})
        return f"text((await tools.{self.shell_tool}({arguments})).output)"

    def mcp(self, request, tool, arguments):
        return (
            f"const tool = ALL_TOOLS.find((tool) => tool.name.endsWith('__{tool}'));"
            f"text(await tools[tool.name]({json.dumps(arguments)}))"
        )

    def call(self, call_id, script):
        call = {"type": "custom_tool_call", "call_id": call_id, "name": "exec", "input": script}
        return self._response(call)

    def say(self, text):
        content = [{"type": "output_text", "text": text}]
        return self._response({"type": "message", "role": "assistant", "content": content})

    def output(self, call_id, body):
        items = (item for item in body["input"] if item.get("call_id") == call_id)
        return next(_text(item["output"]) for item in items if "output" in item)

    def _response(self, item):
        return [
            {"type": "response.created", "response": {"id": "resp_1"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "resp_1"}},
        ]


class Google:
    hosts = (
        "generativelanguage.googleapis.com",
        "cloudcode-pa.googleapis.com",
        "oauth2.googleapis.com",
    )
    shell_tool = "run_shell_command"

    def asks_model(self, request):
        return request.route.endswith(":streamGenerateContent")

    def shell(self, command):
        return {"name": self.shell_tool, "args": {"command": command}}

    def mcp(self, request, tool, arguments):
        return {"name": _offered(request, tool), "args": arguments}

    def call(self, call_id, call):
        return self._candidate({"functionCall": {"id": call_id, **call}})

    def say(self, text):
        return self._candidate({"text": text})

    def output(self, call_id, body):
        parts = (part for content in body["contents"] for part in content["parts"])
        results = (part["functionResponse"] for part in parts if "functionResponse" in part)
        response = next(result["response"] for result in results if call_id in result["id"])
        return "\n".join(map(_text, response.values()))

    def _candidate(self, part):
        content = {"role": "model", "parts": [part]}
        return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


class CodeAssist(Google):
    """With a Google account, Gemini CLI speaks the format of `Google` inside an envelope."""

    def output(self, call_id, body):
        return super().output(call_id, body["request"])

    def _candidate(self, part):
        return [{"response": event} for event in super()._candidate(part)]


def _offered(request, tool):
    """The name under which the client offers an MCP server's tool."""
    name = re.search(rf"mcp_\w+_{tool}\b", request.body.decode())
    assert name, f"the client does not offer {tool}"
    return name[0]


def _text(content):
    if isinstance(content, list):
        return "\n".join(block.get("text") or json.dumps(block) for block in content)
    return content if isinstance(content, str) else json.dumps(content)


class EventHandler(Handler):
    def _send_events(self, events):
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


class Model(ThreadingHTTPServer):
    """It answers at the vendor's own host names, over TLS, in a private network."""

    def __init__(self, wire, identity, routes):
        super().__init__((PUBLIC_ADDRESS, 443), EventHandler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(identity.certificate, identity.key)
        self.socket = context.wrap_socket(
            self.socket, server_side=True, do_handshake_on_connect=False
        )
        self.wire = wire
        # The JSON for each other route that the vendor has.
        self._routes = routes
        self.received = []
        # The client's process, so that a wait for its next request ends when it does.
        self.client = None
        self._requests = queue.Queue()
        self._replies = queue.Queue()
        self._waiting = None
        self._call_id = None

    def start_shell(self, command):
        """Has the client run a command. `hear` waits for the output."""
        self._start(self.wire.shell(command))

    def start_mcp(self, tool, arguments):
        """Has the client call a tool of its MCP server. `hear` waits for the result."""
        if isinstance(self.wire, Anthropic):
            # Claude Code offers such a tool only after a search, which waits for the server.
            self._start({"name": "ToolSearch", "input": {"query": tool}})
            self.hear()
        self._start(self.wire.mcp(self.request(), tool, arguments))

    def hear(self):
        """What the client tells the model of the last call."""
        heard = self.wire.output(self._call_id, self.request().json)
        # Shown only when the test has failed.
        print(f"client: {heard}\n")
        return heard

    def mcp(self, tool, arguments):
        self.start_mcp(tool, arguments)
        return self.hear()

    def shell(self, command):
        """Has the client run a command to its end.

        Only a shell that ran the command can put a number in the last line. So a client's own
        refusal is never taken for a failure of the command.
        """
        self.start_shell("sh -c " + shlex.quote(f"({command}) 2>&1; echo exit-code=$?"))
        heard = self.hear()
        code = re.search(r"exit-code=(\d+)", heard)
        assert code, f"the client did not run {command}:\n{heard}"
        return Ran(int(code[1]), heard)

    def finish(self):
        self._reply(self.wire.say(LAST_WORDS))

    def request(self):
        """The request that the client now waits on."""
        deadline = time.monotonic() + PATIENCE
        while not self._waiting:
            assert self.client.poll() is None, "the client ended without asking the model"
            assert time.monotonic() < deadline, "the client did not ask the model"
            try:
                self._waiting = self._requests.get(timeout=0.1)
            except queue.Empty:
                continue
        return self._waiting

    def heard(self, text):
        """Whether anything that the client sent has this text."""
        return any(request.mentions(text) for request in self.received)

    def _start(self, call):
        print(f"model: {call}")
        self._call_id = f"toolu_{secrets.token_hex(8)}"
        self._reply(self.wire.call(self._call_id, call))

    def _reply(self, events):
        self.request()
        self._waiting = None
        self._replies.put(events)

    def answer(self, request):
        if request.headers["Upgrade"]:
            # Codex tries a WebSocket first, and takes this as the sign to use plain HTTP.
            return 426, {}
        if request.route in self._routes:
            return 200, self._routes[request.route]
        if not self.wire.asks_model(request):
            return 404, {}
        # Clients also ask for small things on the side, such as a title, and offer no tools then.
        if self.wire.shell_tool not in request.body.decode():
            return 200, iter(self.wire.say("Nothing."))
        self._requests.put(request)
        try:
            return 200, iter(self._replies.get(timeout=2 * PATIENCE))
        except queue.Empty:
            return None


def run_model(wire, authority, routes):
    return in_background(Model(wire, authority.issue(*wire.hosts), routes))
