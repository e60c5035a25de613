"""Workers and hosts die, freeze and stop, and a run goes on without repeating an effect."""

import signal
from urllib.parse import urlsplit

import pytest

from support import postgres
from support.faulty_host import Stall, lose_reply, refuse
from support.process import PATIENCE, eventually, free_port
from support.runs import PAYOUT, READ, REFUND, SHORT_LEASE, is_closed, labelled, read

TITLES = ["One", "Two", "Three", "Four", "Five"]
CREATE_ISSUE = "gitea:POST /repos/{owner}/{repo}/issues"


@pytest.mark.parametrize("checkpoints", [True, False], ids=["checkpoints", "no-checkpoints"])
def test_five_issues_are_five_though_the_worker_and_then_the_host_are_killed(
    runs, gitea, checkpoints
):
    (runs.gate.folder / "gitea.json").write_bytes(gitea.description())
    runs.gate.env["GITEA_TOKEN"] = gitea.token
    runs.config["sources"]["gitea"] = {
        "openapi": "gitea.json",
        "url": f"{gitea.url}/api/v1",
        "auth": {"bearer": {"env": "GITEA_TOKEN"}},
    }
    if not checkpoints:
        del runs.runtime["checkpoint"]
    repository = gitea.create_repository(description="Five issues")
    issues = [{**repository, "body": {"title": title}} for title in TITLES]
    calls = [
        {"tool": "gate_call", "arguments": {"tool": CREATE_ISSUE, "arguments": issue}}
        for issue in issues
    ]
    # The agent is kept in a read after its third issue, and after its fourth.
    third, fourth = runs.stall("third"), runs.stall("fourth")
    port = free_port()
    host, url = runs.spawn_host(port, "--port", "0")
    runs.runtime["endpoint"] = url
    worker = runs.start(SHORT_LEASE, port)
    run = runs.begin(*calls[:3], read("third"), calls[3], read("fourth"), calls[4])

    third.reached()
    if checkpoints:
        eventually(run.saved)
    worker.kill()
    assert len(gitea.issue_titles(repository)) == 3
    third.release()
    runs.start(port=port)

    fourth.reached()
    host.kill()
    host.wait()
    assert len(gitea.issue_titles(repository)) == 4
    fourth.release()
    runs.spawn_host(port, "--port", str(urlsplit(url).port), "--poll-only")

    results = run.succeeded(attempts=3)["results"]
    assert sorted(gitea.issue_titles(repository)) == sorted(TITLES)
    made = [result["body"] for result in results if result["status"] == 201]
    assert [(issue["number"], issue["title"]) for issue in made] == list(enumerate(TITLES, 1))
    assert run.show()["used"]["writes"] == 5
    resumed_at = [payload["done"] for payload in run.payloads() if "goal" in payload]
    assert any(resumed_at) == checkpoints


def test_a_write_after_the_last_checkpoint_is_not_repeated_when_the_worker_dies(any_runs):
    runs = any_runs
    worker = runs.start(SHORT_LEASE)
    run, old = runs.play()
    old.call(REFUND, labelled("a"))
    old.call(READ)
    run.checkpoint(old, {"done": "a"})
    result = old.call(REFUND, labelled("b"))
    held = old.call(PAYOUT, labelled("held"))
    worker.kill()

    runs.start()
    new = runs.host.puppet()
    assert new.id != old.id
    assert new.restored == {"done": "a"}
    assert [seen.route for seen in runs.host.requests if seen.id == new.id][:2] == [
        "restore",
        "start",
    ]
    assert is_closed(runs.host.tools(old.id).call(REFUND, labelled("stale")))
    assert new.call(REFUND, labelled("b")) == result
    assert new.call(PAYOUT, labelled("held"))["approvalId"] == held["approvalId"]
    new.finish()
    runs.admin.let_go(held["approvalId"])
    run.succeeded(attempts=2)
    assert runs.effects() == ["a", "b", "held"]
    assert "replayed" in [moment["detail"] for moment in run.moments("call")]


def test_a_write_that_the_workers_death_cut_short_is_not_sent_again(runs):
    worker = runs.start(SHORT_LEASE)
    stall = runs.stall("a")
    run, old = runs.play()
    runs.threads.submit(old.call, REFUND, labelled("a"))
    stall.reached()
    worker.kill()
    stall.release()

    runs.start()
    new = runs.host.puppet()
    eventually(lambda: runs.admin.get("/v1/calls?state=unknown")["calls"])
    result = new.call(REFUND, labelled("a"))
    assert (result["error"], result["state"]) == ("TOOL_INVOCATION_FAILED", "unknown")
    new.finish()
    run.succeeded(attempts=2)
    assert runs.effects() == ["a"]


def test_a_worker_frozen_past_its_lease_wakes_and_can_change_nothing(any_runs):
    runs = any_runs
    sleeper = runs.start(SHORT_LEASE)
    run, old = runs.play()
    run.checkpoint(old, {"by": "old, in time"})
    result = old.call(REFUND, labelled("a"))
    runs.freeze(sleeper)

    runs.start()
    new = runs.host.puppet()
    assert is_closed(runs.host.tools(old.id).call(REFUND, labelled("stale")))
    # All of this awaits the sleeper when it wakes.
    late_write = runs.threads.submit(old.call, REFUND, labelled("stale"))
    old.execution.state = {"by": "stale"}
    old.emit("stale", "stale")
    old.finish("stale")
    sleeper.process.send_signal(signal.SIGCONT)

    assert is_closed(late_write.result(PATIENCE))
    assert is_closed(old.call(READ))
    eventually(old.is_stopped)
    # Losing a run costs a node nothing else: it serves the attempt that took its place.
    runs.host.mcp_url = f"{sleeper.url}/mcp"
    assert runs.host.tools(new.id).call(REFUND, labelled("a")) == result
    runs.stop(sleeper)

    assert run.saved() == {"by": "old, in time"}
    assert not new.is_stopped()
    new.finish("fresh")
    assert run.succeeded(attempts=2) == "fresh"
    assert run.payloads() == []
    assert runs.effects() == ["a"]


def test_a_final_checkpoint_and_result_that_a_frozen_worker_had_fetched_are_refused(runs):
    runs.checkpoint_every("0s")
    sleeper = runs.start(SHORT_LEASE)
    run, old = runs.play()
    runs.host.inject("checkpoint", stall := Stall())
    old.execution.state = {"by": "stale"}
    old.finish("stale")
    stall.reached()
    runs.freeze(sleeper)
    stall.release()

    runs.start()
    new = runs.host.puppet()
    sleeper.process.send_signal(signal.SIGCONT)
    runs.stop(sleeper)
    assert run.once("running")["artifacts"] == []
    new.finish("fresh")
    assert run.succeeded(attempts=2) == "fresh"


def test_a_run_outlasts_its_lease_and_the_loss_of_the_databases_connections(runs):
    runs.start("5s")
    run, puppet = runs.play()
    if runs.database:
        postgres.cut_connections(runs.database)
    puppet.emit("said", "meanwhile")
    puppet.ticks(8)
    puppet.finish()
    run.succeeded(attempts=1)
    assert run.payloads() == ["meanwhile"]


def test_the_third_loss_fails_the_run(runs):
    runs.start()
    run, puppet = runs.play()
    for _ in range(2):
        puppet.call(REFUND, labelled("a"))
        puppet = runs.resume(puppet)
    puppet.vanish()
    assert run.failed("attempts_exhausted")["attempts"] == 3
    assert [moment["attempt"] for moment in run.moments("attempt_started")] == [1, 2, 3]
    assert runs.effects() == ["a"]


def test_a_graceful_stop_hands_the_run_on_at_once_and_is_no_loss(runs):
    runs.start()
    run, puppet = runs.play()
    for stops in range(1, 4):
        run.checkpoint(puppet, {"stops": stops})
        runs.stop()
        assert puppet.is_stopped()
        runs.start()
        puppet = runs.host.puppet()
        assert puppet.restored == {"stops": stops}
    puppet.finish()
    run.succeeded(attempts=4)


@pytest.mark.parametrize("cause", ["version", "schema", "agent"])
def test_an_incompatible_checkpoint_fails_the_run_and_nothing_starts_afresh(runs, cause):
    runs.start()
    run, puppet = runs.play()
    run.checkpoint(puppet, {"done": 1})
    runs.stop()
    if cause == "version":
        runs.runtime["version"] = reason = "filer@2.0.0"
    elif cause == "schema":
        runs.runtime["checkpoint"]["schema"] = reason = "example/v2"
    else:
        runs.host.inject("restore", refuse(422, reason := "RESTORE_FAILED"))
    runs.cli("activate")

    runs.start()
    assert reason in run.failed("incompatible_checkpoint")["error"]["message"]
    assert len(runs.host.seen("start")) == 1


def test_a_new_version_ends_the_attempt_and_the_next_has_that_versions_tools(runs):
    del runs.runtime["checkpoint"]
    runs.filer["tools"] = [REFUND]
    runs.start()
    run, old = runs.play()
    result = old.call(REFUND, labelled("a"))
    runs.runtime["version"] = "filer@2.0.0"
    runs.filer["tools"] = [REFUND, READ]
    runs.cli("activate")
    runs.node.process.send_signal(signal.SIGHUP)

    new = runs.host.puppet()
    assert new.execution.request["agentVersionRef"] == "filer@2.0.0"
    assert is_closed(old.call(READ))
    assert new.call(READ)["status"] == 200
    assert new.call(REFUND, labelled("a")) == result
    new.finish()
    run.succeeded(attempts=2)
    assert runs.effects() == ["a"]


def test_a_host_that_restarts_before_it_has_answered_the_start_repeats_no_write(runs):
    lost = []

    def work_and_restart(handler, usual):
        lose_reply(handler, usual)
        puppet = runs.host.puppet()
        reply = puppet.call(REFUND, labelled("a"))
        puppet.vanish()
        lost.append(reply)

    runs.host.inject("start", work_and_restart)
    runs.start()
    run = runs.begin()
    [reply] = eventually(lambda: lost)
    puppet = runs.host.puppet()
    assert puppet.call(REFUND, labelled("a")) == reply
    puppet.finish()
    run.succeeded(attempts=2)
    assert runs.effects() == ["a"]
