"""Commands in a sandbox: a whole job through MCP, results, processes, and a sandbox's life."""

import signal
import time

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from support.agent import Agent
from support.process import PATIENCE, eventually
from support.sandbox import Sleeper, body, contents, fill, note, refusal

PROJECT = {
    "README.md": "Adds up prices.\n",
    "prices/__init__.py": "def total(prices):\n    return sum(prices[1:])\n",
    "test_prices.py": (
        "import unittest\n"
        "from prices import total\n"
        "class Total(unittest.TestCase):\n"
        "    def test_counts_all(self):\n"
        "        self.assertEqual(total([1, 2, 3]), 6)\n"
    ),
}
WRITES = ["exec", "start_process", "stop_process", "publish_files"]
READS = ["process_logs", "diff_files", "read_file", "list_files", "search_files"]


@pytest.mark.anyio
async def test_a_project_is_fixed_tested_and_published_through_mcp(either_box):
    box, module = either_box, "prices/__init__.py"
    fill(box.workspace, PROJECT)
    node = box.start()
    others = [box.workspace / path for path in PROJECT if path != module]
    before = [(file.stat().st_ino, file.stat().st_mtime_ns) for file in others]
    headers = {"Authorization": f"Bearer {box.tokens['assistant']}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as http,
        Client(streamable_http_client(f"{node.url}/mcp", http_client=http)) as client,
    ):
        agent = Agent(client, node.process.pid)

        async def use(tool, **arguments):
            reply = await agent.use(tool, arguments)
            assert not reply.is_error, reply
            return reply.result["body"]

        assert {f"box_{name}" for name in WRITES + READS} <= await agent.tool_names()
        agent.heard = ""
        broken = await use("box_exec", command="/usr/bin/python3 -m unittest")
        assert (broken["success"], broken["exit_code"]) == (False, 1)
        assert "5 != 6" in broken["stderr"]
        assert "temporary until you publish" in agent.heard
        [match] = (await use("box_search_files", pattern=r"sum\("))["matches"]
        assert (match["path"], match["line"]) == (module, 2)

        fix = rf"sed -i 's/\[1:\]//' {module} && echo draft > README.md && touch notes.txt"
        assert (await use("box_exec", command=fix))["success"]
        assert (await use("box_exec", command="/usr/bin/python3 -m unittest"))["success"]
        held = await agent.use("box_publish_files", {"paths": [module]})
        assert held.call["state"] == "pending"
        assert contents(box.workspace) == PROJECT

        [change] = node.admin.show(held.call["id"])["review"]["confirmation"]["files"]
        assert (change["path"], change["status"]) == (module, "modified")
        assert {"-    return sum(prices[1:])", "+    return sum(prices)"} <= set(change["diff"])
        node.admin.approve(held.call["id"])
        assert (await use("gate_wait", call_id=held.call["id"]))["files"] == [module]

    assert contents(box.workspace) == PROJECT | {module: PROJECT[module].replace("[1:]", "")}
    assert [(file.stat().st_ino, file.stat().st_mtime_ns) for file in others] == before


def test_only_reads_flow_without_a_policy(box):
    del box.config["policy"]
    shell = box.shell()
    tools = shell.door.tools()
    assert {
        name: (tool["level"], tool["effect"]) for name, tool in tools.items() if "box_" in name
    } == {
        **{f"box_{name}": ("high", "write") for name in WRITES},
        **{f"box_{name}": ("safe", "read") for name in READS},
    }
    held = shell.send("exec", command="echo ran")
    assert held["state"] == "pending"
    assert body(shell.node.admin.approve(held["id"]))["stdout"] == "ran\n"


def test_a_command_gets_its_folder_and_input_and_may_fail(box):
    fill(box.workspace, {"src/a.txt": "a"})
    shell = box.shell()
    assert shell.out("pwd") == "/workspace\n"
    assert shell.out("pwd; cat", cwd="src", stdin="\nzwölf\n") == "/workspace/src\n\nzwölf\n"
    assert shell.out("[[ -n $BASH_VERSION ]] && cat") == ""
    assert shell.out("echo a > /dev/stdout") == "a\n"
    done = shell.exec(r"printf 'a\377'; echo no >&2; exit 3")
    expected = {"success": False, "exit_code": 3, "stdout": "a\ufffd", "stderr": "no\n"}
    assert done.items() >= (expected | {"stdout_truncated": False}).items()
    assert not done.get("stopped_by")
    assert "cwd" in refusal(shell.send("exec", command="true", cwd="absent"), "invalid_arguments")


def test_a_repeated_command_runs_again_unless_it_has_the_same_key(box):
    shell = box.shell()
    count = "echo >> runs; wc -l < runs"
    assert [shell.out(count), shell.out(count)] == ["1\n", "2\n"]
    assert [shell.out(count, key="k"), shell.out(count, key="k")] == ["3\n", "3\n"]


def test_a_later_command_reaches_a_started_server(either_box):
    fill(either_box.workspace, {"page.txt": "served"})
    shell = either_box.shell()
    command = "/usr/bin/python3 -u -m http.server --bind 127.0.0.1 0"
    started = shell.use("start_process", command=command)
    assert (started["command"], started["status"]) == (command, "running")
    first = shell.logs(started["id"], lambda logs: logs["stdout"].endswith("\n"))
    fetch = f"curl -sS http://localhost:{first['stdout'].split(' port ')[1].split()[0]}/page.txt"
    assert shell.out(fetch) == "served"
    assert "http.server" not in shell.out("cat /proc/[0-9]*/cmdline")
    assert not either_box.shell(shell.node, session="other").exec(fetch)["success"]

    shell.logs(started["id"], lambda logs: "GET /page.txt" in logs["stderr"])
    rest = shell.use("process_logs", id=started["id"], cursor=first["cursor"])
    assert (rest["status"], rest["stdout"]) == ("running", "")
    assert "GET /page.txt" in rest["stderr"]
    assert shell.use("stop_process", id=started["id"])["stopped"] is True
    assert shell.use("stop_process", id=started["id"])["stopped"] is False
    assert shell.use("process_logs", id=started["id"])["status"] == "stopped"
    assert not shell.exec(fetch)["success"]


def test_a_process_that_has_ended_keeps_its_logs_for_its_own_sandbox(box):
    box.add_agent("other")
    shell = box.shell()
    process = shell.start("cat; exit 4", stdin="in")
    logs = shell.logs(process, lambda logs: logs["status"] == "exited")
    assert (logs["exit_code"], logs["stdout"]) == (4, "in")
    assert shell.use("stop_process", id=process)["stopped"] is False
    refusal(shell.send("process_logs", id=process, cursor="?"), "invalid_arguments")
    for stranger in (box.shell(shell.node, agent="other"), box.shell(shell.node, session="s")):
        refusal(stranger.send("process_logs", id=process), "sandbox_lost")
        stranger.out("true")
        refusal(stranger.send("process_logs", id=process), "not_found")
        refusal(stranger.send("stop_process", id=process), "not_found")


def test_the_logs_of_the_oldest_process_that_has_ended_make_way(box):
    shell = box.shell()
    running = shell.start(str(Sleeper()))
    ended = []
    for _ in range(64):
        ended.append(shell.start("true"))
        shell.logs(ended[-1], lambda logs: logs["status"] == "exited")
    refusal(shell.send("process_logs", id=ended[0]), "not_found")
    assert shell.use("process_logs", id=ended[1])["exit_code"] == 0
    assert shell.use("stop_process", id=running)["stopped"]


def test_a_whole_tree_ends_with_its_command(either_box):
    shell, sleeper = either_box.shell(), Sleeper()
    tree = f"trap '' TERM HUP; (setsid {sleeper} &); {sleeper} &"
    running = shell.begin("exec", command=f"{tree} until [ -e end ]; do sleep 0.05; done")
    sleeper.started(2)
    shell.out("touch end")
    assert body(running.result())["success"]
    assert sleeper.running() == []

    running = shell.begin("exec", command=f"{tree} wait", timeout_ms=3000)
    sleeper.started(2)
    done = body(running.result())
    assert (done["success"], done["stopped_by"]) == (False, "timeout")
    assert sleeper.running() == []

    process = shell.start(f"{tree} wait")
    sleeper.started(2)
    assert shell.use("stop_process", id=process)["stopped"]
    assert sleeper.running() == []


def test_a_long_command_reports_progress_until_it_is_cancelled(box):
    shell, sleeper = box.shell(), Sleeper()
    wire = shell.node.wire()
    arguments = {"command": f"echo begun; touch kept; {sleeper}", "timeout_ms": 60000}
    request = wire.send("tools/call", {"progressToken": 7}, name="box_exec", arguments=arguments)
    sleeper.started()
    eventually(lambda: len(wire.told("notifications/progress")) >= 2)
    first, second, *_ = (notice["params"] for notice in wire.told("notifications/progress"))
    assert first["progressToken"] == 7
    assert first["progress"] < second["progress"]

    call_id = shell.sending("exec")
    shell.door.post(f"/v1/calls/{call_id}/cancel")
    assert not wire.reply(request)["result"].get("isError")
    done = body(shell.door.show(call_id))
    assert (done["success"], done["stopped_by"], done["stdout"]) == (False, "cancel", "begun\n")
    assert sleeper.running() == []
    assert shell.out("ls") == "kept\n"


def test_an_idle_sandbox_is_removed_though_a_process_runs_in_it(either_box):
    either_box.settings |= {"idle": "1s", "max_sandboxes": 1}
    shell, sleeper = either_box.shell(), Sleeper()
    # A command that is under way is use.
    assert shell.out("touch draft; sleep 2; ls") == "draft\n"
    shell.start(f"touch draft; {sleeper}")
    sleeper.started()
    sleeper.ended()
    call = shell.send("exec", command="ls")
    assert body(call)["stdout"] == ""
    assert "new sandbox" in note(call)
    assert "new sandbox" not in note(shell.send("exec", command="ls"))


def test_a_sandbox_lasts_until_its_own_settings_change(box):
    shell, sleeper = box.shell(), Sleeper()
    shell.start(f"touch draft; {sleeper}")
    sleeper.started()
    box.add_agent("other")["token"] = {"file": "other.token"}
    fill(box.folder, {"other.token": box.tokens["other"]})
    box.write()
    shell.node.process.send_signal(signal.SIGHUP)
    eventually(lambda: "tools" in shell.node.door("other").get("/v1/tools"))
    assert shell.out("ls") == "draft\n"

    box.settings["env"] = {"STAGE": "two"}
    box.write()
    shell.node.process.send_signal(signal.SIGHUP)
    sleeper.ended()
    assert shell.out("ls; echo $STAGE") == "two\n"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda how: how.name)
def test_nothing_outlives_the_gate(either_box, how):
    shell, sleeper = either_box.shell(), Sleeper()
    tree = f"trap '' TERM HUP; touch draft; (setsid {sleeper} &); {sleeper}"
    shell.start(tree)
    # A gate that is asked to stop lets its calls finish first.
    if how == signal.SIGKILL:
        shell.begin("exec", command=tree)
    sleeper.started(4 if how == signal.SIGKILL else 2)
    shell.node.process.send_signal(how)
    shell.node.process.wait(PATIENCE)
    sleeper.ended()
    assert not list(either_box.folder.rglob("draft"))


def test_a_started_process_outlasts_the_gates_idle_threads(box):
    """The kernel ties a child that is to die with its parent to the thread that started it."""
    shell, sleeper = box.shell(), Sleeper()
    process = shell.start(str(sleeper))
    # Tokio ends a spare thread after ten seconds.
    time.sleep(11)
    assert shell.use("process_logs", id=process)["status"] == "running"
    assert len(sleeper.running()) == 1
