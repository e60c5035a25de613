"""Agents that retry until they are answered, and an approver who says yes."""

import asyncio
import random
import time
from dataclasses import dataclass, field

from node import Node, refusal
from settings import AGENTS, APPROVER, HELD_ABOVE
from waiting import TortureError
from wire import Json

# Well inside the window in which a write without a key is recognised.
PATIENCE = 120


@dataclass
class Write:
    """One intent, which its order names, and all that its agent was told about it."""

    order: str
    agent: str
    keyed: bool
    held: bool
    # It is sent twice at once, as by an agent that has lost patience.
    raced: bool
    # A call's id, and its state if the reply gave one.
    told: list[tuple[str, str | None]] = field(default_factory=list)
    approved_at: float | None = None

    @classmethod
    def draw(cls, number: int, dice: random.Random) -> "Write":
        keyed, held, raced = (dice.random() < share for share in (0.8, 0.04, 0.05))
        return cls(f"order-{number}", dice.choice(AGENTS), keyed, held, raced)


class Clients:
    def __init__(self, nodes: list[Node], dice: random.Random) -> None:
        self._nodes, self._dice = nodes, dice
        self.retries = 0
        self.surprises: list[str] = []

    async def send(self, write: Write) -> None:
        await asyncio.gather(*(self._send(write) for _ in range(2 if write.raced else 1)))

    async def _send(self, write: Write) -> None:
        body = {"order": write.order, "amount": HELD_ABOVE + 1 if write.held else 1}
        request: Json = {"tool": "shop_create_refund", "arguments": {"body": body}}
        if write.keyed:
            request["idempotency_key"] = write.order
        node, reply = await self.insist(write.agent, "/v1/calls", request)
        if refusal(reply) == "possible_duplicate" and not write.keyed:
            write.told.append((reply["error"]["call_id"], None))
        elif refusal(reply):
            self.surprises.append(f"{write.order} was refused: {reply}")
        else:
            write.told.append((reply["id"], reply["state"]))
            if reply["state"] == "pending":
                await self.approve(write, reply, avoid=node)

    async def approve(self, write: Write, call: Json, avoid: Node | None = None) -> None:
        write.approved_at = write.approved_at or time.monotonic()
        path, body = f"/v1/calls/{call['id']}/approve", {"digest": call["approval"]["digest"]}
        _, reply = await self.insist(APPROVER, path, body, avoid)
        if not refusal(reply):
            write.told.append((reply["id"], reply["state"]))
        elif refusal(reply) != "already_decided":
            self.surprises.append(f"the approval of {write.order} was refused: {reply}")

    async def insist(
        self, who: str, path: str, body: Json | None = None, avoid: Node | None = None
    ) -> tuple[Node, Json]:
        """Asks nodes at random until one answers."""
        nodes = [node for node in self._nodes if node is not avoid]
        deadline, pause = time.monotonic() + PATIENCE, 0.01
        while time.monotonic() < deadline:
            node = self._dice.choice(nodes)
            if (reply := await node.ask(who, path, body)) is not None:
                return node, reply
            self.retries += 1
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.5)
        raise TortureError(f"no node answered {path} in {PATIENCE} s")
