"""Waiting for every call to end, and reading the gate's account of them."""

import asyncio
import time
from urllib.parse import quote

from clients import Clients, Write
from node import refusal
from settings import APPROVER
from waiting import TortureError
from wire import Json

# In the order in which a call passes them, so that one sweep misses none.
OPEN_STATES = ["pending", "ready", "sending", "unknown"]
PATIENCE = 150
MAX_PAGES = 100_000


async def settle(clients: Clients, writes: dict[str, Write]) -> dict[str, list[Json]]:
    """Every call that the gate has, by order, once all are final or the time is up."""
    orders = {call: write.order for write in writes.values() for call, _ in write.told}

    async def order_of(call: Json) -> str:
        if call["id"] not in orders:
            shown = await _get(clients, f"/v1/calls/{call['id']}")
            orders[call["id"]] = shown["arguments"]["body"]["order"]
        return orders[call["id"]]

    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        left = [call for state in OPEN_STATES for call in await _list(clients, f"state={state}&")]
        if not left:
            break
        for call in left:
            # Nobody was told of this one. An approval that was acknowledged is not given again.
            write = writes[await order_of(call)]
            if call["state"] == "pending" and all(call["id"] != told for told, _ in write.told):
                await clients.approve(write, call)
        await asyncio.sleep(0.5)

    calls: dict[str, list[Json]] = {order: [] for order in writes}
    for call in await _list(clients, ""):
        calls[await order_of(call)].append(call)
    return calls


async def _list(clients: Clients, query: str) -> list[Json]:
    calls: list[Json] = []
    cursor = ""
    for _ in range(MAX_PAGES):
        page = await _get(clients, f"/v1/calls?{query}{cursor}")
        calls += page["calls"]
        if not page["next_cursor"]:
            return calls
        cursor = f"cursor={quote(page['next_cursor'])}"
    raise TortureError("the list of calls has no end")


async def _get(clients: Clients, path: str) -> Json:
    _, reply = await clients.insist(APPROVER, path)
    if refusal(reply):
        raise TortureError(f"GET {path} was refused: {reply}")
    return reply
