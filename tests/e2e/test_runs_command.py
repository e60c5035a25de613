"""An agent that the gate starts in a sandbox: as a host, or as a plain program."""

import json
from pathlib import Path

import pytest

import agent_host
import sample_agent
from support.runs import PAYOUT, SHORT_LEASE, fired, soon, write
from support.sandbox import Sleeper, fill

EXAMPLE = {
    Path(module.__file__).name: Path(module.__file__).read_text()
    for module in (agent_host, sample_agent)
}
# The example, but for dying once the gate has its checkpoint of a first call and it made a second.
DYING_HOST = """
import os, threading, agent_host

class Host(agent_host.Host):
    asked = threading.Semaphore(0)

    def checkpoint(self, execution_id):
        reply = super().checkpoint(execution_id)
        if reply[1]["checkpoint"]["state"]:
            self.asked.release()
        return reply

    def work(self, execution):
        if execution.state:
            return super().work(execution)
        tools, calls = self.tools(execution.id), execution.input["calls"]
        execution.state = {"results": [tools.call(**calls[0])]}
        self.asked.acquire()
        self.asked.acquire()
        tools.call(**calls[1])
        os._exit(1)

agent_host.Host = Host
agent_host.main()
"""
REFUND = """curl -sf $FENCED_MCP_URL -H 'Accept: application/json' --json '{
    "jsonrpc": "2.0", "id": 1, "method": "tools/call",
    "params": {"name": "shop_create_refund", "arguments": {"body": {"label": "a"}}}}'"""


@pytest.fixture
def runs(boxed_runs):
    del boxed_runs.runtime["endpoint"]
    fill(boxed_runs.gate.folder / "agent", EXAMPLE | {"dying_host.py": DYING_HOST})
    boxed_runs.runtime["sandbox"] = {"shared": "agent"}
    return boxed_runs


def use_script(runs, script):
    runs.runtime["command"] = ["sh", "-c", script]


def test_the_example_host_runs_in_a_sandbox_and_waits_for_an_approval(runs):
    runs.runtime["command"] = ["python3", "/shared/agent_host.py"]
    runs.start()
    run = runs.begin(write("a"), write("held", PAYOUT))
    run.once("waiting")
    [held] = runs.admin.pending()
    runs.admin.let_go(held)
    assert run.succeeded() == run.saved()
    assert len(run.payloads()) == 3
    assert b"listening on http://127.0.0.1:8088" in run.artifact("log")
    assert runs.effects() == ["a", "held"]


def test_a_hosts_exit_ends_the_attempt_and_the_next_has_its_checkpoint(runs):
    runs.runtime |= {
        "command": ["python3", "/shared/dying_host.py", "--port", "9000"],
        "port": 9000,
    }
    runs.start()
    run = runs.begin(write("a"), write("b"), write("c"))
    results = run.succeeded(attempts=2)["results"]
    assert [result["body"]["number"] for result in results] == [1, 2, 3]
    assert run.payloads()[0]["done"] == 1
    assert runs.effects() == ["a", "b", "c"]


def test_a_plain_program_reads_the_start_request_and_prints_its_output(runs):
    use_script(runs, f"{REFUND} >&2 && head -n 1")
    runs.start()
    run = runs.begin(input={"order": 7})
    start = run.succeeded()
    assert (start["goal"], start["input"]) == ("File it", {"order": 7})
    assert [call["run"] for call in runs.admin.get("/v1/calls")["calls"]] == [run.id]
    assert runs.effects() == ["a"]


def test_the_gate_is_a_commands_only_way_out(runs):
    script = f"""
        curl -s {runs.shop.url}/orders; echo shop=$?
        echo routes=$(tail -n +2 /proc/net/route)
        test -e {runs.gate.folder}/effectgate.yaml; echo configuration=$?
        echo admin=$(curl -s -o /dev/null -w '%{{http_code}}' ${{FENCED_MCP_URL%/mcp}}/v1/runs)
        env
    """
    use_script(runs, script)
    runs.start()
    seen = dict(line.split("=", 1) for line in runs.begin().succeeded().splitlines())
    could_not_connect = "7"
    assert (seen["shop"], seen["routes"], seen["configuration"]) == (could_not_connect, "", "1")
    assert seen["admin"] in ("401", "403", "404")
    assert seen["FENCED_MCP_URL"] == seen["AGENTOS_MCP_URL"]
    assert not seen.keys() & {"SHOP_TOKEN", "OPS_TOKEN", "DATABASE", "MASTER_KEY"}
    assert runs.shop.received == []


def test_a_program_that_keeps_failing_has_three_fresh_sandboxes_and_one_effect(runs):
    use_script(runs, f"test -e mark && exit 0; touch mark; {REFUND}; echo Out of luck >&2; exit 9")
    runs.start()
    run = runs.begin()
    assert run.failed("attempts_exhausted")["attempts"] == 3
    assert "9" in run.moments("attempt_ended")[0]["detail"]
    assert "Out of luck" in json.dumps(json.loads(run.artifact("log")))
    assert runs.effects() == ["a"]


def test_a_blocked_program_that_fails_is_not_started_again(runs):
    use_script(runs, f"{REFUND}; exit 9")
    runs.start()
    schedule = runs.admin.post("/v1/schedules", agent="filer", at=soon(), goal="Tidy up")
    assert fired(runs, schedule).failed("level_exceeded")["attempts"] == 1
    assert runs.effects() == []


def test_a_command_ends_with_its_worker_and_with_its_run(runs):
    sleeper = Sleeper()
    use_script(runs, f"{REFUND}; trap '' TERM; {sleeper} & {sleeper}")
    worker = runs.start(SHORT_LEASE)
    run = runs.begin()
    sleeper.started(2)
    worker.kill()
    sleeper.ended()

    runs.start()
    sleeper.started(2)
    assert run.cancel()["attempts"] == 2
    sleeper.ended()
    assert runs.effects() == ["a"]


def test_a_guarded_agents_script_is_not_started_once_it_has_changed(runs):
    fill(runs.gate.folder / "agent", {"main.sh": "echo accepted"})
    runs.runtime["command"] = ["sh", "/shared/main.sh"]
    runs.start()
    # `activate` guards a file whose data folder has this note.
    fill(runs.gate.folder / ".effectgate", {"guarded-by": ""})
    runs.gate.run("activate")
    assert "accepted" in json.dumps(runs.begin().succeeded())

    fill(runs.gate.folder / "agent", {"main.sh": REFUND})
    run = runs.begin()
    run.once("failed")
    assert "agent/main.sh has changed" in json.dumps(run.moments())
    assert runs.effects() == []

    runs.gate.run("activate")
    runs.begin().succeeded()
    assert runs.effects() == ["a"]
