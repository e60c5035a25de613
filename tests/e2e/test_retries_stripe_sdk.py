"""Stripe's SDK makes up a key for each invocation, so code that runs again looks like new work."""

import json

import pytest
import stripe

from support.sandbox import OK

FIELDS = {"charge": {"type": "string"}, "amount": {"type": "integer"}}
FORM = {"application/x-www-form-urlencoded": {"schema": {"type": "object", "properties": FIELDS}}}
CREATE_REFUND = {"operationId": "PostRefunds", "requestBody": {"content": FORM}, **OK}
DESCRIPTION = {
    "openapi": "3.0.3",
    "info": {"title": "Payments", "version": "1"},
    "paths": {"/v1/refunds": {"post": CREATE_REFUND}},
}


def test_the_approver_is_told_that_a_refund_under_a_new_key_repeats_a_paid_one(
    cluster, upstream, monkeypatch
):
    # The SDK obeys the developer's proxy settings.
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    upstream.answer = lambda request: (200, {"id": "re_1", "object": "refund"})
    (cluster.gate.folder / "stripe.json").write_text(json.dumps(DESCRIPTION))
    cluster.config["sources"]["stripe"] = {"openapi": "stripe.json", "url": upstream.url}
    cluster.hold_writes()
    node = cluster.start(offering=None)
    addresses = {"api": f"{node.url}/proxy/stripe"}
    refunds = stripe.StripeClient(cluster.tokens["assistant"], base_addresses=addresses).v1.refunds

    def held_refund(charge):
        """The call, as its approver sees it."""
        with pytest.raises(stripe.StripeError) as caught:
            refunds.create({"charge": charge, "amount": 9000})
        assert caught.value.http_status == 428
        return node.admin.show(caught.value.json_body["call"]["id"])

    first = held_refund("ch_1")
    assert node.admin.approve(first["id"])["state"] == "succeeded"

    repeated = held_refund("ch_1")["approval"].get("repeats") or {}
    assert (repeated.get("id"), repeated.get("state")) == (first["id"], "succeeded")
    assert not held_refund("ch_2")["approval"].get("repeats")
    assert len(upstream.received) == 1
