"""Stripe's official SDK, with only its base URL and key changed, works through the proxy."""

import io
import secrets

import pytest
import stripe

from support.gate import Gate
from support.proxy import run_bad_line, run_proxy

TOOLS = {
    "PostCustomers": {"level": "low"},
    "PostCustomersCustomer": {"level": "low"},
    "PostFiles": {"level": "low"},
    "PostRefunds": {"level": "args.body.amount > 5000 ? 'high' : 'low'"},
}
SMALL, LARGE = 700, 9000
REFUND = {"id": "re_1", "object": "refund", "status": "succeeded"}
AWKWARD = "50% & más + a=b, c?"


@pytest.fixture(scope="module")
def proxy(binary, corpus, tmp_path_factory):
    stripe.enable_telemetry = False
    gate = Gate(binary, tmp_path_factory.mktemp("stripe"))
    with run_proxy(gate, "stripe", corpus / "stripe.yaml.gz", "", TOOLS) as proxy:
        yield proxy


@pytest.fixture
def api(proxy):
    with proxy.for_one_test() as upstream:
        upstream.answer = lambda request: (200, REFUND)
        yield upstream


def connect(proxy, url=None, key=None):
    addresses = dict.fromkeys(["api", "connect", "files", "meter_events"], url or proxy.url)
    key = key or proxy.gate.agent_token
    return stripe.StripeClient(key, base_addresses=addresses, max_network_retries=2).v1


def new_refund(amount):
    return {"charge": f"ch_{secrets.token_hex(8)}", "amount": amount}


def test_nested_fields_arrive_and_objects_come_back(proxy, api):
    api.answer = lambda request: (200, {"id": "cus_1", "object": "customer", "name": AWKWARD})
    customers = connect(proxy).customers
    created = customers.create(
        {
            "name": AWKWARD,
            "balance": -5,
            "address": {"city": "Köln"},
            "metadata": {"order": "007"},
            "preferred_locales": ["de", "en"],
        }
    )
    read = customers.retrieve("cus_1", {"expand": ["default_source", "tax"]})

    assert isinstance(created, stripe.Customer)
    assert created.name == read.name == AWKWARD
    assert created.last_response.request_id == "req_upstream"
    post, get = api.received
    assert (post.route, get.route) == ("POST /v1/customers", "GET /v1/customers/cus_1")
    assert post.form == {
        "name": AWKWARD,
        "balance": "-5",
        "address[city]": "Köln",
        "metadata[order]": "007",
        "preferred_locales[0]": "de",
        "preferred_locales[1]": "en",
    }
    assert get.query == {"expand[0]": "default_source", "expand[1]": "tax"}


def test_an_empty_string_still_unsets_a_field(proxy, api):
    connect(proxy).customers.update("cus_1", {"address": "", "metadata": {"order": ""}})
    [request] = api.received
    assert request.form == {"address": "", "metadata[order]": ""}


@pytest.mark.parametrize(
    ("status", "kind", "raised"),
    [
        (402, "card_error", stripe.CardError),
        (404, "invalid_request_error", stripe.InvalidRequestError),
    ],
)
def test_the_services_errors_are_the_sdks_own(proxy, api, status, kind, raised):
    error = {"type": kind, "code": "some_code", "param": "charge", "message": "It cannot be."}
    api.answer = lambda request: (status, {"error": error})
    with pytest.raises(raised) as caught:
        connect(proxy).refunds.create(new_refund(SMALL))

    assert (caught.value.http_status, caught.value.code) == (status, "some_code")
    assert (caught.value.param, caught.value.user_message) == ("charge", "It cannot be.")
    assert len(api.received) == 1


def test_the_gates_refusals_are_the_sdks_errors(proxy, api):
    with pytest.raises(stripe.AuthenticationError):
        connect(proxy, key="sk_test_wrong").refunds.create(new_refund(SMALL))
    with pytest.raises(stripe.StripeError, match="colour"):
        connect(proxy).refunds.create({**new_refund(SMALL), "colour": "red"})
    assert api.received == []


def test_a_list_is_paged_to_its_end(proxy, api):
    ids = [f"re_{number}" for number in range(5)]

    def page(request):
        after = request.query.get("starting_after")
        rest = ids[ids.index(after) + 1 :] if after else ids
        data = [{**REFUND, "id": each} for each in rest[:2]]
        return 200, {
            "object": "list",
            "url": "/v1/refunds",
            "data": data,
            "has_more": len(rest) > 2,
        }

    api.answer = page
    refunds = connect(proxy).refunds.list({"limit": 2, "created": {"gte": 17}})

    assert [refund.id for refund in refunds.auto_paging_iter()] == ids
    first = {"limit": "2", "created[gte]": "17"}
    later = [{**first, "starting_after": after} for after in ["re_1", "re_3"]]
    assert [request.query for request in api.received] == [first, *later]


def test_an_upload_arrives_byte_for_byte(proxy, api):
    api.answer = lambda request: (200, {"id": "file_1", "object": "file"})
    file = io.BytesIO(b"\x00\xff\r\n--\r\n\r\n" + bytes(range(256)) * 200)
    file.name = "receipt 1.pdf"
    link = {"create": True, "metadata": {"order": "007"}}
    fields = {"purpose": "dispute_evidence", "file": file, "file_link_data": link}

    assert connect(proxy).files.create(fields).id == "file_1"
    [request] = api.received
    assert request.route == "POST /v1/files"
    assert request.parts == {
        "purpose": (None, b"dispute_evidence"),
        "file": (file.name, file.getvalue()),
        "file_link_data[create]": (None, b"true"),
        "file_link_data[metadata][order]": (None, b"007"),
    }


def test_a_held_refund_has_a_link_and_its_key_gets_it_after_approval(proxy, api):
    refunds, refund = connect(proxy).refunds, new_refund(LARGE)
    options = {"idempotency_key": secrets.token_hex(8)}
    with pytest.raises(stripe.StripeError) as caught:
        refunds.create(refund, options)

    call = caught.value.json_body["call"]
    assert (caught.value.http_status, call["state"]) == (428, "pending")
    assert call["approval"]["url"] in str(caught.value)
    assert api.received == []

    assert proxy.approver.approve(call["id"])["state"] == "succeeded"
    made = refunds.create(refund, options)
    assert (type(made), made.id) == (stripe.Refund, "re_1")
    assert made.last_response.headers["Effectgate-Call"] == call["id"]
    [request] = api.received
    assert request.form == {"charge": refund["charge"], "amount": str(LARGE)}
    assert request.headers["Idempotency-Key"] == call["id"]


def test_a_held_refund_is_asked_for_once_and_sent_once(proxy, api):
    before = proxy.approver.pending()
    # The line makes the SDK retry, with the key that it made up.
    with run_bad_line(proxy.url) as line, pytest.raises(stripe.StripeError) as caught:
        connect(proxy, line.url).refunds.create(new_refund(LARGE))

    assert (caught.value.http_status, line.connections) == (428, 2)
    [call_id] = proxy.approver.pending() - before
    assert api.received == []
    proxy.approver.approve(call_id)
    assert len(api.received) == 1


@pytest.mark.parametrize(
    "answer",
    [None, (500, {"error": {"type": "api_error", "message": "Oops."}})],
    ids=["dropped reply", "500"],
)
def test_a_refund_in_doubt_is_not_sent_again(proxy, api, answer):
    api.answer = lambda request: answer
    refunds, refund = connect(proxy).refunds, new_refund(SMALL)
    # The second is the application's own retry, for which the SDK makes up another key.
    for _ in range(2):
        with pytest.raises(stripe.APIError) as caught:
            refunds.create(refund)
        assert caught.value.http_status == 424

    [request] = api.received
    call_id = request.headers["Idempotency-Key"]
    assert caught.value.headers["Effectgate-Call"] == call_id
    assert proxy.approver.show(call_id)["state"] == "unknown"


def test_a_refund_whose_reply_is_lost_after_the_gate_is_replayed(proxy, api):
    with run_bad_line(proxy.url) as line:
        made = connect(proxy, line.url).refunds.create(new_refund(SMALL))

    assert (made.id, line.connections) == ("re_1", 2)
    assert "Effectgate-Replayed" in made.last_response.headers
    assert len(api.received) == 1
