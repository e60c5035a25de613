"""Paces the writes, and spreads the faults over them."""

import asyncio
import random
import sys
import time

from clients import Clients, Write
from faults import Faults, plan

MAX_UNDER_WAY = 200
REPORT_SECONDS = 30


async def storm(
    writes: list[Write], clients: Clients, faults: Faults, count: int, seconds: float, seed: int
) -> None:
    """Takes `seconds` if the cluster keeps up. If it does not, the faults slow with the writes."""
    dice = random.Random(f"{seed} faults")
    kinds = plan(count, dice)
    # Each fault falls somewhere in its own share of the writes.
    places = [int((number + dice.random()) * len(writes) / count) for number in range(count)]
    room = asyncio.Semaphore(MAX_UNDER_WAY)
    begun, began = 0, time.monotonic()
    due, report = began, began + REPORT_SECONDS

    async with asyncio.TaskGroup() as tasks:
        for number, write in enumerate(writes):
            await room.acquire()
            tasks.create_task(clients.send(write)).add_done_callback(lambda _: room.release())
            while begun < count and places[begun] <= number:
                await faults.begin(kinds[begun], random.Random(f"{seed} fault {begun}"), tasks)
                begun += 1
            now = time.monotonic()
            # Time lost to a stall is made up, but at no more than twice the pace.
            gap = seconds / len(writes)
            due = max(began + (number + 1) * gap, max(due, now - 0.05) + gap / 2)
            await asyncio.sleep(due - now)
            if now > report:
                report += REPORT_SECONDS
                print(f"{now - began:4.0f} s: {number:,} writes, {begun:,} faults", file=sys.stderr)
