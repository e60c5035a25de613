"""The official MCP clients complete a held call, and an official server works behind the gate."""

import json
from pathlib import Path

import pytest

from support.agent import over_http, over_stdio
from support.mcp_rig import HELD, MODERN_STDIO, SUCCEEDED, outcome, schema, text, tool
from support.mcp_server import MODERN
from support.mcp_wire import CALL, LEGACY
from support.process import PATIENCE, eventually, running

DRIVER = Path(__file__).parent / "support" / "mcp_client.mjs"
PAID = {"content": [text('{"receipt": 1}')], "structuredContent": {"receipt": 1}}


@pytest.fixture
def server(rig):
    """A held write with an output schema, to which an SDK would hold the pending reply."""
    rig.hold_writes()
    pay = tool("pay", schema(amount="integer"), outputSchema=schema(receipt="integer"))
    server = rig.server(MODERN_STDIO, lists=[pay])
    server.on("tools/call", result=PAID)
    return server


@pytest.mark.anyio
@pytest.mark.parametrize("connect", [over_stdio, over_http], ids=["stdio", "http"])
@pytest.mark.parametrize(("mode", "version"), [("auto", MODERN), ("legacy", LEGACY)])
async def test_the_python_client_completes_a_held_call(rig, server, connect, mode, version):
    rig.gate.agent_token = rig.tokens["assistant"]
    node = rig.start()
    async with connect(rig.gate, mode) as agent:
        assert agent.client.protocol_version == version
        assert "bank_pay" in await agent.tool_names()
        held = await agent.use("bank_pay", {"amount": 7})
        assert (held.is_error, outcome(held.call)) == (True, HELD)
        assert server.deliveries() == []

        node.admin.approve(held.call["id"])
        done = await agent.client.call_tool("gate_wait", {"call_id": held.call["id"]})
        assert (done.is_error, done.structured_content) == (False, {"receipt": 1})
    assert len(server.deliveries()) == 1


@pytest.mark.parametrize("transport", ["stdio", "http", "relay"])
@pytest.mark.parametrize(
    ("client", "version"),
    [
        ({"sdk": "sdk"}, None),
        ({"sdk": "client", "mode": "legacy"}, LEGACY),
        ({"sdk": "client", "mode": "auto"}, MODERN),
        ({"sdk": "client", "mode": "auto", "tasks": True}, MODERN),
    ],
    ids=["v1", "v2-legacy", "v2-modern", "v2-tasks"],
)
def test_a_typescript_client_completes_a_held_call(
    rig, server, mcp_tools, transport, client, version
):
    node = rig.start()
    job = {"packages": str(mcp_tools), "call": {"name": "bank_pay", "arguments": {"amount": 7}}}
    if transport == "http":
        job |= {"url": f"{node.url}/mcp", "token": rig.tokens["assistant"]}
    else:
        job["command"], job["env"] = rig.stdio_command(node, transport)
    log = rig.gate.folder / "client.log"

    def printed():
        lines = log.read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith('{"')]

    command = [mcp_tools / "node/bin/node", DRIVER, json.dumps(job | client)]
    with running(command, log, env={}) as process:
        eventually(lambda: printed() or process.poll() is not None)
        assert printed(), log.read_text()
        held = printed()[0]
        assert held.get("version") == version
        assert node.admin.pending() == {held["held"]}
        assert server.deliveries() == []
        node.admin.approve(held["held"])
        assert process.wait(PATIENCE) == 0, log.read_text()

    result = printed()[1]
    assert {key: result[key] for key in PAID} == PAID
    assert not result.get("isError")
    assert len(server.deliveries()) == 1


def test_server_filesystem_makes_a_held_write_once(rig, mcp_tools):
    folder = rig.gate.folder.resolve() / "documents"
    folder.mkdir()
    ledger = folder / "ledger.txt"
    ledger.write_text("END\n")
    program = mcp_tools / "node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"
    command = [str(part) for part in (mcp_tools / "node/bin/node", program, folder)]
    rig.config["sources"]["files"] = {"mcp": {"command": command, "trusted": True}}
    rig.hold_writes()
    node = rig.start("files_edit_file")
    wire = node.wire()
    assert len([name for name in wire.tools() if name.startswith("files_")]) == 14
    assert wire.call("files_read_text_file", {"path": str(ledger)})["content"] == [text("END\n")]
    missing = node.agent.call("files_read_text_file", {"path": str(folder / "missing.txt")})
    assert missing["state"] == "failed"

    # Each delivery of this edit would add a line.
    edit = {"path": str(ledger), "edits": [{"oldText": "END", "newText": "paid\nEND"}]}
    held = wire.call("files_edit_file", edit)["_meta"][CALL]
    assert (outcome(held), ledger.read_text()) == (HELD, "END\n")
    node.kill()

    node = rig.start("files_edit_file")
    assert outcome(node.admin.approve(held["id"])) == SUCCEEDED
    again = node.wire(LEGACY).call("files_edit_file", edit)["_meta"][CALL]
    assert (again["id"], again["replayed"]) == (held["id"], True)
    assert ledger.read_text() == "paid\nEND\n"
    assert node.admin.pins() == []
