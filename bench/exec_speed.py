"""Measures `effectgate exec -- true`, and a download of 1 GB through a passed host.

The project is a git repository, and the command has this shell's own PATH. The download is plain
HTTP from nginx on loopback, where the direct speed is highest, and takes turns with a direct one.
The release binary is built first, unless EFFECTGATE names one.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import TARGET, find_binary
from servers import BenchError, Server, filled, free_port, listening

STARTS = 50
DOWNLOADS = 7
SIZE = 10**9
PATIENCE_SECONDS = 120
TARGET_START_MS = 150
TARGET_SHARE = 0.5
SERVER = "server {{ listen 127.0.0.1:{port}; root .; sendfile on; }}"
CURL = ["curl", "--silent", "--fail", "--output", "/dev/null"]
CURL += ["--write-out", "%{size_download} %{time_total}"]


class Project:
    def __init__(self, binary: Path, folder: Path, description: Path, passed: int) -> None:
        self.binary, self.folder = binary, folder / "project"
        self.folder.mkdir()
        self.env = {**os.environ, "XDG_STATE_HOME": str(folder / "state")}
        config = {
            "data": str(folder / "data"),
            "sources": {"api": {"openapi": str(description), "url": "https://api.example.com"}},
            "agents": {"coder": {"exec": {"pass": [f"127.0.0.1:{passed}"]}}},
        }
        (self.folder / "effectgate.yaml").write_text(json.dumps(config))
        self.run(["git", "init", "--quiet"])
        self.run(self.confined(["true"]))

    def confined(self, command: list[str]) -> list[str]:
        return [str(self.binary), "exec", "--", *command]

    def run(self, command: list[str]) -> str:
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        if done.returncode:
            raise BenchError(f"{command} ended with {done.returncode}: {done.stderr}")
        return done.stdout

    def time_starts(self, label: str) -> float:
        """Reports them, and gives the median in milliseconds."""
        times = []
        for _ in range(STARTS):
            began = time.perf_counter()
            self.run(self.confined(["true"]))
            times.append((time.perf_counter() - began) * 1000)
        median = statistics.median(times)
        print(f"exec -- true, {label}: median {median:.0f} ms, slowest {max(times):.0f} ms")
        return median

    def speed(self, download: list[str]) -> float:
        """In MB a second, by curl's own clock."""
        size, seconds = self.run(download).split()
        if int(size) != SIZE:
            raise BenchError(f"a download gave {size} bytes")
        return SIZE / float(seconds) / 10**6


def peak_mib(pid: int) -> float:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def time_downloads(project: Project, url: str, gate: int) -> float:
    """Reports them, and gives the lower share of the direct speed."""
    ways = {
        "direct": [*CURL, "--noproxy", "*", url],
        "by CONNECT": project.confined([*CURL, "--noproxy", "", "--proxytunnel", url]),
        "without the proxy": project.confined([*CURL, url]),
    }
    before = peak_mib(gate)
    rounds = [[project.speed(command) for command in ways.values()] for _ in range(DOWNLOADS)]
    medians: list[float] = [statistics.median(speeds) for speeds in zip(*rounds, strict=True)]
    for label, median in zip(ways, medians, strict=True):
        print(f"1 GB, {label}: {median:.0f} MB/s, {median / medians[0]:.2f} of direct")
    print(f"The gate's peak memory: {before:.1f} MiB before, {peak_mib(gate):.1f} MiB after")
    return min(medians) / medians[0]


def measure(binary: Path, folder: Path, description: Path) -> None:
    with (folder / "large").open("wb") as file:
        for _ in range(1000):
            file.write(os.urandom(SIZE // 1000))
        os.fsync(file.fileno())
    passed, port = free_port(), free_port()
    (folder / "files.server.conf").write_text(SERVER.format(port=passed))
    (folder / "files.conf").write_text(filled("nginx.conf", {"role": "files"}))
    files = Server(["nginx", "-p", f"{folder}/", "-c", "files.conf"], passed, folder / "files.log")

    project = Project(binary, folder, description, passed)
    project.time_starts("starting its own gate")
    serve = [str(binary), "--config", str(project.folder / "effectgate.yaml"), "serve"]
    with (
        files,
        listening([*serve, "--listen", f"127.0.0.1:{port}"], port, folder / "gate.log") as gate,
    ):
        start = project.time_starts("beside a running gate")
        share = time_downloads(project, f"{files.url}/large", gate)
    for target, is_met in [
        (f"a start in under {TARGET_START_MS} ms", start < TARGET_START_MS),
        (f"{TARGET_SHARE} of the direct speed", share >= TARGET_SHARE),
    ]:
        print(f"The target of {target} is {'met' if is_met else 'missed'}.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/exec", description=__doc__)
    small = Path(__file__).with_name("api.yaml")
    parser.add_argument("--description", type=Path, default=small, help="of the gate's one source")
    description = parser.parse_args().description.resolve()
    try:
        binary = find_binary()
        # Not in /tmp, which may be held in memory, where a durable commit costs nothing.
        TARGET.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="bench-", dir=TARGET) as name:
            measure(binary, Path(name), description)
    except (BenchError, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"bench/exec: {error}")


if __name__ == "__main__":
    main()
