"""The upstream, the plain proxy and the gate, started on free loopback ports."""

from __future__ import annotations

import os
import re
import secrets
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self

HERE = Path(__file__).resolve().parent
START_SECONDS = 30
# Before a command, runs it in a network namespace that has only loopback. The user stays who they
# are, since PostgreSQL refuses to run as root, and a mapped root has nobody else to become.
ISOLATED = [
    *["unshare", "--net"],
    *(["--map-current-user", "--keep-caps"] if os.geteuid() else []),
    *["sh", "-c", 'ip link set lo up && exec "$@"', "-"],
]


class BenchError(Exception):
    """The run cannot give figures that mean anything."""


@dataclass(frozen=True)
class Shop:
    """Where the upstream is, and the credential that it wants."""

    port: int
    token: str = field(default_factory=lambda: secrets.token_hex(24))

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def filled(self, name: str, **more: str) -> str:
        return filled(name, {"upstream": str(self.port), "shop_token": self.token, **more})


class Server:
    """A process that listens for the length of a `with` block. It runs in its log's folder."""

    def __init__(
        self, command: list[str], port: int, log: Path, env: dict[str, str] | None = None
    ) -> None:
        self.command, self.port, self.log, self.env = command, port, log, env
        self.url = f"http://127.0.0.1:{port}"
        self._running = ExitStack()

    def __enter__(self) -> Self:
        process = listening(self.command, self.port, self.log, self.env)
        self.pid = self._running.enter_context(process)
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def kill_and_restart(self) -> None:
        self._running.close()
        self.__enter__()


def nginx(role: str, folder: Path, shop: Shop) -> Server:
    """The `upstream`, which is the shop itself, or the plain `proxy` in front of it."""
    port = shop.port if role == "upstream" else free_port()
    server = f"{role}.server.conf"
    (folder / server).write_text(shop.filled(server, proxy=str(port)))
    (folder / f"{role}.conf").write_text(filled("nginx.conf", {"role": role}))
    return Server(["nginx", "-p", f"{folder}/", "-c", f"{role}.conf"], port, folder / f"{role}.log")


def gate(binary: Path, folder: Path, shop: Shop, token: str, **postgres: str) -> Server:
    """On SQLite, unless it is given the secrets `database` and `master_key`."""
    settings = "".join(f"{key}: {{env: {key.upper()}}}\n" for key in postgres)
    (folder / "effectgate.yaml").write_text(shop.filled("effectgate.yaml") + settings)
    (folder / "api.yaml").write_text(shop.filled("api.yaml"))
    env = {"SHOP_TOKEN": shop.token, "AGENT_TOKEN": token}
    env |= {key.upper(): value for key, value in postgres.items()}
    port = free_port()
    serve = [str(binary), "serve", "--listen", f"127.0.0.1:{port}"]
    return Server(serve, port, folder / "gate.log", env)


def free_port() -> int:
    return free_ports(["any"])["any"]


def filled(name: str, values: dict[str, str]) -> str:
    return re.sub(r"@(\w+)", lambda word: values[word[1]], (HERE / name).read_text())


def free_ports(roles: list[str]) -> dict[str, int]:
    # All are held at once, so that they differ.
    with ExitStack() as stack:
        probes = {role: stack.enter_context(socket.socket()) for role in roles}
        for probe in probes.values():
            probe.bind(("127.0.0.1", 0))
        return {role: probe.getsockname()[1] for role, probe in probes.items()}


@contextmanager
def listening(
    command: list[str], port: int, log: Path, env: dict[str, str] | None = None
) -> Iterator[int]:
    """Gives its process id."""
    env = {**(os.environ if env is None else env), "XDG_STATE_HOME": str(log.parent / "state")}
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=log.parent, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _accepts(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"the {log.stem} did not start:\n{log.read_text()}")
            # Short, because a start is timed through this.
            time.sleep(0.001)
        yield process.pid
    finally:
        process.kill()
        process.wait()


@contextmanager
def threaded(
    handler: type[BaseHTTPRequestHandler], kind: type[ThreadingHTTPServer] = ThreadingHTTPServer
) -> Iterator[str]:
    """Serves from a thread of this process, and gives the URL."""
    with kind(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
