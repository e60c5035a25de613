"""Just enough HTTP/1.1: JSON bodies of a stated length, on connections that are kept."""

import asyncio
import json
from typing import Any

Json = dict[str, Any]
Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]

# What a broken or silent connection raises.
BROKEN = (OSError, EOFError)


def message(head: str, body: Json | None) -> bytes:
    text = "" if body is None else json.dumps(body)
    framing = f"content-type: application/json\r\ncontent-length: {len(text)}"
    return f"{head}\r\n{framing}\r\n\r\n{text}".encode()


async def read_message(reader: asyncio.StreamReader) -> tuple[list[str], Json]:
    """The words of the first line, and the body."""
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")
    headers = dict(line.lower().split(":", 1) for line in lines if line)
    body = await reader.readexactly(int(headers.get("content-length", 0)))
    return first.split(), json.loads(body or "{}")


class Pool:
    """Connections to one port of this machine."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._idle: list[Connection] = []

    async def request(self, method: str, path: str, token: str, body: Json | None) -> Json:
        reader, writer = (
            self._idle.pop()
            if self._idle
            else await asyncio.open_connection("127.0.0.1", self._port)
        )
        head = f"{method} {path} HTTP/1.1\r\nhost: 127.0.0.1:{self._port}"
        try:
            writer.write(message(f"{head}\r\nauthorization: Bearer {token}", body))
            _, reply = await read_message(reader)
        except BaseException:
            writer.close()
            raise
        self._idle.append((reader, writer))
        return reply

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()
