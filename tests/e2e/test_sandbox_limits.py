"""Each limit says what it is, and the gate goes on serving."""

import pytest

from support.sandbox import Sleeper, body, contents, failures, fill, note, refusal

KIB, MIB = 1 << 10, 1 << 20


@pytest.fixture
def box(either_box):
    return either_box


def test_arguments(box):
    shell = box.shell()
    ran = "touch ran"
    for tool, arguments, named in [
        ("exec", {}, "command"),
        ("exec", {"command": ""}, "command"),
        ("exec", {"command": ran.ljust(32769)}, "command"),
        ("exec", {"command": f"{ran}\0"}, "command"),
        ("exec", {"command": ran, "cwd": "/" * 4097}, "cwd"),
        ("exec", {"command": ran, "stdin": "x" * 65537}, "stdin"),
        ("exec", {"command": ran, "timeout_ms": 60001}, "timeout_ms"),
        ("exec", {"command": ran, "timeout_ms": -1}, "timeout_ms"),
        ("exec", {"command": ran, "shell": "zsh"}, "shell"),
        ("start_process", {"command": ran.ljust(32769)}, "command"),
        ("start_process", {"command": ran, "timeout_ms": 1000}, "timeout_ms"),
        ("process_logs", {}, "id"),
        ("stop_process", {"id": "x", "signal": 9}, "signal"),
        ("publish_files", {"paths": []}, "paths"),
        ("publish_files", {"paths": [str(n) for n in range(101)]}, "paths"),
        ("search_files", {"pattern": "("}, "pattern"),
    ]:
        assert named in refusal(shell.send(tool, **arguments), "invalid_arguments")
    assert shell.out("ls") == ""
    # The limits count characters, and not bytes.
    largest = {"stdin": "€" * 65536, "cwd": "/" * 4000, "timeout_ms": 60000}
    assert shell.out("wc -m #".ljust(32768, "€"), **largest) == "65536\n"


def test_the_operator_sets_the_longest_time_out(box):
    box.settings["max_timeout"] = "5m"
    box.config["sources"]["brief"] = {"sandbox": {"max_timeout": "1s"}}
    box.config["policy"][0]["tools"].append("brief_exec")
    shell = box.shell()
    shell.out("true", timeout_ms=300_000)
    refusal(shell.send("exec", command="true", timeout_ms=300_001), "invalid_arguments")
    # It would end by itself within the usual default.
    done = shell.door.call("brief_exec", {"command": "sleep 20"})
    assert done["result"]["body"]["stopped_by"] == "timeout"


def test_output_keeps_its_head_and_tail(box):
    shell = box.shell()
    whole = shell.exec(f"yes | head -c {64 * KIB}")
    assert (len(whole["stdout"]), whole["stdout_truncated"]) == (64 * KIB, False)

    written = "".join(f"{n}\n" for n in range(1, 200_001))
    process = shell.start("seq 200000 >&2; echo short")
    logs = shell.logs(process, lambda logs: logs["status"] == "exited")
    for done in (logs, shell.exec("seq 200000 >&2; echo short")):
        assert (done["stdout"], done["stdout_truncated"]) == ("short\n", False)
        assert done["stderr_truncated"]
        cut = done["stderr"]
        assert (cut[: 32 * KIB], cut[-32 * KIB :]) == (written[: 32 * KIB], written[-32 * KIB :])
        assert str(len(written) - 64 * KIB) in cut[32 * KIB : -32 * KIB]


def test_endless_output_is_cut_and_ends_at_the_deadline(box):
    shell = box.shell()
    done = shell.exec("yes", timeout_ms=1500)
    assert (done["success"], done["stopped_by"]) == (False, "timeout")
    assert done["stdout_truncated"]
    assert len(done["stdout"]) < 65 * KIB
    assert shell.out("echo on") == "on\n"


def test_processes(box):
    box.settings["max_processes"] = 24
    shell, sleeper = box.shell(), Sleeper()
    crowd = (
        "import subprocess, time\n"
        "try:\n"
        f"    for _ in range(100): subprocess.Popen({str(sleeper).split()})\n"
        "except OSError:\n"
    )
    call = shell.python(f"{crowd}    raise")
    assert not body(call)["success"]
    assert "limit of 24 processes" in note(call)
    assert sleeper.running() == []

    # The limit is the sandbox's, and not each command's.
    process = shell.start(
        "/usr/bin/python3 -u -", stdin=f"{crowd}    print('full'); time.sleep(60)"
    )
    shell.logs(process, lambda logs: "full" in logs["stdout"])
    assert len(sleeper.running()) < 24
    assert "24" in refusal(shell.send("exec", command="true"), "sandbox_limit")
    assert box.shell(shell.node, session="other").out("echo on | cat") == "on\n"
    assert shell.use("stop_process", id=process)["stopped"]
    assert shell.out("echo on") == "on\n"


def test_commands_at_once(box):
    shell, sleeper = box.shell(), Sleeper()
    processes = [shell.start(f"{sleeper} # {n}") for n in range(32)]
    for tool in ("exec", "start_process"):
        assert "32" in refusal(shell.send(tool, command="touch ran"), "sandbox_limit")
    assert box.shell(shell.node, session="other").out("echo on") == "on\n"
    shell.use("stop_process", id=processes[0])
    assert shell.out("ls") == ""


def test_disk(box):
    box.settings["disk"] = "4MiB"
    shell = box.shell()
    megabytes = "head -c {}M /dev/zero > {}".format
    shell.out(megabytes(3, "big"))
    for folder in ("/workspace", "/tmp", "/home/agent", "/dev/shm"):
        call = shell.send("exec", command=megabytes(2, f"{folder}/more"))
        assert not body(call)["success"], folder
        assert f"limit of {4 * MIB} bytes" in note(call)
        shell.out(f"rm {folder}/more")
    box.shell(shell.node, session="other").out(megabytes(3, "big"))
    shell.out(f"rm big; {megabytes(2, '/tmp/more')}")


def test_empty_files(box):
    box.settings["disk"] = "8MiB"
    call = box.shell().send("exec", command="seq 2100 | xargs touch")
    assert not body(call)["success"]
    assert "2048 in number" in note(call)


def test_memory(box):
    box.settings["memory"] = "64MiB"
    shell = box.shell()
    call = shell.python(f"print(len(b'x' * {128 * MIB}))")
    assert not body(call)["success"]
    assert f"limit of {64 * MIB} bytes" in note(call)
    assert body(shell.python(f"print(len(b'x' * {16 * MIB}))"))["stdout"] == f"{16 * MIB}\n"


def test_sandboxes(box):
    box.settings["max_sandboxes"] = 2
    fill(box.workspace, {"a.txt": "a"})
    node = box.start()
    one, two, three = (box.shell(node, session=name) for name in "123")
    one.out("touch one")
    two.out("touch two")
    assert "2" in refusal(three.send("exec", command="true"), "sandbox_limit")
    assert three.use("read_file", path="a.txt")["text"] == "a"
    assert (one.out("ls"), two.out("ls")) == ("a.txt\none\n", "a.txt\ntwo\n")


def test_one_agents_sessions_leave_room_for_other_agents(box):
    box.settings["max_agent_sandboxes"] = 2
    box.add_agent("other")
    node = box.start()
    racing = [box.shell(node, session=name).begin("exec", command="true") for name in "1234"]
    refused = [call for call in (it.result() for it in racing) if call["error"]]
    assert ["one agent" in refusal(call, "sandbox_limit") for call in refused] == [True, True]
    box.shell(node, agent="other").out("true")


def test_one_of_several_tenants_can_have_half_of_the_sandboxes(box):
    box.settings |= {"max_sandboxes": 2, "workspace": "project/{tenant}"}
    box.config["sources"]["box"]["tenants"] = ["default", "acme"]
    box.add_agent("other", tenant="acme")
    shell = box.shell()
    shell.out("true")
    refusal(box.shell(shell.node, session="2").send("exec", command="true"), "sandbox_limit")
    box.shell(shell.node, agent="other").out("true")


@pytest.mark.parametrize(
    ("quota", "limit"), [("max_workspace_bytes", 1000), ("max_workspace_files", 2)]
)
def test_the_workspaces_quota(box, quota, limit):
    box.settings[quota] = limit
    fill(box.workspace, {"a": "a" * 400})
    shell = box.shell()
    shell.out("cp a b; cp a c")
    published = shell.publish("b", "c")
    assert (published["files"], failures(published)) == (["b"], {"c": "quota_exceeded"})
    assert set(contents(box.workspace)) == {"a", "b"}

    fill(box.workspace, {"d": "d" * 400})
    late = box.shell(shell.node, session="late")
    assert str(limit) in refusal(late.send("exec", command="true"), "sandbox_limit")
    (box.workspace / "d").unlink()
    assert late.out("ls") == "a\nb\n"
