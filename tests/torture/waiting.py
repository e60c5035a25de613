"""Waits that end."""

import asyncio
import time
from collections.abc import Callable


class TortureError(Exception):
    """The run cannot go on."""


async def until(holds: Callable[[], object], what: str, seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            raise TortureError(f"waited {seconds:.0f} s for {what}")
        await asyncio.sleep(0.02)
