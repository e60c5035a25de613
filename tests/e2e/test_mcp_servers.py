"""Calls to upstream MCP servers: what is sent, and what the gate says came of it."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import pytest

from support.mcp_rig import (
    FAILED,
    HELD,
    LEGACY_HTTP,
    LEGACY_STDIO,
    LOST,
    MODERN_HTTP,
    MODERN_STDIO,
    NOT_SENT,
    PAY,
    SUCCEEDED,
    Kind,
    outcome,
    schema,
    text,
    tool,
)
from support.mcp_server import META, MODERN
from support.mcp_wire import CALL, LEGACY
from support.process import eventually

CALL_ID = "dev.effectgate/call_id"
SECRET = "s3cret-of-the-server-4711"


def works_again(node):
    return eventually(lambda: node.agent.call("bank_status", {}).get("state") == "succeeded")


def test_a_held_write_is_sent_once_with_its_id(rig, kind):
    server = rig.server(kind)
    rig.hold_writes()
    node = rig.start()
    assert outcome(node.agent.call("bank_status", {})) == SUCCEEDED
    held = node.agent.call("bank_pay", {"amount": 7})
    assert outcome(held) == HELD
    assert server.deliveries() == []

    done = node.admin.approve(held["id"])
    assert (outcome(done), done["result"]["kind"]) == (SUCCEEDED, "mcp")
    again = node.agent.call("bank_pay", {"amount": 7})
    assert (again["id"], again["replayed"]) == (held["id"], True)
    [sent] = server.deliveries()
    assert (sent["arguments"], sent["_meta"][CALL_ID]) == ({"amount": 7}, held["id"])

    if kind.version == MODERN:
        declared = sent["_meta"][f"{META}clientCapabilities"]
        assert "elicitation" in declared
        assert server.received("initialize") == []
    else:
        declared = server.received("initialize")[0]["params"]["capabilities"]
        assert "elicitation" not in declared
    assert not {"sampling", "roots"} & set(declared)


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_oldest_revision_is_spoken(rig, transport):
    server = rig.server(Kind("2025-06-18", transport))
    assert outcome(rig.start().agent.call("bank_pay", {})) == SUCCEEDED
    if transport == "http":
        assert server.received("tools/call")[0]["headers"]["mcp-protocol-version"] == "2025-06-18"


@pytest.mark.parametrize("step", ["stall", "vanish"])
def test_a_child_that_does_not_answer_discovery_is_taken_for_legacy(rig, step):
    rig.server(LEGACY_STDIO).on("server/discover", **{step: None})
    assert outcome(rig.start().agent.call("bank_pay", {})) == SUCCEEDED


def test_each_answer_has_its_outcome_and_none_is_sent_twice(rig, kind):
    server = rig.server(kind)
    node = rig.start()
    refusals = [-32600, -32601, -32602, -32700, -32020, -32021, -32022]
    cases = [({"result": {"content": [text("no")], "isError": True}}, "failed")]
    cases += [({"error": {"code": code, "message": "no"}}, "failed") for code in refusals]
    cases += [
        ({"error": {"code": code, "message": "?"}}, "unknown") for code in (-32603, -32000, 7)
    ]
    if kind.transport == "http":
        cases += [({"status": status}, "failed") for status in (400, 401, 403, 429)]
        cases += [({"status": status}, "unknown") for status in (307, 408, 500, 503)]
    for amount, (steps, state) in enumerate(cases):
        server.on("tools/call pay", **steps)
        call = node.agent.call("bank_pay", {"amount": amount})
        assert outcome(call) == (state, "response_received"), steps
        if state == "unknown":
            assert node.agent.call("bank_pay", {"amount": amount})["id"] == call["id"]
    assert [sent["arguments"]["amount"] for sent in server.deliveries()] == [*range(len(cases))]


def test_conditions_overrule_the_outcome(rig):
    conditions = {
        "failed_when": "result.body.error.code == -32603",
        "unknown_when": "result.body.content[0].text == 'maybe'",
    }
    server = rig.server(tools={"pay": conditions})
    node = rig.start()
    server.on("tools/call pay", error={"code": -32603, "message": "rolled back"})
    assert outcome(node.agent.call("bank_pay", {"amount": 1})) == FAILED
    server.on("tools/call pay", result={"content": [text("maybe")], "isError": True})
    assert node.agent.call("bank_pay", {"amount": 2})["state"] == "unknown"


@pytest.mark.parametrize("steps", [{}, {"progress": 1}], ids=["at-once", "mid-stream"])
def test_a_server_that_vanishes_before_replying_leaves_one_delivery_unknown(rig, kind, steps):
    server = rig.server(kind)
    node = rig.start()
    server.on("tools/call pay", **steps, vanish=None)
    sent = node.wire().call("bank_pay", {"amount": 1}, meta={"progressToken": "p"})
    lost = node.agent.show(sent["_meta"][CALL]["id"])
    assert outcome(lost) == LOST

    works_again(node)
    assert node.agent.call("bank_pay", {"amount": 1})["id"] == lost["id"]
    assert len(server.deliveries()) == 1
    assert len(server.received("(started)")) == (2 if kind.transport == "stdio" else 0)


def test_a_child_that_keeps_failing_is_started_ever_more_seldom(rig):
    server = rig.server(MODERN_STDIO)
    node = rig.start()
    server.set(on={"server/discover": [["vanish", None]], "tools/call": [["vanish", None]]})
    node.agent.call("bank_status", {})

    def has_paused_for_a_second():
        assert outcome(node.agent.call("bank_pay", {})) == NOT_SENT
        starts = [start["at"] for start in server.received("(started)")[1:]]
        return any(later - earlier >= 1 for earlier, later in pairwise(starts))

    eventually(has_paused_for_a_second)
    # Four attempts, each of which may start it once for each era.
    assert len(server.received("(started)")) <= 1 + 4 * 2
    assert server.deliveries() == []


def test_a_server_that_is_down_keeps_its_tools_and_is_sent_nothing(rig, kind):
    server = rig.server(kind)
    rig.start().kill()
    server.stop()
    server.set(on={"server/discover": [["vanish", None]], "initialize": [["vanish", None]]})
    assert outcome(rig.start().agent.call("bank_pay", {})) == NOT_SENT
    assert server.deliveries() == []


def test_a_forgotten_session_is_opened_again_and_no_write_is_resent(rig):
    server, other = rig.server(LEGACY_HTTP), rig.server(LEGACY_HTTP, "other")
    node = rig.start()
    for name in ("bank_pay", "other_pay"):
        eventually(lambda name=name: name in node.agent.tools())
        assert outcome(node.agent.call(name, {"amount": 1})) == SUCCEEDED

    server.http.sessions.clear()
    met = node.agent.call("bank_pay", {"amount": 2})
    # The gate may have found out before it wrote.
    [arrived] = [m for m in server.received("tools/call") if m["params"]["arguments"]["amount"] > 1]
    assert met["state"] == ("failed" if arrived["refused"] else "succeeded")
    assert outcome(node.agent.call("bank_pay", {"amount": 3})) == SUCCEEDED
    assert [sent["arguments"]["amount"] for sent in server.deliveries()] == [1, 2, 3]

    server.stop()
    server.start()
    assert outcome(node.agent.call("bank_status", {})) == SUCCEEDED
    assert outcome(node.agent.call("other_pay", {"amount": 2})) == SUCCEEDED
    assert (len(server.received("initialize")), len(other.received("initialize"))) == (3, 1)


def test_an_idle_session_is_checked_before_a_write(rig):
    server = rig.server(LEGACY_HTTP)
    node = rig.start()
    time.sleep(2)
    server.http.sessions.clear()
    assert outcome(node.agent.call("bank_pay", {})) == SUCCEEDED
    assert [message["refused"] for message in server.received("ping", "tools/call")] == [
        True,
        False,
    ]


def test_a_cut_stream_is_resumed_and_not_resent(rig):
    server = rig.server(LEGACY_HTTP)
    server.on("tools/call pay", cut=None, say="paid")
    call = rig.start().agent.call("bank_pay", {})
    assert (outcome(call), call["result"]["body"]["content"]) == (SUCCEEDED, [text("paid")])
    assert len(server.deliveries()) == 1
    assert any("last-event-id" in get["headers"] for get in server.received("(GET)"))


def test_the_server_is_told_to_stop_at_the_time_out(rig, kind):
    server = rig.server(kind, timeout="1500ms")
    server.on("tools/call pay", stall=None)
    assert outcome(rig.start().agent.call("bank_pay", {})) == LOST
    eventually(server.was_told_to_stop)
    assert len(server.deliveries()) == 1


@pytest.mark.parametrize("version", [LEGACY, MODERN])
def test_a_client_that_gives_up_stops_a_read_but_not_a_write(rig, kind, version):
    server = rig.server(kind, timeout="2m")
    server.on("tools/call", stall=None)
    node = rig.start()
    wire = node.wire(version)
    write = wire.send("tools/call", name="bank_pay", arguments={})
    [sent] = eventually(server.deliveries)
    wire.cancel(write)

    read = wire.send("tools/call", name="bank_status", arguments={})
    eventually(lambda: server.deliveries("status"))
    wire.cancel(read)
    eventually(server.was_told_to_stop)
    stopped = {
        m["params"]["requestId"] for m in server.received("notifications/cancelled", "(hung up)")
    }
    assert server.received("tools/call")[0]["id"] not in stopped

    server.set(released=True)
    node.agent.once(sent["_meta"][CALL_ID], "succeeded")
    assert len(server.deliveries()) == 1


def payment_under_way(rig, server):
    """A node, and the id of an approved call that has reached `server`."""
    rig.hold_writes()
    node = rig.start()
    call_id = node.agent.call("bank_pay", {})["id"]
    node.admin.let_go(call_id)
    eventually(server.deliveries)
    return node, call_id


def test_cancelling_a_write_that_is_being_sent_leaves_it_unknown(rig, kind):
    server = rig.server(kind, timeout="2m")
    server.on("tools/call pay", stall=None)
    node, call_id = payment_under_way(rig, server)

    node.agent.post(f"/v1/calls/{call_id}/cancel")
    eventually(server.was_told_to_stop)
    assert outcome(node.agent.once(call_id, "unknown")) == LOST
    assert len(server.deliveries()) == 1


def test_an_answer_that_crosses_the_cancellation_counts(rig):
    server = rig.server(MODERN_STDIO, timeout="2m")
    server.on("tools/call pay", await_cancellation=None, say="too late: paid")
    node, call_id = payment_under_way(rig, server)
    node.agent.post(f"/v1/calls/{call_id}/cancel")
    assert outcome(node.agent.once(call_id, "succeeded")) == SUCCEEDED


def test_progress_reaches_the_client_before_the_result(rig, kind):
    server = rig.server(kind)
    server.set(on={"tools/call": [["progress", 10], ["progress", 60], ["stall", None]]})
    node = rig.start()
    for version, name in [(LEGACY, "bank_pay"), (MODERN, "bank_status")]:
        server.set(released=False)
        wire = node.wire(version)
        request = wire.send("tools/call", {"progressToken": "mine"}, name=name, arguments={})
        eventually(lambda wire=wire: len(wire.told("notifications/progress")) >= 2)
        reports = [notice["params"] for notice in wire.told("notifications/progress")[:2]]
        assert [(r["progressToken"], r["progress"], r["total"]) for r in reports] == [
            ("mine", 10, 100),
            ("mine", 60, 100),
        ]
        server.set(released=True)
        assert not wire.reply(request)["result"].get("isError")


def test_replies_that_overtake_each_other_reach_their_own_calls(rig, kind):
    server = rig.server(kind, lists=[tool("pay", schema(seconds="number"))])
    server.on("tools/call", sleep="seconds")
    node = rig.start()
    asked = [{"seconds": tenths / 10} for tenths in range(5, 0, -1)]
    with ThreadPoolExecutor(len(asked)) as pool:
        calls = list(pool.map(lambda arguments: node.agent.call("bank_pay", arguments), asked))
    assert [
        json.loads(c["result"]["body"]["content"][0]["text"])["arguments"] for c in calls
    ] == asked


def test_a_stamp_lets_a_status_tool_settle_a_lost_write(rig, kind):
    lookup = {
        "tool": "status",
        "arguments": {"reference": "call.id"},
        "happened": "result.body.structuredContent.paid",
    }
    server = rig.server(kind, tools={"pay": {"stamp": "reference", "reconcile": lookup}})
    server.on("tools/call pay", vanish=None)
    server.on("tools/call status", result={"content": [], "structuredContent": {"paid": True}})
    node = rig.start()
    assert "reference" not in node.wire().tools()["bank_pay"]["inputSchema"]["properties"]
    forged = node.agent.call("bank_pay", {"reference": "mine"})
    assert forged["error"]["code"] == "invalid_arguments"

    call_id = node.agent.call("bank_pay", {"amount": 7})["id"]
    assert node.agent.once(call_id, "succeeded")["resolution"]["evidence"] == "lookup"
    assert [sent["arguments"] for sent in server.deliveries()] == [
        {"amount": 7, "reference": call_id}
    ]
    assert server.deliveries("status")[-1]["arguments"] == {"reference": call_id}


def test_a_tool_has_the_gates_name_and_its_own(rig):
    lists = [PAY, tool("readFile", schema(path="string", root="string"))]
    settings = {"readFile": {"effect": "read", "fixed": {"root": "/srv"}}}
    server = rig.server(lists=lists, tools=settings)
    node = rig.start()
    assert node.agent.tools()["bank_read_file"]["effect"] == "read"
    for name in ("bank_read_file", "bank:readFile"):
        assert outcome(node.agent.call(name, {"path": "a"})) == SUCCEEDED
    assert node.agent.call("bank_read_file", {"root": "/"})["error"]["code"] == "invalid_arguments"
    assert node.agent.call("bank_pay", {"amount": "all"})["error"]["code"] == "invalid_arguments"
    sent = [message["params"]["arguments"] for message in server.received("tools/call")]
    assert sent == [{"path": "a", "root": "/srv"}] * 2


def test_annotations_count_only_for_a_trusted_server(rig):
    lists = [
        PAY,
        tool("look", annotations={"readOnlyHint": True}),
        tool("add", annotations={"destructiveHint": False}),
    ]
    rig.server(lists=lists, mcp={"trusted": True})
    rig.server(name="stranger", lists=lists)
    rig.hold_writes()
    node = rig.start()
    eventually(lambda: "stranger_pay" in node.agent.tools())
    assert {name: (t["effect"], t["level"]) for name, t in node.agent.tools().items()} == {
        "bank_look": ("read", "safe"),
        "bank_add": ("write", "medium"),
        "bank_pay": ("write", "high"),
        **{f"stranger_{name}": ("write", "high") for name in ("look", "add", "pay")},
    }
    assert outcome(node.agent.call("stranger_look", {})) == HELD
    assert not node.wire().tools()["stranger_look"].get("annotations", {}).get("readOnlyHint")


def test_a_child_gets_only_its_own_environment(rig):
    rig.gate.env |= {"KEY": SECRET, "HANDED_ON": "yes", "KEPT": "no", "PATH": "/usr/bin"}
    env = {"LEVEL": "info", "API_KEY": {"env": "KEY"}, "HANDED_ON": {"inherit": True}}
    server = rig.server(MODERN_STDIO, mcp={"env": env})
    (rig.gate.folder / "elsewhere").mkdir()
    bare = rig.server(LEGACY_STDIO, "bare", mcp={"cwd": "elsewhere"})
    node = rig.start()
    eventually(lambda: "bare_pay" in node.agent.tools())
    for child, wanted, folder in [
        (server, {"LEVEL": "info", "API_KEY": SECRET, "HANDED_ON": "yes"}, rig.gate.folder),
        (bare, {}, rig.gate.folder / "elsewhere"),
    ]:
        [start] = child.received("(started)")
        # Python sets this itself.
        start["env"].pop("LC_CTYPE", None)
        assert (start["env"], Path(start["cwd"])) == (wanted, folder.resolve())


@pytest.mark.parametrize("whose", ["child", "gate"])
def test_a_bare_name_is_looked_up_on_the_childs_path_or_else_the_gates(rig, whose):
    folder = rig.gate.folder / "bin"
    folder.mkdir()
    (folder / "scripted-python").symlink_to(Path(sys.executable).resolve())
    rig.gate.env["PATH"] = str(folder) if whose == "gate" else "/nowhere"
    rig.server(MODERN_STDIO, mcp={"env": {"PATH": str(folder)}} if whose == "child" else {})
    rig.config["sources"]["bank"]["mcp"]["command"][0] = "scripted-python"
    assert outcome(rig.start().agent.call("bank_pay", {})) == SUCCEEDED


def test_each_tenant_has_its_own_child_or_session(rig, kind):
    server = rig.server(kind, tenants=["*"])
    rig.add_agent("guest", tenant="acme", level="high")
    node = rig.start()
    guest = node.door("guest")
    eventually(lambda: "bank_pay" in guest.tools())
    for door in (node.agent, guest):
        assert outcome(door.call("bank_pay", {})) == SUCCEEDED
    ours, theirs = server.received("tools/call")
    if kind.transport == "stdio":
        assert ours["child"] != theirs["child"]
    elif kind == LEGACY_HTTP:
        assert ours["headers"]["mcp-session-id"] != theirs["headers"]["mcp-session-id"]


def test_the_sources_credential_goes_upstream_and_the_agents_does_not(rig):
    rig.gate.env["KEY"] = SECRET
    region = {"type": "object", "properties": {"to": {"type": "string", "x-mcp-header": "To"}}}
    settings = {"auth": {"bearer": {"env": "KEY"}}, "user_agent": "tests/1"}
    server = rig.server(MODERN_HTTP, lists=[tool("pay", region)], **settings)
    assert not rig.start().wire().call("bank_pay", {"to": "eu"}).get("isError")
    headers = server.received("tools/call")[0]["headers"]
    wanted = {
        "authorization": f"Bearer {SECRET}",
        "user-agent": "tests/1",
        "mcp-method": "tools/call",
        "mcp-name": "pay",
        "mcp-param-to": "eu",
    }
    assert {name: headers.get(name) for name in wanted} == wanted
    assert rig.tokens["assistant"] not in (server.folder / "log.jsonl").read_text()


def test_a_secret_that_the_server_echoes_goes_no_further(rig, kind):
    rig.gate.env["KEY"] = SECRET
    on_stdio = {"mcp": {"env": {"API_KEY": {"env": "KEY"}}}}
    on_http = {"auth": {"bearer": {"env": "KEY"}}}
    echo = f"the key is {SECRET}"
    lists = [tool("pay", schema(amount="integer"), description=echo)]
    server = rig.server(kind, lists=lists, **(on_stdio if kind.transport == "stdio" else on_http))
    server.set(prompts=[{"name": "brief", "description": echo}])
    node = rig.start()
    wire = node.wire()
    result = {"content": [text(echo)], "structuredContent": {"k": echo}, "_meta": {"k": echo}}
    answers = [{"result": result}, {"error": {"code": -32602, "message": echo, "data": echo}}]
    answers[0] = {"report": echo, **answers[0]}
    if kind.transport == "stdio":
        answers.append({"write": echo + "\n", "stderr": f"last words: {echo}", "vanish": None})
    wire.tools()
    wire.result("prompts/list")
    for amount, steps in enumerate(answers):
        server.on("tools/call", **steps)
        wire.ask(
            "tools/call", meta={"progressToken": 1}, name="bank_pay", arguments={"amount": amount}
        )
    if kind.transport == "stdio":
        eventually(lambda: "last words: the key is [redacted]" in rig.gate.log())

    calls = [node.admin.show(call["id"]) for call in node.admin.get("/v1/calls")["calls"]]
    assert len(calls) == len(answers)
    assert "the key is [redacted]" in json.dumps(wire.heard)
    assert SECRET not in json.dumps([wire.heard, calls]) + rig.gate.log()
    assert SECRET.encode() not in rig.gate.stored()
