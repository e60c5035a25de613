"""The seeded faults. They overlap, but one node is always spared signals."""

import asyncio
import random
import signal
import time
from collections import Counter
from enum import Enum
from typing import TextIO

from node import Node
from postgres import Postgres
from settings import ABSENT_AFTER, LEASE, TIMEOUT
from waiting import until

# A node checks its deadline just before it writes. One that is stopped in the instant after that
# delivers late, so a verdict of absence holds only for pauses shorter than this.
SAFE_PAUSE = LEASE + TIMEOUT + ABSENT_AFTER
PAUSES = (LEASE * 1.1, SAFE_PAUSE / 2)


class Kind(Enum):
    KILL = "SIGKILL and restart"
    PAUSE = "SIGSTOP past the lease"
    CUT = "connections cut"
    DEAF = "replies lost, then cut"
    RESTART = "PostgreSQL restarted, fast"
    CRASH = "PostgreSQL restarted, immediate"


SHARES = dict(zip(Kind, [38, 15, 22, 22, 1, 2], strict=True))


def plan(count: int, dice: random.Random) -> list[Kind]:
    """Every kind once, as far as `count` allows, and the rest by their shares."""
    kinds = list(Kind)[:count]
    kinds += dice.choices(list(SHARES), list(SHARES.values()), k=count - len(kinds))
    dice.shuffle(kinds)
    return kinds


class Faults:
    def __init__(self, nodes: list[Node], postgres: Postgres, log: TextIO) -> None:
        self._nodes, self._postgres, self._log = nodes, postgres, log
        self._signalled: set[Node] = set()
        self._restarting = asyncio.Lock()
        self.done: Counter[Kind] = Counter()

    async def begin(self, kind: Kind, dice: random.Random, tasks: asyncio.TaskGroup) -> None:
        """Returns once the fault has a victim, and leaves its course to `tasks`."""
        nodes = dice.sample(self._nodes, len(self._nodes))
        await until(lambda: len(self._signalled) < len(nodes) - 1, "a node to come back")
        node = next(node for node in nodes if node not in self._signalled)
        if kind in (Kind.KILL, Kind.PAUSE):
            self._signalled.add(node)
        tasks.create_task(self._inflict(kind, node, dice))

    async def _inflict(self, kind: Kind, node: Node, dice: random.Random) -> None:
        victim = "postgres" if kind in (Kind.RESTART, Kind.CRASH) else node.name
        began = time.time()
        match kind:
            case Kind.KILL:
                node.check_alive()
                node.kill()
                await asyncio.sleep(dice.uniform(0, 0.3))
                await node.start()
                self._signalled.remove(node)
            case Kind.PAUSE:
                node.signal(signal.SIGSTOP)
                await asyncio.sleep(dice.uniform(*PAUSES))
                node.signal(signal.SIGCONT)
                self._signalled.remove(node)
            case Kind.CUT:
                await node.relay.cut(deaf_for=0)
            case Kind.DEAF:
                await node.relay.cut(deaf_for=dice.uniform(0.05, 0.3))
            case Kind.RESTART | Kind.CRASH:
                async with self._restarting:
                    how = signal.SIGINT if kind is Kind.RESTART else signal.SIGQUIT
                    await self._postgres.restart(how)
        self.done[kind] += 1
        clock = f"{time.strftime('%T', time.gmtime(began))}.{int(began % 1 * 1000):03}"
        print(f"{clock} {victim}: {kind.value}, {time.time() - began:.2f} s", file=self._log)
