"""A server that misbehaves is bounded and named, and the other sources go on."""

import json
import re

import pytest

from support.mcp_rig import (
    LEGACY_STDIO,
    LOST,
    MODERN_HTTP,
    MODERN_STDIO,
    PAY,
    STATUS,
    SUCCEEDED,
    outcome,
    tool,
)
from support.process import eventually


def trouble(rig):
    """What `tools` says of the source `bad`, having listed the good one."""
    listing = rig.cli("tools")
    names = {entry["name"] for entry in listing["tools"]}
    assert {"bank_pay", "bank_status"} <= names
    skipped = [entry for entry in listing["skipped"] if entry["method"] == "MCP"]
    assert [entry["source"] for entry in skipped] == ["bad"], listing["skipped"]
    return skipped[0]["reason"], {name for name in names if name.startswith("bad_")}


def logged(rig, pattern):
    """Waits for a line of the log that names the source `bad`, and matches."""
    eventually(lambda: re.search(rf"(?m)^(?=.*\bbad\b).*({pattern})", rig.gate.log()))


def start_with_bad(rig):
    rig.server()
    node = rig.start("bad_pay")
    eventually(lambda: "bank_pay" in node.agent.tools())
    return node


def test_junk_on_stdout_is_skipped_and_logged(rig):
    server = rig.server(LEGACY_STDIO, "bad")
    junk = (
        'Listening!\n\n[1]\n{"a": 1}\n{"jsonrpc": "2.0", "id": "nobody", "result": {}}\n\x1b[2J\n'
    )
    server.on("initialize", write=junk)
    # Each time fewer than the limit, and in all more.
    server.on("tools/call", write="debug\n" * 600)
    node = start_with_bad(rig)
    for amount in range(3):
        assert outcome(node.agent.call("bad_pay", {"amount": amount})) == SUCCEEDED
    logged(rig, "JSON-RPC")
    assert "\x1b[2J" not in rig.gate.log()
    assert len(server.received("(started)")) == 1


def test_a_child_that_writes_only_junk_is_stopped(rig):
    server = rig.server(MODERN_STDIO, "bad", timeout="2m")
    server.on("tools/call pay", write="debug\n" * 5000, stall=None)
    node = start_with_bad(rig)
    assert outcome(node.agent.call("bad_pay", {})) == LOST
    logged(rig, r"1,?000")
    assert outcome(node.agent.call("bank_pay", {})) == SUCCEEDED
    eventually(lambda: node.agent.call("bad_status", {})["state"] == "succeeded")
    assert (len(server.received("(started)")), len(server.deliveries())) == (2, 1)


def test_an_endless_message_is_cut_off(rig, kind):
    server = rig.server(kind, "bad", timeout="2m", max_response_bytes=100_000)
    server.on("tools/call pay", endless_message=None)
    node = start_with_bad(rig)
    call = node.agent.call("bad_pay", {})
    assert call["state"] == "unknown"
    assert re.search("max_response_bytes|100,?000", json.dumps(call["error"]) + rig.gate.log())
    assert outcome(node.agent.call("bank_pay", {})) == SUCCEEDED
    eventually(lambda: node.agent.call("bad_status", {})["state"] == "succeeded")
    assert len(server.deliveries()) == 1


def test_a_flood_on_stderr_blocks_nothing_and_only_its_end_is_logged(rig):
    server = rig.server(MODERN_STDIO, "bad")
    server.on("tools/call pay", stderr="first words" + "." * 500_000 + "last words", vanish=None)
    assert outcome(start_with_bad(rig).agent.call("bad_pay", {})) == LOST
    logged(rig, "last words")
    assert "first words" not in rig.gate.log()
    assert len(rig.gate.log()) < 50_000


@pytest.mark.parametrize(
    ("shape", "most_pages", "limit"),
    [
        ({"count": 0, "size": 1}, 1000, "1,?000|pages"),
        ({"count": 500, "size": 1}, 11, "5,?000|items"),
        ({"count": 1, "size": 2**21}, 9, "16 MiB|bytes"),
    ],
    ids=["pages", "items", "bytes"],
)
def test_an_endless_list_is_ended(rig, shape, most_pages, limit):
    rig.server()
    server = rig.server(MODERN_STDIO, "bad", lists=[PAY], timeout="2m")
    server.on("tools/list", endless_list=shape)
    reason, _ = trouble(rig)
    assert re.search(limit, reason)
    assert (
        max(int(m["params"].get("cursor", 0)) for m in server.received("tools/list")) <= most_pages
    )


@pytest.mark.parametrize("stage", ["handshake", "list"])
def test_a_stalled_server_is_named_at_its_time_out(rig, kind, stage):
    rig.server()
    server = rig.server(kind, "bad", timeout="500ms")
    for method in ["server/discover", "initialize"] if stage == "handshake" else ["tools/list"]:
        server.on(method, stall=None)
    reason, names = trouble(rig)
    assert re.search("time|answer|within", reason)
    assert not names


def test_a_program_that_is_missing_is_named(rig):
    rig.server()
    rig.config["sources"]["bad"] = {"mcp": {"command": ["./no-such-program"]}}
    assert "no-such-program" in trouble(rig)[0]


def test_settings_that_fit_no_tool_withhold_the_whole_source(rig):
    rig.server()
    rig.server(name="bad", tools={"refund": {"always_ask": True}})
    reason, names = trouble(rig)
    assert "refund" in reason
    assert not names
    assert "bad_pay" not in rig.start().agent.tools()


def test_a_malformed_tool_does_not_take_the_others_with_it(rig):
    malformed = [7, {"description": "no name"}, tool("odd", {"type": "object", "properties": 3})]
    rig.server(lists=[*malformed, PAY, STATUS])
    assert outcome(rig.start().agent.call("bank_pay", {})) == SUCCEEDED


def test_dead_and_stalled_servers_hold_up_nobody_and_join_when_they_can(rig):
    rig.server(MODERN_STDIO)
    dead = rig.server(MODERN_HTTP, "dead")
    dead.stop()
    # It is released long before its time-out, so nothing here can have waited for that.
    stalled = rig.server(MODERN_HTTP, "stalled", timeout="10m")
    stalled.on("server/discover", stall=None)
    node = rig.start()
    wire = node.wire()
    wire.listen()
    assert not wire.call("bank_pay").get("isError")
    assert not [name for name in wire.tools() if name.startswith(("dead", "stalled"))]

    stalled.set(released=True)
    eventually(lambda: wire.told("notifications/tools/list_changed"))
    dead.start()
    eventually(lambda: {"stalled_pay", "dead_pay"} <= set(wire.tools()))
