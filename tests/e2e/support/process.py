"""Starting servers, and waiting for them within a limit."""

import secrets
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

# Seconds. It only keeps a broken run from hanging, so it is far above what anything needs.
PATIENCE = 60


def free_port():
    """A port that is free, and stays so while its server starts and other tests open sockets.

    The range lies below the ports that the kernel hands out, and below those of scripts/postgres.
    """
    for _ in range(100):
        port = 10_000 + secrets.randbelow(10_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no port from 10000 to 19999 is free")


@contextmanager
def running(command, log, **options):
    """A process that appends its output to `log`, and does not outlive the block."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_for_start(process, log, ready):
    """The first true value of `ready()`. Fails with the log if the process ends or stalls."""
    deadline = time.monotonic() + PATIENCE
    while process.poll() is None and time.monotonic() < deadline:
        if value := ready():
            return value
        time.sleep(0.05)
    raise AssertionError(f"{process.args[0]} did not start:\n{log.read_text()}")


def eventually(condition, patience=PATIENCE / 2):
    """The first true value of `condition()`. The limit is under the gate's minute between polls."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {patience} s"
        time.sleep(0.03)
    return value
