"""Measures `box_exec` of `true` against a bare start of bubblewrap.

The calls are allowed by policy, and go over REST on one kept-alive connection. They take turns with
the bare starts, so that both meet the same load. A call that is replayed, or is anything but a
clean success, ends the run. The release binary is built first, unless EFFECTGATE names one.
"""

from __future__ import annotations

import argparse
import http.client
import json
import math
import os
import secrets
import select
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from measure import TARGET, find_binary
from servers import BenchError, free_port, listening

PATIENCE_SECONDS = 30
WARM_UP_ROUNDS = 10
NEW_SANDBOXES = 20
TARGET_RATIO = 2
BARE_OPTIONS = (
    "--unshare-all --unshare-user --disable-userns --die-with-parent --new-session --clearenv "
    "--cap-drop ALL --ro-bind /usr /usr --symlink usr/bin /bin --symlink usr/lib /lib "
    "--symlink usr/lib64 /lib64 --proc /proc --dev /dev --size 16777216 --tmpfs /tmp"
)
CONFIG = {
    "sources": {"box": {"sandbox": {"max_agent_sandboxes": NEW_SANDBOXES + 1}}},
    "agents": {"bench": {"token": {"env": "AGENT_TOKEN"}, "rate": "off"}},
    "policy": [{"tools": ["box_exec"], "decision": "allow"}],
}
CLEAN = {"success": True, "exit_code": 0, "stdout": "", "stderr": ""}
COLUMNS = "{:<28}{:>8}{:>12}{:>10}"


class Agent:
    """One connection to the gate."""

    def __init__(self, port: int, token: str) -> None:
        self._gate = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._ids: set[str] = set()
        self._gate.connect()

    def close(self) -> None:
        self._gate.close()

    def time_exec(self, session: str) -> float:
        """The seconds that `true` takes in the sandbox of this session."""
        request = {"tool": "box_exec", "arguments": {"command": "true"}, "session": session}
        body = json.dumps(request).encode()
        began = time.perf_counter()
        self._gate.request("POST", "/v1/calls", body, self._headers)
        reply = self._gate.getresponse()
        text = reply.read()
        seconds = time.perf_counter() - began
        if reply.status != 200 or not self._is_new_success(text):
            raise BenchError(f"the reply was no new, clean success: {reply.status} {text[:1500]!r}")
        if reply.will_close:
            raise BenchError("the gate did not keep the connection alive")
        return seconds

    def _is_new_success(self, text: bytes) -> bool:
        call = json.loads(text)
        if call["state"] != "succeeded" or call["id"] in self._ids:
            return False
        self._ids.add(call["id"])
        return all(call["result"]["body"].get(name) == value for name, value in CLEAN.items())


def bare_command(work: Path) -> list[str]:
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        raise BenchError("bwrap is not on the PATH; install bubblewrap")
    work.mkdir()
    return [bwrap, *BARE_OPTIONS.split(), "--bind", str(work), "/work", "/bin/true"]


def time_bare(command: list[str]) -> float:
    began = time.perf_counter()
    with subprocess.Popen(command) as process:
        # `wait` with a time-out sleeps between looks, which would flatter the gate.
        with open(os.pidfd_open(process.pid), "rb", buffering=0) as ending:
            if not select.select([ending], [], [], PATIENCE_SECONDS)[0]:
                process.kill()
        seconds = time.perf_counter() - began
    if process.returncode != 0:
        raise BenchError(f"bare bubblewrap ended with status {process.returncode}")
    return seconds


def take_turns(agent: Agent, command: list[str], rounds: int) -> tuple[list[float], list[float]]:
    """The seconds of the bare starts, and of the calls."""
    bare: list[float] = []
    gated: list[float] = []
    for turn in range(rounds):
        # The kernel removes namespaces after their process has ended, at the cost of whatever runs
        # next. So each follows the other as often as it follows itself.
        if turn % 2:
            bare.append(time_bare(command))
        gated.append(agent.time_exec("reused"))
        if not turn % 2:
            bare.append(time_bare(command))
    return bare, gated


def report(name: str, seconds: list[float]) -> None:
    p95 = sorted(seconds)[math.ceil(0.95 * len(seconds)) - 1]
    figures = [f"{1000 * figure:.2f}" for figure in [statistics.median(seconds), p95]]
    print(COLUMNS.format(name, f"{len(seconds):,}", *figures), flush=True)


def measure(agent: Agent, command: list[str], rounds: int) -> None:
    take_turns(agent, command, WARM_UP_ROUNDS)
    bare, gated = take_turns(agent, command, rounds)
    print(COLUMNS.format("", "runs", "median ms", "p95 ms"))
    report("bare bubblewrap", bare)
    report("box_exec", gated)
    report("a sandbox's first box_exec", [agent.time_exec(f"{n}") for n in range(NEW_SANDBOXES)])
    ratio = statistics.median(gated) / statistics.median(bare)
    verdict = "met" if ratio <= TARGET_RATIO else "missed"
    print(f"\nThe ratio of the medians is {ratio:.2f}.", end=" ")
    print(f"The target, at most {TARGET_RATIO}, is {verdict}.")
    print("Every reply was checked. The workspace is empty, so a first command copies nothing.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/sandbox", description=__doc__)
    parser.add_argument("--rounds", type=int, default=500, help="20 to 100000 (default 500)")
    rounds = parser.parse_args().rounds
    if not 20 <= rounds <= 100_000:
        parser.error("--rounds must be from 20 to 100000")
    env = {"AGENT_TOKEN": secrets.token_hex(24), "PATH": os.environ.get("PATH", os.defpath)}
    try:
        binary = find_binary()
        # Not in /tmp, which may be held in memory, where a durable commit costs nothing.
        TARGET.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="bench-", dir=TARGET) as name:
            folder = Path(name)
            command = bare_command(folder / "work")
            (folder / "effectgate.yaml").write_text(json.dumps(CONFIG))
            port = free_port()
            serve = [str(binary), "serve", "--listen", f"127.0.0.1:{port}"]
            with (
                listening(serve, port, folder / "gate.log", env),
                closing(Agent(port, env["AGENT_TOKEN"])) as agent,
            ):
                measure(agent, command, rounds)
    except (BenchError, OSError, subprocess.SubprocessError, http.client.HTTPException) as error:
        sys.exit(f"bench/sandbox: {error}")


if __name__ == "__main__":
    main()
