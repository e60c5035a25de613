"""An attempt has tools only while it runs, and as itself. Its id and the gate's secrets stay in."""

import hashlib
import json
import uuid

import pytest

from sample_agent import ToolError
from support.process import eventually
from support.runs import NOTE, PAYOUT, READ, REFUND, is_closed, labelled
from support.web import exchange

JSON = {"Content-Type": "application/json"}


def by_proxy(runs, headers, label):
    body = json.dumps({"label": label}).encode()
    return exchange(f"{runs.node.url}/proxy/shop/refunds", JSON | headers, body)


def assert_closed(runs, execution_id):
    tools, before = runs.host.tools(execution_id), len(runs.shop.received)
    assert is_closed(tools.call(READ, {}))
    assert is_closed(tools.call(REFUND, labelled("outside")))
    assert is_closed(tools.call("gate_ask", {"question": "Still there?"}))
    with pytest.raises(ToolError, match="-32001"):
        tools.request("tools/list", {})
    assert by_proxy(runs, {"Authorization": f"Bearer {execution_id}"}, "outside")[0] == 401
    assert len(runs.shop.received) == before


def test_the_stock_client_gets_one_document_for_each_outcome(runs):
    runs.config["policy"] = [{"tools": [NOTE], "decision": "deny", "message": "No notes"}]
    runs.start()
    run, puppet = runs.play()
    assert "runtime.interface" not in puppet.tools.initialize()["protocolVersion"]
    assert puppet.tools.request("ping", {}) is not None
    assert REFUND in [tool["name"] for tool in puppet.tools.request("tools/list", {})["tools"]]

    def outcome(tool, label, is_error=True):
        result = puppet.tools.request("tools/call", {"name": tool, "arguments": labelled(label)})
        [block] = result["content"]
        document = json.loads(block["text"])
        assert result.get("isError", False) == is_error == ("message" in document)
        return document

    assert outcome(REFUND, "a", is_error=False)["body"] == {"number": 1}
    denied = outcome(NOTE, "b")
    assert (denied["denied"], denied["code"]) == (True, "denied")
    assert "No notes" in denied["denyReasons"][0]
    failed = outcome(REFUND, "invalid")
    assert (failed["error"], failed["state"]) == ("TOOL_ENDPOINT_HTTP_422", "failed")
    lost = outcome(REFUND, "silent")
    assert (lost["error"], lost["state"]) == ("TOOL_INVOCATION_FAILED", "unknown")
    held = outcome(PAYOUT, "c")
    assert (held["requiresApproval"], {held["approvalId"]}) == (True, runs.admin.pending())
    run.once("waiting")
    assert puppet.call("gate_wait", {"call_id": held["approvalId"]})["requiresApproval"]
    with pytest.raises(ToolError, match="-32602"):
        puppet.call("fenced.model.invoke")


def test_repeating_a_held_call_after_its_approval_gets_its_result(runs):
    runs.filer["level"] = "safe"
    runs.start()
    run, puppet = runs.play()
    runs.admin.approve(puppet.call(NOTE, labelled("a"))["approvalId"])
    assert puppet.call(NOTE, labelled("a"))["body"] == {"number": 1}
    run.once("running")
    assert runs.effects() == ["a"]


def test_an_approved_call_that_is_still_being_sent_is_no_failure(simple_runs):
    runs = simple_runs
    runs.start()
    stall = runs.stall("slow")
    _, puppet = runs.play()
    held = puppet.call(PAYOUT, labelled("slow"))["approvalId"]
    runs.admin.let_go(held)
    stall.reached()
    assert puppet.call("gate_wait", {"call_id": held}).get("requiresApproval")
    stall.release()
    runs.admin.once(held, "succeeded")
    assert puppet.call("gate_wait", {"call_id": held})["status"] == 200


@pytest.mark.parametrize("way", ["failure", "cancel", "deadline", "host-cancel"])
def test_a_runs_end_closes_its_window_and_cancels_its_unsent_calls_and_questions(runs, way):
    runs.start()
    run, puppet = runs.play(**({"deadline": 4} if way == "deadline" else {}))
    held = puppet.call(PAYOUT, labelled("held"))["approvalId"]
    question = puppet.call("gate_ask", {"question": "Which order?"})["approvalId"]
    if way == "failure":
        puppet.fail()
        run.failed("agent_failed")
    elif way == "host-cancel":
        runs.host.stop(puppet.id)
        run.failed("agent_failed")
    elif way == "cancel":
        run.cancel(reason="Wrong shop")
        assert "Wrong shop" in run.once("cancelled")["error"]["message"]
    else:
        run.failed("deadline_exceeded")

    assert_closed(runs, puppet.id)
    assert [runs.admin.show(call)["state"] for call in (held, question)] == ["cancelled"] * 2
    assert runs.admin.let_go(held)["error"]["code"] == "already_decided"
    if way in ("cancel", "deadline"):
        eventually(puppet.is_stopped)
    assert runs.effects() == []
    [ended] = run.moments("ended")
    assert ended["detail"].endswith("calls left open: 1 cancelled")
    assert run.show()["left_open"] == [{"id": held, "tool": PAYOUT, "state": "cancelled"}]
    assert run.show()["used"]["writes"] == 0


def test_the_window_is_closed_before_the_start_and_after_a_loss(any_runs):
    runs = any_runs
    runs.start()
    run, old = runs.play()
    run.checkpoint(old, {"done": 0})
    early = []

    def call_first(handler, usual):
        early.append(runs.host.tools(handler.execution_id).call(REFUND, labelled("early")))
        usual()

    runs.host.inject("restore", call_first)
    new = runs.resume(old)
    assert [is_closed(document) for document in early] == [True]
    assert_closed(runs, old.id)
    assert new.call(REFUND, labelled("a"))["status"] == 200
    assert runs.effects() == ["a"]


def test_only_the_executions_id_opens_a_window_and_only_on_tools(simple_runs):
    runs = simple_runs
    runs.start()
    run, puppet = runs.play()
    for other in (str(uuid.uuid4()), run.id):
        assert_closed(runs, other)
    listing = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}).encode()
    assert exchange(f"{runs.node.url}/mcp", JSON, listing)[0] == 401
    for headers in ({"Authorization": f"Bearer {puppet.id}"}, {"X-Fenced-Execution": puppet.id}):
        assert exchange(f"{runs.node.url}/v1/runs", headers)[0] == 401


def test_the_proxy_takes_the_id_as_an_api_key_and_its_writes_belong_to_the_run(runs):
    runs.start()
    run, puppet = runs.play()
    ids = []
    for _ in range(2):
        ways = [
            {"Authorization": f"Bearer {puppet.id}"},
            {"X-Fenced-Execution": puppet.id},
            {"X-Agentos-Execution": puppet.id},
        ]
        replies = [by_proxy(runs, headers, "a") for headers in ways]
        assert [(status, json.loads(body)["number"]) for status, body in replies] == [
            (200, number) for number in (1, 2, 3)
        ]
        ids.append(puppet.id)
        puppet = runs.resume(puppet)
    assert [call["run"] for call in runs.admin.get("/v1/calls")["calls"]] == [run.id] * 3
    assert runs.effects() == ["a"] * 3
    for request in runs.shop.received:
        assert request.headers.get_all("Authorization") == [f"Bearer {runs.credential}"]
        assert not any(map(request.mentions, ids))


def test_concurrent_attempts_on_one_host_keep_their_identities_apart(any_runs):
    runs = any_runs
    runs.config["agents"]["reader"] = runs.filer | {"tools": [READ]}
    runs.start()
    writers = [runs.play() for _ in range(3)]
    _, reader = runs.play(agent="reader")

    def refund_thrice(number):
        return [writers[number][1].call(REFUND, labelled(f"{number}")) for _ in range(3)]

    list(runs.threads.map(refund_thrice, range(3)))
    assert sorted(runs.effects()) == list("000111222")
    for listed in runs.admin.get("/v1/calls")["calls"]:
        call = runs.admin.show(listed["id"])
        run, _ = writers[int(call["arguments"]["body"]["label"])]
        assert (call["agent"], call["run"]) == ("filer", run.id)
    with pytest.raises(ToolError, match="-32602"):
        reader.call(REFUND, labelled("not mine"))

    (ended, closed), (_, still_open), _ = writers
    held = still_open.call(PAYOUT, labelled("held"))["approvalId"]
    ended.cancel()
    assert_closed(runs, closed.id)
    assert still_open.call(READ)["status"] == reader.call(READ)["status"] == 200
    assert runs.admin.pending() == {held}


def everything_shown(runs, run):
    """All that an admin can read of it, and the gate's log."""
    paths = ["/v1/runs", "/v1/calls", "/v1/inbox", "/v1/audit", run.path, f"{run.path}/timeline"]
    paths += [f"{run.path}/artifacts/{artifact['name']}" for artifact in run.show()["artifacts"]]
    for call in runs.admin.get("/v1/calls")["calls"]:
        paths += [f"/v1/calls/{call['id']}", f"/v1/calls/{call['id']}/history"]
    replies = {path: runs.fetch(path) for path in paths}
    assert all(status in (200, 202) for status, _ in replies.values()), replies
    runs.gate.run("audit", "export")
    return {"log": runs.gate.log()} | {path: body.decode() for path, (_, body) in replies.items()}


@pytest.mark.parametrize("ending", ["finish", "fail"])
def test_an_attempts_id_is_shown_and_stored_nowhere_even_if_its_agent_echoes_it(runs, ending):
    runs.gate.env["EFFECTGATE_LOG"] = "debug"
    runs.start()
    run, puppet = runs.play()
    echo = {"text": f"I am {puppet.id}.", puppet.id: "as a key"}
    puppet.emit(f"echo.{puppet.id}", echo)
    puppet.execution.state = echo
    puppet.call(REFUND, labelled("a"))
    puppet.call("gate_ask", {"question": "May I go on?"})
    eventually(lambda: run.saved() and run.payloads())
    assert [at for at, text in everything_shown(runs, run).items() if puppet.id in text] == []

    getattr(puppet, ending)(f"It was {puppet.id}")
    run.once("succeeded", "failed")
    assert [at for at, text in everything_shown(runs, run).items() if puppet.id in text] == []
    stored, raw = runs.stored(), uuid.UUID(puppet.id).bytes
    assert run.id.encode() in stored
    for form in (puppet.id.encode(), raw):
        assert form not in stored
        assert form.hex().encode() not in stored


def test_what_an_agent_reports_is_scrubbed_sealed_and_covered_by_checksums(runs):
    runs.start()
    run, puppet = runs.play()
    leak = {"text": f"confidential: the key is {runs.credential}"}
    puppet.emit("leak", leak)
    puppet.execution.state = leak
    puppet.finish(leak)
    output = run.succeeded()

    [event] = run.moments("event")
    for document in (output, event["payload"], run.saved()):
        assert document["text"].startswith("confidential: the key is ")
    assert [at for at, text in everything_shown(runs, run).items() if runs.credential in text] == []
    for form in (b"confidential", b"confidential".hex().encode()):
        assert form not in runs.stored()

    payload = json.dumps(event["payload"], separators=(",", ":"), ensure_ascii=False).encode()
    assert event["sha256"] == hashlib.sha256(payload).hexdigest()
    artifacts = {artifact["name"]: artifact for artifact in run.show()["artifacts"]}
    assert artifacts.keys() == {"result", "checkpoint"}
    for name, artifact in artifacts.items():
        contents = run.artifact(name)
        assert artifact["sha256"] == hashlib.sha256(contents).hexdigest()
        assert artifact["size_bytes"] == len(contents)
    assert run.moments("checkpoint")[-1]["sha256"] == artifacts["checkpoint"]["sha256"]
