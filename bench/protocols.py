"""Measures git and GraphQL through the gate, on loopback, as medians of runs that take turns.

The parts are `clone`, `push`, `schema` (GitHub's, from a start to a list of its tools) and `query`
(the latency that the gate adds). The release binary is built first, unless EFFECTGATE names one.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from measure import TARGET, find_binary
from protocols_git import MB, time_clones, time_pushes
from protocols_graphql import SCHEMA_PACKAGE, time_queries, time_schemas
from protocols_rig import Rig
from servers import BenchError

PARTS: dict[str, Callable[[Rig, argparse.Namespace], None]] = {
    "clone": lambda rig, options: time_clones(rig, options.clone_mb * MB),
    "push": lambda rig, options: time_pushes(rig, options.push_mb * MB),
    "schema": lambda rig, options: time_schemas(rig, options.schema),
    "query": lambda rig, options: time_queries(rig, options.fields, options.requests),
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/protocols", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="these parts")
    for name, default, about in [
        ("--runs", 5, "of each measurement"),
        ("--clone-mb", 500, "the size of the repository"),
        ("--push-mb", 100, "the size of the large push"),
        ("--fields", 1000, "in the large query"),
        ("--requests", 200, "in one run of a query"),
    ]:
        parser.add_argument(name, type=positive, default=default, help=f"{about} ({default})")
    about = f"the folder of {SCHEMA_PACKAGE}; without it, npm installs that for this run"
    parser.add_argument("--schema", type=lambda name: Path(name).resolve(), help=about)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    try:
        binary = find_binary()
        # Not in /tmp, which may be held in memory, where a durable commit costs nothing.
        TARGET.mkdir(exist_ok=True)
        for part in options.only:
            with tempfile.TemporaryDirectory(prefix="bench-", dir=TARGET) as name:
                PARTS[part](Rig(binary, Path(name), options.runs), options)
    except (BenchError, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"bench/protocols: {error}")


if __name__ == "__main__":
    main()
