"""FastMCP, Restate and DBOS as contenders. Each makes the refund, with its default settings."""

from __future__ import annotations

import http.client
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from compare import install
from compare.contender import Contender, Running, Stage
from compare.install import FASTMCP_ENV, NPM, PROGRAMS, PYTHON, version
from measure import REFUND, Row, mcp_row, plain_row, send
from servers import HERE, START_SECONDS, BenchError, Server, free_port, free_ports


def _program(name: str, command: list[object], stage: Stage, **env: str) -> Server:
    """One of programs/, which all take these three settings."""
    port = free_port()
    env |= {"PORT": str(port), "SHOP_URL": stage.shop.url, "SHOP_TOKEN": stage.shop.token}
    return Server(list(map(str, command)), port, stage.folder / f"{name}.log", env)


@contextmanager
def _fastmcp(stage: Stage) -> Iterator[Running]:
    command = [PYTHON, PROGRAMS / "fastmcp_shop.py", HERE / "api.yaml"]
    with _program("FastMCP", [*command], stage, **FASTMCP_ENV) as server:

        def request(order: str, key: str | None) -> Row:
            row = mcp_row(server.url, "createRefund", {"order": order, **REFUND})
            # It has no keys of its own, but passes the client's headers on.
            return replace(row, headers=row.headers + plain_row(server.url, order, key).headers)

        yield Running([server], request)


@contextmanager
def _dbos(stage: Stage) -> Iterator[Running]:
    with _program("DBOS", [PYTHON, PROGRAMS / "dbos_shop.py"], stage) as server:
        yield Running([server], lambda order, key: plain_row(server.url, order, key))


@contextmanager
def _restate(stage: Stage) -> Iterator[Running]:
    # Node looks for packages beside the script.
    script = shutil.copy(PROGRAMS / "restate_worker.mjs", NPM)
    # The binary itself: the package's launcher would add a Node process to the memory.
    [binary] = NPM.glob("node_modules/@restatedev/restate-server-linux-*/bin/restate-server")
    with _program("worker", [install.find_node(), script], stage, RESTATE_LOGGING="WARN") as worker:
        ports = free_ports(["ingress", "admin", "fabric"])
        env = {
            "RESTATE_BIND_IP": "127.0.0.1",
            "RESTATE_BIND_PORT": str(ports["fabric"]),
            "RESTATE_ADMIN__BIND_PORT": str(ports["admin"]),
            "RESTATE_INGRESS__BIND_PORT": str(ports["ingress"]),
            "RESTATE_LISTEN_MODE": "tcp",
            "RESTATE_DISABLE_TELEMETRY": "true",
            "RESTATE_LOG_FILTER": "warn",
        }
        with Server([str(binary)], ports["ingress"], stage.folder / "Restate.log", env) as server:
            admin = f"http://127.0.0.1:{ports['admin']}"
            _until_accepted(
                Row("", admin, "/deployments", {"uri": worker.url}, (), (), True), server
            )

            def request(order: str, key: str | None) -> Row:
                row = plain_row(server.url, order, key)
                return replace(row, path="/shop/refund", body={"order": order, **REFUND})

            # A query reads every partition, so it is answered only once they have all started.
            query = {"query": "SELECT count(*) FROM sys_invocation"}
            _until_accepted(
                Row("", admin, "/query", query, ("Accept: application/json",), (), False), server
            )
            yield Running([worker, server], request)


def _until_accepted(row: Row, server: Server) -> None:
    deadline = time.monotonic() + START_SECONDS
    while True:
        try:
            if (reply := send(row)).status < 300:
                return
            cause = reply.text
        except (OSError, http.client.HTTPException) as error:
            cause = str(error)
        if time.monotonic() > deadline:
            raise BenchError(f"Restate did not take {row.path}: {cause}\n{server.log.read_text()}")
        time.sleep(0.2)


PEERS = [
    Contender(
        "restate",
        f"Restate {version('@restatedev/restate-server')}, one step, no MCP",
        _restate,
        durable=True,
        prepare=install.install_restate,
    ),
    Contender(
        "dbos",
        f"DBOS {version('dbos')}, one step, SQLite, no MCP",
        _dbos,
        durable=True,
        prepare=install.install_python_peers,
    ),
    Contender(
        "fastmcp",
        f"FastMCP {version('fastmcp')}, MCP write",
        _fastmcp,
        durable=False,
        prepare=install.install_python_peers,
    ),
]
