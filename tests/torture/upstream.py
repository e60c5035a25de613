"""A shop that never deduplicates, sometimes misbehaves, and keeps the truth."""

import asyncio
import random
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from urllib.parse import parse_qs, urlsplit

from settings import TIMEOUT
from wire import BROKEN, Json, message, read_message


class Manner(Enum):
    """How a delivery is treated: its share in 1,000, whether it takes effect, and the status."""

    PROMPT = (650, True, 201)
    # These keep calls in flight for the faults to hit.
    UNHURRIED = (300, True, 201)
    REFUSED = (10, False, 422)
    DROPPED_BEFORE = (8, False, None)
    DROPPED_AFTER = (8, True, None)
    ERROR_BEFORE = (7, False, 503)
    ERROR_AFTER = (7, True, 503)
    LATE_REPLY = (5, True, 201)
    # The first lookup finds nothing, and must not be believed.
    LATE_EFFECT = (4, True, None)


# If a call that was treated so becomes unknown, the shop is not the cause.
PROPER = {Manner.PROMPT, Manner.UNHURRIED, Manner.REFUSED}


@dataclass(frozen=True)
class Delivery:
    stamp: str
    manner: Manner
    at: float


class Upstream:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self.deliveries: defaultdict[str, list[Delivery]] = defaultdict(list)
        self.effects: defaultdict[str, list[Json]] = defaultdict(list)
        self.lookups: Counter[str] = Counter()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(*BROKEN, asyncio.CancelledError):
            while True:
                (method, target, _), body = await read_message(reader)
                status, reply = await self._refund(body) if method == "POST" else self._list(target)
                if status is None:
                    break
                writer.write(message(f"HTTP/1.1 {status} Shop", reply))
        writer.close()

    def _list(self, target: str) -> tuple[int | None, Json]:
        [order] = parse_qs(urlsplit(target).query)["order"]
        self.lookups[order] += 1
        if random.Random(f"{self._seed} lookup {order} {self.lookups[order]}").random() < 0.02:
            return 503, {}
        return 200, {"data": self.effects.get(order, [])}

    async def _refund(self, refund: Json) -> tuple[int | None, Json]:
        order = refund["order"]
        dice = random.Random(f"{self._seed} delivery {order} {len(self.deliveries[order])}")
        [manner] = dice.choices(list(Manner), [manner.value[0] for manner in Manner])
        _, takes_effect, status = manner.value
        self.deliveries[order].append(Delivery(refund["reference"], manner, time.monotonic()))
        if manner is Manner.LATE_EFFECT:
            delay = TIMEOUT + 1.5
            asyncio.get_running_loop().call_later(delay, self.effects[order].append, refund)
        elif takes_effect:
            self.effects[order].append(refund)
        if manner is Manner.UNHURRIED:
            await asyncio.sleep(dice.uniform(0.05, 0.4))
        elif manner is Manner.LATE_REPLY:
            await asyncio.sleep(TIMEOUT * dice.uniform(0.9, 1.5))
        return status, refund if takes_effect and status == 201 else {}
