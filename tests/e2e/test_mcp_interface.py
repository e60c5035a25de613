"""The gate's own MCP server, on the wire: tasks, elicitation, sessions, notices and its guards."""

import json
import re

import pytest

from support.mcp_rig import DOORS, PAY, STATUS, form, schema, text, tool
from support.mcp_server import META, MODERN
from support.mcp_wire import CALL, FORMS, LEGACY, TASKS, URLS
from support.process import eventually
from support.web import exchange

YES = {"action": "accept", "content": {"approve": True}}
EVERY_DOOR = pytest.mark.parametrize("door", DOORS, ids=str)
MODERN_DOORS = pytest.mark.parametrize("door", [d for d in DOORS if d.version == MODERN], ids=str)
LEGACY_DOORS = pytest.mark.parametrize("door", [d for d in DOORS if d.version == LEGACY], ids=str)


@pytest.fixture
def server(rig):
    """A source whose write is held."""
    rig.hold_writes()
    return rig.server()


@MODERN_DOORS
def test_a_held_call_is_a_task_and_an_allowed_one_is_not(rig, server, door):
    # Longer than the test waits, so a task cannot have come after the hold.
    rig.agent["hold"] = "5m"
    server.on("tools/call pay", say="paid")
    node, wire = rig.connect(door, TASKS)
    assert f"{META}tasks" in wire.offered["extensions"]
    assert wire.call("bank_status")["resultType"] == "complete"

    task = wire.call("bank_pay")
    assert (task["resultType"], task["status"]) == ("task", "working")
    assert node.admin.pending() == {task["taskId"]}
    assert wire.call("bank_pay")["taskId"] == task["taskId"]
    wire.result("tasks/update", taskId=task["taskId"], inputResponses={"approve": YES})
    assert wire.result("tasks/get", taskId=task["taskId"])["status"] == "working"
    assert server.deliveries() == []

    node.admin.approve(task["taskId"])
    assert wire.task(task["taskId"], "completed")["result"]["content"] == [text("paid")]
    assert len(server.deliveries()) == 1


def test_a_task_ends_as_its_call_does(rig, server):
    node = rig.start()
    wire = node.wire(capabilities=TASKS)
    cancelled, rejected, refused, broken, lost = (
        wire.call("bank_pay", {"amount": amount})["taskId"] for amount in range(5)
    )
    wire.result("tasks/cancel", taskId=cancelled)
    wire.task(cancelled, "cancelled")
    assert node.admin.show(cancelled)["state"] == "cancelled"
    node.admin.post(f"/v1/calls/{rejected}/reject", reason="not today")
    result = wire.task(rejected, "completed")["result"]
    assert result["isError"]
    assert "not today" in result["content"][0]["text"]

    server.on("tools/call pay", result={"content": [text("no funds")], "isError": True})
    node.admin.approve(refused)
    assert wire.task(refused, "completed")["result"]["isError"]
    server.on("tools/call pay", error={"code": -32602, "message": "no such account"})
    node.admin.approve(broken)
    assert "no such account" in wire.task(broken, "failed")["error"]["message"]
    server.on("tools/call pay", vanish=None)
    node.admin.let_go(lost)
    assert wire.task(lost, "completed")["result"]["_meta"][CALL]["state"] == "unknown"
    assert len(server.deliveries()) == 3


def test_a_task_is_its_owners_on_any_node(cluster):
    server = cluster.server()
    cluster.hold_writes()
    cluster.add_agent("other")
    one, two = cluster.start_pair()
    task = one.wire(capabilities=TASKS).call("bank_pay")["taskId"]
    other = two.wire(capabilities=TASKS, agent="other")
    for method in ("tasks/get", "tasks/update", "tasks/cancel"):
        assert other.ask(method, taskId=task, inputResponses={})["error"]["code"] == -32602
    assert two.wire().ask("tasks/get", taskId=task)["error"]["code"] == -32021
    one.admin.approve(task)
    two.wire(capabilities=TASKS).task(task, "completed")
    assert len(server.deliveries()) == 1


def test_a_task_carries_the_forms_that_its_agent_may_answer(rig):
    server = rig.server(mcp={"answers": "agent"})
    server.on("tools/call pay", ask=[{"sure": form("Sure?", approve="boolean")}])
    rig.hold_writes()
    node = rig.start()
    wire = node.wire(capabilities=TASKS | FORMS)
    task = wire.call("bank_pay")["taskId"]
    node.admin.approve(task)
    [key] = wire.task(task, "input_required")["inputRequests"]
    wire.result("tasks/update", taskId=task, inputResponses={key: YES})
    wire.task(task, "completed")
    assert [sent.get("inputResponses") for sent in server.deliveries()] == [None, {"sure": YES}]


@MODERN_DOORS
def test_a_modern_user_who_may_approve_is_sent_to_the_console_once(rig, server, door):
    rig.agent["user_approves"] = True
    node, wire = rig.connect(door, URLS)
    asked = wire.call("bank_pay")
    [call_id] = node.admin.pending()
    [(key, request)] = asked["inputRequests"].items()
    assert (asked["resultType"], request["params"]["mode"]) == ("input_required", "url")
    assert call_id in request["params"]["url"]

    back = {"inputResponses": {key: YES}, "requestState": asked["requestState"]}
    held = wire.call("bank_pay", **back)
    assert (held["isError"], held["_meta"][CALL]["state"]) == (True, "pending")
    assert server.deliveries() == []
    node.admin.approve(call_id)
    assert wire.call("bank_pay", **back)["_meta"][CALL]["state"] == "succeeded"
    assert len(server.deliveries()) == 1


@LEGACY_DOORS
def test_a_legacy_user_who_may_approve_is_sent_to_the_console(rig, server, door):
    rig.agent |= {"user_approves": True, "hold": "5m"}
    node, wire = rig.connect(door, URLS)
    request = wire.send("tools/call", name="bank_pay", arguments={})
    [asked] = eventually(lambda: wire.told("elicitation/create"))
    [call_id] = node.admin.pending()
    assert asked["params"]["mode"] == "url"
    assert asked["params"]["elicitationId"]
    assert call_id in asked["params"]["url"]

    wire.put({"id": asked["id"], "result": YES})
    wire.result("ping")
    assert node.admin.pending() == {call_id}
    assert server.deliveries() == []
    node.admin.approve(call_id)
    assert wire.reply(request)["result"]["_meta"][CALL]["state"] == "succeeded"
    assert len(server.deliveries()) == 1


def test_everyone_else_gets_the_text_that_all_sdks_accept(rig, server):
    rig.add_agent("trusting", user_approves=True)
    node = rig.start()
    for agent, capabilities, versions in [
        ("assistant", URLS, [LEGACY, MODERN]),
        ("trusting", FORMS, [LEGACY, MODERN]),
        ("trusting", {"elicitation": {}}, ["2025-06-18", LEGACY, MODERN]),
        ("assistant", {"tasks": {"requests": {}}}, [LEGACY]),
    ]:
        for version in versions:
            wire = node.wire(version, capabilities, agent)
            held = wire.call("bank_pay")
            assert (held["isError"], held["_meta"][CALL]["state"]) == (True, "pending")
            assert "structuredContent" not in held
            assert wire.told("elicitation/create") == []
    assert server.deliveries() == []


def test_a_held_call_reports_progress_only_given_a_token(rig, server):
    rig.agent["hold"] = "5m"
    node = rig.start()
    # All at once, since each takes five seconds.
    wires = [rig.attach(node, door) for door in DOORS]
    silent = node.wire()
    silent.send("tools/call", name="bank_pay", arguments={})
    requests = [w.send("tools/call", {"progressToken": 0}, name="bank_pay") for w in wires]
    for wire in wires:
        [first, *_] = eventually(lambda wire=wire: wire.told("notifications/progress"))
        assert first["params"]["progressToken"] == 0
    [call_id] = node.admin.pending()
    node.admin.approve(call_id)
    for wire, request in zip(wires, requests, strict=True):
        assert wire.reply(request)["result"]["_meta"][CALL]["state"] == "succeeded"
    assert silent.told("notifications/progress") == []
    assert len(server.deliveries()) == 1


@EVERY_DOOR
def test_a_client_hears_that_the_tools_have_changed(rig, server, door):
    _, wire = rig.connect(door)
    assert wire.offered["tools"]["listChanged"]
    wire.listen()
    before = len(wire.told("notifications/tools/list_changed"))
    server.announce(tools=[PAY, STATUS, tool("refund")])
    [notice, *_] = eventually(lambda: wire.told("notifications/tools/list_changed")[before:])
    eventually(lambda: "bank_refund" in wire.tools())
    if door.version == MODERN:
        assert notice["params"]["_meta"][f"{META}subscriptionId"]


@EVERY_DOOR
def test_a_client_that_gives_up_stops_a_read_at_every_door(rig, door):
    server = rig.server(timeout="2m")
    server.on("tools/call", stall=None)
    _, wire = rig.connect(door)
    request = wire.send("tools/call", name="bank_status", arguments={})
    eventually(lambda: server.deliveries("status"))
    wire.cancel(request)
    eventually(server.was_told_to_stop)


def test_any_node_accepts_a_session_and_none_demands_one(cluster):
    cluster.server()
    cluster.agent |= {"level": "safe", "user_approves": True}
    first = cluster.start()
    wire = first.wire(LEGACY, URLS)
    assert wire.session
    first.kill()

    wire.url = cluster.start().url
    wire.call("bank_pay")
    assert wire.told("elicitation/create"), "the session has lost the client's capabilities"
    wire.session = None
    assert "bank_pay" in wire.tools()


def test_host_and_origin_are_checked(rig, server):
    rig.config |= {"public_url": "https://gate.example", "allowed_hosts": ["inside.example"]}
    node = rig.start()

    def status(**headers):
        """These are only headers: the request goes to the gate on loopback."""
        headers |= {
            "Authorization": f"Bearer {rig.tokens['assistant']}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": LEGACY,
        }
        ping = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"}).encode()
        return exchange(f"{node.url}/mcp", headers, ping)[0]

    for host in ["localhost:1", "[::1]:1", "192.0.2.1", "gate.example", "Inside.Example:8443"]:
        assert status(Host=host) == 200, host
    for host in ["other.example", "gate.example.other.example", "localhost.other.example"]:
        assert status(Host=host) in (403, 421), host
    assert status(Origin="https://gate.example") == 200
    for origin in ["https://other.example", "null"]:
        assert status(Origin=origin) == 403, origin


def test_advertised_schemas_are_ones_that_providers_accept(rig):
    node_schema = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}}
    lists = [
        tool(
            "pay", {**schema(**{"filter[state]": "string", "$top": "integer", "x" * 80: "string"})}
        ),
        tool("either", {"type": "object", "oneOf": [schema(a="string"), schema(b="integer")]}),
        tool("chain", {"type": "object", "$ref": "#/$defs/node", "$defs": {"node": node_schema}}),
    ]
    server = rig.server(lists=lists)
    wire = rig.start().wire()
    tools = wire.tools()
    assert {"bank_pay", "bank_either", "bank_chain"} <= set(tools)
    for name, listed in tools.items():
        advertised = listed["inputSchema"]
        assert advertised["type"] == "object", name
        assert not {"oneOf", "anyOf", "allOf", "not", "enum"} & set(advertised), name
        assert '"$ref"' not in json.dumps(advertised), name
        for key in advertised["properties"]:
            assert re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key), (name, key)
    assert {"a", "b"} <= set(tools["bank_either"]["inputSchema"]["properties"])

    properties = tools["bank_pay"]["inputSchema"]["properties"]
    arguments = {key: 1 if of["type"] == "integer" else "s" for key, of in properties.items()}
    assert not wire.call("bank_pay", arguments).get("isError")
    assert server.deliveries()[0]["arguments"] == {"filter[state]": "s", "$top": 1, "x" * 80: "s"}
