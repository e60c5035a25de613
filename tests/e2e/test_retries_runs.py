"""A run never gets another's call as its own, and a resumed one repeats reads but no write."""

import json

import pytest

from support.process import PATIENCE, eventually
from support.runs import NOTE, PAYOUT, READ, REFUND, SHOP, SHORT_LEASE, labelled
from support.sandbox import JSON_BODY, OK

KEY = "dev.effectgate/idempotency_key"
SETTINGS = {
    "put": {"operationId": "putSettings", "requestBody": JSON_BODY, **OK},
    "patch": {"operationId": "patchSettings", "requestBody": JSON_BODY, **OK},
    "delete": {"operationId": "deleteSettings", **OK},
}


def call_with_key(puppet, tool, arguments, key):
    request = {"name": tool, "arguments": arguments, "_meta": {KEY: key} if key else {}}
    return json.loads(puppet.tools.request("tools/call", request)["content"][0]["text"])


@pytest.mark.parametrize("tool", [NOTE, REFUND], ids=["window", "in_flight"])
def test_two_runs_that_pay_the_same_at_once_are_not_both_told_of_one_payment(runs, tool):
    runs.start()
    first_run, first = runs.play(goal="Pay the March invoice")
    second_run, second = runs.play(goal="Pay the April invoice")
    stall = runs.stall("700")
    paying = runs.threads.submit(first.call, tool, labelled("700"))
    stall.reached()
    also_paying = runs.threads.submit(second.call, tool, labelled("700"))
    eventually(lambda: also_paying.done() or second_run.moments("call"))
    stall.release()

    assert paying.result(PATIENCE)["body"] == {"number": 1}
    assert also_paying.result(PATIENCE).get("code") == "possible_duplicate"
    assert runs.effects() == ["700"]

    # A finished run has no bearing on it.
    first.finish()
    first_run.succeeded()
    assert second.call(tool, labelled("700"))["body"] == {"number": 2}
    assert runs.effects() == ["700", "700"]


def test_a_run_does_not_share_the_approval_of_another(runs):
    runs.start()
    (_, first), (_, second) = runs.play(), runs.play()
    held = first.call(PAYOUT, labelled("700"))["approvalId"]
    assert second.call(PAYOUT, labelled("700")).get("code") == "possible_duplicate"

    assert runs.admin.approve(held)["state"] == "succeeded"
    own = second.call(PAYOUT, labelled("700"))["approvalId"]
    assert own != held
    assert runs.admin.approve(own)["state"] == "succeeded"
    assert first.call(PAYOUT, labelled("700"))["body"] == {"number": 1}
    assert second.call(PAYOUT, labelled("700"))["body"] == {"number": 2}
    assert runs.effects() == ["700", "700"]


def test_a_key_and_an_unknown_write_outlast_their_run(runs):
    runs.start()
    run, first = runs.play()
    paid = call_with_key(first, REFUND, labelled("keyed"), "invoice-7")
    assert first.call(REFUND, labelled("silent"))["state"] == "unknown"
    first.finish()
    run.succeeded()

    _, later = runs.play()
    assert call_with_key(later, REFUND, labelled("keyed"), "invoice-7") == paid
    for key in [None, "new"]:
        repeat = call_with_key(later, REFUND, labelled("silent"), key)
        assert repeat["code"] == "possible_duplicate"
    assert runs.effects() == ["keyed", "silent"]


def test_a_write_that_was_rejected_in_one_run_is_not_sent_unasked_in_the_next(runs):
    runs.start()
    run, first = runs.play()
    rejected = first.call(PAYOUT, labelled("700"))["approvalId"]
    runs.admin.post(f"/v1/calls/{rejected}/reject")
    assert first.call(PAYOUT, labelled("700"))["code"] == "rejected"
    # From here on, a payout needs nobody.
    other = first.call(PAYOUT, labelled("other"))["approvalId"]
    runs.admin.let_go(other, grant={"uses": 5})
    runs.admin.once(other, "succeeded")
    first.finish()
    run.succeeded()

    _, later = runs.play()
    assert later.call(PAYOUT, labelled("granted"))["status"] == 200
    again = later.call(PAYOUT, labelled("700"))
    assert runs.effects() == ["other", "granted"]
    assert runs.admin.show(again["approvalId"])["approval"]["repeats"]["id"] == rejected


def test_a_read_that_the_workers_death_cut_short_is_made_again(runs):
    worker = runs.start(SHORT_LEASE)
    run, old = runs.play()
    # The node that makes the read has the longer lease, so the next attempt finds it `sending`.
    reader = runs.start("12s")
    stall = runs.stall("model")
    runs.threads.submit(runs.host.tools(old.id).call, READ, {"label": "model"})
    stall.reached()
    reader.kill()
    worker.kill()
    stall.release()

    runs.start()
    new = runs.host.puppet()
    result = new.call(READ, {"label": "model"})
    assert result.get("body") == {"number": 2}, result
    new.finish()
    run.succeeded(attempts=2)
    assert [request.route for request in runs.shop.received] == ["GET /orders"] * 2


@pytest.mark.parametrize("keyed", [False, True], ids=["keyless", "new-key"])
@pytest.mark.parametrize("method", SETTINGS)
def test_a_write_that_the_checkpoint_lags_behind_is_not_sent_again(runs, method, keyed):
    description = SHOP | {"paths": SHOP["paths"] | {"/settings": SETTINGS}}
    (runs.gate.folder / "shop.json").write_text(json.dumps(description))
    runs.filer["level"] = "high"
    runs.start()

    def change_settings(puppet):
        arguments = {} if method == "delete" else labelled("mine")
        return call_with_key(puppet, f"shop_{method}_settings", arguments, keyed and puppet.id)

    run, puppet = runs.play()
    puppet.call(NOTE, labelled("noted"))
    first = change_settings(puppet)
    assert first["status"] == 200
    run.checkpoint(puppet, {"done": ["note"]})

    puppet = runs.resume(puppet)
    again = change_settings(puppet)
    assert puppet.call(NOTE, labelled("next"))["status"] == 200
    routes = [request.route for request in runs.shop.received]
    assert routes == ["POST /notes", f"{method.upper()} /settings", "POST /notes"]
    assert again == first or again["code"] == "possible_duplicate"
