"""The processor time and memory of some processes and all their descendants, from /proc."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

SAMPLE_SECONDS = 0.5


@dataclass
class Usage:
    cpu_seconds: float = 0.0
    peak_mib: float = 0.0


@contextmanager
def watch(roots: list[int], memory: str) -> Iterator[Usage]:
    """What they use during the block, which is known once it has ended.

    `memory` is Rss, or Pss for processes that share so much that a sum of Rss would mislead.
    """
    usage, ended = Usage(), threading.Event()
    if not roots:
        yield usage
        return
    before = _family(roots)

    def sample(family: dict[int, float]) -> None:
        usage.peak_mib = max(usage.peak_mib, sum(_mib(pid, memory) for pid in family))

    def keep_sampling() -> None:
        while not ended.wait(SAMPLE_SECONDS):
            sample(before)

    sampler = threading.Thread(target=keep_sampling)
    sampler.start()
    try:
        yield usage
    finally:
        ended.set()
        sampler.join()
    after = _family(roots)
    sample(after)
    usage.cpu_seconds = sum(after.values()) - sum(before.values())


def _family(roots: list[int]) -> dict[int, float]:
    """The seconds that each has used, with those of its children that have ended."""
    stats = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(FileNotFoundError, ProcessLookupError):
            stats[int(pid)] = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    family = [pid for pid in roots if pid in stats]
    for member in family:
        family += [pid for pid, stat in stats.items() if int(stat[1]) == member]
    return {pid: sum(map(int, stats[pid][11:15])) / os.sysconf("SC_CLK_TCK") for pid in family}


def _mib(pid: int, field: str) -> float:
    try:
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return 0.0
    return sum(map(int, re.findall(rf"^{field}:\s*(\d+)", rollup, re.MULTILINE))) / 1024
