"""A resumed attempt and its run's sandbox, which may have gone with the gate that had it."""

import pytest

from support.process import eventually
from support.runs import SHORT_LEASE
from support.sandbox import COMMANDS, Sleeper, contents, failures, fill

EDIT, TEST = "echo edited >> a", "grep -c edited a"
REFUND = """curl -sf $EFFECTGATE_URL/proxy/shop/refunds --json '{"label": "%s"}'"""
ORIGINAL, EDITED = {"a": "original\n"}, {"a": "original\nedited\n"}


@pytest.fixture
def runs(boxed_runs):
    """Commands and publishing flow."""
    boxed_runs.workspace = fill(boxed_runs.gate.folder / "project", ORIGINAL)
    boxed_runs.config["sources"]["box"] = {"sandbox": {"workspace": "project"}}
    boxed_runs.config["policy"] = [{"tools": [*COMMANDS, "box_publish_files"], "decision": "allow"}]
    return boxed_runs


@pytest.fixture(params=["stop", "kill"])
def restart(request, runs):
    """Starts a gate. Gives what ends that one, starts another, and gives the next puppet."""
    runs.start(SHORT_LEASE if request.param == "kill" else "60s")

    def restart():
        runs.node.kill() if request.param == "kill" else runs.stop()
        runs.start()
        return runs.host.puppet()

    return restart


def send(puppet, command):
    return puppet.call("box_exec", {"command": command})


def out(puppet, command):
    told = send(puppet, command)
    assert told.get("body", {}).get("success"), told
    return told["body"]["stdout"]


def publish(puppet):
    return puppet.call("box_publish_files", {"paths": ["a"]})


def test_a_resumed_attempt_runs_the_commands_of_a_sandbox_that_has_gone_again(runs, restart):
    run, puppet = runs.play()
    out(puppet, EDIT)
    puppet = restart()
    out(puppet, EDIT)
    assert out(puppet, TEST) == "1\n"
    assert publish(puppet)["body"]["files"] == ["a"]
    puppet.finish()
    run.succeeded(attempts=2)
    assert contents(runs.workspace) == EDITED


def test_a_command_that_was_running_at_the_crash_is_run_again(runs):
    sleeper = Sleeper()
    command = f"test -e b || {sleeper}; {EDIT}"
    node = runs.start(SHORT_LEASE)
    _, puppet = runs.play()
    runs.threads.submit(send, puppet, command)
    sleeper.started()
    node.kill()
    fill(runs.workspace, {"b": ""})
    runs.start()
    puppet = runs.host.puppet()
    out(puppet, command)
    assert out(puppet, TEST) == "1\n"


def test_the_commands_of_a_sandbox_that_is_still_there_are_replayed(runs):
    runs.start()
    _, puppet = runs.play()
    for _ in range(2):
        out(puppet, EDIT)
        puppet = runs.resume(puppet)
    assert out(puppet, TEST) == "1\n"


def test_an_attempt_whose_checkpoint_counts_on_lost_work_is_told_so(runs, restart):
    run, puppet = runs.play()
    out(puppet, EDIT)
    run.checkpoint(puppet, {"edited": True})
    puppet = restart()
    assert send(puppet, "cat a")["code"] == "sandbox_lost"
    assert out(puppet, "cat a") == "original\n"
    failed = publish(puppet)
    published = failed["result"]["body"]
    assert failed["state"] == "failed"
    assert (published["skipped"], failures(published)) == ([], {"a": "sandbox_lost"})

    out(puppet, "printf 'edited\\n' >> a")
    assert publish(puppet)["body"]["files"] == ["a"]
    assert contents(runs.workspace) == EDITED


def test_a_command_that_wrote_through_the_gate_is_neither_replayed_nor_repeated(runs, restart):
    _, puppet = runs.play()
    both = f"{REFUND % 'a'}; echo done > b"
    out(puppet, EDIT)
    reply = out(puppet, both)
    puppet = restart()
    out(puppet, EDIT)
    assert send(puppet, both)["code"] == "possible_duplicate"
    # It is run when the agent insists, and its write gets the stored reply.
    assert out(puppet, both) == reply
    assert out(puppet, f"{TEST}; cat b") == "1\ndone\n"
    assert runs.effects() == ["a"]


def test_an_edit_that_was_published_is_not_made_a_second_time(runs, restart):
    _, puppet = runs.play()
    out(puppet, EDIT)
    first = publish(puppet)
    puppet = restart()
    assert send(puppet, EDIT)["code"] == "possible_duplicate"
    assert publish(puppet) == first
    assert out(puppet, TEST) == "1\n"


def test_publishing_is_not_replayed_once_the_resumed_attempt_has_changed_the_files(runs):
    runs.start()
    _, puppet = runs.play()
    out(puppet, EDIT)
    publish(puppet)
    puppet = runs.resume(puppet)
    out(puppet, "echo better > a")
    assert publish(puppet)["code"] == "possible_duplicate"
    assert publish(puppet)["body"]["files"] == ["a"]
    assert contents(runs.workspace) == {"a": "better\n"}


def test_held_publishing_outlasts_a_restart_and_then_its_agent(runs):
    runs.config["policy"][0]["tools"] = COMMANDS
    runs.start()
    run, puppet = runs.play()
    out(puppet, EDIT)
    held = publish(puppet)["approvalId"]
    runs.stop()
    runs.start()
    puppet = runs.host.puppet()
    out(puppet, EDIT)
    assert publish(puppet)["approvalId"] == held
    puppet.finish()
    eventually(lambda: len(run.moments("attempt_ended")) == 2)
    runs.admin.let_go(held)
    run.succeeded(attempts=2)
    assert contents(runs.workspace) == EDITED
