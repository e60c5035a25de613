"""An MCP server with one tool, `attempt`, which does one thing with files and says how it went."""

import errno
import json
import os
import subprocess
import sys
import time
from pathlib import Path

ACTIONS = {
    "read": lambda path: Path(path).read_text(errors="replace"),
    "write": lambda path: Path(path).write_text("changed"),
    "open": lambda path: os.close(os.open(path, os.O_RDONLY)),
    "list": lambda path: sorted(os.listdir(path)),
    "rename": os.rename,
    "link": os.link,
    "remove": os.remove,
    "run": lambda *words: subprocess.run(words, capture_output=True).returncode,
    "ids": lambda: [os.getuid(), os.getgid()],
    "parent": os.getppid,
    "environment": lambda: Path("/proc/self/environ").read_text().split("\0")[:-1],
    "hang_up": lambda: (os.close(1), time.sleep(600)),
    "signal": lambda number: os.kill(os.getpid(), number),
}


def attempt(action, words):
    try:
        return {"gave": ACTIONS[action](*words)}
    except OSError as error:
        return {"error": errno.errorcode[error.errno]}


def answer(method, params):
    if method == "server/discover":
        return {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
    if method == "tools/list":
        return {"tools": [{"name": "attempt", "inputSchema": {"type": "object"}}]}
    return {"content": [{"type": "text", "text": json.dumps(attempt(**params["arguments"]))}]}


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            result = {"resultType": "complete", **answer(request["method"], request.get("params"))}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
