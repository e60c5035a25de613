"""What a person is shown of the files that a sandbox would publish."""

import hashlib
import os
import re
import shlex

import pytest
from playwright.sync_api import expect

from support.browser import open_console
from support.shop import run_shop

BEFORE = "def total(prices):\n\treturn max(prices)\n-- a\n"
AFTER = "def total(prices):\n\treturn sum(prices)\n++ b\n"
MARKUP = "<script>alert(1)</script><img src=x onerror=alert(1)>"
BINARY = b"\x00\x01"


@pytest.fixture
def workspace(gate):
    folder = gate.folder / "project"
    folder.mkdir()
    (folder / "total.py").write_text(BEFORE)
    (folder / "same.txt").write_text("As it was\n")
    return folder


@pytest.fixture
def box(gate, workspace):
    """A gate at which commands flow, and publishing waits."""
    gate.env["PATH"] = os.environ["PATH"]
    sources = {"box": {"sandbox": {"workspace": str(workspace)}}}
    policy = [{"tools": ["box_exec"], "decision": "allow"}]
    with run_shop(gate, sources=sources, policy=policy) as box:
        yield box


@pytest.fixture
def console(browser, box):
    with open_console(browser, box) as console:
        yield console


def run(box, command, stdin=""):
    call = box.call("box_exec", {"command": command, "stdin": stdin})
    assert call["state"] == "succeeded", call
    assert call["result"]["body"]["success"], call


def write(box, path, text):
    run(box, f"cat > {shlex.quote(path)}", text)


def publish(box, *paths):
    call = box.call("box_publish_files", {"paths": paths})
    assert call["state"] == "pending", call
    return call


def file(console, path):
    return console.page.locator(".files > li", has=console.page.get_by_text(path, exact=True))


def rows(shown):
    """Each row of a diff, as its old number, new number, sign and text."""
    expect(shown).to_be_visible()
    return shown.locator(".diff > div").evaluate_all(
        "rows => rows.map(row => [...row.children].map(cell => cell.textContent))"
    )


def test_a_change_is_read_as_a_diff_before_it_is_published(console, box, workspace):
    write(box, "total.py", AFTER)
    call = publish(box, "total.py")
    console.sign_in()
    expect(console.row(call)).to_contain_text("Open it to see the changes to files.")
    expect(console.row(call).get_by_role("button", name="Approve")).to_have_count(0)
    console.row(call).get_by_role("link", name="Review").click()

    shown = file(console, "total.py")
    assert rows(shown) == [
        ["", "", " ", "@@ -1,3 +1,3 @@"],
        ["1", "1", " ", "def total(prices):"],
        ["2", "", "-", "\treturn max(prices)"],
        ["3", "", "-", "-- a"],
        ["", "2", "+", "\treturn sum(prices)"],
        ["", "3", "+", "++ b"],
    ]
    expect(shown.get_by_role("insertion")).to_have_count(2)
    expect(shown.get_by_role("deletion")).to_have_count(2)
    expect(shown).to_contain_text("2 lines added, 2 removed")
    assert (workspace / "total.py").read_text() == BEFORE

    console.press("Approve")
    console.shows("It was sent, and succeeded.")
    assert (workspace / "total.py").read_text() == AFTER


def test_what_has_no_diff_is_said_plainly(console, box):
    run(box, r"printf '\000\001' > tool && chmod +x tool && touch empty")
    call = publish(box, "tool", "empty", "same.txt", "absent")
    console.sign_in(f"/calls/{call['id']}")
    console.shows("2 files: 2 added, 0 modified. 1 of them cannot be shown.")
    for words in ["This file has no diff.", "Executable", hashlib.sha256(BINARY).hexdigest()]:
        expect(file(console, "tool")).to_contain_text(words)
    expect(file(console, "empty")).to_contain_text("The file is empty.")
    console.shows("1 path cannot be published:absent Not found")
    console.shows("1 file left out as unchangedsame.txt")


def test_contents_and_names_stay_text_and_hide_nothing(console, box):
    write(box, "a\u202eb.html", f"{MARKUP}\n\x1b[2J\u202e\u200b\r\n@@ -9 +9 @@")
    call = publish(box, "a\u202eb.html")
    console.sign_in(f"/calls/{call['id']}")
    assert rows(file(console, r"a\u202eb.html"))[1:] == [
        ["", "1", "+", MARKUP],
        ["", "2", "+", r"\u001b[2J\u202e\u200b\u000d"],
        ["", "3", "+", "@@ -9 +9 @@"],
        ["", "", " ", r"\ No newline at end of file"],
    ]
    expect(console.page.locator("main script, main img")).to_have_count(0)
    assert not re.search("[\x1b\u202e\u200b]", console.page.locator("main").text_content())


def test_a_line_added_after_a_lone_carriage_return_is_marked_as_added(console, box, workspace):
    (workspace / "mac.txt").write_bytes(b"kept\r")
    write(box, "mac.txt", "kept\rnew\n")
    call = publish(box, "mac.txt")
    console.sign_in(f"/calls/{call['id']}")
    assert [sign for *_, sign, text in rows(file(console, "mac.txt")) if text.endswith("new")] == [
        "+"
    ]


def test_a_long_file_hides_no_other_and_can_be_read_to_its_end(console, box):
    write(box, "long.txt", "".join(f"{number}\n" for number in range(2500)))
    write(box, "total.py", AFTER)
    call = publish(box, "long.txt", "total.py")
    console.sign_in(f"/calls/{call['id']}")
    assert len(rows(file(console, "total.py"))) == 6
    console.press("Show more: 1,501 lines are not shown")
    expect(file(console, "long.txt").get_by_role("insertion")).to_have_count(2500)
    expect(console.page.get_by_role("button", name="Show more")).to_have_count(0)


def test_a_confirmation_that_only_looks_like_a_diff_is_shown_as_fields(browser, gate):
    lookalike = {"files": [], "skipped": [], "failed": [], "is_diff": True}
    with run_shop(gate) as shop, open_console(browser, shop) as console:
        shop.upstream.answer = lambda _: (200, lookalike)
        console.sign_in(f"/calls/{shop.refund('A-1')['id']}")
        expect(console.card("Confirmation")).to_contain_text("is_difftrue")
        expect(console.card("Changes to files")).to_have_count(0)


@pytest.mark.parametrize("width", [1280, 375])
def test_the_diffs_of_a_call_and_of_a_plan_are_accessible_and_fit(console, box, axe, width):
    page = console.page
    page.set_viewport_size({"width": width, "height": 900})
    write(box, "total.py", f"{AFTER}# \u202e{'wide ' * 30}\n{'x' * 2000}\n")
    write(box, "n" * 200, "New\n")
    run(box, r"printf '\000' > tool && chmod +x tool")
    paths = ["total.py", "n" * 200, "tool", "same.txt", "absent"]
    step = {"tool": "box_publish_files", "arguments": {"paths": paths[::-1]}}
    call, plan = publish(box, *paths), box.ask("/v1/plans", {"calls": [step]})

    console.sign_in()
    for path in [f"/calls/{call['id']}", f"/plans/{plan['id']}"]:
        console.visit(path)
        assert ["", "2", "+", "\treturn sum(prices)"] in rows(file(console, "total.py"))
        expect(file(console, "tool")).to_contain_text("This file has no diff.")
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert console.findings(axe.read_text()) == [], path
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
