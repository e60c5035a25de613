"""Measures the gate beside nginx, FastMCP, Restate and DBOS, in about nine minutes.

The release binary is built first, unless EFFECTGATE names one, and the chosen peers are installed
under target/. All else happens in a network namespace that has only loopback. A wrong reply, or a
call that did not reach the upstream exactly once, ends the run. It prints Markdown and saves JSON,
and a run of everything draws docs/internals/performance.svg.
"""

from __future__ import annotations

import argparse
import http.client
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import NoReturn

from compare.chart import chart
from compare.contender import NGINX, Contender, Stage
from compare.gates import GATES, check_switches
from compare.kills import measure_kills
from compare.peers import PEERS
from compare.report import markdown
from compare.results import Results, describe_machine
from compare.speed import measure_speeds
from compare.starts import measure_starts
from measure import CONNECTIONS, TARGET, find_binary
from servers import HERE, ISOLATED, BenchError, Shop, free_port, nginx

LOADED = {it.name: it for it in [*GATES, *PEERS]}
KILLED = {
    "kills-nginx": NGINX,
    **{f"kills-{it.name}": it for it in PEERS},
    "kills-sqlite": LOADED["mcp-write"],
    "kills-postgres": LOADED["postgres-1"],
}
PARTS = [NGINX.name, *LOADED, "start", *KILLED]
CHART = HERE.parent / "docs" / "internals" / "performance.svg"


def parts(word: str) -> set[str]:
    if not (found := {name for name in PARTS if word in (name, name.partition("-")[0])}):
        raise argparse.ArgumentTypeError(f"{word!r} is none of {', '.join(PARTS)}")
    return found


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument(
        "--only",
        type=parts,
        nargs="+",
        default=[set(PARTS)],
        metavar="NAME",
        help=f"any of {', '.join(PARTS)}; a first word, such as mcp, stands for all that have it",
    )
    parser.add_argument("--seconds", type=int, default=6, help="a row: 1 to 60 (default 6)")
    parser.add_argument(
        "--connections", type=int, choices=[1, CONNECTIONS], help="only this many (default both)"
    )
    parser.add_argument(
        "--json",
        type=Path,
        default=TARGET / "bench" / "results.json",
        metavar="FILE",
        help="where the figures are saved (default target/bench/results.json)",
    )
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.only = set().union(*options.only)
    if not 1 <= options.seconds <= 60:
        parser.error("--seconds must be from 1 to 60")
    return options


def chosen(contenders: dict[str, Contender], only: set[str]) -> list[Contender]:
    return [it for name, it in contenders.items() if name in only]


def prepare_and_isolate(only: set[str]) -> NoReturn:
    """Does all that needs the network, and starts this program again without one."""
    if subprocess.run([*ISOLATED, "true"]).returncode != 0:
        raise BenchError("no network namespace can be made; allow user namespaces, or run as root")
    for contender in chosen(LOADED | KILLED, only):
        contender.prepare()
    env = os.environ | {"EFFECTGATE": str(find_binary())}
    os.execvpe(ISOLATED[0], [*ISOLATED, sys.executable, *sys.orig_argv[1:], "--isolated"], env)


def measure(options: argparse.Namespace) -> Results:
    # Restate looks for new releases as it starts, whatever it is told.
    if (interfaces := [name for _, name in socket.if_nameindex()]) != ["lo"]:
        raise BenchError(f"peers may have only loopback, but there are {', '.join(interfaces)}")
    only, seconds = options.only, options.seconds
    counts = [options.connections] if options.connections else [1, CONNECTIONS]
    # Not in /tmp, which may be held in memory, where a durable commit costs nothing.
    TARGET.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=TARGET) as name:
        stage = Stage(find_binary(), Path(name), Shop(free_port()))
        stage.folder.chmod(0o711)
        with nginx("upstream", stage.folder, stage.shop):
            check_switches(stage)
            speeds = []
            if (loaded := chosen(LOADED, only)) or NGINX.name in only:
                speeds = measure_speeds(stage, loaded, counts, seconds)
            starts = measure_starts(stage) if "start" in only else None
        kills = []
        for contender in chosen(KILLED, only):
            print(f"{contender.name} under kills", file=sys.stderr)
            kills.append(measure_kills(stage, contender))
        return Results(describe_machine(stage.folder), seconds, speeds, starts, kills)


def publish(results: Results, options: argparse.Namespace) -> None:
    print(markdown(results), flush=True)
    targets = [asdict(it) | {"verdict": it.verdict} for it in results.targets()]
    options.json.parent.mkdir(parents=True, exist_ok=True)
    options.json.write_text(json.dumps(asdict(results) | {"targets": targets}, indent=1) + "\n")
    print(f"\nSaved {options.json}", file=sys.stderr)
    if options.only == set(PARTS) and not options.connections:
        CHART.write_text(chart(results))
        print(f"Drew {CHART}", file=sys.stderr)


def main() -> None:
    options = parse_options()
    # As an exception, so that the servers are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if not options.isolated:
            prepare_and_isolate(options.only)
        publish(measure(options), options)
    except (
        BenchError,
        OSError,
        sqlite3.Error,
        subprocess.SubprocessError,
        http.client.HTTPException,
    ) as error:
        sys.exit(f"bench/run: {error}")
    except KeyboardInterrupt:
        sys.exit("bench/run: interrupted")


if __name__ == "__main__":
    main()
