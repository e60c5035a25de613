"""A bank on the official Python server SDK, on stdio. sdk_bank.mjs is its twin in TypeScript's.

Each tool adds a line to the file that the argument names, and then throws. `pay` declines an amount
of 13 before it has done anything.
"""

import sys

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations

server = MCPServer("bank")


def act_and_throw(tool, amount):
    with open(sys.argv[1], "a") as ledger:
        ledger.write(f"{tool} {amount}\n")
    raise ConnectionError("the receipt could not be mailed")


@server.tool()
def pay(amount: int) -> str:
    if amount == 13:
        raise ToolError("declined")
    return act_and_throw("pay", amount)


@server.tool(annotations=ToolAnnotations(idempotent_hint=True))
def set_limit(amount: int) -> str:
    return act_and_throw("set_limit", amount)


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def quote(amount: int) -> str:
    return act_and_throw("quote", amount)


server.run()
