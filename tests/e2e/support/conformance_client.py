"""The client that the conformance runner starts: an operator who uses the `effectgate` binary.

It sends the MCP server nothing itself. Its arguments are the binary, a folder to work in, and the
server's URL.
"""

import fcntl
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from .gate import Gate
from .process import PATIENCE

# The runner overlooks a client's exit code where it expects a refusal, so the test looks for this.
PLAYED = "played to the end"

# How many scenarios are played at a time. The runner starts them all at once.
LANES = 2

NOT_APPLICABLE = {
    "elicitation-sep1034-client-defaults": "legacy servers are not offered elicitation",
    "auth/client-credentials-jwt": "the gate does not sign client assertions",
    "auth/enterprise-managed-authorization": "the gate holds no user's identity token",
    "auth/dpop": "the gate uses bearer tokens only",
    "auth/dpop-nonce": "the gate uses bearer tokens only",
    "auth/wif-jwt-bearer": "the gate has no JWT bearer grant",
}


class Operator:
    """Someone with a gate whose one source, `up`, is the runner's server."""

    def __init__(self, gate, url, context):
        self.gate = gate
        self.url = url
        self.context = context

    def configure(self, oauth2=None):
        source = {"mcp": {"url": self.url, "transparent": True}}
        if oauth2 is not None:
            # The runner's OAuth 2 servers are on other ports of this machine.
            source |= {"auth": {"oauth2": oauth2}, "allow_private": True}
        config = {
            "listen": "127.0.0.1:0",
            "sources": {"up": source},
            "policy": [{"decision": "allow"}],
        }
        (self.gate.folder / "effectgate.yaml").write_text(json.dumps(config))

    def registered_client(self):
        """The keys of `oauth2` for the client that the runner has registered."""
        self.gate.env["CLIENT_SECRET"] = self.context["client_secret"]
        return {"client_id": self.context["client_id"], "client_secret": {"env": "CLIENT_SECRET"}}

    def tools(self):
        return [tool["name"] for tool in self.gate.cli("tools")["tools"]]

    def advertised_schema(self, name):
        """A tool's schema as the gate's own MCP clients get it."""
        meta = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": meta}}
        with self.started("mcp", stdin=subprocess.PIPE) as server:
            print(json.dumps(request), file=server.stdin, flush=True)
            reply = next(it for it in map(json.loads, server.stdout) if it.get("id") == 1)
            server.communicate()
        return next(it["inputSchema"] for it in reply["result"]["tools"] if it["name"] == name)

    @contextmanager
    def started(self, *words, **options):
        """A verb that is talked to while it runs. It is killed if it takes too long."""
        command, env = self.gate.command(*words), self.gate.env
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True, **options) as it:
            watchdog = threading.Timer(PATIENCE, it.kill)
            watchdog.daemon = True
            watchdog.start()
            yield it

    def call(self, tool, arguments=None, exits=0):
        return self.gate.cli("call", tool, "--args", json.dumps(arguments or {}), exits=exits)

    def log_in(self, *words, exits=0):
        """Runs `secret login`, opens its URL as a browser would, and gives what it printed."""
        streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
        with self.started("secret", "login", "up", *words, **streams) as login:
            screen = ""
            for line in login.stdout:
                screen += line
                if re.fullmatch(r"\s+http://localhost:\d+/\S+\s*", line):
                    visit(line.strip())
        assert login.returncode == exits, screen
        return screen


def visit(url):
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with browser.open(url, timeout=PATIENCE) as page:
        page.read()


def lists_tools(operator):
    operator.configure()
    operator.tools()


def calls(tool, **arguments):
    def play(operator):
        operator.configure()
        operator.call(tool, arguments)

    return play


def uses_every_method(operator):
    operator.configure()
    operator.call("up:test_headers")
    resources = operator.call("up_mcp_resources_list")["result"]["body"]["resources"]
    operator.call("up_mcp_resources_read", {"uri": resources[0]["uri"]})
    prompts = operator.call("up_mcp_prompts_list")["result"]["body"]["prompts"]
    operator.call("up_mcp_prompts_get", {"name": prompts[0]["name"]})


def makes_the_given_calls(operator):
    operator.configure()
    for call in operator.context["toolCalls"]:
        # One has a null that its own schema forbids, which the gate would refuse to send.
        arguments = {name: it for name, it in call["arguments"].items() if it is not None}
        operator.call(f"up:{call['name']}", arguments)


def calls_what_is_offered(operator):
    operator.configure()
    assert operator.tools() == ["up_valid_tool"]
    operator.call("up:valid_tool", {"region": "north"})


def echoes_a_schema(operator):
    operator.configure()
    schema = operator.advertised_schema("json_schema_2020_12_tool")
    operator.call("up:json_schema_echo", {"schema": schema})


def answers_questions(operator):
    operator.configure()
    for tool in ["up:test_mrtr_echo_state", "up:test_mrtr_no_state"]:
        operator.call(tool, exits=(1, 3))
        operator.call("up:test_mrtr_unrelated", {"during": tool})
        listed = operator.gate.cli("calls")["calls"]
        (question,) = (call["id"] for call in listed if call["state"] == "pending")
        operator.gate.cli("respond", question, '{"confirmed": true}')
        follower = operator.gate.cli("show", question)["followed_by"]
        assert operator.gate.cli("wait", follower)["state"] == "succeeded"
    operator.call("up:test_mrtr_no_result_type")


def logs_in(**oauth2):
    def play(operator):
        operator.configure(oauth2)
        operator.log_in()
        operator.call("up:test-tool")

    return play


def logs_in_as_registered(operator):
    logs_in(**operator.registered_client(), issuer=operator.context["issuer"])(operator)


def needs_no_login(operator):
    operator.configure({**operator.registered_client(), "grant": "client_credentials"})
    operator.call("up:test-tool")


def is_refused(words):
    def play(operator):
        operator.configure({})
        screen = operator.log_in(exits=1)
        assert words in screen, screen
        assert operator.gate.cli("secret", "list")["secrets"] == []

    return play


def steps_up(operator):
    operator.configure({})
    operator.log_in()
    refusal = operator.call("up:test-tool", exits=1)["error"]
    assert "--scope" in refusal["message"], refusal
    operator.log_in("--scope", re.search(r'scope "(.+?)"', refusal["message"])[1])
    operator.call("up:test-tool")


def never_has_enough_scope(operator):
    operator.configure({})
    operator.log_in()
    operator.call("up:test-tool", exits=1)


def follows_to_a_new_issuer(operator):
    operator.configure({})
    operator.log_in()
    operator.call("up:test-tool", exits=1)
    operator.log_in()
    operator.call("up:test-tool")


PLAYS = {
    "initialize": lists_tools,
    "request-metadata": lists_tools,
    "json-schema-ref-no-deref": lists_tools,
    "tools_call": calls("up:add_numbers", a=2, b=3),
    "sse-retry": calls("up:test_reconnection"),
    "http-standard-headers": uses_every_method,
    "http-custom-headers": makes_the_given_calls,
    "http-invalid-tool-headers": calls_what_is_offered,
    "json-schema-2020-12-preservation": echoes_a_schema,
    "sep-2322-client-request-state": answers_questions,
    "auth/metadata-default": logs_in(),
    "auth/metadata-var1": logs_in(),
    "auth/metadata-var2": logs_in(),
    "auth/metadata-var3": logs_in(),
    "auth/scope-from-www-authenticate": logs_in(),
    "auth/scope-from-scopes-supported": logs_in(),
    "auth/scope-omitted-when-undefined": logs_in(),
    "auth/token-endpoint-auth-basic": logs_in(),
    "auth/token-endpoint-auth-post": logs_in(),
    "auth/token-endpoint-auth-none": logs_in(),
    "auth/offline-access-scope": logs_in(),
    "auth/offline-access-not-supported": logs_in(),
    "auth/iss-supported": logs_in(),
    "auth/iss-not-advertised": logs_in(),
    # The runner only compares this URL. Nobody fetches it.
    "auth/basic-cimd": logs_in(
        client_metadata_url="https://conformance-test.local/client-metadata.json"
    ),
    "auth/pre-registration": logs_in_as_registered,
    "auth/client-credentials-basic": needs_no_login,
    "auth/scope-step-up": steps_up,
    "auth/scope-retry-limit": never_has_enough_scope,
    "auth/authorization-server-migration": follows_to_a_new_issuer,
    "auth/resource-mismatch": is_refused("the MCP server's metadata is for"),
    "auth/metadata-issuer-mismatch": is_refused("is for the issuer"),
    "auth/iss-supported-missing": is_refused("`iss`"),
    "auth/iss-wrong-issuer": is_refused("`iss`"),
    "auth/iss-unexpected": is_refused("`iss`"),
    "auth/iss-normalized": is_refused("`iss`"),
}


def main(binary, folder, url):
    scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
    if scenario in NOT_APPLICABLE:
        return
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    gate = Gate(Path(binary), Path(tempfile.mkdtemp(dir=folder)))
    with Path(folder, f"lane-{list(PLAYS).index(scenario) % LANES}").open("w") as lane:
        fcntl.flock(lane, fcntl.LOCK_EX)
        PLAYS[scenario](Operator(gate, url, context))
    print(PLAYED)


if __name__ == "__main__":
    main(*sys.argv[1:])
