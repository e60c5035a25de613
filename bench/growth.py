"""Measures how the gate bears many stored calls, crowds, idleness, long use and overload.

All is on SQLite, through MCP's tools/call. A wrong reply, or a write that did not reach the
upstream exactly once, ends the run. Progress goes to standard error, and a Markdown table to
standard output. The release binary is built first, unless EFFECTGATE names one.
"""

from __future__ import annotations

import argparse
import resource
import sqlite3
import subprocess
import sys
from collections.abc import Callable, Iterable

import growth_crowds as crowds
import growth_overload as overload
import growth_steady as steady
import growth_stored as stored
from growth_rig import Finding, Rig, note, run_rig
from measure import find_binary
from servers import BenchError

PARTS: dict[str, Callable[[Rig, argparse.Namespace], Iterable[Finding]]] = {
    "stored": lambda rig, it: stored.compare(rig, it.stored, it.rounds, it.seconds),
    "held": lambda rig, it: crowds.held(rig, it.held, it.rounds * it.seconds),
    "rules": lambda rig, it: crowds.rules(rig, it.rules, it.rounds * it.seconds),
    "tenants": lambda rig, it: crowds.tenants(rig, it.tenants, it.rounds * it.seconds),
    "waiting": lambda rig, it: crowds.waiting(rig, it.waiting, it.rounds * it.seconds),
    "idle": lambda rig, it: steady.idle(rig, it.idle),
    "soak": lambda rig, it: steady.soak(rig, it.soak, it.rate),
    "overload": lambda rig, it: overload.flood(rig, it.flood, it.overload),
}
# The meaning, the least, the default and the most.
SIZES = {
    "stored": ("stored calls, which take about 3 kB of disk each", 1000, 5_000_000, 50_000_000),
    "held": ("held calls", 1, 100_000, 1_000_000),
    "rules": ("rules", 1, 1000, 10_000),
    "tenants": ("tenants", 1, 1000, 10_000),
    "waiting": ("waiting clients", 1, 5000, 15_000),
    "rounds": ("turns of each side of a comparison", 1, 5, 10),
    "seconds": ("seconds of a turn", 1, 4, 20),
    "idle": ("seconds of idleness", 1, 60, 600),
    "soak": ("seconds of the soak", 20, 1200, 7200),
    "rate": ("writes a second in the soak, beside as many reads", 10, 500, 5000),
    "flood": ("connections of an overload, more than the gate takes calls", 100, 4000, 8000),
    "overload": ("seconds of each overload", 8, 60, 300),
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/growth", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=", ".join(PARTS)
    )
    for name, (meaning, least, default, most) in SIZES.items():
        text = f"{meaning}: {least} to {most} (default {default})"
        parser.add_argument(f"--{name}", type=int, default=default, metavar="N", help=text)
    options = parser.parse_args()
    for name, (_, least, _, most) in SIZES.items():
        if not least <= getattr(options, name) <= most:
            parser.error(f"--{name} must be from {least} to {most}")
    return options


def row(finding: Finding) -> str:
    verdict = {True: "met", False: "**missed**", None: ""}[finding.is_met]
    return f"| {finding.measure} | {finding.figure} | {finding.target} | {verdict} |"


def main() -> None:
    options = parse()
    rows: list[str] = []
    try:
        # The gates inherit it, and need a file for each connection.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        binary = find_binary()
        for part in options.only:
            note(f"== {part}")
            with run_rig(binary) as rig:
                for finding in PARTS[part](rig, options):
                    rows.append(row(finding))
                    note(rows[-1])
    except (BenchError, OSError, sqlite3.Error, subprocess.SubprocessError) as error:
        sys.exit(f"bench/growth: {error}")
    finally:
        # A part that fails does not cost the figures of those before it.
        if rows:
            print("| Measure | Figure | Target | |", "|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
