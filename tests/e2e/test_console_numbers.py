"""The console shows and sends a number with its own digits, or says that it cannot."""

import pytest
from playwright.sync_api import expect

from support.browser import open_console, run_chromium
from support.shop import run_shop

# A double gives the first back as the second.
LONG, KEPT = "90071992547409.93", "90071992547409.94"


@pytest.fixture
def shop(gate):
    with run_shop(gate) as shop:
        yield shop


@pytest.fixture
def console(chromium, shop):
    with run_chromium(chromium) as browser, open_console(browser, shop) as console:
        yield console


def test_a_calls_page_has_the_digits_that_are_sent_and_received(console, shop):
    reply = f'{{"total": {LONG}, "rate": 1.123456789012345678}}'.encode()
    shop.upstream.answer = lambda _: (200, reply)
    call = shop.refund("A-1", fee=float(KEPT))
    console.sign_in(f"/calls/{call['id']}")
    expect(console.card("Exact request")).to_contain_text(f'"fee": {KEPT}')
    expect(console.card("Confirmation")).to_contain_text(LONG)

    console.page.get_by_role("button", name="Approve", exact=True).click()
    expect(console.card("Result")).to_contain_text(f'"total": {LONG}')
    expect(console.card("Result")).to_contain_text('"rate": 1.123456789012345678')
    assert [repr(body["fee"]) for body in shop.received] == [KEPT]


def test_an_answer_that_would_change_is_refused_and_can_be_corrected(console, shop):
    form = {"type": "object", "properties": {"sum": {"type": "number", "title": "Amount"}}}
    call = shop.call("gate_ask", {"question": "How much?", "schema": form})
    console.sign_in(f"/calls/{call['id']}")
    console.page.get_by_label("Amount").fill(LONG)
    console.press("Send answer")
    expect(console.page.get_by_role("alert")).to_contain_text("would not keep its digits")
    console.refused(400)
    assert shop.now(call)["state"] == "pending"

    console.page.get_by_label("Amount").fill(KEPT)
    console.press("Send answer")
    assert repr(shop.ended(call)["result"]["body"]["answer"]["sum"]) == KEPT
