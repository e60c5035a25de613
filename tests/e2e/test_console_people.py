"""The console shows how approvals came, that one has stopped counting, and a lack of approvers."""

from support.browser import open_console, run_chromium
from support.shop import run_shop


def test_a_voided_approval_and_too_few_approvers_are_shown(gate, chromium):
    approvers = {"alice": {"token": {"env": "ALICE"}, "admin": True}}
    with (
        run_shop(gate, approvers=approvers) as shop,
        run_chromium(chromium) as browser,
        open_console(browser, shop) as console,
    ):
        dana = shop.ask("/v1/tokens", {"role": "approver", "name": "dana"}, "alice")
        shop.tokens["dana"] = dana["token"]
        call = shop.payout()
        shop.approve(call, "dana")
        console.sign_in(f"/calls/{call['id']}")
        console.shows("Approved by dana, over REST.")
        console.shows(f"effectgate token confirm {dana['id']}")

        shop.ask(f"/v1/tokens/{dana['id']}/revoke", {}, "alice")
        console.shows("0 of 2 approvals")
        console.shows("An earlier approval stopped counting")
        console.press("Approve")
        console.shows("Approved by alice, in the console.")
        assert shop.received == []

        gate.cli("approve", call["id"])
        console.shows("Decided by alice, in the console; operator, by a script.")
        assert len(shop.received) == 1
