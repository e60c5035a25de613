"""Prism on loopback: a mock that judges each request by the description, with no code of ours."""

import json
from contextlib import contextmanager

from .process import free_port, running, wait_for_start


@contextmanager
def run_prism(program, description, folder):
    """Gives its URL. It serves the description's paths without their base path."""
    assert not list(_ways_out(json.loads(description))), "Prism might dial out for this one"
    file, log, port = folder / "judged.json", folder / "prism.log", free_port()
    file.write_bytes(description)
    command = [program, "mock", "--host=127.0.0.1", f"--port={port}", "--no-multiprocess", file]
    with running(command, log) as process:
        wait_for_start(process, log, lambda: "is listening" in log.read_text())
        yield f"http://127.0.0.1:{port}"


def _ways_out(value):
    """The references that Prism would fetch, and the callbacks that it would make."""
    if isinstance(value, dict):
        for key, member in value.items():
            if key == "callbacks" or (key == "$ref" and str(member).startswith(("http", "//"))):
                yield member
            yield from _ways_out(member)
    elif isinstance(value, list):
        for item in value:
            yield from _ways_out(item)
