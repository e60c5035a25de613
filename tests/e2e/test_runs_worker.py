"""The gate as a worker of the Agent Runtime Interface, before hosts that falter."""

import json
import uuid

import pytest

from support.faulty_host import Stall, alter, drop_after, hang_up, lose_reply, refuse
from support.process import eventually, free_port
from support.runs import READ, REFUND, Run, read, write

BROKEN = refuse(500, "ENCODING_FAILED")


def say(puppet, numbers):
    for number in numbers:
        puppet.emit("counted", number)


def test_a_run_is_started_watched_checkpointed_and_completed(any_runs):
    runs = any_runs
    runs.filer["tools"] = [READ, REFUND]
    runs.checkpoint_every("0s")
    runs.start()
    run = runs.begin(read(), write("a"))
    output = run.succeeded()
    assert [result["body"] for result in output["results"]] == [{"number": 1}, {"number": 2}]
    assert json.loads(run.artifact("result")) == run.saved() == output

    [start] = runs.host.seen("start")
    assert str(uuid.UUID(start.id)) == start.id
    assert (start.body["agentVersionRef"], start.body["goal"]) == ("filer@1.0.0", "File it")
    assert start.body["input"] == {"calls": [read(), write("a")]}
    assert {READ, REFUND} <= set(start.body["capabilities"]["tools"])
    assert len(runs.host.seen("checkpoint")) == len(runs.host.seen("stream")) == 1
    assert not runs.host.seen("restore")

    moments = run.moments()
    assert (moments[0]["kind"], moments[0]["name"]) == ("attempt_started", "filer@1.0.0")
    assert (moments[-1]["kind"], moments[-1]["name"]) == ("ended", "succeeded")
    events = [moment["name"] for moment in run.moments("event")]
    assert events == ["agent.started", "tool.called", "tool.called"]
    calls = runs.admin.get("/v1/calls")["calls"]
    assert [(call["tool"], call["run"]) for call in calls] == [(REFUND, run.id), (READ, run.id)]
    assert {moment["call"] for moment in run.moments("call")} == {call["id"] for call in calls}


def test_a_start_that_is_put_off_or_whose_reply_is_lost_is_sent_again_as_it_was(any_runs):
    runs = any_runs
    runs.host.inject("start", refuse(429, "CAPACITY_EXHAUSTED"), lose_reply)
    runs.start()
    runs.begin(write("a")).succeeded(attempts=1)
    starts = [json.dumps(start.body) for start in runs.host.seen("start")]
    assert (len(starts), len(set(starts))) == (3, 1)
    assert runs.effects() == ["a"]


def test_failed_polls_and_dropped_streams_lose_and_repeat_no_event(any_runs):
    runs = any_runs
    if runs.host.streams:
        runs.host.inject("stream", drop_after(2), drop_after(1))
    else:
        runs.host.inject("events", lose_reply)
        runs.host.inject("result", BROKEN)
    runs.start()
    run, puppet = runs.play()
    say(puppet, range(5))
    eventually(lambda: runs.host.has_spent_its_faults() and len(run.payloads()) >= 5)
    # More than two pages, and the result, all at once.
    with puppet.execution.changed:
        say(puppet, range(5, 600))
        puppet.finish()
    run.succeeded(attempts=1)
    assert run.payloads() == list(range(600))


def test_failed_checkpoints_fail_no_run_and_an_empty_state_replaces_no_progress(any_runs):
    runs = any_runs
    runs.host.inject("checkpoint", refuse(422, "CHECKPOINT_FAILED"), hang_up)
    runs.start()
    run, puppet = runs.play()
    run.checkpoint(puppet, {"done": 1})
    puppet.ticks(2)
    puppet.execution.state = {}
    puppet.ticks(2)
    runs.host.inject("checkpoint", *[refuse(504, "CHECKPOINT_TIMEOUT")] * 1000)
    puppet.finish("done")
    assert run.succeeded(attempts=1) == "done"
    assert run.saved() == {"done": 1}
    assert len(run.moments("checkpoint")) == 1


def test_a_host_that_has_lost_the_execution_gets_a_new_one_with_the_checkpoint(any_runs):
    runs = any_runs
    runs.start()
    run, puppet = runs.play()
    say(puppet, [0, 1])
    run.checkpoint(puppet, {"done": 2})
    eventually(lambda: len(run.payloads()) == 2)
    puppet = runs.resume(puppet)
    assert puppet.restored == {"done": 2}
    say(puppet, [2])
    puppet.finish()
    run.succeeded(attempts=2)
    events = [(moment["attempt"], moment["payload"]) for moment in run.moments("event")]
    assert events == [(1, 0), (1, 1), (2, 2)]
    assert run.moments("attempt_ended")[0]["detail"]


def test_a_stream_that_keeps_dropping_gives_way_to_polling_from_the_same_cursor(simple_runs):
    runs = simple_runs
    runs.host.inject("stream", drop_after(2), *[drop_after(0)] * 100)
    runs.start()
    run, puppet = runs.play()
    say(puppet, range(4))
    eventually(lambda: runs.host.seen("events"))
    puppet.finish()
    run.succeeded(attempts=1)
    assert run.payloads() == [0, 1, 2, 3]
    assert runs.host.seen("events")[0].path.endswith("after=2")


def test_events_between_the_last_poll_and_the_result_are_kept(simple_runs):
    runs = simple_runs
    runs.host.streams = False
    runs.start()
    run, puppet = runs.play()

    def end_first(handler, usual):
        say(puppet, range(300))
        puppet.finish()
        usual()

    runs.host.inject("result", end_first)
    run.succeeded()
    assert run.payloads() == list(range(300))


def test_unknown_fields_and_frames_are_ignored(simple_runs):
    runs = simple_runs

    def chatter(handler, usual):
        frame = handler.frame
        handler.frame = lambda name, data: (frame("weather", {}), frame(name, data | {"new": 1}))
        usual()

    runs.host.inject("start", alter(lambda reply: reply | {"new": 1}))
    runs.host.inject("stream", chatter)
    runs.start()
    run = runs.begin(read())
    run.succeeded()
    assert len(run.payloads()) == 2
    assert len(runs.host.seen("stream")) == 1


def test_a_result_near_the_limit_arrives(any_runs):
    runs = any_runs
    runs.start()
    run, puppet = runs.play()
    puppet.finish(output := "word " * 400_000)
    assert run.succeeded() == output


def test_a_result_over_the_limit_fails_the_run(simple_runs):
    simple_runs.start()
    run, puppet = simple_runs.play()
    puppet.finish("word " * 500_000)
    run.failed("agent_failed")


def test_more_events_than_an_attempt_may_have_fail_the_run(simple_runs):
    simple_runs.start()
    run, puppet = simple_runs.play()
    say(puppet, range(4097))
    run.failed("agent_failed")
    eventually(puppet.is_stopped)


def test_a_start_that_is_refused_fails_the_run(simple_runs):
    simple_runs.host.inject("start", refuse(422, "INVALID_START"))
    simple_runs.start()
    failed = simple_runs.begin().failed("agent_failed")
    assert "INVALID_START" in failed["error"]["message"]


def test_a_reply_without_the_protocols_header_is_not_believed(simple_runs):
    runs = simple_runs

    def anonymous(handler, usual):
        send = handler.send_header
        handler.send_header = lambda name, value: "Interface" in name or send(name, value)
        usual()

    runs.runtime["patience"] = "300ms"
    runs.host.inject("start", *[anonymous] * 100)
    runs.start()
    runs.begin().once("failed")
    assert not runs.host.seen("stream")


def test_a_redirect_is_not_followed(simple_runs):
    runs = simple_runs
    elsewhere = runs.add_host()

    def redirect(handler, usual):
        handler.head(307, {"Location": elsewhere.url + handler.path, "Content-Length": "0"})

    runs.runtime["patience"] = "300ms"
    runs.host.inject("start", *[redirect] * 100)
    runs.start()
    runs.begin().once("failed")
    assert elsewhere.requests == []


def test_a_host_that_never_answers_is_told_to_stop_each_attempt_that_is_given_up(simple_runs):
    runs = simple_runs
    runs.runtime["patience"] = "300ms"
    runs.host.inject("start", *[lose_reply] * 100)
    runs.start()
    runs.begin().failed("attempts_exhausted")
    started = {start.id for start in runs.host.seen("start")}
    assert len(started) == 3
    eventually(lambda: {stop.id for stop in runs.host.seen("stop")} == started)


def test_a_run_that_is_cancelled_while_it_is_queued_is_never_started(runs):
    queued = runs.cli("run", "start", "filer", "Never", exits=3)
    assert queued["state"] == "queued"
    assert runs.cli("run", "cancel", queued["id"], exits=(0, 1))["state"] == "cancelled"
    runs.start()
    runs.begin(read()).succeeded()
    assert [start.body["goal"] for start in runs.host.seen("start")] == ["File it"]
    assert Run(runs, queued["id"]).show()["attempts"] == 0


def test_a_run_that_is_cancelled_during_its_start_is_stopped(runs):
    runs.host.inject("start", stall := Stall())
    runs.start()
    run = runs.begin()
    stall.reached()
    run.cancel()
    stall.release()
    eventually(runs.host.puppet().is_stopped)
    run.once("cancelled")


def test_the_same_key_gives_the_same_run_and_two_nodes_start_each_run_once(runs):
    runs.start()
    runs.start()
    labels = [str(number) for number in range(8)]
    ids = [runs.begin(write(label), idempotency_key=label).id for label in labels * 2]
    assert ids[:8] == ids[8:]
    for run_id in ids[:8]:
        Run(runs, run_id).succeeded(attempts=1)
    assert sorted(runs.effects()) == labels
    assert len(runs.host.seen("start")) == 8


@pytest.mark.parametrize("name", ["fenced", "agentos"])
def test_the_example_works_as_the_manual_shows_under_either_name(simple_runs, name):
    runs, port = simple_runs, free_port()
    flags = ["--port", "0", "--name", name]
    _, runs.runtime["endpoint"] = runs.spawn_host(port, *flags, variable=f"{name.upper()}_MCP_URL")
    runs.checkpoint_every("30s")
    runs.start(port=port)
    calls = '{"calls": [{"tool": "shop_list_orders"}]}'
    done = runs.gate.run("run", "start", "filer", "File the issues", "--input", calls, "--follow")
    assert "tool.called" in done.stdout + done.stderr
    assert [request.route for request in runs.shop.received] == ["GET /orders"]
