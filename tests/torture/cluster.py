"""Starts the database, the upstream and the nodes, and ends them whatever happens."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from node import Node
from postgres import Postgres
from relay import Relay
from settings import configure
from upstream import Upstream

NODES = 3


@asynccontextmanager
async def cluster(
    binary: Path, programs: Path, folder: Path, upstream: Upstream
) -> AsyncIterator[tuple[list[Node], Postgres]]:
    with ExitStack() as stack:

        async def listen(
            serve: Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]],
        ) -> int:
            server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=1024)
            stack.callback(server.close)
            return int(server.sockets[0].getsockname()[1])

        postgres = Postgres(programs, folder)
        stack.callback(postgres.close)
        await postgres.create()
        env = configure(folder, await listen(upstream.serve))
        env["XDG_STATE_HOME"] = str(folder / "state")
        nodes = []
        for number in range(NODES):
            relay = Relay(postgres.socket)
            url = f"postgres://gate@127.0.0.1:{await listen(relay.serve)}/postgres"
            node = Node(folder / f"node{number}.log", binary, {**env, "DATABASE_URL": url}, relay)
            stack.callback(node.kill)
            await node.start()
            nodes.append(node)
        yield nodes, postgres
