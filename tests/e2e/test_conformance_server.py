"""The official conformance runner, against the gate as a server.

What does not apply is listed only in docs/internals/mcp-conformance.md, whose table is read here.
"""

import json
import re
import time
from pathlib import Path

import pytest

from support.conformance_script import SCRIPT, TASK_TOOLS
from support.forwarder import run_forwarder
from support.mcp_server import MODERN
from support.mcp_wire import LEGACY
from support.process import PATIENCE, running

PAGE = Path(__file__).resolve().parents[2] / "docs" / "internals" / "mcp-conformance.md"
RUNNER = "node_modules/@modelcontextprotocol/conformance"


def inapplicable():
    """Pairs of a scenario and one of its checks, or of a scenario and None for all of it."""
    section = PAGE.read_text().split("## As a server\n")[1].split("\n## ")[0]
    pairs = set()
    for scenarios, checks in re.findall(r"(?m)^\| (`.*?) \| (.*?) \| \S.* \|$", section):
        for scenario in re.findall(r"`(.*?)`", scenarios):
            pairs |= {(scenario, check) for check in re.findall(r"`(.*?)`", checks) or [None]}
    return pairs


def required(mcp_tools, version):
    """The server's scenarios in the runner's own file, scored or not."""
    listed = (mcp_tools / RUNNER / "requirements" / f"{version}.yaml").read_text()
    scored = re.search(r"(?ms)^server:$(.*?)^client:$", listed)[1]
    return {
        *re.findall(r"(?m)^  - (\S+)", scored),
        *re.findall(r"- scenario: (\S+)\s+leg: server", listed),
    }


def approve_tasks(admin):
    """Approves all but the minute-long jobs, which the runner starts only to cancel or leave."""
    for call in admin.get("/v1/inbox")["calls"]:
        is_task = call["state"] == "pending" and call["tool"].removeprefix("bank_") in TASK_TOOLS
        if is_task and call["arguments"].get("seconds", 0) < 60:
            admin.let_go(call["id"])


def run_runner(rig, mcp_tools, version):
    """Gives each scenario's checks."""
    # The runner repeats calls, and expects each to be made anew.
    tools = {"*": {"dedupe": "in_flight"}, **{name: {"always_ask": True} for name in TASK_TOOLS}}
    mcp = {"transparent": True, "answers": "agent"}
    rig.server(lists=SCRIPT["tools"], mcp=mcp, tools=tools).set(**SCRIPT)
    rig.agent |= {"hold": "10s", "catalog": "direct"}
    node = rig.start("bank_greet")
    results, log = rig.gate.folder / "results", rig.gate.folder / "runner.log"
    with run_forwarder(node.url, rig.tokens["assistant"]) as forwarder:
        command = [mcp_tools / "node/bin/node", mcp_tools / RUNNER / "dist/index.js", "server"]
        command += ["--url", f"{forwarder.url}/mcp", "--requirements", version, "-o", results]
        with running(command, log, env={}) as runner:
            deadline = time.monotonic() + 5 * PATIENCE
            while runner.poll() is None:
                assert time.monotonic() < deadline, log.read_text()
                approve_tasks(node.admin)
                time.sleep(0.1)
    return {
        re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", file.parent.name)[1]: json.loads(
            file.read_text()
        )
        for file in results.glob("*/checks.json")
    }


@pytest.mark.parametrize("version", [LEGACY, MODERN])
def test_every_scenario_that_applies_passes(rig, mcp_tools, version):
    excused = inapplicable()
    results = run_runner(rig, mcp_tools, version)
    faults = []
    for scenario in sorted(required(mcp_tools, version)):
        if (scenario, None) in excused:
            continue
        checks = [c for c in results.get(scenario, []) if (scenario, c["id"]) not in excused]
        # The runner adds this check to every scenario.
        if not any(c["status"] == "SUCCESS" and c["id"] != "wire-schema-valid" for c in checks):
            faults.append(f"{scenario}: nothing passed")
        faults += [
            f"{scenario}: {check['id']}: {check['status']}: {check.get('errorMessage')}"
            for check in checks
            if check["status"] not in ("SUCCESS", "INFO")
        ]
    assert not faults, "\n".join(faults)


def test_the_table_names_only_scenarios_that_exist(mcp_tools):
    known = required(mcp_tools, LEGACY) | required(mcp_tools, MODERN)
    assert {scenario for scenario, _ in inapplicable()} <= known
