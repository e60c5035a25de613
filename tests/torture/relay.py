"""What stands between one node and the database, so that it can be cut."""

import asyncio
from contextlib import suppress
from pathlib import Path


class Relay:
    def __init__(self, socket: Path) -> None:
        self._socket = socket
        self._open: set[asyncio.StreamWriter] = set()
        self._deaf: set[asyncio.StreamWriter] = set()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._open.add(writer)
        with suppress(OSError, asyncio.CancelledError):
            replies, requests = await asyncio.open_unix_connection(self._socket)
            await asyncio.gather(self._copy(reader, requests), self._copy(replies, writer))
        self._open.discard(writer)
        writer.close()

    async def cut(self, deaf_for: float) -> None:
        """Resets every connection, after a time in which commits arrive but their replies don't."""
        victims = set(self._open)
        self._deaf |= victims
        await asyncio.sleep(deaf_for)
        for writer in victims:
            writer.transport.abort()
        self._deaf -= victims

    async def _copy(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 16):
                if sink not in self._deaf:
                    sink.write(data)
                    await sink.drain()
        sink.close()
