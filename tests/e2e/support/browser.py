"""Headless Chromium at a gate's console."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from .process import PATIENCE

# Chromium would otherwise call its makers at every start.
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
]
AUDIT = """async () => (await axe.run({resultTypes: ["violations"]})).violations
    .filter(({impact}) => impact === "serious" || impact === "critical")
    .map(({id, nodes}) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`)"""


@contextmanager
def run_chromium(program):
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield browser
        browser.close()


class Console:
    """One person's browser. The gate's own CSP is in force."""

    def __init__(self, context, shop):
        self.shop = shop
        self.errors = []
        context.set_default_timeout(PATIENCE * 1000)
        context.on("console", self._note)
        context.on("weberror", lambda thrown: self.errors.append(str(thrown.error)))
        self.page = context.new_page()
        self.dialog = self.page.get_by_role("dialog")

    def _note(self, message):
        if message.type == "error":
            self.errors.append(message.text)

    def refused(self, status):
        """Accounts for the one error that Chromium itself logs when a request is refused."""
        assert [f"status of {status}" in error for error in self.errors] == [True], self.errors
        self.errors.clear()

    def sign_in(self, path="/", name="alice"):
        self.page.goto(self.shop.url + path)
        self.page.get_by_label("Approver token").fill(self.shop.tokens[name])
        self.press("Sign in")
        expect(self.page.get_by_role("navigation")).to_be_visible()
        self.loaded()

    def visit(self, path):
        self.page.goto(self.shop.url + path)
        self.loaded()

    def loaded(self):
        expect(self.page.locator("h1")).to_be_attached()
        expect(self.page.locator(".skeleton")).to_have_count(0)

    def press(self, name, within=None):
        (within or self.page).get_by_role("button", name=name, exact=True).click()

    def row(self, item):
        """A call or a plan in the inbox."""
        return self.page.locator(f'[data-id="{item["id"]}"]')

    def card(self, title):
        heading = self.page.get_by_role("heading", name=title, exact=True)
        return self.page.locator("section", has=heading)

    def shows(self, text):
        expect(self.page.locator("main")).to_contain_text(text)

    def tab_to(self, target):
        """Presses Tab until `target` has the focus, and checks that this shows."""
        for _ in range(40):
            if target.evaluate("element => element === document.activeElement"):
                return expect(target).to_have_css("outline-style", "solid")
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab does not reach {target}")

    def findings(self, axe):
        """What axe-core finds serious or critical, in light and in dark."""
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(axe)
        found = []
        for scheme in ["dark", "light"]:
            self.page.emulate_media(color_scheme=scheme)
            found += [f"{scheme}: {finding}" for finding in self.page.evaluate(AUDIT)]
        return found


@contextmanager
def open_console(browser, shop, **options):
    """Fails at the end if the page threw, or logged an error."""
    viewport = {"width": 1280, "height": 900}
    with browser.new_context(viewport=viewport, locale="en-GB", **options) as context:
        console = Console(context, shop)
        yield console
        assert console.errors == []
