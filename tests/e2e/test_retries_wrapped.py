"""Behind the configuration that `init --from` writes, an agent never gets a stale result."""

import json

import pytest

from support.gate import ANY_PORT
from support.mcp_rig import MODERN_STDIO, Scripted, text, tool
from support.mcp_wire import CALL, LEGACY, StdioWire
from support.process import eventually


class Client:
    """An MCP client whose one server has been wrapped, and its user, who approves everything."""

    def __init__(self, rig, name, command):
        self._gate = gate = rig.gate
        program, *arguments = map(str, command)
        servers = gate.folder / ".mcp.json"
        servers.write_text(
            json.dumps({"mcpServers": {name: {"command": program, "args": arguments}}})
        )
        gate.env |= {"PATH": "/usr/bin:/bin", "HOME": str(gate.folder)}
        snippet = json.loads(gate.run("init", "--from", str(servers)).stdout)
        # On PostgreSQL, the file has to say where that is. Nothing else in it changes.
        with (gate.folder / "effectgate.yaml").open("a") as config:
            for key in rig.config.keys() & {"database", "master_key"}:
                config.write(f"{key}: {json.dumps(rig.config[key])}\n")
        gate.run("activate", "--yes")

        entry = snippet["mcpServers"]["effectgate"]
        started = [entry["command"], *entry["args"], *ANY_PORT]
        self._wire = rig.opened(StdioWire(started, gate.env, gate.log_file, LEGACY, None))
        eventually(lambda: any(offered.startswith(f"{name}_") for offered in self._wire.tools()))

    def use(self, name, **arguments):
        """The text of the result, which must be a success."""
        request = self._wire.send("tools/call", name=name, arguments=arguments)

        def is_answered():
            for call in self._gate.cli("calls", "--state", "pending")["calls"]:
                self._gate.run("approve", call["id"], "--digest", call["approval"]["digest"])
            return any(message.get("id") == request for message in self._wire.heard)

        eventually(is_answered)
        result = self._wire.reply(request)["result"]
        assert result["_meta"].get(CALL, {}).get("state") == "succeeded", result
        return result["content"][0]["text"]


@pytest.mark.parametrize("changed_by", ["a person", "the agent"])
def test_a_file_that_is_read_again_has_its_current_contents(cluster, mcp_tools, changed_by):
    folder = cluster.gate.folder.resolve() / "documents"
    folder.mkdir()
    notes = folder / "notes.txt"
    notes.write_text("old")
    program = mcp_tools / "node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"
    client = Client(cluster, "files", [mcp_tools / "node/bin/node", program, folder])

    assert client.use("files_read_text_file", path=str(notes)) == "old"
    if changed_by == "a person":
        notes.write_text("new")
    else:
        client.use("files_write_file", path=str(notes), content="new")
    assert client.use("files_read_text_file", path=str(notes)) == "new"


@pytest.mark.parametrize(
    "hints", [{"annotations": {"readOnlyHint": True}}, {}], ids=["read-only", "no-hints"]
)
def test_each_snapshot_shows_the_page_as_it_is_and_each_click_is_made(cluster, hints):
    tools = [tool("snapshot", **hints), tool("click")]
    browser = Scripted(cluster.gate.folder / "browser", MODERN_STDIO, {"tools": tools})
    client = Client(cluster, "browser", browser.address["command"])

    def snapshot_of(page):
        browser.on("tools/call snapshot", result={"content": [text(page)]})
        return client.use("browser_snapshot")

    assert snapshot_of("loading") == "loading"
    assert snapshot_of("page 1") == "page 1"
    client.use("browser_click")
    assert snapshot_of("page 2") == "page 2"
    client.use("browser_click")
    made = [message["params"]["name"] for message in browser.received("tools/call")]
    assert made == ["snapshot", "snapshot", "click", "snapshot", "click"]
