"""The upstream, the plain proxy and the gate, started on free loopback ports."""

from __future__ import annotations

import re
import secrets
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
START_SECONDS = 30


class BenchError(Exception):
    """The run cannot give figures that mean anything."""


@dataclass(frozen=True)
class Servers:
    folder: Path
    proxy_url: str
    gate_url: str
    agent_token: str


@contextmanager
def run_servers(binary: Path, folder: Path) -> Iterator[Servers]:
    """Runs all three in `folder` for the length of the block."""
    ports = _free_ports(["upstream", "proxy", "gate"])
    shop_token, agent_token = secrets.token_hex(24), secrets.token_hex(24)
    values = {"shop_token": shop_token, **{role: str(port) for role, port in ports.items()}}
    for name in ["api.yaml", "effectgate.yaml", "upstream.server.conf", "proxy.server.conf"]:
        (folder / name).write_text(_filled(name, values))

    with ExitStack() as stack:
        for role in ["upstream", "proxy"]:
            (folder / f"{role}.conf").write_text(_filled("nginx.conf", {"role": role}))
            nginx = ["nginx", "-p", f"{folder}/", "-c", f"{role}.conf"]
            stack.enter_context(_listening(nginx, ports[role], folder / f"{role}.log"))
        serve = [str(binary), "serve", "--listen", f"127.0.0.1:{ports['gate']}"]
        env = {"SHOP_TOKEN": shop_token, "AGENT_TOKEN": agent_token}
        stack.enter_context(_listening(serve, ports["gate"], folder / "gate.log", env))
        proxy_url, gate_url = (f"http://127.0.0.1:{ports[role]}" for role in ["proxy", "gate"])
        yield Servers(folder, proxy_url, gate_url, agent_token)


def _filled(name: str, values: dict[str, str]) -> str:
    return re.sub(r"@(\w+)", lambda word: values[word[1]], (HERE / name).read_text())


def _free_ports(roles: list[str]) -> dict[str, int]:
    # All are held at once, so that they differ.
    with ExitStack() as stack:
        probes = {role: stack.enter_context(socket.socket()) for role in roles}
        for probe in probes.values():
            probe.bind(("127.0.0.1", 0))
        return {role: probe.getsockname()[1] for role, probe in probes.items()}


@contextmanager
def _listening(
    command: list[str], port: int, log: Path, env: dict[str, str] | None = None
) -> Iterator[int]:
    """Gives its process id."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=log.parent, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _accepts(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"the {log.stem} did not start:\n{log.read_text()}")
            time.sleep(0.05)
        yield process.pid
    finally:
        process.kill()
        process.wait()


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
