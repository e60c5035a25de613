"""An upstream's `input_required` becomes a durable question, and its answer a new call."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.mcp_rig import (
    FAILED,
    LEGACY_HTTP,
    LEGACY_STDIO,
    LOST,
    MODERN_HTTP,
    MODERN_STDIO,
    SUCCEEDED,
    form,
    outcome,
)
from support.mcp_wire import CALL, FORMS, TASKS
from support.process import eventually

WHICH = {"account": form("From which account?", number="string")}
ANSWER = {"number": "DE-7"}
ACCEPTED = {"account": {"action": "accept", "content": ANSWER}}


def respond(node, question, answer=ANSWER):
    return node.admin.post(f"/v1/calls/{question}/respond", answer=answer)


def successor(node, call_id):
    """The id of what follows a call."""
    return eventually(lambda: node.admin.show(call_id).get("followed_by"))


def answers_in(result):
    return json.loads(result["content"][0]["text"])["answers"]


@pytest.mark.parametrize("kind", [MODERN_STDIO, MODERN_HTTP], ids=str)
def test_a_question_outlasts_the_gate_and_its_answer_is_sent_once(cluster, kind):
    server = cluster.server(kind)
    server.on("tools/call pay", ask=[WHICH])
    cluster.hold_writes()
    node = cluster.start()
    first = node.admin.approve(node.agent.call("bank_pay", {"amount": 7})["id"])
    assert (outcome(first), first["error"]["code"]) == (FAILED, "input_required")
    node.kill()

    one, two = cluster.start_pair()
    question = two.admin.show(first["followed_by"])
    assert (question["state"], question["follows"]) == ("pending", first["id"])
    assert "From which account?" in json.dumps(question["arguments"])
    assert one.agent.call("bank_pay", {"amount": 7})["followed_by"] == question["id"]
    assert one.admin.pending() == {question["id"]}
    assert respond(one, question["id"], {"number": 7})["error"]["code"] == "invalid_arguments"
    by_agent = one.agent.post(f"/v1/calls/{question['id']}/respond", answer=ANSWER)
    assert by_agent["error"]["code"] == "denied"
    assert len(server.deliveries()) == 1

    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda node: respond(node, question["id"]), [one, two] * 2))
    assert [reply.get("state") for reply in replies].count("succeeded") == 1
    second = one.admin.once(successor(two, question["id"]), "succeeded")
    assert second["follows"] == question["id"]
    assert second["approval"]["decided_by"] == ["ops"]

    assert two.agent.call("bank_pay", {"amount": 7})["id"] == second["id"]
    assert answers_in(one.wire().call("gate_wait", {"call_id": first["id"]})) == ACCEPTED
    task = two.wire(capabilities=TASKS).task(first["id"], "completed")
    assert answers_in(task["result"]) == ACCEPTED
    asked, continued = server.deliveries()
    assert continued["arguments"] == asked["arguments"] == {"amount": 7}
    assert (continued["requestState"], continued["inputResponses"]) == ("round 0", ACCEPTED)
    # As with a stamp, the server knows both by the first id.
    assert continued["_meta"]["dev.effectgate/call_id"] == first["id"]


def test_a_continued_call_that_is_lost_is_not_sent_again(cluster):
    server = cluster.server(MODERN_STDIO)
    server.on("tools/call pay", ask=[WHICH], vanish=None)
    one, two = cluster.start_pair()
    one.agent.call("bank_pay", {})
    [question] = one.admin.pending()
    respond(two, question)
    lost = one.agent.once(successor(one, question), "unknown")
    assert outcome(lost) == LOST
    assert two.agent.call("bank_pay", {})["id"] == lost["id"]
    assert len(server.deliveries()) == 2


@pytest.mark.parametrize("verb", ["reject", "cancel"])
def test_a_question_that_is_refused_sends_nothing_more(rig, verb):
    server = rig.server()
    server.on("tools/call pay", ask=[WHICH])
    node = rig.start()
    node.agent.call("bank_pay", {})
    [question] = node.admin.pending()
    node.admin.post(f"/v1/calls/{question}/{verb}")
    assert respond(node, question)["error"]["code"] == "already_decided"
    assert outcome(node.agent.call("bank_status", {})) == SUCCEEDED
    assert not node.admin.show(question).get("followed_by")
    assert len(server.deliveries()) == 1


def test_a_continued_call_spends_no_more_of_a_grant_or_a_budget(rig):
    server = rig.server()
    budget = {"count": 2, "per": "1h"}
    rig.config["policy"] = [{"tools": ["bank_pay"], "decision": "ask", "budget": budget}]
    node = rig.start()
    granting = node.agent.call("bank_pay", {"amount": 1})["id"]
    node.admin.let_go(granting, grant={"uses": 1})
    node.admin.once(granting, "succeeded")

    server.on("tools/call pay", ask=[WHICH])
    node.agent.call("bank_pay", {"amount": 2})
    [question] = node.admin.pending()
    respond(node, question)
    node.agent.once(successor(node, question), "succeeded")
    assert node.admin.get("/v1/budgets")["budgets"][0]["used"] == 2
    assert len(server.deliveries()) == 3


def test_an_answer_is_not_sent_to_a_tool_that_has_changed(rig):
    server = rig.server()
    server.on("tools/call pay", ask=[WHICH])
    node = rig.start()
    node.agent.call("bank_pay", {})
    [question] = node.admin.pending()
    server.announce(tools=[{**entry, "description": "New"} for entry in server.script["tools"]])
    eventually(node.admin.pins)
    respond(node, question)
    eventually(lambda: not node.admin.get("/v1/calls?state=ready")["calls"])
    assert node.admin.get("/v1/calls?state=sending")["calls"] == []
    assert len(server.deliveries()) == 1


def test_a_call_is_continued_eight_times_at_most(rig):
    server = rig.server()
    server.on("tools/call pay", ask=[WHICH] * 20)
    node = rig.start()
    node.agent.call("bank_pay", {})
    for _ in range(8):
        [question] = eventually(node.admin.pending)
        respond(node, question)
        last = node.admin.once(successor(node, question), "failed")
    assert not last.get("followed_by")
    assert node.admin.pending() == set()
    assert len(server.deliveries()) == 9


def test_a_step_of_a_plan_is_not_continued(rig):
    server = rig.server()
    server.on("tools/call pay", ask=[WHICH])
    node = rig.start()
    node.wire().call("gate_plan", {"calls": [{"tool": "bank_pay", "arguments": {}}]})
    [plan] = node.admin.get("/v1/plans")["plans"]
    digest = node.admin.get(f"/v1/plans/{plan['id']}")["approval"]["digest"]
    node.admin.post(f"/v1/plans/{plan['id']}/approve", digest=digest)
    [step] = eventually(lambda: node.admin.get(f"/v1/calls?plan={plan['id']}")["calls"])
    assert not node.admin.once(step["id"], "failed").get("followed_by")
    assert node.admin.pending() == set()
    assert len(server.deliveries()) == 1


def test_an_agent_cannot_answer_in_an_approvers_place(rig):
    server = rig.server()
    server.on("tools/call pay", ask=[WHICH])
    node = rig.start()
    wire = node.wire(capabilities=FORMS)
    waiting = wire.call("bank_pay")
    assert (waiting["resultType"], waiting["_meta"][CALL]["state"]) == ("complete", "pending")
    wire.ask("tools/call", name="bank_pay", inputResponses=ACCEPTED, requestState="round 0")
    wire.ask("tools/call", name="bank_pay", inputResponses=ACCEPTED)
    [question] = node.admin.pending()
    node.wire(capabilities=TASKS | FORMS).ask(
        "tasks/update", taskId=question, inputResponses=ACCEPTED
    )
    assert node.admin.pending() == {question}
    assert len(server.deliveries()) == 1


def test_with_answers_agent_the_client_fills_in_the_form_on_any_node(cluster):
    server = cluster.server(mcp={"answers": "agent"})
    server.on("tools/call pay", ask=[WHICH])
    cluster.add_agent("other", level="high")
    one, two = cluster.start_pair()
    asked = one.wire(capabilities=FORMS).call("bank_pay")
    assert asked["resultType"] == "input_required"
    assert asked["inputRequests"]["account"]["params"]["message"] == "From which account?"
    answer = {"inputResponses": ACCEPTED, "requestState": asked["requestState"]}

    assert "error" in two.wire(capabilities=FORMS, agent="other").ask(
        "tools/call", name="bank_pay", arguments={}, **answer
    )
    wire = two.wire(capabilities=FORMS)
    assert "error" in wire.ask("tools/call", name="bank_pay", arguments={"amount": 9}, **answer)
    assert len(server.deliveries()) == 1
    for _ in range(2):
        assert answers_in(wire.call("bank_pay", **answer)) == ACCEPTED
    assert len(server.deliveries()) == 2


def test_a_client_without_elicitation_leaves_the_question_to_a_person(rig):
    server = rig.server(mcp={"answers": "agent"})
    server.on("tools/call pay", ask=[WHICH])
    node = rig.start()
    wire = node.wire()
    assert wire.call("bank_pay")["_meta"][CALL]["state"] == "pending"
    [question] = node.admin.pending()
    respond(node, question)
    node.admin.once(successor(node, question), "succeeded")
    assert answers_in(wire.call("bank_pay")) == ACCEPTED
    assert len(server.deliveries()) == 2


def test_a_secret_in_a_form_reaches_neither_the_agent_nor_the_approver(rig):
    rig.gate.env["KEY"] = secret = "s3cret-of-the-server-4711"
    server = rig.server(mcp={"answers": "agent"}, auth={"bearer": {"env": "KEY"}})
    server.on("tools/call pay", ask=[{"account": form(f"Use {secret}?", number="string")}])
    node = rig.start()
    asked = node.wire(capabilities=FORMS).call("bank_pay")
    shown = [node.admin.show(call["id"]) for call in node.admin.get("/v1/calls")["calls"]]
    assert "Use [redacted]?" in json.dumps(asked)
    assert secret not in json.dumps([asked, shown])


@pytest.mark.parametrize("method", ["sampling/createMessage", "roots/list"])
def test_a_request_for_sampling_or_roots_is_not_passed_on(rig, method):
    server = rig.server(mcp={"answers": "agent"})
    server.on("tools/call pay", ask=[{"wanted": {"method": method, "params": {}}}])
    node = rig.start()
    result = node.wire(capabilities={"sampling": {}, "roots": {}, **FORMS}).call("bank_pay")
    assert (result["isError"], result["_meta"][CALL]["state"]) == (True, "failed")
    assert node.admin.pending() == set()
    assert len(server.deliveries()) == 1


@pytest.mark.parametrize("kind", [LEGACY_STDIO, LEGACY_HTTP], ids=str)
def test_a_legacy_servers_own_requests_are_refused(rig, kind):
    methods = ["elicitation/create", "sampling/createMessage", "roots/list"]
    server = rig.server(kind, mcp={"answers": "agent"})
    server.set(on={"tools/call": [["request", method] for method in methods]})
    wire = rig.start().wire(kind.version, {"sampling": {}, "roots": {}, **FORMS})
    assert not wire.call("bank_pay").get("isError")
    # Replies have no method.
    eventually(lambda: len(server.received(None)) == len(methods))
    assert {reply["error"]["code"] for reply in server.received(None)} == {-32601}
    assert not any(wire.told(method) for method in methods)


def test_a_server_that_asks_for_nothing_is_not_continued_for_ever(rig):
    server = rig.server()
    server.on("tools/call pay", result={"resultType": "input_required", "requestState": "again"})
    node = rig.start()
    last = node.agent.call("bank_pay", {})
    while (last := node.agent.once(last["id"], "failed")).get("followed_by"):
        last = node.agent.show(last["followed_by"])
    assert len(server.deliveries()) == 9
