"""Runs and schedules in the console."""

import hashlib
import json
import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from support.browser import open_console
from support.process import eventually
from support.runs import NOTE, PAYOUT, READ, REFUND, Run, labelled, write

MARKUP = "<script>alert(1)</script><img src=x onerror=alert(1)>"
TRICK, SPELLED = f"{MARKUP}\u202e", rf"{MARKUP}\u202e"
BIG = 9007199254740993
FAR = "2099-01-04T09:00:00Z"


@pytest.fixture
def rig(simple_runs):
    """`ops` is an admin, and `bob` only an approver."""
    simple_runs.add_approver("bob")
    simple_runs.start()
    return simple_runs


@pytest.fixture
def console(browser, rig):
    """Nine hours ahead of UTC, all year."""
    gate = SimpleNamespace(url=rig.node.url, tokens=rig.tokens)
    with open_console(browser, gate, timezone_id="Asia/Tokyo") as console:
        yield console


def follow(console, name, within=None):
    (within or console.page).get_by_role("link", name=name, exact=True).click()
    console.loaded()


def fill(console, **values):
    for label, value in values.items():
        control = console.dialog.get_by_label(label.replace("_", " "), exact=True)
        (control.select_option if label in ("Agent", "Ceiling", "Deadline") else control.fill)(
            value
        )


def state(console):
    return console.page.locator(".page-head .badge")


def moments(console, text=None):
    return console.page.locator(".moment", has_text=text)


def rows(console):
    return console.page.locator("tbody tr")


def opened(console, prefix):
    """The id of what the page has moved on to."""
    expect(console.page).to_have_url(re.compile(f"/{prefix}_[0-9a-f]+$"))
    return console.page.url.rpartition("/")[2]


def schedule(rig, **fields):
    made = rig.admin.post("/v1/schedules", **{"agent": "filer"} | fields)
    assert "id" in made, made
    return made


def now(rig, schedule_id):
    return rig.admin.get(f"/v1/schedules/{schedule_id}")


def fired(rig, **fields):
    """A schedule that fires at once and then pauses, and its run."""
    made = schedule(rig, every="1s", **fields)
    eventually(lambda: now(rig, made["id"])["last_run"])
    paused = rig.admin.post(f"/v1/schedules/{made['id']}/pause")
    return paused, Run(rig, paused["last_run"])


def is_all_text(console):
    expect(console.page.locator("main script, main img")).to_have_count(0)
    return "\u202e" not in console.page.locator("body").text_content()


def test_a_run_is_started_followed_through_an_approval_and_read(console, rig):
    console.sign_in("/runs", "ops")
    console.shows("No runs yet")
    console.press("Start a run…")
    given = {"calls": [write("a"), write("b", PAYOUT)], "big": BIG}
    fill(console, Agent="filer", Goal="Settle up", Input=json.dumps(given))
    console.dialog.get_by_text("Limits").click()
    fill(console, Most_writes="5", Deadline="1 hour")
    console.press("Start")
    run = Run(rig, opened(console, "run"))
    assert run.show()["input"] == given

    expect(state(console)).to_have_text("Waiting")
    expect(console.card("Goal")).to_contain_text(f'"big": {BIG}')
    expect(console.card("Budget")).to_contain_text("Writes1 of 5")
    expect(console.card("Budget")).to_contain_text(re.compile("in (1 hour|[56]. minutes)"))
    calls = console.page.locator(".moment", has=console.page.get_by_role("link"))
    expect(calls).to_contain_text([f"{REFUND}Succeeded", f"{PAYOUT}Held for a person"])
    assert rig.effects() == ["a"]

    follow(console, PAYOUT, console.card("Status"))
    console.press("Approve")
    console.shows("It was sent, and succeeded.")
    follow(console, "Part of a run")
    expect(state(console)).to_have_text("Succeeded")
    expect(calls).to_have_text([re.compile(REFUND), re.compile(f"{PAYOUT}Succeeded.*Was held")])
    expect(moments(console).last).to_contain_text("The run ended")
    expect(console.card("Budget")).to_contain_text("Writes2 of 5")
    expect(console.card("Output")).to_contain_text('"results"')
    expect(console.page.get_by_role("button", name="Cancel…")).to_have_count(0)
    assert rig.effects() == ["a", "b"]

    checksum = hashlib.sha256(run.artifact("result")).hexdigest()
    expect(console.card("Artifacts")).to_contain_text(checksum)
    console.press("Show the result")
    expect(console.dialog).to_contain_text('"results"')


def test_a_form_says_what_is_wrong_and_a_lost_reply_starts_no_second_run(console, rig):
    console.sign_in("/runs", "ops")
    console.press("Start a run…")
    fill(console, Agent="filer", Goal="Once", Input="{")
    console.press("Start")
    expect(console.dialog.get_by_role("alert")).to_contain_text("The input is not JSON")

    def lose_reply(route):
        route.fetch()
        route.abort()

    fill(console, Input="{}")
    console.page.route(lambda url: url.endswith("/v1/runs"), lose_reply, times=1)
    console.press("Start")
    expect(console.dialog.get_by_role("alert")).to_contain_text("The gate did not answer")
    assert ["ERR_FAILED" in error for error in console.errors] == [True]
    console.errors.clear()
    console.press("Start")
    started = opened(console, "run")
    assert [run["id"] for run in rig.admin.get("/v1/runs")["runs"]] == [started]


def test_the_timeline_is_live_and_a_replayed_call_keeps_its_one_row(console, rig):
    run, puppet = rig.play()
    console.sign_in(f"/runs/{run.id}", "ops")
    run.checkpoint(puppet, {"step": 1})
    puppet.emit("thinking", {"about": "a"})
    expect(moments(console, "thinking")).to_contain_text('{"about":"a"}')
    puppet.call(REFUND, labelled("a"))
    link = moments(console).get_by_role("link", name=REFUND)
    link.focus()

    rig.resume(puppet).call(REFUND, labelled("a"))
    expect(moments(console, REFUND)).to_contain_text("Replayed in attempt 2")
    expect(link).to_be_focused()
    attempts = ["Attempt 1 began", "Checkpoint", "Attempt 1 ended", "Attempt 2 began"]
    expect(moments(console)).to_contain_text([*attempts[:2], "thinking", REFUND, *attempts[2:]])
    assert rig.effects() == ["a"]

    view = console.page.get_by_label("Moments to show")
    view.select_option("Calls")
    expect(moments(console)).to_have_count(1)
    view.select_option("Attempts")
    expect(moments(console, REFUND)).to_have_count(0)
    expect(moments(console)).to_contain_text(attempts)


def test_of_thousands_of_moments_the_end_is_drawn_and_no_held_call_is_lost(console, rig):
    run, puppet = rig.play()
    held = puppet.call(PAYOUT, labelled("early"))["approvalId"]
    for number in range(3000):
        puppet.emit("step", [number])
    console.sign_in(f"/runs/{run.id}", "ops")
    expect(moments(console).last).to_contain_text("[2999]")
    expect(moments(console)).to_have_count(200)
    expect(console.card("Status")).to_contain_text(f"{PAYOUT}Held for a person")

    puppet.emit("step", [3000])
    expect(moments(console).last).to_contain_text("[3000]")
    expect(moments(console)).to_have_count(200)

    console.press("Show earlier: 2,803 rows are not shown")
    expect(moments(console).first).to_be_focused()
    drawn = moments(console).locator("p").all_text_contents()
    assert drawn == [f"[{number}]" for number in range(2601, 3001)]

    for number in range(3001, 3600):
        puppet.emit("step", [number])
    puppet.finish()
    rig.admin.let_go(held)
    expect(state(console)).to_have_text("Succeeded")
    expect(console.page.get_by_text("Held for a person")).to_have_count(0)
    expect(moments(console).first).to_be_focused()
    console.press("Show the latest")
    expect(moments(console).last).to_contain_text("The run ended")


def test_what_an_agent_wrote_stays_text_and_hides_nothing(console, rig):
    run, puppet = rig.play(goal=TRICK, input={TRICK: TRICK})
    puppet.emit(TRICK, TRICK)
    puppet.emit("long", {"padding": "x" * 500, "end": TRICK})
    puppet.finish(TRICK)
    console.sign_in(f"/runs/{run.id}", "ops")
    moments(console, "long").get_by_text("Payload").click()
    for part in [console.card("Goal"), console.card("Output"), moments(console, "padding")]:
        expect(part).to_contain_text(SPELLED)
    expect(moments(console, f"Event{SPELLED}")).to_contain_text(f'"{SPELLED}"')
    assert is_all_text(console)

    made = schedule(rig, name=TRICK, at=FAR, goal=TRICK)
    for path in ["/schedules", f"/schedules/{made['id']}"]:
        console.visit(path)
        console.shows(SPELLED)
        assert is_all_text(console)
    console.press("Edit…")
    for label in ["Name", "Goal"]:
        control = console.dialog.get_by_label(label, exact=True)
        expect(control).to_have_value(TRICK)
        expect(control.locator("..")).to_contain_text(SPELLED)


def test_a_run_is_found_and_cancelled_by_keyboard_alone(console, rig):
    run, puppet = rig.play()
    puppet.call(PAYOUT, labelled("never"))
    page = console.page
    console.sign_in("/", "ops")
    page.keyboard.type("gr")
    expect(rows(console)).to_have_count(1)
    page.keyboard.type("j")
    page.keyboard.press("Enter")
    console.shows("Held for a person")
    console.tab_to(page.get_by_role("button", name="Cancel…"))
    page.keyboard.press("Enter")
    expect(console.dialog.get_by_role("button", name="Keep it")).to_be_focused()
    page.keyboard.press("Shift+Tab")
    page.keyboard.type("Not today")
    page.keyboard.press("Control+Enter")

    expect(state(console)).to_have_text("Cancelled")
    expect(console.card("Status").locator(":focus")).to_contain_text("Not today")
    expect(moments(console, PAYOUT)).to_contain_text("Cancelled")
    expect(page.get_by_text("Held for a person")).to_have_count(0)
    assert run.show()["state"] == "cancelled"
    assert rig.effects() == []


def test_the_list_is_filtered_and_follows_its_runs_without_moving_them(console, rig):
    _, puppet = rig.play()
    console.sign_in("/runs", "ops")
    expect(rows(console)).to_contain_text(["Running"])
    rig.play()
    puppet.fail()
    expect(console.page.get_by_role("button", name="Show newer")).to_be_visible()
    expect(rows(console)).to_have_text([re.compile("Failedagent_failed")])
    console.press("Show newer")
    expect(rows(console)).to_contain_text(["Running", "Failed"])

    console.page.get_by_label("State").select_option("Failed")
    expect(console.page).to_have_url(re.compile(r"/runs\?state=failed$"))
    expect(rows(console)).to_have_text([re.compile("Failed")])
    console.visit("/runs?state=cancelled")
    console.shows("No runs match")


def test_a_schedule_is_made_in_local_time_then_paused_resumed_and_cancelled(console, rig):
    console.sign_in("/schedules", "ops")
    console.press("New schedule…")
    console.dialog.get_by_label("Once").check()
    console.dialog.get_by_label("Makes one call").check()
    fill(console, Agent="filer", Name="Sale", Ceiling="Medium", Time="2099-01-04T18:00")
    fill(console, Tool=NOTE, Arguments=json.dumps(labelled(BIG)))
    console.press("Create")
    made = opened(console, "schedule")
    shown = now(rig, made)
    assert (shown["next_at"], shown["arguments"]) == (FAR, labelled(BIG))

    follow(console, "Schedules", console.page.get_by_role("navigation"))
    expect(rows(console)).to_contain_text(["SaleOnce, on 4 Jan 2099, 18:00:00ActiveMedium4 Jan"])
    for verb, outcome in [("Pause", "paused"), ("Resume", "active")]:
        console.press(verb)
        expect(rows(console)).to_contain_text([outcome.title()])
        assert now(rig, made)["state"] == outcome
    expect(console.page.get_by_role("button", name="Pause")).to_be_focused()

    console.press("Cancel…")
    console.press("Cancel the schedule")
    expect(rows(console)).to_contain_text(["Cancelled"])
    expect(rows(console)).to_be_focused()
    expect(rows(console).get_by_role("button")).to_have_count(0)
    assert now(rig, made)["state"] == "cancelled"


def test_an_edit_changes_what_was_touched_and_nothing_else(console, rig):
    made = schedule(rig, name="Old", every="6h", goal=TRICK, input={"big": BIG})
    console.sign_in("/schedules", "ops")
    console.press("Edit…")
    fill(console, Ceiling="Low")
    console.press("Save")
    expect(rows(console)).to_contain_text(["Low"])
    assert now(rig, made["id"]) == made | {"ceiling": "low"}

    console.press("Edit…")
    console.dialog.get_by_label("Cron").check()
    console.dialog.get_by_label("Makes one call").check()
    fill(console, Name="", Pattern="at three", Tool=READ)
    console.press("Save")
    expect(console.dialog.get_by_role("alert")).not_to_be_empty()
    console.refused(400)
    fill(console, Pattern="0 3 * * *")
    console.press("Save")
    expect(rows(console)).to_contain_text([re.compile(r"\* in Asia/Tokyo.*, 03:00:00")])
    shown = now(rig, made["id"])
    assert (shown["tool"], shown["goal"], shown["every"]) == (READ, None, None)
    assert not shown["name"]


def test_a_schedule_leads_to_its_runs_and_a_refusal_is_explained(console, rig):
    rig.play()
    made, run = fired(rig, tool=REFUND, arguments=labelled("above"))
    run.failed("level_exceeded")
    console.sign_in("/schedules", "ops")
    rows(console).get_by_role("link", name=re.compile(r"^\d+ runs?$")).click()
    console.shows("Runs of a schedule")
    expect(rows(console)).to_have_text([re.compile("Failedlevel_exceeded")] * made["fired"])

    follow(console, "A call by filer", rows(console).first)
    expect(console.card("Status")).to_contain_text("blocks every later toollevel_exceeded")
    expect(console.card("Call")).to_contain_text('"label": "above"')
    expect(console.card("Budget")).to_contain_text("CeilingSafe")
    follow(console, "a schedule")
    follow(console, "The latest run")
    assert opened(console, "run") == run.id
    assert rig.effects() == []


def test_an_approver_who_is_no_admin_is_offered_neither(console, rig):
    run, puppet = rig.play()
    held = puppet.call(PAYOUT, labelled("a"))["approvalId"]
    console.sign_in(f"/calls/{held}", "bob")
    console.shows("Part of a run")
    expect(console.page.locator("a[href^='/runs'], a[href^='/schedules']")).to_have_count(0)
    for path in ["/runs", f"/runs/{run.id}", "/schedules"]:
        console.visit(path)
        console.shows("This page is for admins")


@pytest.mark.parametrize("width", [1280, 375])
def test_every_page_and_dialog_is_accessible_and_fits(console, rig, axe, width):
    page = console.page
    page.set_viewport_size({"width": width, "height": 900})
    run, puppet = rig.play(goal=f"{TRICK} {'wide ' * 100}", input={"x" * 200: [1, 2]})
    run.checkpoint(puppet, {"step": 1})
    puppet.emit("e" * 128, {"long": "x" * 2000})
    puppet.call(REFUND, labelled("a"))
    puppet.call(PAYOUT, labelled("b"))
    made, refused = fired(rig, name="n" * 100, tool=REFUND, arguments=labelled("above"))
    schedule(rig, name="Nightly", cron="0 3 * * *", timezone="Europe/Berlin", goal="Triage")
    refused.failed("level_exceeded")
    eventually(run.payloads)

    def check(place):
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        console.loaded()
        assert console.findings(axe.read_text()) == [], place
        assert page.evaluate("document.documentElement.scrollWidth") <= width, place

    console.sign_in("/", "ops")
    for path, buttons in {
        "/runs": ["Start a run…"],
        f"/runs/{run.id}": ["Cancel…", "Show the checkpoint"],
        f"/runs/{refused.id}": [],
        "/schedules": ["New schedule…"],
        f"/schedules/{made['id']}": ["Edit…", "Cancel…"],
    }.items():
        console.visit(path)
        check(path)
        for name in buttons:
            console.press(name)
            expect(console.dialog).to_be_visible()
            check(name)
            page.keyboard.press("Escape")
