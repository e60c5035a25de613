"""What a person sees and decides in a browser."""

import json
import re

import pytest
from playwright.sync_api import expect

from support.browser import open_console
from support.provider import CLIENT, EMAIL, run_provider
from support.shop import SILENT_ORDER, run_shop

# The first integer that a double cannot hold.
BIG = 9007199254740993
FORM = {
    "type": "object",
    "required": ["account"],
    "properties": {
        "account": {"type": "integer", "title": "Account number"},
        "urgent": {"type": "boolean", "default": False},
        "note": {"type": "string", "description": "For the bank"},
    },
}
# The inbox approves no call that has a confirmation.
unconfirmed = pytest.mark.parametrize("shop", [False], ids=["unconfirmed"], indirect=True)


# Not for the session: while Playwright runs, its event loop is in the way of asynchronous tests.
@pytest.fixture
def shop(gate, request):
    with run_shop(gate, confirms=getattr(request, "param", True)) as shop:
        yield shop


@pytest.fixture
def console(browser, shop):
    with open_console(browser, shop) as console:
        yield console


def page_of(item):
    return f"/{'plans' if 'steps' in item else 'calls'}/{item['id']}"


def unknown_call(shop):
    call = shop.refund(SILENT_ORDER)
    shop.approve(call)
    return call


def test_a_token_signs_in_to_the_page_that_was_asked_for(console, shop):
    page, call = console.page, shop.refund("A-1")
    console.visit(page_of(call))
    page.get_by_label("Approver token").fill("not a token")
    console.press("Sign in")
    expect(page.get_by_role("alert")).to_be_visible()
    console.refused(401)

    console.sign_in(page_of(call))
    expect(page.locator("h1")).to_have_text("Refund an order")
    assert shop.tokens["alice"] not in page.evaluate("JSON.stringify(localStorage)")

    console.press("Sign out")
    expect(page.locator("h1")).to_have_text("Sign in")
    console.visit(page_of(call))
    expect(page.locator("h1")).to_have_text("Sign in")


def test_a_link_signs_in_once_and_leaves_the_address(console, gate, shop):
    page = console.page
    link = re.search(r'/login#[^"]+', json.dumps(gate.cli("login")))[0]
    console.visit("/history?state=failed")
    console.visit(link)
    expect(page.locator("h1")).to_have_text("History")
    assert page.url == f"{shop.url}/history?state=failed"

    console.press("Sign out")
    expect(page.locator("h1")).to_have_text("Sign in")
    page.goto(shop.url + link)
    expect(page.get_by_role("alert")).to_be_visible()
    assert page.url == f"{shop.url}/login"
    console.refused(401)


def test_an_identity_provider_signs_in_to_the_page_that_was_asked_for(browser, gate):
    gate.env["OIDC_SECRET"] = "the-client-secret"
    with run_provider() as provider:
        oidc = {
            "issuer": provider.url,
            "client_id": CLIENT,
            "client_secret": {"env": "OIDC_SECRET"},
        }
        with (
            run_shop(gate, oidc=oidc, approvers={"carol": {"email": EMAIL}}) as shop,
            open_console(browser, shop) as console,
        ):
            console.visit("/tools?q=refund")
            console.press("Continue with single sign-on")
            expect(console.page.get_by_role("banner")).to_contain_text("carol")
            assert console.page.url == f"{shop.url}/tools?q=refund"


def test_a_call_is_shown_whole_and_sent_once_on_approval(console, shop):
    call = shop.refund("A-1", BIG)
    console.sign_in(page_of(call))
    expect(console.card("What it does")).to_contain_text(f"body.amount{BIG}")
    expect(console.card("Exact request")).to_contain_text(f'"amount": {BIG}')
    expect(console.card("Confirmation")).to_contain_text("Maria Keller")
    expect(console.card("Why it was held")).to_contain_text("medium")
    assert shop.received == []

    console.page.get_by_role("button", name="Approve", exact=True).dblclick()
    expect(console.card("Result")).to_contain_text(f'"amount": {BIG}')
    expect(console.card("Timeline")).to_contain_text("Approvedalice")
    assert shop.received == [{"order": "A-1", "amount": BIG}]


def test_the_agent_reads_the_reason_of_a_rejection(console, shop):
    call = shop.refund("A-1")
    console.sign_in()
    console.press("Reject", console.row(call))
    console.dialog.get_by_label("Reason").fill("Offer a coupon instead")
    console.press("Reject", console.dialog)
    expect(console.row(call)).to_contain_text("Rejected")
    assert "Offer a coupon instead" in shop.now(call)["error"]["message"]
    assert shop.received == []


def test_a_grant_lets_like_calls_through_until_it_is_revoked(console, shop):
    page, call = console.page, shop.refund("A-1")
    console.sign_in(page_of(call))
    console.press("Approve and ask less…")
    console.dialog.get_by_label("Uses").fill("3")
    console.dialog.get_by_label("Only when").fill("args.body.amount <")
    console.press("Approve", console.dialog)
    expect(console.dialog.get_by_role("alert")).to_be_visible()
    console.refused(400)
    assert shop.now(call)["state"] == "pending"

    console.dialog.get_by_label("Only when").fill("args.body.amount < 5000")
    console.press("Approve", console.dialog)
    console.shows("It was sent, and succeeded.")
    assert shop.refund("A-2", 100)["state"] == "succeeded"
    assert shop.refund("A-3", 5000)["state"] == "pending"

    page.get_by_role("link", name="Grants").click()
    console.shows("2 of 3 left")
    console.press("Revoke…")
    console.press("Revoke", console.dialog)
    console.shows("Revoked")
    assert shop.refund("A-4", 100)["state"] == "pending"
    assert [body["order"] for body in shop.received] == ["A-1", "A-2"]


def test_an_approval_can_raise_the_agent(console, shop):
    console.sign_in(page_of(shop.refund("A-1")))
    console.press("Approve and ask less…")
    console.dialog.get_by_label("raise the agent").check()
    console.press("Approve", console.dialog)
    console.shows("It was sent, and succeeded.")
    console.visit("/grants")
    console.shows("support may call any tool up to level medium")


def test_a_quorum_shows_its_progress(console, shop):
    call = shop.payout()
    console.sign_in(page_of(call))
    console.shows("0 of 2 approvals")
    console.press("Approve")
    console.shows("1 of 2 approvals")
    expect(console.page.get_by_role("button", name="Approve")).to_have_count(0)
    assert shop.received == []

    shop.approve(call)
    console.shows("It was sent, and succeeded.")
    assert len(shop.received) == 1


def test_questions_are_answered_by_choice_text_and_form(console, shop):
    page = console.page

    def answer(call):
        console.press("Send answer")
        console.shows("It has been answered.")
        return shop.now(call)["result"]["body"]["answer"]

    call = shop.call("gate_ask", {"question": "Which?", "choices": ["Refund", "Replace"]})
    console.sign_in()
    console.row(call).get_by_role("link", name="Answer").click()
    page.get_by_label("Replace").check()
    assert answer(call) == "Replace"

    call = shop.call("gate_ask", {"question": "Why?"})
    console.visit(page_of(call))
    page.get_by_label("Your answer").fill("It was late")
    assert answer(call) == "It was late"

    call = shop.call("gate_ask", {"question": "Where to?", "schema": FORM})
    console.visit(page_of(call))
    page.get_by_label("Account number").fill(str(BIG))
    assert answer(call) == {"account": BIG, "urgent": False}


def test_a_half_typed_answer_outlasts_updates(console, shop):
    call = shop.call("gate_ask", {"question": "Why?"})
    console.sign_in(page_of(call))
    draft = console.page.get_by_label("Your answer")
    draft.fill("Because the")
    shop.ask(f"/v1/calls/{call['id']}/respond", {"answer": "No reason"}, "bob")
    console.shows("No reason")
    expect(draft).to_have_value("Because the")
    expect(draft).to_be_focused()
    expect(console.page.get_by_role("button", name="Send answer")).to_be_disabled()


def test_an_unknown_outcome_is_settled_and_not_sent_again(console, shop):
    call = unknown_call(shop)
    console.sign_in()
    console.row(call).get_by_role("link", name="Settle").click()
    console.page.get_by_label("It happened").check()
    console.page.get_by_label("How you know").fill("It is in the ledger")
    console.press("Settle")
    console.shows("It happened. Settled by alice, in the console.")
    assert shop.now(call)["resolution"]["reason"] == "It is in the ledger"
    assert len(shop.received) == 1


def test_a_plan_is_approved_as_one(console, shop):
    plan = shop.plan("A-1", "A-2")
    console.sign_in()
    console.row(plan).get_by_role("link", name="Review").click()
    console.shows("2 calls to shop_create_refund")
    console.press("Approve")
    console.shows("Every step succeeded.")
    assert [body["order"] for body in shop.received] == ["A-1", "A-2"]


def test_a_call_with_a_confirmation_is_approved_only_on_its_page(console, shop):
    page, call, payout = console.page, shop.refund("A-1"), shop.payout()
    console.sign_in()
    row = console.row(call)
    expect(row).to_contain_text("Open it to see its confirmation.")
    expect(row.get_by_role("button", name="Approve")).to_have_count(0)
    page.keyboard.type("jaxa")
    expect(page.get_by_role("button", name="Approve…")).to_be_disabled()
    expect(console.dialog).to_have_count(0)

    console.row(payout).get_by_role("checkbox").check()
    console.press("Approve…")
    expect(console.dialog).to_contain_text("leaves out 1")
    console.press("Approve 1 call")
    expect(console.row(payout)).to_contain_text("1 of 2 approvals")
    assert shop.now(call)["state"] == "pending"

    row.get_by_role("link", name="Review").click()
    expect(console.card("Confirmation")).to_contain_text("Maria Keller")
    console.press("Approve")
    console.shows("It was sent, and succeeded.")
    assert [body["order"] for body in shop.received] == ["A-1"]


@unconfirmed
def test_several_are_approved_at_once_but_only_what_was_shown(console, shop):
    small = [shop.refund("A-1"), shop.refund("A-2")]
    large, plan = shop.refund("A-3", reason="x" * 5000), shop.plan("A-4")
    console.sign_in()
    console.page.get_by_label("Select all").check()
    console.press("Approve…")
    expect(console.dialog).to_contain_text("leaves out 2")
    late = shop.refund("A-5")
    expect(console.row(late)).to_be_attached()
    console.press("Approve 2 calls")
    assert [shop.ended(call)["state"] for call in small] == ["succeeded"] * 2

    console.press("Reject…")
    console.press("Reject 2 items")
    for item in [large, plan]:
        expect(console.row(item)).to_contain_text("Rejected")
    assert shop.now(late)["state"] == "pending"
    assert [body["order"] for body in shop.received] == ["A-1", "A-2"]


@pytest.mark.parametrize("width", [1280, 375])
@unconfirmed
def test_live_updates_move_nothing(console, shop, width):
    console.page.set_viewport_size({"width": width, "height": 1400})
    first, payout, last = shop.refund("A-1"), shop.payout(), shop.refund("A-2")
    console.sign_in()
    selected = console.row(last).get_by_role("checkbox")
    selected.check()
    approve = console.row(last).get_by_role("button", name="Approve")
    place = approve.bounding_box()

    shop.approve(first)
    shop.approve(payout)
    new = shop.refund("A-3")
    expect(console.row(first)).to_contain_text("Succeeded")
    expect(console.row(payout)).to_contain_text("1 of 2 approvals")
    expect(console.row(new)).to_be_visible()
    assert approve.bounding_box() == place
    expect(selected).to_be_checked()
    expect(selected).to_be_focused()

    console.press("Clear decided")
    expect(console.row(first)).to_have_count(0)


@unconfirmed
def test_a_click_meant_for_a_cleared_row_approves_nothing(console, shop):
    first, second = shop.refund("A-1"), shop.refund("A-2")
    console.sign_in()
    console.press("Approve", console.row(first))
    expect(console.row(first)).to_contain_text("Succeeded")
    # In one go, so that a slow machine cannot let the moment pass.
    console.page.get_by_role("button", name="Clear decided").evaluate(
        "clear => { clear.click(); document.querySelector('.approves').click() }"
    )
    console.press("Reject", console.row(second))
    console.press("Reject", console.dialog)
    expect(console.row(second)).to_contain_text("Rejected")
    assert len(shop.received) == 1


@unconfirmed
def test_the_keyboard_is_enough_and_no_single_key_approves(console, shop):
    page, keys = console.page, console.page.keyboard
    first, second = shop.refund("A-1"), shop.refund("A-2")
    console.visit("/")
    keys.type(shop.tokens["alice"] + "\n")
    expect(page.get_by_role("heading", name="Inbox")).to_be_focused()
    console.tab_to(page.get_by_role("link", name="Skip to content"))
    keys.press("Enter")
    expect(page.locator("main")).to_be_focused()

    keys.type("ja")
    expect(console.dialog).to_contain_text("A-1")
    keys.type("aya\n")
    expect(console.dialog).to_have_count(0)
    expect(console.row(first).get_by_role("link")).to_be_focused()
    assert shop.now(first)["state"] == "pending"
    keys.press("a")
    keys.press("Control+Enter")
    expect(console.row(first)).to_contain_text("Succeeded")

    keys.type("j\n")
    expect(page.get_by_role("heading", name="Refund an order", level=1)).to_be_focused()
    console.tab_to(page.get_by_role("button", name="Reject…"))
    keys.type("\nNot this one")
    console.tab_to(console.dialog.get_by_role("button", name="Reject"))
    keys.press("Enter")
    console.shows("It was rejected.")
    assert "Not this one" in shop.now(second)["error"]["message"]

    keys.type("gh")
    expect(page.get_by_role("heading", name="History")).to_be_focused()
    assert [body["order"] for body in shop.received] == ["A-1"]


@unconfirmed
def test_hostile_arguments_stay_text_and_hide_nothing(console, shop):
    markup = "<script>alert(1)</script><img src=x onerror=alert(1)>"
    hostile = {
        "aa_padding": "x " * 50_000,
        "ab_list": [0] * 3000,
        "markup": markup,
        "unseen": "\x1b[2J\u202egpj\u200b\u00a0\u3164\U000e0041\n",
        "k\u202ey": 1,
        "__proto__": {"x": 2},
    }
    call = shop.refund("A-1", BIG, **hostile)
    console.sign_in()
    expect(console.row(call).get_by_role("button", name="Approve")).to_have_count(0)
    console.row(call).get_by_role("link", name="Review").click()

    shown = console.card("What it does")

    def value(path):
        name = console.page.get_by_text(path, exact=True)
        return shown.locator(".fields > div", has=name).locator("dd")

    expect(value("body.amount")).to_have_text(str(BIG))
    expect(value("body.amount")).to_be_in_viewport()
    expect(value("body.markup")).to_have_text(markup)
    expect(value("body.unseen")).to_have_text(
        r"\u001b[2J\u202egpj\u200b\u00a0\u3164\udb40\udc41\u000a"
    )
    expect(value(r'body["k\u202ey"]')).to_have_text("1")
    expect(value("body.__proto__.x")).to_have_text("2")

    shown.get_by_role("button", name="fields are not shown").click()
    expect(shown.locator("dt")).to_have_count(3007)
    assert hostile["aa_padding"] in value("body.aa_padding").text_content()
    expect(console.page.locator("main script, main img")).to_have_count(0)
    assert not re.search("[\x1b\u202e\u200b]", console.page.locator("main").text_content())


def test_history_keeps_its_filters_in_the_address(console, shop):
    page = console.page
    shop.call("shop_create_coupon", {"body": {"customer": "c-1", "amount": 500}})
    shop.ask(f"/v1/calls/{shop.refund('A-1')['id']}/reject", {}, "bob")
    console.sign_in("/history")
    calls = console.card("Calls").locator("tbody tr")
    expect(calls).to_have_count(2)
    expect(page.get_by_role("img", name=re.compile("1 succeeded.*1 rejected"))).to_be_visible()

    page.get_by_label("State").select_option("rejected")
    expect(calls).to_have_count(1)
    assert page.url == f"{shop.url}/history?state=rejected"
    page.reload()
    expect(calls).to_have_text([re.compile("shop_create_refund")])

    console.visit("/grants")
    console.shows("49,500 left of 50,000")


def test_a_tool_is_found_and_previewed_with_every_digit(console, shop):
    page = console.page
    console.sign_in("/tools")
    page.get_by_label("Search tools").fill("refund")
    expect(page.get_by_role("link", name="shop_create_coupon")).to_have_count(0)
    page.get_by_role("link", name="shop_create_refund").click()
    page.get_by_label("Arguments").fill(json.dumps({"body": {"order": "A-1", "amount": BIG}}))
    console.press("Preview")
    console.shows("It would be held for a person.")
    expect(page.get_by_role("group", name="The request")).to_contain_text(f'"amount": {BIG}')

    page.get_by_label("Arguments").fill('{"body": {"order": "A-1"}}')
    console.press("Preview")
    console.shows("The arguments would be refused.")
    assert shop.received == []


def test_a_lost_connection_is_shown_and_recovered_from(console, shop):
    page = console.page
    console.sign_in()
    console.shows("Nothing is waiting")
    page.context.set_offline(True)
    expect(page.get_by_text("Reconnecting…")).to_be_visible()
    page.get_by_role("link", name="Inbox").click()
    console.shows("The gate did not answer.")

    page.context.set_offline(False)
    call = shop.refund("A-1")
    console.press("Try again")
    expect(console.row(call)).to_be_visible()
    console.errors[:] = [error for error in console.errors if "DISCONNECTED" not in error]


@pytest.mark.parametrize("width", [1280, 375])
def test_every_page_is_accessible_and_fits(console, shop, axe, width):
    page = console.page
    page.set_viewport_size({"width": width, "height": 900})

    def check():
        assert console.findings(axe.read_text()) == [], page.url
        assert page.evaluate("document.documentElement.scrollWidth") <= width, page.url

    unknown, done = unknown_call(shop), shop.refund("A-1")
    shop.approve(done, grant={"when": "args.body.amount < 10"})
    held = shop.refund("A-2", reason="\u202e" + "long " * 200)
    items = [unknown, shop.ended(done), held, shop.payout(), shop.plan("A-3", "A-4")]
    for kind in [{"choices": ["Yes", "No"]}, {"schema": FORM}]:
        items.append(shop.call("gate_ask", {"question": "Go on?", **kind}))

    console.visit("/")
    check()
    console.sign_in()
    page.get_by_label("Select all").check()
    check()
    for path in [
        *map(page_of, items),
        "/history",
        "/tools",
        "/tools/shop_create_refund",
        "/grants",
    ]:
        console.visit(path)
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        check()

    console.visit(page_of(held))
    for key in "ar?":
        page.keyboard.press(key)
        expect(console.dialog).to_be_visible()
        check()
        page.keyboard.press("Escape")
