"""The official MCP client, connected to a gate that has just been started for it."""

import json
import os
import signal
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from .gate import ANY_PORT
from .process import PATIENCE


@dataclass
class Reply:
    is_error: bool
    text: str
    call: dict

    @property
    def result(self):
        return json.loads(self.text)


class Agent:
    def __init__(self, client, gate_pid):
        self.client = client
        self.gate_pid = gate_pid
        # Every reply, whole, as JSON.
        self.heard = ""

    async def tool_names(self):
        listing = await self.client.list_tools()
        self.heard += listing.model_dump_json()
        return {tool.name for tool in listing.tools}

    async def use(self, name, arguments):
        result = await self.client.call_tool(name, arguments)
        self.heard += result.model_dump_json()
        assert "dev.effectgate/call" in (result.meta or {}), f"no call was made: {result}"
        return Reply(result.is_error, result.content[0].text, result.meta["dev.effectgate/call"])

    def kill_gate(self):
        os.kill(self.gate_pid, signal.SIGKILL)


@asynccontextmanager
async def over_stdio(gate, mode):
    # The client starts the gate and keeps its process id to itself, so a shell notes it first.
    pid_file = gate.folder / "gate.pid"
    note_pid = ["-c", 'echo $$ > "$0" && exec "$@"', str(pid_file)]
    server = StdioServerParameters(
        command="/bin/sh", args=[*note_pid, *gate.command("mcp", *ANY_PORT)], env=gate.env
    )
    with gate.log_file.open("a") as log:
        transport = stdio_client(server, errlog=log)
        async with Client(transport, mode=mode, read_timeout_seconds=PATIENCE) as client:
            yield Agent(client, int(pid_file.read_text()))


@asynccontextmanager
async def over_http(gate, mode):
    headers = {"Authorization": f"Bearer {gate.agent_token}"}
    with gate.serving() as (process, url):
        async with httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as http:
            transport = streamable_http_client(f"{url}/mcp", http_client=http)
            async with Client(transport, mode=mode, read_timeout_seconds=PATIENCE) as client:
                yield Agent(client, process.pid)
