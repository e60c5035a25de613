"""Stored text that a form begins with is sent back unchanged, but for what the person edits."""

from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from support.browser import open_console
from support.runs import NOTE, labelled

# An emoji with a joiner and a selector, a tab, a no-break space, and letters that spell an escape.
ODD = "\U0001f469\u200d\U0001f4bb \u2764\ufe0f\tfive\u00a0€ C:\\u000a"
LINES = f"  {ODD}\r\nsecond\nthird\rfourth\r\n\n"


@pytest.fixture
def rig(simple_runs):
    simple_runs.start()
    return simple_runs


@pytest.fixture
def console(browser, rig):
    with open_console(browser, SimpleNamespace(url=rig.node.url, tokens=rig.tokens)) as console:
        yield console


def type_before(control, place, words):
    """Types as a person does, with the caret just before `place`."""
    control.focus()
    move = "(it, place) => { const at = it.value.indexOf(place); it.setSelectionRange(at, at) }"
    control.evaluate(move, place)
    control.page.keyboard.type(words)


def editing(console, rig, **fields):
    made = rig.admin.post("/v1/schedules", agent="filer", **fields)
    console.sign_in(f"/schedules/{made['id']}", "ops")
    console.press("Edit…")
    return made


def control(console, label):
    return console.dialog.get_by_label(label, exact=True)


def saved(console, rig, made):
    console.press("Save")
    expect(console.dialog).to_have_count(0)
    return rig.admin.get(f"/v1/schedules/{made['id']}")


def test_editing_a_goal_a_name_or_an_input_keeps_the_rest_of_it(console, rig):
    made = editing(console, rig, every="6h", name=f"{ODD}\nend ", goal=LINES, input={"a": LINES})
    type_before(control(console, "Goal"), "second", "the ")
    type_before(control(console, "Goal"), "fourth", "new\n")
    type_before(control(console, "Name"), "end", "the ")
    type_before(control(console, "Input"), "second", "the ")
    edited = LINES.replace("second", "the second")
    assert saved(console, rig, made) == made | {
        "name": f"{ODD}\nthe end ",
        "goal": edited.replace("fourth", "new\nfourth"),
        "input": {"a": edited},
    }


def test_a_goal_that_is_pasted_over_keeps_its_windows_line_breaks(console, rig):
    made = editing(console, rig, every="6h", goal="one\r\ntwo\r\nthree")
    control(console, "Goal").fill("One\ntwo\nThree!")
    assert saved(console, rig, made)["goal"] == "One\r\ntwo\r\nThree!"


def test_editing_a_pattern_or_arguments_keeps_the_rest_of_them(console, rig):
    made = editing(console, rig, cron="0\t3 * * *", tool=NOTE, arguments=labelled(LINES))
    type_before(control(console, "Pattern"), "3 *", "1")
    type_before(control(console, "Arguments"), "second", "the ")
    now = saved(console, rig, made)
    assert now["cron"].split() == ["0", "13", "*", "*", "*"]
    assert now["arguments"] == labelled(LINES.replace("second", "the second"))


def test_a_questions_defaults_are_answered_as_they_were_given(console, rig, axe):
    defaults = {"kept": LINES, "edited": LINES, "line": f" {ODD}\u202e ", "empty": "", "sum": 2.5}
    kinds = {str: "string", float: "number"}
    fields = {name: {"type": kinds[type(it)], "default": it} for name, it in defaults.items()}
    schema = {"type": "object", "properties": fields}
    _, puppet = rig.play()
    puppet.call("gate_ask", {"question": "Send this?", "schema": schema})
    [asked] = rig.admin.get("/v1/calls?state=pending")["calls"]

    console.sign_in(f"/calls/{asked['id']}", "ops")
    marked = console.card("Answer").locator(".escape").all_inner_texts()
    findings = console.findings(axe.read_text())
    type_before(console.page.get_by_label("edited"), "third", "the ")
    console.press("Send answer")
    console.shows("It has been answered.")
    answer = rig.admin.get(f"/v1/calls/{asked['id']}")["result"]["body"]["answer"]
    assert answer == defaults | {"edited": LINES.replace("third", "the third")}
    # Nothing went into the answer unseen.
    assert {r"\u202e", r"\u200d"} <= set(marked)
    assert findings == []
