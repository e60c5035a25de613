"""What a person is shown of a held push, and of a held GraphQL request."""

import json
import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from support.browser import open_console
from support.git_rig import MAIN, run_git_rig
from support.git_server import is_upload
from support.shop import run_shop
from support.upstream import run_upstream
from support.web import exchange

MARKUP = "<img src=x onerror=alert(1)>"
SCHEMA = "type Query { ok: Boolean } type Mutation { close(id: ID!): ID }"


@pytest.fixture(scope="module")
def rig(binary, tmp_path_factory):
    with run_git_rig(binary, tmp_path_factory) as rig:
        yield rig


@pytest.fixture
def repository(rig, tmp_path):
    return rig.repository(tmp_path)


@pytest.fixture
def console(browser, rig):
    gate = SimpleNamespace(url=rig.url, tokens={"alice": rig.gate.env["APPROVER_TOKEN"]})
    with open_console(browser, gate) as console:
        yield console


def ref(console, name):
    heading = console.page.get_by_role("heading", name=f"refs/heads/{name}", exact=True)
    return console.page.locator(".refs > li", has=heading)


def says(shown, *phrases):
    for words in phrases:
        expect(shown).to_contain_text(words)


def test_a_push_is_opened_and_read_before_it_is_sent(console, repository):
    tip = repository.work.commit("Mend it\n\nIn two lines.", {"first": "mended\n"})
    call = repository.hold("main")
    console.sign_in()
    says(console.row(call), repository.name, MAIN, "Open it to see the commits and changes.")
    expect(console.row(call).get_by_role("button", name="Approve")).to_have_count(0)
    console.row(call).get_by_role("link", name="Review").click()

    main = ref(console, "main")
    says(main, "Fast-forward", "Adds 1 commit", tip[:12], "Ada <ada@", "In two lines.")
    expect(main.get_by_role("deletion")).to_have_text(["first"])
    expect(main.get_by_role("insertion")).to_have_text(["mended"])
    expect(console.page.locator("main .callout, main .escape")).to_have_count(0)
    says(console.card("Exact request"), "in base64", "follows that body")

    console.press("Approve")
    console.shows("It was sent, and succeeded.")
    assert repository.bare.refs()[MAIN] == tip


@pytest.mark.parametrize("width", [1280, 375])
def test_losses_stand_out_and_the_agents_text_stays_text(console, repository, axe, width):
    work, page = repository.work, console.page
    work.commit("To be dropped", {"lost.txt": "Lost\n"})
    work("push", "direct", "main", "main:old")
    work("reset", "--hard", repository.first)
    (work.folder / "link").symlink_to("/etc/hosts")
    files = {"a\u202eb": f"{MARKUP}\u200b\n", "picture": b"\0", "n" * 200: ""}
    work.commit(f"{MARKUP}\u202e\n\n{'wide ' * 80}", files, f"--author=\u202e{'A' * 150} <a@b>")
    call = repository.hold("+main", ":old", "main:refs/heads/new\u202e")
    page.set_viewport_size({"width": width, "height": 900})
    console.sign_in()
    says(console.row(call), "This push forces 1 ref and deletes 1 ref.")
    assert console.findings(axe.read_text()) == []

    console.visit(f"/calls/{call['id']}")
    says(console.card("What it does"), "This push forces 1 ref and deletes 1 ref.")
    expect(page.locator(".refs .badge.bad")).to_have_text(["Forced", "Deleted"])
    main = ref(console, "main")
    says(main.locator(".drops"), "To be dropped")
    says(main.locator(".adds"), rf"{MARKUP}\u202e", r"\u202eAAA")
    says(main, "5 files: 4 added, 0 modified, 1 deleted. 1 of them cannot be shown.")
    says(main, "This file has no diff.", "Becomes a symbolic link", rf"{MARKUP}\u200b")
    says(ref(console, r"new\u202e"), "New", r"a\u202eb")
    expect(page.locator("main img")).to_have_count(0)
    assert not re.search("[\u202e\u200b]", page.locator("main").text_content())
    assert console.findings(axe.read_text()) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_what_the_gate_could_not_read_is_said(console, repository, rig):
    work = repository.work
    work.commit("second")
    work("push", "direct", "main")
    work("reset", "--hard", repository.first)
    work.commit("other")
    rig.server.meddle = lambda it, serve: (500, "text/plain", b"") if is_upload(it) else serve(it)
    console.sign_in(f"/calls/{repository.hold('+main')['id']}")
    console.shows("This push may drop commits from 1 ref.")
    says(
        ref(console, "main"),
        "Unverified",
        "could not tell whether this drops commits",
        "could not read the commits that this adds",
        "could not read how the files change",
    )


def test_a_huge_push_is_drawn_gradually_and_hides_no_forced_ref(console, repository):
    work, page = repository.work, console.page
    work.commit("second")
    work("push", "direct", "main:z")
    work("reset", "--hard", repository.first)
    for number in range(101):
        work("commit", "--allow-empty", "-m", f"Step {number}")
    work.commit("Many", {f"{number:04}": f"{number}\n" for number in range(1001)})
    call = repository.hold(*[f"main:refs/heads/b{number:02}" for number in range(21)], "+main:z")
    console.sign_in(f"/calls/{call['id']}")
    console.shows("This push forces 1 ref.")
    says(console.card("Commits and changes"), "of 2 more refs are left out.", "refs/heads/zForced")
    first = ref(console, "b00")
    says(first, "Adds 102 commits", "2 of them are left out.", "More files may change")
    assert page.locator("main *").count() < 10_000
    console.press("Show more: 995 files are not shown", first)
    expect(first.locator(".files > li")).to_have_count(105)


@pytest.mark.parametrize(
    ("fields", "tool"),
    [("close(id: 7)", "tracker_close"), ("close(id: 7) b: close(id: 8)", "tracker__writes")],
)
def test_a_graphql_request_is_shown_and_its_tool_has_a_page(browser, gate, axe, fields, tool):
    (gate.folder / "schema.graphql").write_text(SCHEMA)
    with run_upstream() as tracker:
        sources = {"tracker": {"graphql": "schema.graphql", "url": tracker.url}}
        agents = {"support": {"token": {"env": "SUPPORT"}, "hold": "0s"}}
        with (
            run_shop(gate, sources=sources, agents=agents, policy=[]) as shop,
            open_console(browser, shop) as console,
        ):
            headers = {"Authorization": f"Bearer {shop.tokens['support']}"}
            headers["Content-Type"] = "application/json"
            document = json.dumps({"query": f"mutation {{ {fields} }}"}).encode()
            _, reply = exchange(f"{shop.url}/proxy/tracker", headers, document)
            console.sign_in(f"/calls/{json.loads(reply)['errors'][0]['extensions']['call_id']}")
            says(console.card("What it does"), "id7")
            says(console.card("Exact request"), "mutation", "close(id: ")
            assert console.findings(axe.read_text()) == []
            console.page.get_by_role("link", name=tool).click()
            expect(console.page.locator("h1")).to_have_text(tool)
