"""Sends writes through three nodes on PostgreSQL while breaking them, then checks every call
against the upstream's record. The seed fixes the writes and the faults, but not their timing.

  EFFECTGATE=PATH              the binary; by default a release build, or with --short,
                               target/debug/effectgate as it is
  EFFECTGATE_TEST_PG_BIN=PATH  the folder of initdb and postgres

It exits 1 on a breach or a run that was cut short, and then keeps the logs and the database.
"""

import argparse
import asyncio
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from clients import Clients, Write
from cluster import cluster
from faults import Faults, Kind
from judge import ABSENT, BITTEN, FOUND, Breach, judge
from postgres import find_programs
from settle import settle
from storm import storm
from upstream import Upstream
from waiting import TortureError

ROOT = Path(__file__).resolve().parents[2]
MAX_SHOWN = 5


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "scripts/torture", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--short", action="store_true", help="half a minute, in place of eight")
    parser.add_argument("--seed", type=int, metavar="N", default=random.randrange(10**9))
    parser.add_argument("--faults", type=int, metavar="N", help="default: 1000; if short, 20")
    parser.add_argument("--writes", type=int, metavar="N", help="default: 50000; if short, 600")
    if parser.parse_args().short:
        parser.set_defaults(faults=20, writes=600, seconds_per_fault=0.7)
    else:
        parser.set_defaults(faults=1000, writes=50_000, seconds_per_fault=0.42)
    options = parser.parse_args()
    if not 1 <= options.faults <= options.writes <= 1_000_000:
        parser.error("give at least one fault, no fewer writes than faults, and at most 1000000")
    return options


def find_binary(short: bool) -> Path:
    target = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
    if named := os.environ.get("EFFECTGATE"):
        binary = Path(shutil.which(named) or named).resolve()
    elif short:
        binary = target / "debug/effectgate"
    else:
        build = ["cargo", "build", "--release", "--locked", "--bin", "effectgate"]
        if not shutil.which("cargo") or subprocess.run(build, cwd=ROOT).returncode != 0:
            raise TortureError("cargo could not make a release build; name one in EFFECTGATE")
        binary = target / "release/effectgate"
    if not binary.is_file():
        raise TortureError(f"{binary} is missing; run cargo build, or name another in EFFECTGATE")
    return binary


async def torture(
    options: argparse.Namespace, binary: Path, programs: Path, folder: Path
) -> list[str]:
    """Prints the table, and returns what went wrong."""
    began, seed = time.monotonic(), options.seed
    dice = random.Random(f"{seed} writes")
    drawn = [Write.draw(number, dice) for number in range(options.writes)]
    writes, upstream = {write.order: write for write in drawn}, Upstream(seed)

    async with cluster(binary, programs, folder, upstream) as (nodes, postgres):
        clients = Clients(nodes, dice)
        with (folder / "faults.log").open("w", buffering=1) as log:
            faults = Faults(nodes, postgres, log)
            seconds = options.faults * options.seconds_per_fault
            await storm(drawn, clients, faults, options.faults, seconds, seed)
        calls = await settle(clients, writes)
        for node in nodes:
            node.check_alive()

    findings = judge(writes, calls, upstream)
    table = {
        "faults": faults.done.total(),
        **{f"  {kind.value}": faults.done[kind] for kind in Kind},
        "writes": len(drawn),
        "  without a key": sum(not write.keyed for write in drawn),
        "  held for approval": sum(write.held for write in drawn),
        "  sent twice at once": sum(write.raced for write in drawn),
        "retries by clients": clients.retries,
        "deliveries": sum(map(len, upstream.deliveries.values())),
        "effects": sum(map(len, upstream.effects.values())),
        **findings.counts,
        **{kind.value: sum(found is kind for found, _ in findings.breaches) for kind in Breach},
        "unexpected refusals": len(clients.surprises),
        "seconds": round(time.monotonic() - began),
    }
    for name, count in table.items():
        print(f"{name:<36}{count:>8,}")

    return [
        *(f"{kind.value}: {story}" for kind, story in findings.breaches),
        *clients.surprises,
        *(f"{node.name} panicked" for node in nodes if node.panics()),
        *(
            f"the run shows too little, with no call under '{name.strip()}'"
            for name in (FOUND, ABSENT, BITTEN)
            if not findings.counts[name]
        ),
    ]


async def bounded(
    options: argparse.Namespace, binary: Path, programs: Path, folder: Path
) -> list[str]:
    run = asyncio.create_task(torture(options, binary, programs, folder))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, run.cancel)
    limit = 300 + 2 * options.faults + options.writes / 50
    try:
        problems = await asyncio.wait_for(run, limit)
    except* TortureError as group:
        problems = [str(error) for error in group.exceptions]
    except* TimeoutError:
        problems = [f"the run did not end in {limit:.0f} s"]
    except* asyncio.CancelledError:
        problems = ["the run was interrupted"]
    return problems


def main() -> int:
    options = parse_options()
    try:
        programs, binary = find_programs(), find_binary(options.short)
    except TortureError as error:
        print(f"scripts/torture: {error}", file=sys.stderr)
        return 2
    folder = Path(tempfile.mkdtemp(prefix="effectgate-torture-"))
    print(f"seed {options.seed}, in {folder}", flush=True)
    # Nodes start from a copy, so that a build during the run changes nothing.
    binary = Path(shutil.copy(binary, folder / "effectgate"))
    problems = asyncio.run(bounded(options, binary, programs, folder))
    if not problems:
        shutil.rmtree(folder)
        print(f"PASSED with seed {options.seed}")
        return 0
    binary.unlink()
    (folder / "problems.log").write_text("\n".join(problems) + "\n")
    print(*problems[:MAX_SHOWN], sep="\n")
    print(f"FAILED with seed {options.seed}; problems.log and the other logs are in {folder}")
    return 1


if __name__ == "__main__":
    sys.exit(main())
