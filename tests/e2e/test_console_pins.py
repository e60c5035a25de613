"""An admin sees what a server has changed in a tool, and accepts it, in a browser."""

from types import SimpleNamespace

from playwright.sync_api import expect

from support.browser import open_console, run_chromium
from support.mcp_rig import PAY, STATUS
from support.process import eventually

REWORDED = "Pays <img src=x onerror=alert(1)>"


def test_a_changed_tool_is_shown_as_text_and_can_be_accepted(rig, chromium, axe):
    server = rig.server()
    node = rig.start()
    server.announce(tools=[{**PAY, "description": REWORDED}, STATUS])
    eventually(node.admin.pins)

    site = SimpleNamespace(url=node.url, tokens=rig.tokens)
    with run_chromium(chromium) as browser, open_console(browser, site) as console:
        console.sign_in("/tools", "ops")
        card = console.card("bank_pay is withheld")
        expect(card).to_contain_text(PAY["description"])
        expect(card).to_contain_text(REWORDED)
        assert console.findings(axe.read_text()) == []

        console.press("Accept…")
        console.press("Accept", console.dialog)
        expect(card).to_have_count(0)
        expect(console.page.get_by_role("link", name="bank_pay")).to_be_visible()
    assert "bank_pay" in node.agent.tools()
