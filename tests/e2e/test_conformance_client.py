"""The official MCP conformance runner, with the gate as the client of its servers."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.conformance_client import NOT_APPLICABLE, PLAYED, PLAYS

HERE = Path(__file__).resolve().parent
RUNNER = "node_modules/@modelcontextprotocol/conformance"
REVISIONS = ["2025-11-25", "2026-07-28"]

# Seconds for all the scenarios of one revision, which wait for each other.
PATIENCE = 600


@pytest.fixture(scope="module")
def tools():
    named = os.environ.get("MCP_TOOLS")
    if not named:
        pytest.skip("no MCP tools: name their folder in MCP_TOOLS, or give scripts/test an npm")
    folder = Path(named).resolve()
    if not (folder / RUNNER).is_dir():
        pytest.fail(f"MCP_TOOLS is {named}, where the runner is missing", pytrace=False)
    return folder


@pytest.fixture(scope="module")
def isolated():
    """What to put before a command so that it has only loopback, if this system allows that.

    The runner's servers listen on every interface.
    """
    prefix = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    works = (
        shutil.which("unshare")
        and subprocess.run([*prefix, "true"], capture_output=True, timeout=PATIENCE).returncode == 0
    )
    return prefix if works else []


def required(tools, revision):
    """The client's scenarios in a requirements file, those that are not scored too."""
    text = (tools / RUNNER / "requirements" / f"{revision}.yaml").read_text()
    scored = re.search(r"^client:\n((?:  - .+\n)+)", text, re.MULTILINE)[1]
    return re.findall(r"- (\S+)", scored) + re.findall(r"- scenario: (\S+)\s+leg: client", text)


def faults(results, scenario):
    """What is wrong with a scenario's run. A warning counts, and so does a run with no check."""
    (folder,) = results.glob(f"{scenario}-????-??-??T*")
    checks = json.loads((folder / "checks.json").read_text())
    found = [
        f"{check['status']} {check['id']}: {check.get('errorMessage') or check['description']}"
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    ]
    if not any(check["status"] == "SUCCESS" for check in checks):
        found.append("no check succeeded")
    if PLAYED not in (folder / "stdout.txt").read_text():
        found.append((folder / "stderr.txt").read_text() or "the client did not finish")
    return found


def test_every_scenario_is_either_played_or_explained(tools):
    named = {scenario for revision in REVISIONS for scenario in required(tools, revision)}
    assert sorted(named) == sorted([*PLAYS, *NOT_APPLICABLE])

    manual = (HERE.parents[1] / "docs/internals/mcp-conformance.md").read_text()
    assert [scenario for scenario in NOT_APPLICABLE if f"`{scenario}`" not in manual] == []


@pytest.mark.parametrize("revision", REVISIONS)
def test_every_scenario_that_applies_passes(revision, tools, isolated, binary, tmp_path):
    results = tmp_path / "results"
    client = [sys.executable, "-m", "support.conformance_client", str(binary), str(tmp_path)]
    runner = [tools / "node/bin/node", tools / RUNNER / "dist/index.js", "client"]
    runner += ["--requirements", revision, "--command", shlex.join(client)]
    runner += ["--output-dir", results, "--timeout", str(PATIENCE * 1000)]
    # Its exit code also counts the scenarios that do not apply, so each is judged on its own.
    subprocess.run(
        [*isolated, *runner],
        cwd=HERE,
        env={"PATH": os.environ["PATH"]},
        stdin=subprocess.DEVNULL,
        timeout=PATIENCE + 60,
    )

    played = [it for it in required(tools, revision) if it not in NOT_APPLICABLE]
    report = [f"{it}: {fault}" for it in played for fault in faults(results, it)]
    assert not report, "\n".join(report)
