"""The resources and prompts of a server that is not trusted wait for a person, as its tools do."""

import json

import anyio
import pytest
from mcp import MCPError

from support.agent import over_http, over_stdio
from support.gate import ANY_PORT
from support.mcp_rig import HELD, MODERN_STDIO, PAY, Scripted, outcome, tool
from support.mcp_server import MODERN
from support.mcp_wire import CALL, LEGACY, StdioWire
from support.process import eventually

TERMS = "money://terms"
STOCK = {
    "resources": [{"uri": TERMS, "name": "terms"}],
    "resourceTemplates": [{"uriTemplate": "money://accounts/{id}", "name": "account"}],
    "prompts": [{"name": "brief", "arguments": [{"name": "topic"}]}],
}
REQUESTS = {
    "resource": ("resources/read", {"uri": TERMS}),
    "template": ("resources/read", {"uri": "money://accounts/7"}),
    "prompt": ("prompts/get", {"name": "bank_brief", "arguments": {"topic": "fees"}}),
}
COMPLETION = {
    "ref": {"type": "ref/prompt", "name": "bank_brief"},
    "argument": {"name": "topic", "value": "fee"},
}
WITH_INPUT = ("resources/read", "prompts/get", "completion/complete")
RULE = {"tools": ["bank_mcp_*"], "when": "tool.effect == 'read'", "decision": "allow"}


def stocked(rig, **source):
    rig.hold_writes()
    server = rig.server(MODERN_STDIO, **source)
    server.set(**STOCK)
    return server


def held(answer):
    """The id of the call that a request waits as."""
    assert "PENDING APPROVAL" in answer.get("error", {}).get("message", ""), answer
    call = answer["error"]["data"][CALL]
    assert outcome(call) == HELD
    return call["id"]


@pytest.mark.parametrize(
    ("what", "version"), [("resource", LEGACY), ("template", MODERN), ("prompt", MODERN)]
)
def test_it_is_held_and_a_repeat_collects_its_result_once(cluster, what, version):
    server = stocked(cluster)
    method, params = REQUESTS[what]
    node = cluster.start()
    wire = node.wire(version)
    call = held(wire.ask(method, **params))
    assert held(wire.ask(method, **params)) == call
    [shown] = node.admin.get("/v1/inbox")["calls"]
    assert (shown["id"], shown["arguments"].keys()) == (call, params.keys())
    assert server.received(*WITH_INPUT) == []

    assert node.admin.approve(call)["state"] == "succeeded"
    assert wire.result(method, **params).keys() & {"contents", "messages"}
    assert len(server.received(*WITH_INPUT)) == 1

    again = held(wire.ask(method, **params))
    assert again != call
    node.admin.post(f"/v1/calls/{again}/reject", reason="not now")
    assert "REJECTED" in wire.ask(method, **params)["error"]["message"]
    assert len(server.received(*WITH_INPUT)) == 1
    entries = node.admin.get("/v1/audit")["entries"]
    assert "approved" in [entry["action"] for entry in entries if entry.get("call") == call]


@pytest.mark.anyio
@pytest.mark.parametrize(("connect", "mode"), [(over_stdio, "legacy"), (over_http, "auto")])
async def test_the_python_client_gets_a_resource_that_is_approved_as_it_waits(rig, connect, mode):
    server = stocked(rig)
    rig.agent["hold"] = "3s"
    rig.gate.agent_token = rig.tokens["assistant"]
    node = rig.start()

    def approve():
        [call] = eventually(lambda: node.admin.get("/v1/inbox")["calls"])
        assert server.received(*WITH_INPUT) == []
        node.admin.let_go(call["id"])

    async with connect(rig.gate, mode) as agent:
        async with anyio.create_task_group() as group:
            group.start_soon(anyio.to_thread.run_sync, approve)
            read = await agent.client.read_resource(TERMS)
        assert read.contents[0].text == f"{TERMS} at bank"

        with pytest.raises(MCPError, match="PENDING APPROVAL") as pending:
            await agent.client.get_prompt("bank_brief", {"topic": "fees"})
        node.admin.approve(pending.value.data[CALL]["id"])
        assert (await agent.client.get_prompt("bank_brief", {"topic": "fees"})).messages
    assert len(server.received(*WITH_INPUT)) == 2


def test_lists_flow_and_a_completion_sends_nothing_and_asks_nobody(rig):
    server = stocked(rig)
    node = rig.start()
    wire = node.wire()
    assert wire.result("resources/list")["resources"] == STOCK["resources"]
    assert len(wire.result("resources/templates/list")["resourceTemplates"]) == 1
    assert len(wire.result("prompts/list")["prompts"]) == 1
    assert wire.result("completion/complete", **COMPLETION)["completion"]["values"] == []
    assert node.admin.get("/v1/inbox")["calls"] == []

    for name, arguments in [
        ("resources_read", {"uri": TERMS}),
        ("completion_complete", COMPLETION),
    ]:
        assert outcome(node.agent.call(f"bank_mcp_{name}", arguments)) == HELD
    assert server.received(*WITH_INPUT) == []


@pytest.mark.parametrize("allowed_by", ["trust", "a rule"])
def test_one_setting_lets_them_flow(rig, allowed_by):
    # A server cannot bring a tool under the rule by the name or the hints that it gives it.
    lookalike = tool("mcp_wipe", annotations={"readOnlyHint": allowed_by == "a rule"})
    server = stocked(rig, lists=[PAY, lookalike], mcp={"trusted": allowed_by == "trust"})
    rig.config["policy"] = [RULE] if allowed_by == "a rule" else []
    node = rig.start()
    wire = node.wire()
    for method, params in [*REQUESTS.values(), REQUESTS["resource"]]:
        wire.result(method, **params)
    assert wire.result("completion/complete", **COMPLETION)["completion"]["values"] == ["fees"]
    assert len(server.received(*WITH_INPUT)) == 5
    assert outcome(node.agent.call("bank_mcp_wipe", {})) == HELD


def test_they_wait_behind_what_init_writes(rig):
    gate = rig.gate
    server = Scripted(gate.folder / "bank", MODERN_STDIO, {"tools": [PAY], **STOCK})
    program, *arguments = server.address["command"]
    servers = gate.folder / ".mcp.json"
    servers.write_text(
        json.dumps({"mcpServers": {"bank": {"command": program, "args": arguments}}})
    )
    gate.env |= {"PATH": "/usr/bin:/bin", "HOME": str(gate.folder)}
    gate.run("init", "--from", str(servers))
    wire = rig.opened(
        StdioWire(gate.command("mcp", *ANY_PORT), gate.env, gate.log_file, LEGACY, None)
    )
    eventually(lambda: "bank_pay" in wire.tools())

    request = wire.send("resources/read", uri=TERMS)
    [call] = eventually(lambda: gate.cli("calls", "--state", "pending")["calls"])
    assert server.received(*WITH_INPUT) == []
    gate.run("approve", call["id"], "--digest", call["approval"]["digest"])
    assert wire.reply(request)["result"]["contents"][0]["uri"] == TERMS
    assert len(server.received(*WITH_INPUT)) == 1
