"""Notices, as the Standard Webhooks project's own library receives them."""

import base64
import queue
import secrets

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from support.process import PATIENCE
from support.shop import SILENT_ORDER, run_shop


def new_secret():
    # Its base64 has `+`, `/` and padding, where the alphabets differ.
    return "whsec_" + base64.b64encode(b"\xfb\xef\xff" + secrets.token_bytes(29)).decode()


class Receiver:
    """Gives each of `answers` once, and then 200."""

    def __init__(self, upstream):
        self.secret = new_secret()
        self.answers = []
        self._requests = queue.Queue()
        upstream.answer = self._answer

    def _answer(self, request):
        answer = self.answers.pop(0) if self.answers else (200, {})
        self._requests.put(request)
        return answer

    def next(self):
        request = self._requests.get(timeout=PATIENCE)
        return request.body, dict(request.headers)

    def verify(self, body, headers):
        return Webhook(self.secret).verify(body, headers)


@pytest.fixture
def receiver(upstream):
    return Receiver(upstream)


@pytest.fixture
def shop(gate, receiver, upstream):
    gate.env.update(HOOK_URL=f"{upstream.url}/hook", HOOK_SECRET=receiver.secret)
    notify = [{"webhook": {"env": "HOOK_URL"}, "secret": {"env": "HOOK_SECRET"}}]
    with run_shop(gate, notify=notify) as shop:
        yield shop


def test_each_kind_of_notice_verifies_and_has_its_own_id(receiver, shop):
    ids = set()

    def expect_notice(kind, item, pages="calls"):
        body, headers = receiver.next()
        notice = receiver.verify(body, headers)
        assert (notice["type"], notice["data"]["id"]) == (kind, item["id"])
        assert notice["data"]["url"] == f"{shop.url}/{pages}/{item['id']}"
        assert notice["data"]["summary"]
        assert headers["webhook-id"] not in ids
        # The standard forbids it, since it parts the fields that are signed.
        assert "." not in headers["webhook-id"]
        ids.add(headers["webhook-id"])

    call = shop.refund(SILENT_ORDER)
    expect_notice("call.held", call)
    shop.approve(call)
    expect_notice("call.unknown", call)
    expect_notice("plan.held", shop.plan("A-1", "A-2"), "plans")
    expect_notice("question.asked", shop.call("gate_ask", {"question": "Rückerstattung?"}))


def test_a_notice_that_was_changed_does_not_verify(receiver, shop):
    shop.refund("A-1")
    body, headers = receiver.next()
    receiver.verify(body, headers)
    earlier = str(int(headers["webhook-timestamp"]) - 1)
    for changed in [
        (body.replace(b"support", b"finance"), headers),
        (body, {**headers, "webhook-id": "msg_other"}),
        (body, {**headers, "webhook-timestamp": earlier}),
    ]:
        with pytest.raises(WebhookVerificationError, match="No matching signature"):
            receiver.verify(*changed)
    with pytest.raises(WebhookVerificationError, match="No matching signature"):
        Webhook(new_secret()).verify(body, headers)


def test_a_retry_keeps_its_id_and_body_and_is_signed_anew(receiver, shop):
    # An error, and then no reply at all.
    receiver.answers = [(503, {}), None]
    shop.refund("A-1")
    tries = [receiver.next() for _ in range(3)]
    for body, headers in tries:
        assert receiver.verify(body, headers)["type"] == "call.held"
    assert len({(body, headers["webhook-id"]) for body, headers in tries}) == 1
    first, _, last = (int(headers["webhook-timestamp"]) for _, headers in tries)
    assert first < last
