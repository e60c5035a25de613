"""A person is shown the call that a held call repeats, and never approves a repeat in passing."""

import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from support.browser import open_console
from support.mcp_rig import text
from support.mcp_server import MODERN
from support.mcp_wire import URLS
from support.process import eventually
from support.shop import SILENT_ORDER, run_shop
from support.terminal import on_terminal

UNKNOWN = "was sent and may have had its effect"


@pytest.fixture
def shop(gate):
    with run_shop(gate, confirms=False) as shop:
        yield shop


@pytest.fixture
def console(browser, shop):
    with open_console(browser, shop) as console:
        yield console


def refund(shop, order, **more):
    arguments = {"body": {"order": order, "amount": 300}}
    return shop.ask("/v1/calls", {"tool": "shop_create_refund", "arguments": arguments, **more})


def sent(shop, order, state="succeeded"):
    call = shop.approve(refund(shop, order))
    eventually(lambda: shop.now(call)["state"] == state)
    return call


def lost_and_repeated(shop):
    lost = sent(shop, SILENT_ORDER, "unknown")
    return lost, refund(shop, SILENT_ORDER, repeat_of=lost["id"])


def settle(shop, call):
    shop.ask(f"/v1/calls/{call['id']}/resolve", {"outcome": "happened"}, "bob")


def repeating(earlier, outcome):
    return f"It repeats {earlier['id']}, which {outcome}"


def orders(shop):
    return [body["order"] for body in shop.received]


def test_select_all_leaves_out_the_repeats_of_an_unknown_a_rejected_and_a_paid_call(console, shop):
    page, rejected = console.page, refund(shop, "A-1")
    shop.ask(f"/v1/calls/{rejected['id']}/reject", {}, "bob")
    cases = [
        (SILENT_ORDER, sent(shop, SILENT_ORDER, "unknown"), UNKNOWN),
        ("A-1", rejected, "was rejected by bob"),
        ("A-2", sent(shop, "A-2"), "succeeded on 20"),
    ]
    repeats = [refund(shop, order, repeat_of=earlier["id"]) for order, earlier, _ in cases]
    ordinary = refund(shop, "A-3")
    console.sign_in()
    page.get_by_label("Select all").check()
    console.press("Approve…")
    told = console.dialog.inner_text()
    console.dialog.get_by_role("button", name=re.compile(r"Approve \d")).click()
    shop.ended(ordinary)
    assert orders(shop) == [SILENT_ORDER, "A-2", "A-3"]
    assert "leaves out 3 repeats" in told

    expect(console.dialog).to_have_count(0)
    page.keyboard.press("a")
    expect(console.dialog).to_contain_text("leaves out 3 repeats")
    expect(console.dialog.get_by_role("button")).to_have_text(["Close"])
    console.press("Close")
    console.press("Clear")
    for held, (_, earlier, outcome) in zip(repeats, cases, strict=True):
        expect(console.row(held)).to_contain_text(repeating(earlier, outcome))
        expect(console.row(held).get_by_role("button")).to_have_text(["Reject"])
    console.row(repeats[0]).get_by_role("link", name="Review").focus()
    page.keyboard.press("a")
    expect(page.locator("#toasts")).to_contain_text("only on its own page")
    assert [shop.now(held)["state"] for held in repeats] == ["pending"] * 3


def test_a_row_that_becomes_a_repeat_is_left_out_of_an_open_selection(console, shop):
    first = refund(shop, "A-1", idempotency_key="a")
    console.sign_in()
    console.page.get_by_label("Select all").check()
    console.press("Approve…")
    second = shop.ended(shop.approve(refund(shop, "A-1", idempotency_key="b")))
    expect(console.row(first)).to_contain_text(repeating(second, "succeeded"))
    console.press("Approve 1 call")
    expect(console.page.locator("#toasts")).to_contain_text("Approved 0 of 1")
    assert (shop.now(first)["state"], orders(shop)) == ("pending", ["A-1"])


def test_a_repeats_page_asks_twice_and_again_if_the_earlier_outcome_changes(console, shop):
    lost, held = lost_and_repeated(shop)
    console.sign_in(f"/calls/{held['id']}")
    expect(console.card("Decision")).to_contain_text(repeating(lost, UNKNOWN))
    link = console.card("Decision").get_by_role("link", name=lost["id"])
    expect(link).to_have_attribute("href", f"/calls/{lost['id']}")
    console.press("Approve…")
    expect(console.dialog).to_contain_text(repeating(lost, UNKNOWN))

    settle(shop, lost)
    console.press("Approve", console.dialog)
    expect(console.dialog.get_by_role("alert")).to_contain_text("Nothing was approved")
    expect(console.dialog).to_contain_text(repeating(lost, "succeeded"))
    assert shop.now(held)["state"] == "pending"
    console.press("Approve", console.dialog)
    eventually(lambda: orders(shop) == [SILENT_ORDER] * 2)


def test_a_plans_repeats_are_shown_beside_its_approve_button(console, shop):
    paid = sent(shop, "A-2")
    plan = shop.plan("A-1", "A-2")
    console.sign_in(f"/plans/{plan['id']}")
    words = repeating(paid, "succeeded")
    expect(console.card("Decision")).to_contain_text(f"Step 2: {words}")
    expect(console.card("Steps")).to_contain_text(words)
    console.press("Approve…")
    expect(console.dialog).to_contain_text(words)
    assert orders(shop) == ["A-2"]
    console.press("Approve", console.dialog)
    console.shows("Every step succeeded.")


def test_a_repeat_is_accessible_and_fits_a_phone(console, shop, axe):
    _, held = lost_and_repeated(shop)
    console.page.set_viewport_size({"width": 375, "height": 800})
    console.sign_in()
    for path in ["/", f"/calls/{held['id']}"]:
        console.visit(path)
        console.shows(UNKNOWN)
        assert console.findings(axe.read_text()) == [], path
        assert console.page.evaluate("document.documentElement.scrollWidth") <= 375, path


def test_the_terminal_warns_of_a_repeat_and_asks_again_if_the_earlier_outcome_changes(gate, shop):
    lost, held = lost_and_repeated(shop)
    with on_terminal(gate.command("approve", held["id"]), env=gate.env) as terminal:
        shown = terminal.read_until("[y/N]")
        assert repeating(lost, UNKNOWN) in "".join(shown.splitlines()[-4:])
        settle(shop, lost)
        terminal.type_line("y")
        terminal.read_until(f"WARNING: {repeating(lost, 'succeeded')}")
        terminal.type_line("n")
        assert terminal.finish() == 3
    assert (shop.now(held)["state"], orders(shop)) == ("pending", [SILENT_ORDER])


def test_an_mcp_clients_invitation_to_the_console_names_the_earlier_call(rig):
    rig.hold_writes()
    rig.agent["user_approves"] = True
    rig.server()
    node = rig.start()
    rejected = node.agent.call("bank_pay", {"amount": 700})
    node.admin.post(f"/v1/calls/{rejected['id']}/reject")
    node.agent.post(
        "/v1/calls", tool="bank_pay", arguments={"amount": 700}, repeat_of=rejected["id"]
    )
    asked = node.wire(MODERN, URLS).call("bank_pay", {"amount": 700})
    [request] = asked["inputRequests"].values()
    assert repeating(rejected, "was rejected by ops") in request["params"]["message"]


def test_a_failure_that_may_have_had_its_effect_says_so_wherever_it_is_shown(browser, rig):
    server = rig.server()
    node = rig.start()
    server.on("tools/call pay", result={"content": [text("paid, then threw")], "isError": True})
    failed, held = (node.agent.call("bank_pay", {"amount": 700}) for _ in range(2))
    assert (failed["state"], held["state"]) == ("failed", "pending")

    assert "failed, but it may have had its effect" in rig.gate.run("show", failed["id"]).stdout
    assert "may have had its effect" in rig.gate.run("calls", "--state", "failed").stdout
    with open_console(browser, SimpleNamespace(url=node.url, tokens=rig.tokens)) as console:
        console.sign_in("/", "ops")
        expect(console.row(held)).to_contain_text(repeating(failed, "failed on"))
        expect(console.row(held)).to_contain_text("but may have had its effect")
        console.visit("/history")
        console.shows("Failed, effect unknown")
        console.visit(f"/calls/{failed['id']}")
        expect(console.card("Decision")).to_contain_text("It failed, but may have had its effect")
    assert len(server.deliveries()) == 1


def test_a_runs_timeline_marks_a_failure_that_may_have_had_its_effect(browser, simple_runs):
    rig = simple_runs
    rig.filer["level"] = "high"
    rig.server().on("tools/call pay", result={"content": [text("threw")], "isError": True})
    rig.start()
    eventually(lambda: "bank_pay" in rig.node.agent.tools())
    run, puppet = rig.play()
    puppet.call("bank_pay", {"amount": 700})
    with open_console(browser, SimpleNamespace(url=rig.node.url, tokens=rig.tokens)) as console:
        console.sign_in(f"/runs/{run.id}", "ops")
        console.shows("Failed, effect unknown")
    rig.admin.post(f"/v1/runs/{run.id}/cancel")
    followed = rig.gate.run("run", "follow", run.id, exits=1)
    assert "failed, but it may have had its effect" in followed.stdout + followed.stderr
