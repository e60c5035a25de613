"""An agent that finishes while its calls are open: the run waits, and ends as they do."""

import pytest

from support.mcp_rig import MODERN_HTTP, form
from support.process import eventually
from support.runs import PAYOUT, REFUND, SHORT_LEASE, is_closed, labelled, write


def hold(puppet, label):
    told = puppet.call(PAYOUT, labelled(label))
    assert told["requiresApproval"], told
    return told["approvalId"]


def finish(run, puppet):
    """Has the agent succeed, and sees the run go on without it."""
    puppet.finish("asked for")
    eventually(lambda: run.moments("attempt_ended") or run.moments("ended"))
    assert run.show()["state"] == "waiting", run.moments()


def left_open(run):
    return {call["id"]: call["state"] for call in run.show()["left_open"]}


def submit_plan(runs, puppet, labels, **terms):
    puppet.call("gate_plan", {"calls": [write(label, PAYOUT) for label in labels], **terms})
    [plan] = runs.admin.get("/v1/plans")["plans"]
    return f"/v1/plans/{plan['id']}"


def approve_plan(runs, path):
    runs.admin.post(f"{path}/approve", digest=runs.admin.get(path)["approval"]["digest"])


def test_a_held_call_is_sent_once_approved_though_its_agent_has_finished(runs):
    runs.start()
    run, puppet = runs.play()
    held = hold(puppet, "a")
    question = puppet.call("gate_ask", {"question": "Which order?"})["approvalId"]
    finish(run, puppet)
    assert is_closed(puppet.call(REFUND, labelled("late")))
    assert runs.admin.show(question)["state"] == "cancelled"
    assert (left_open(run), run.show()["used"]["writes"]) == ({held: "pending"}, 0)

    assert runs.admin.approve(held)["state"] == "succeeded"
    assert run.succeeded() == "asked for"
    assert (left_open(run), run.show()["used"]["writes"]) == ({held: "succeeded"}, 1)
    assert [it["detail"] for it in run.moments("ended")] == ["calls left open: 1 succeeded"]
    assert runs.effects() == ["a"]


def test_a_waiting_run_outlasts_a_crash_and_takes_no_workers_room(runs):
    runs.config["runtimes"] = {"max_runs": 1}
    node = runs.start(SHORT_LEASE)
    run, puppet = runs.play()
    held = hold(puppet, "held")
    finish(run, puppet)
    runs.begin(write("a")).succeeded()
    node.kill()

    runs.start()
    runs.begin(write("b")).succeeded()
    assert run.show()["state"] == "waiting"
    runs.admin.let_go(held)
    run.succeeded()
    assert len(runs.host.seen("start")) == 3
    assert runs.effects() == ["a", "b", "held"]


def test_a_run_waits_for_all_its_calls_and_fails_with_one_that_is_rejected(runs):
    runs.start()
    run, puppet = runs.play()
    rejected, approved = hold(puppet, "no"), hold(puppet, "yes")
    finish(run, puppet)
    runs.admin.post(f"/v1/calls/{rejected}/reject")
    runs.begin(write("meanwhile")).succeeded()
    assert run.show()["state"] == "waiting"
    runs.admin.let_go(approved)

    ended = run.failed("rejected")
    assert (ended["error"]["call_id"], ended["output"]) == (rejected, "asked for")
    assert ended["used"] == {"calls": 2, "writes": 1}
    assert left_open(run) == {rejected: "rejected", approved: "succeeded"}
    assert run.moments("ended")[0]["detail"].endswith("1 rejected, 1 succeeded")
    assert runs.effects() == ["meanwhile", "yes"]


@pytest.mark.parametrize(
    ("label", "state", "code"),
    [("invalid", "failed", "upstream_error"), ("silent", "unknown", "outcome_unknown")],
)
def test_a_run_does_not_succeed_on_an_approved_call_that_did_not(runs, label, state, code):
    runs.start()
    run, puppet = runs.play()
    held = hold(puppet, label)
    finish(run, puppet)
    runs.admin.let_go(held)
    assert run.failed(code)["used"]["writes"] == 1
    assert (left_open(run), runs.effects()) == ({held: state}, [label])


def test_a_run_fails_when_its_held_call_expires(runs):
    runs.config["approval_ttl"] = "2s"
    runs.start()
    run, puppet = runs.play()
    held = hold(puppet, "a")
    puppet.finish()
    assert run.failed("expired")["used"]["writes"] == 0
    assert (left_open(run), runs.effects()) == ({held: "expired"}, [])


@pytest.mark.parametrize("way", ["cancel", "deadline"])
def test_cancelling_a_waiting_run_or_its_deadline_cancels_its_calls(runs, way):
    runs.start()
    run, puppet = runs.play(**({"deadline": 6} if way == "deadline" else {}))
    held = hold(puppet, "a")
    if way == "cancel":
        finish(run, puppet)
        assert run.cancel()["state"] == "cancelled"
    else:
        puppet.finish()
        run.failed("deadline_exceeded")
    assert runs.admin.let_go(held)["error"]["code"] == "already_decided"
    assert (left_open(run), runs.effects()) == ({held: "cancelled"}, [])


@pytest.mark.parametrize("was_told", [True, False])
@pytest.mark.parametrize(("verb", "state"), [("reject", "rejected"), ("cancel", "cancelled")])
def test_a_refusal_before_the_agents_end_fails_the_run_unless_it_was_told(
    runs, verb, state, was_told
):
    runs.start()
    run, puppet = runs.play()
    held = hold(puppet, "a")
    runs.admin.post(f"/v1/calls/{held}/{verb}")
    if was_told:
        assert puppet.call("gate_wait", {"call_id": held})["code"] == state
    puppet.finish()
    ended = run.once("succeeded") if was_told else run.failed(state)
    assert ended["used"] == {"calls": 1, "writes": 0}
    assert left_open(run) == ({} if was_told else {held: state})


@pytest.mark.parametrize("was_told", [True, False])
def test_an_unknown_outcome_before_the_agents_end_fails_the_run_unless_it_was_told(runs, was_told):
    runs.start()
    run, puppet = runs.play()
    held = hold(puppet, "silent")
    runs.admin.let_go(held)
    runs.admin.once(held, "unknown")
    if was_told:
        assert puppet.call(PAYOUT, labelled("silent"))["state"] == "unknown"
    puppet.finish()
    run.once("succeeded") if was_told else run.failed("outcome_unknown")
    assert left_open(run) == ({} if was_told else {held: "unknown"})


@pytest.mark.parametrize("was_told", [True, False])
def test_a_plan_rejected_before_the_agents_end_fails_the_run_unless_it_was_told(runs, was_told):
    runs.start()
    run, puppet = runs.play()
    plan = submit_plan(runs, puppet, "ab")
    runs.admin.post(f"{plan}/reject")
    if was_told:
        puppet.call("gate_wait", {"call_id": plan.rpartition("/")[2]})
    puppet.finish()
    run.once("succeeded") if was_told else run.failed("rejected")
    assert list(left_open(run).values()) == ([] if was_told else ["rejected"])


def test_a_write_that_was_never_sent_gives_its_budget_back(runs):
    runs.start()
    run, puppet = runs.play(budget={"writes": 1})
    puppet.call("gate_cancel", {"call_id": hold(puppet, "a")})
    hold(puppet, "b")
    assert puppet.call(REFUND, labelled("c"))["code"] == "budget_exhausted"
    assert (run.show()["used"]["writes"], runs.effects()) == (0, [])


def test_a_run_waits_for_an_allowed_write_that_is_still_being_sent(runs):
    del runs.runtime["checkpoint"]
    runs.start()
    run, puppet = runs.play()
    stall = runs.stall("invalid")
    runs.threads.submit(puppet.call, REFUND, labelled("invalid"))
    stall.reached()
    finish(run, puppet)
    stall.release()
    run.failed("upstream_error")


def test_a_plan_is_carried_out_though_its_agent_has_finished(runs):
    runs.start()
    run, puppet = runs.play()
    plan = submit_plan(runs, puppet, "abc")
    finish(run, puppet)
    approve_plan(runs, plan)
    run.succeeded()
    assert list(left_open(run).values()) == ["succeeded"] * 3
    assert (runs.effects(), run.show()["used"]["writes"]) == (list("abc"), 3)


def test_a_plan_that_stops_fails_the_run_with_the_step_that_failed(runs):
    runs.start()
    run, puppet = runs.play()
    plan = submit_plan(runs, puppet, ["a", "invalid", "c"])
    finish(run, puppet)
    approve_plan(runs, plan)
    assert run.failed("upstream_error")["used"]["writes"] == 2
    assert list(left_open(run).values()) == ["succeeded", "failed", "cancelled"]


def test_a_plan_that_the_agent_was_to_run_itself_is_cancelled_and_fails_the_run(runs):
    runs.start()
    run, puppet = runs.play()
    plan = submit_plan(runs, puppet, "ab", run="agent")
    puppet.finish()
    assert run.failed("cancelled")["used"]["writes"] == 0
    assert (runs.admin.get(plan)["state"], runs.effects()) == ("cancelled", [])


def test_a_run_waits_through_a_servers_question_for_the_call_that_continues(runs):
    server = runs.server(MODERN_HTTP)
    server.on("tools/call pay", ask=[{"account": form("From which account?", number="string")}])
    node = runs.start()
    eventually(lambda: "bank_pay" in node.agent.tools())
    run, puppet = runs.play()
    held = puppet.call("bank_pay", {"amount": 7})["approvalId"]
    finish(run, puppet)
    runs.admin.let_go(held)
    question = eventually(lambda: runs.admin.show(held).get("followed_by"))
    assert (left_open(run), run.show()["state"]) == ({question: "pending"}, "waiting")

    runs.admin.post(f"/v1/calls/{question}/respond", answer={"number": "DE-7"})
    run.succeeded()
    assert (list(left_open(run).values()), len(server.deliveries())) == (["succeeded"], 2)
