"""A scheduled run stays under its ceiling, and its first refusal blocks all of its tools."""

from support.runs import READ, REFUND, fired, labelled, read, soon, write


def test_a_tool_above_the_ceiling_blocks_safe_ones_too_also_after_a_restart(any_runs):
    runs = any_runs
    runs.config["policy"] = [{"tools": [REFUND], "decision": "allow"}]
    runs.start()
    run = fired(runs, runs.cli("schedule", "create", "filer", "--at", soon(), "--goal", "Tidy up"))
    puppet = runs.host.puppet()
    assert puppet.call(READ)["status"] == 200
    assert puppet.call(REFUND, labelled("a"))["code"] == "level_exceeded"
    assert puppet.call(READ)["code"] == "run_blocked"
    runs.stop()

    runs.start()
    puppet = runs.host.puppet()
    assert puppet.call(READ)["code"] == "run_blocked"
    assert puppet.call("gate_ask", {"question": "May I?"})["code"] == "run_blocked"
    puppet.finish()
    shown = run.failed("level_exceeded")
    assert (shown["ceiling"], shown["refusal"]["code"]) == ("safe", "level_exceeded")
    assert [moment["name"] for moment in run.moments("refusal")] == ["level_exceeded"]
    assert [request.route for request in runs.shop.received] == ["GET /orders"]
    assert "held" not in [entry["action"] for entry in runs.admin.get("/v1/audit")["entries"]]

    # The block was that run's alone.
    runs.begin(write("attended")).succeeded()
    assert runs.effects() == ["attended"]


def test_work_within_the_ceiling_is_done_and_a_question_is_never_put(runs):
    runs.start()
    calls = [write("a"), {"tool": "gate_ask", "arguments": {"question": "More?"}}, read()]
    work = {"goal": "Tidy up", "input": {"calls": calls}, "ceiling": "medium"}
    run = fired(runs, runs.admin.post("/v1/schedules", agent="filer", at=soon(), **work))
    run.failed("needs_interaction")
    assert [request.route for request in runs.shop.received] == ["POST /refunds"]
    assert [call["tool"] for call in runs.admin.get("/v1/calls")["calls"]] == [REFUND]


def test_an_agent_cannot_schedule_work_above_its_own_level(runs):
    runs.filer["schedules"] = True
    runs.start()
    _, puppet = runs.play()
    create = {"action": "create", "every": "1h", "goal": "Pay out"}
    assert puppet.call("gate_schedule", create | {"ceiling": "high"})["code"] == "denied"
    assert runs.admin.get("/v1/schedules")["schedules"] == []
    puppet.call("gate_schedule", create | {"ceiling": "medium"})
    [schedule] = runs.admin.get("/v1/schedules")["schedules"]
    assert (schedule["agent"], schedule["ceiling"]) == ("filer", "medium")
