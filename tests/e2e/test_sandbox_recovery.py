"""Crashes of the gate, and sandboxes where several processes share a database."""

import json
import signal
import time

import pytest

from support.process import PATIENCE, eventually
from support.sandbox import (
    VISIT,
    Sleeper,
    body,
    contents,
    failures,
    fill,
    note,
    refusal,
    unpublished,
)


@pytest.fixture(params=["box", "cluster_box"], ids=["sqlite", "postgres"])
def any_box(request):
    return request.getfixturevalue(request.param)


def crashing(box, point):
    """An agent at a gate that will abort there."""
    box.config["lease"] = "1s"
    box.gate.env["EFFECTGATE_CRASH_AT"] = point
    shell = box.shell()
    del box.gate.env["EFFECTGATE_CRASH_AT"]
    return shell


def restart(box, shell, tool):
    """Waits for the abort. Gives the agent at a new gate, and its call once that has settled it."""
    assert shell.node.process.wait(PATIENCE) == -signal.SIGABRT
    shell = box.shell()
    return shell, settled(shell, tool)


def settled(shell, tool):
    [listed] = shell.door.get(f"/v1/calls?tool=box_{tool}")["calls"]
    eventually(lambda: shell.door.show(listed["id"])["state"] in ("succeeded", "failed"))
    call = shell.door.show(listed["id"])
    assert call["resolution"]["evidence"] != "person"
    return call


@pytest.mark.parametrize("point", ["after committing claimed", "before sending"])
def test_a_command_that_had_not_started_did_not_happen(box, point):
    shop = box.add_shop()
    shell = crashing(box, point)
    shell.begin("exec", command=VISIT, key="k")
    shell, call = restart(box, shell, "exec")
    assert (call["state"], call["error"]["code"]) == ("failed", "did_not_happen")
    assert shop.received == []


@pytest.mark.parametrize("point", ["after sending", "before committing succeeded"])
def test_a_command_that_had_ended_is_settled_with_its_exit_code(box, point):
    shop, command = box.add_shop(), f"{VISIT}; exit 3"
    shell = crashing(box, point)
    shell.begin("exec", command=command, key="k")
    shell, call = restart(box, shell, "exec")
    done = call["result"]["body"]
    assert (call["state"], done["success"], done["exit_code"]) == ("succeeded", False, 3)
    again = shell.send("exec", command=command, key="k")
    assert (again["id"], again["replayed"]) == (call["id"], True)
    assert len(shop.received) == 1


def test_a_command_that_was_running_is_settled_as_stopped_by_the_crash(either_box):
    box, sleeper = either_box, Sleeper()
    box.config["lease"] = "1s"
    shop, command = box.add_shop(), f"{VISIT}; {sleeper}"
    shell = box.shell()
    shell.begin("exec", command=command, key="k")
    sleeper.started()
    shell.node.kill()
    shell = box.shell()
    call = settled(shell, "exec")
    done = call["result"]["body"]
    assert (call["state"], done["success"], done["stopped_by"]) == ("succeeded", False, "crash")
    assert shell.send("exec", command=command, key="k")["id"] == call["id"]
    assert (len(shop.received), sleeper.running()) == (1, [])


def test_a_process_that_was_being_started_is_not_started_again(box):
    sleeper = Sleeper()
    shell = crashing(box, "after sending")
    shell.begin("start_process", command=str(sleeper), key="k")
    shell, call = restart(box, shell, "start_process")
    assert call["state"] == "succeeded"
    assert call["result"]["body"]["status"] != "running"
    assert shell.send("start_process", command=str(sleeper), key="k")["id"] == call["id"]
    assert sleeper.running() == []


def test_publishing_is_settled_by_what_the_workspace_holds(box):
    box.allow_publishing()
    shell, sleeper = crashing(box, "after sending"), Sleeper()
    # It never ends, so the first call to reach the point is the next one.
    shell.begin("exec", command=f"printf one > a; printf two > b; {sleeper}")
    sleeper.started()
    shell.begin("publish_files", paths=["a", "b"])
    shell.node.process.wait(PATIENCE)
    # As if the crash had come between the two.
    (box.workspace / "b").unlink()
    shell, call = restart(box, shell, "publish_files")
    published = call["result"]["body"]
    assert (published["files"], failures(published)) == (["a"], {"b": "interrupted"})
    assert contents(box.workspace) == {"a": "one"}


def test_any_node_takes_the_calls_of_a_sandbox_that_another_has(cluster_box):
    box, sleeper = cluster_box, Sleeper()
    owner, other = box.shell(), box.shell()
    owner.out("printf one > a")
    assert other.out("cat a; printf two > b") == "one"
    assert owner.out("cat b") == "two"
    assert box.shell(other.node, session="s").out("ls") == ""

    process = other.start(f"echo begun; {sleeper}")
    other.logs(process, lambda logs: logs["stdout"] == "begun\n")
    assert other.use("stop_process", id=process)["stopped"]
    running = other.begin("exec", command=str(sleeper))
    sleeper.started()
    # The long call does not keep the next one waiting.
    assert other.out("echo beside") == "beside\n"
    other.door.post(f"/v1/calls/{other.sending('exec')}/cancel")
    assert body(running.result())["stopped_by"] == "cancel"

    held = other.hold("a")
    [change] = other.node.admin.show(held)["review"]["confirmation"]["files"]
    assert "+one" in change["diff"]
    assert body(other.node.admin.approve(held))["files"] == ["a"]
    held = other.hold("b")
    owner.out("printf bad > b")
    refusal(other.node.admin.approve(held), "invalid_approval")
    assert contents(box.workspace) == {"a": "one"}


def test_first_calls_that_race_at_two_nodes_get_one_sandbox(cluster_box):
    shells = [cluster_box.shell(), cluster_box.shell()] * 2
    calls = [shell.begin("exec", command=f"touch {n}") for n, shell in enumerate(shells)]
    assert all(body(call.result())["success"] for call in calls)
    assert shells[0].out("echo *") == "0 1 2 3\n"


def test_a_sandbox_whose_node_has_died_is_reported_lost(cluster_box):
    box = cluster_box
    box.config["lease"] = "3s"
    shop = box.add_shop()
    owner, other = box.shell(), box.shell()
    owner.out("touch published draft")
    owner.publish("published")
    owner.node.kill()
    refusal(other.send("exec", command=VISIT), "sandbox_lost")
    assert shop.received == []
    call = other.send("exec", command="ls")
    assert body(call)["stdout"] == "published\n"
    assert "new sandbox" in note(call)


def test_a_command_whose_node_dies_is_not_run_by_another(cluster_box):
    box, sleeper = cluster_box, Sleeper()
    box.config["lease"] = "3s"
    shop = box.add_shop()
    owner, other = box.shell(), box.shell()
    owner.start("true")
    other.begin("exec", command=f"{VISIT}; {sleeper}")
    sleeper.started()
    owner.node.kill()
    # These nodes share a data folder, and so the note.
    assert settled(other, "exec")["result"]["body"]["stopped_by"] == "crash"
    assert (len(shop.received), sleeper.running()) == (1, [])


def test_the_node_that_claimed_an_approved_command_says_that_it_had_not_started(any_box):
    box = any_box
    box.config["policy"] = []
    shop = box.add_shop()
    shell = crashing(box, "after committing claimed")
    box.threads.submit(shell.node.admin.let_go, shell.send("exec", command=VISIT)["id"])
    shell, call = restart(box, shell, "exec")
    assert (call["state"], call["error"]["code"]) == ("failed", "did_not_happen")
    assert shop.received == []


def test_a_node_that_only_prepared_a_command_does_not_deny_that_another_ran_it(cluster_box):
    box, sleeper = cluster_box, Sleeper()
    box.config |= {"policy": [], "data": "first"}
    shop = box.add_shop()
    first = crashing(box, "after connecting")
    held = first.send("exec", command=f"{VISIT}; {sleeper}")["id"]
    box.threads.submit(first.node.admin.let_go, held)
    assert first.node.process.wait(PATIENCE) == -signal.SIGABRT

    # Another machine. A verb takes the report of the sandbox's loss, so the command gets a new one.
    box.config |= {"data": "second", "lease": "3s"}
    time.sleep(1)
    box.cli("call", "box_process_logs", "--args", '{"id": "none"}', exits=1)
    second = box.shell()
    sleeper.started()
    second.node.kill()

    box.config["data"] = "first"
    first = box.shell()
    eventually(lambda: first.door.show(held)["state"] != "sending")
    # Time for two lookups.
    time.sleep(4)
    assert (first.door.show(held)["state"], len(shop.received)) == ("unknown", 1)
    first.node.kill()

    box.config["data"] = "second"
    assert settled(box.shell(), "exec")["result"]["body"]["stopped_by"] == "crash"
    assert len(shop.received) == 1


@pytest.mark.parametrize("way", ["idle", "stop", "kill"])
def test_publishing_does_not_skip_a_file_whose_edit_went_with_a_sandbox(any_box, way):
    box, sleeper = any_box, Sleeper()
    box.allow_publishing()
    fill(box.workspace, {"src/edited": "old", "src/same": "old", "other": "old"})
    box.config["lease"] = "3s" if way == "kill" else "60s"
    box.settings["idle"] = "4s" if way == "idle" else "30m"
    shell = box.shell()
    shell.out("printf new > src/edited")
    shell.start(str(sleeper))
    sleeper.started()
    if way != "idle":
        shell.node.process.send_signal(signal.SIGKILL if way == "kill" else signal.SIGTERM)
        shell.node.process.wait(PATIENCE)
        box.config["lease"] = "60s"
        shell = box.shell()
    sleeper.ended()
    if way == "kill":
        refusal(shell.send("exec", command="true"), "sandbox_lost")
    told = note(shell.send("exec", command="true"))

    published = unpublished(shell.send("publish_files", paths=["src/edited"]))
    assert (published["skipped"], failures(published)) == ([], {"src/edited": "sandbox_lost"})
    assert "The one before it has gone" in told
    # After a crash nobody knows which files had changed.
    call = shell.send("publish_files", paths=["src", "other"])
    lost = ["src", "other"] if way == "kill" else ["src/edited"]
    assert failures(unpublished(call)) == dict.fromkeys(lost, "sandbox_lost")
    assert "earlier sandbox" in call["result"]["note"]

    shell.out("printf new > src/edited")
    for files in (["src/edited"], []):
        published = shell.use("publish_files", paths=["src"])
        assert (published["files"], published["failed"]) == (files, [])


def test_a_sandbox_that_had_published_everything_leaves_no_loss(box):
    box.allow_publishing()
    shell = box.shell()
    shell.out("printf one > a")
    shell.use("publish_files", paths=["a"])
    shell.node.process.terminate()
    shell.node.process.wait(PATIENCE)
    shell = box.shell()
    assert "has gone" not in note(shell.send("exec", command="true"))
    assert shell.use("publish_files", paths=["a"])["skipped"] == ["a"]


def test_a_local_verb_uses_the_running_gates_sandbox_or_else_its_own(box):
    def local(command):
        return body(box.cli("call", "box_exec", "--args", json.dumps({"command": command})))

    assert local("touch alone; ls")["stdout"] == "alone\n"
    assert local("ls")["stdout"] == ""

    shell = box.shell()
    shell.out("printf one > a")
    assert local("cat a; printf two > b")["stdout"] == "one"
    held = box.cli("call", "box_publish_files", "--args", '{"paths": ["a", "b"]}', exits=3)
    assert body(box.cli("approve", held["id"], "--yes"))["files"] == ["a", "b"]
    assert contents(box.workspace) == {"a": "one", "b": "two"}
