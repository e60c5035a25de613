"""Effects belong to the run: stored results, checkpoints among writes, held calls and budgets."""

import pytest

from support.faulty_host import Stall
from support.process import PATIENCE, eventually
from support.runs import NOTE, PAYOUT, READ, REFUND, labelled, read, write

QUESTION = {"question": "Which order?"}


def refunds(puppet, labels):
    """The number of the reply to each."""
    return [puppet.call(REFUND, labelled(label))["body"]["number"] for label in labels]


def test_the_nth_identical_write_gets_the_nth_result_and_one_more_is_sent(runs):
    runs.start()
    run, puppet = runs.play()
    assert refunds(puppet, "aaba") == [1, 2, 3, 4]
    puppet = runs.resume(puppet)
    assert refunds(puppet, "baaaa") == [3, 1, 2, 4, 5]
    puppet.finish()
    run.succeeded(attempts=2)
    assert runs.effects() == list("aabaa")
    assert run.show()["used"] == {"calls": 5, "writes": 5}


def test_writes_count_from_the_checkpoint_and_reads_are_made_anew(runs):
    runs.start()
    run, puppet = runs.play()
    assert refunds(puppet, "a") == [1]
    assert puppet.call(READ)["body"] == {"number": 2}
    run.checkpoint(puppet, {"done": 2})
    assert refunds(puppet, "a") == [3]
    assert puppet.call(READ)["body"] == {"number": 4}
    puppet = runs.resume(puppet)
    assert refunds(puppet, "aa") == [3, 5]
    assert puppet.call(READ)["body"] == {"number": 6}


def test_a_checkpoint_before_a_resumed_attempt_has_caught_up_keeps_the_later_results(runs):
    runs.start()
    run, puppet = runs.play()
    assert refunds(puppet, "abca") == [1, 2, 3, 4]
    puppet = runs.resume(puppet)
    assert refunds(puppet, "ab") == [1, 2]
    run.checkpoint(puppet, {"done": 2})
    assert refunds(puppet, "c") == [3]
    puppet = runs.resume(puppet)
    assert puppet.restored == {"done": 2}
    assert refunds(puppet, "cad") == [3, 4, 5]
    assert runs.effects() == list("abcad")


def test_a_checkpoint_waits_for_a_write_in_flight(runs):
    runs.start()
    _, clock = runs.play()
    run, puppet = runs.play()
    stall = runs.stall("a")
    sent = runs.threads.submit(refunds, puppet, "a")
    stall.reached()
    puppet.execution.state = {"done": 0}
    clock.ticks(2)
    assert run.saved() is None

    puppet.execution.state = {"done": 1}
    stall.release()
    assert sent.result(PATIENCE) == [1]
    eventually(lambda: run.saved() == {"done": 1})
    assert len(run.moments("checkpoint")) == 1


def test_a_write_waits_for_a_checkpoint_under_way_and_counts_as_after_it(runs):
    runs.start()
    _, clock = runs.play()
    run, puppet = runs.play()
    stall = Stall()

    def stall_the_puppets(handler, usual):
        if handler.execution_id != puppet.id:
            runs.host.inject("checkpoint", stall_the_puppets)
            return usual()
        puppet.execution.state = {"done": 0}
        return stall(handler, usual)

    runs.host.inject("checkpoint", stall_the_puppets)
    stall.reached()
    sent = runs.threads.submit(refunds, puppet, "a")
    clock.ticks(2)
    assert runs.effects() == []
    stall.release()
    assert sent.result(PATIENCE) == [1]

    puppet = runs.resume(puppet)
    assert puppet.restored == run.saved() == {"done": 0}
    assert refunds(puppet, "a") == [1]


def test_a_write_that_the_agent_left_out_of_its_checkpoint_is_still_known_as_a_retry(runs):
    runs.start()
    run, puppet = runs.play()
    stall = runs.stall("a")
    sent = runs.threads.submit(puppet.call, NOTE, labelled("a"))
    stall.reached()
    # The checkpoint that waits for this write does not know of its reply.
    puppet.execution.state = {"done": 0}
    stall.release()
    first = sent.result(PATIENCE)
    eventually(run.saved)
    second = puppet.call(NOTE, labelled("b"))

    puppet = runs.resume(puppet)
    assert [puppet.call(NOTE, labelled(label)) for label in "ab"] == [first, second]
    assert runs.effects() == ["a", "b"]


def test_a_success_answers_a_retry_in_its_own_run_and_in_no_other(runs):
    runs.start()
    for _ in range(2):
        first, retry = runs.begin(write("a", NOTE), write("a", NOTE)).succeeded()["results"]
        assert retry == first
    assert runs.effects() == ["a", "a"]


def test_a_held_call_stays_held_across_attempts_and_is_sent_once(any_runs):
    runs = any_runs
    runs.start()
    run = runs.begin(write("a"), write("held", PAYOUT), write("b"))
    run.once("waiting")
    [held] = runs.admin.pending()
    assert runs.admin.show(held)["run"] == run.id
    runs.stop()

    runs.start()
    eventually(lambda: len(runs.host.seen("start")) == 2)
    run.once("waiting")
    assert runs.admin.pending() == {held}
    assert runs.effects() == ["a"]
    runs.admin.let_go(held)
    results = run.succeeded(attempts=2)["results"]
    assert [result["body"]["number"] for result in results] == [1, 2, 3]
    assert runs.effects() == ["a", "held", "b"]


def test_what_a_person_decided_between_attempts_is_what_the_next_one_gets(runs):
    runs.start()
    run, puppet = runs.play()
    approved = puppet.call(PAYOUT, labelled("approved"))["approvalId"]
    rejected = puppet.call(PAYOUT, labelled("rejected"))["approvalId"]
    question = puppet.call("gate_ask", QUESTION)["approvalId"]
    runs.host.inject("start", stall := Stall())
    puppet.vanish()
    stall.reached()

    assert runs.admin.approve(approved)["state"] == "succeeded"
    runs.admin.post(f"/v1/calls/{rejected}/reject")
    runs.admin.post(f"/v1/calls/{question}/respond", answer="A-7")
    stall.release()
    puppet = runs.host.puppet()
    assert puppet.call(PAYOUT, labelled("approved"))["body"] == {"number": 1}
    assert puppet.call(PAYOUT, labelled("rejected"))["code"] == "rejected"
    assert puppet.call("gate_ask", QUESTION)["body"] == {"answer": "A-7"}
    run.once("running")
    assert runs.admin.pending() == set()
    assert runs.effects() == ["approved"]


def test_cancelling_does_not_interrupt_a_write_that_is_being_sent(runs):
    runs.start()
    stall = runs.stall("a")
    run = runs.begin(write("a"), write("b"))
    stall.reached()
    [call] = runs.admin.get("/v1/calls?state=sending")["calls"]
    assert run.cancel()["state"] == "cancelled"
    stall.release()
    runs.admin.once(call["id"], "succeeded")
    eventually(lambda: runs.host.seen("stop"))
    assert runs.effects() == ["a"]


def test_a_runs_end_cancels_a_call_that_is_approved_but_unsent(runs):
    runs.start()
    stall = runs.stall("first")
    run, puppet = runs.play()
    first, second = (puppet.call(PAYOUT, labelled(x))["approvalId"] for x in ["first", "second"])
    runs.admin.let_go(first)
    stall.reached()
    assert runs.admin.let_go(second)["state"] == "ready"
    run.cancel()
    stall.release()
    runs.admin.once(first, "succeeded")
    assert runs.admin.show(second)["state"] == "cancelled"
    assert runs.effects() == ["first"]


@pytest.mark.parametrize("budget", [{"calls": 2}, {"writes": 1}], ids=["calls", "writes"])
def test_a_call_beyond_the_budget_and_every_later_one_is_refused(runs, budget):
    runs.start()
    run = runs.begin(write("a"), read(), write("b"), read(), budget=budget)
    assert run.failed("budget_exhausted")["used"] == {"calls": 2, "writes": 1}
    assert [request.method for request in runs.shop.received] == ["POST", "GET"]


def test_stored_results_cost_nothing_and_a_new_attempt_gets_no_new_budget(runs):
    runs.runtime["budget"] = {"calls": 2}
    runs.start()
    run, puppet = runs.play()
    assert refunds(puppet, "ab") == [1, 2]
    puppet = runs.resume(puppet)
    assert refunds(puppet, "ab") == [1, 2]
    assert puppet.call(REFUND, labelled("c"))["code"] == "budget_exhausted"
    puppet.finish()
    run.failed("budget_exhausted")
    assert runs.effects() == ["a", "b"]
