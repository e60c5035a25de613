"""One `effectgate serve`, through all its lives."""

import asyncio
import re
import signal
import subprocess
from pathlib import Path

from relay import Relay
from settings import TOKENS
from waiting import TortureError, until
from wire import BROKEN, Json, Pool

MAX_STARTS = 200
REPLY_SECONDS = 20


class Node:
    def __init__(self, log: Path, binary: Path, env: dict[str, str], relay: Relay) -> None:
        self.name, self.relay = log.stem, relay
        self._log, self._binary, self._env = log, binary, env
        self._process: subprocess.Popen[bytes] | None = None
        # Each life has a port of its own, so there is none while the node is down.
        self._pool: Pool | None = None

    async def start(self) -> None:
        """A node that starts while the database is away may exit, and is then started again."""
        for _ in range(MAX_STARTS):
            if port := await self._start_once():
                self._pool = Pool(port)
                return
            await asyncio.sleep(0.2)
        raise TortureError(f"{self.name} does not start; see {self._log.name}")

    async def _start_once(self) -> int | None:
        with self._log.open("ab") as log:
            offset = log.tell()
            process = self._process = subprocess.Popen(
                [self._binary, "serve", "--listen", "127.0.0.1:0"],
                cwd=self._log.parent,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

        def port() -> int | None:
            with self._log.open("rb") as log:
                log.seek(offset)
                found = re.search(rb"listening on http://127\.0\.0\.1:(\d+)\D", log.read())
            return int(found[1]) if found else None

        await until(lambda: process.poll() is not None or port(), f"{self.name} to listen")
        if process.returncode not in (None, 1, 2):
            raise TortureError(f"{self.name} crashed as it started; see {self._log.name}")
        return port()

    def signal(self, number: signal.Signals) -> None:
        self.check_alive()
        assert self._process
        self._process.send_signal(number)

    def check_alive(self) -> None:
        if self._process and self._process.poll() is not None:
            raise TortureError(f"{self.name} ended by itself; see {self._log.name}")

    def panics(self) -> int:
        return self._log.read_bytes().count(b"panicked at")

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        if self._pool:
            self._pool.close()
        self._process = self._pool = None

    async def ask(self, who: str, path: str, body: Json | None = None) -> Json | None:
        """The reply to a GET, or with a body a POST. None means that it is worth asking again."""
        if not self._pool:
            return None
        try:
            async with asyncio.timeout(REPLY_SECONDS):
                method = "GET" if body is None else "POST"
                reply = await self._pool.request(method, path, TOKENS[who], body)
        except BROKEN:
            return None
        return None if refusal(reply) == "unavailable" else reply


def refusal(reply: Json) -> str | None:
    """The code of a reply that is an error alone."""
    return str(reply["error"]["code"]) if reply.keys() == {"error"} else None
