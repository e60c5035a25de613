"""A program on a real pseudo-terminal, and the person at it."""

import errno
import fcntl
import os
import re
import select
import subprocess
import termios
import time
from contextlib import contextmanager, suppress

from .process import PATIENCE

STYLE = re.compile(r"\x1b\[[0-9;]*m")


class Terminal:
    def __init__(self, process, device):
        self._process = process
        self._device = device
        self.output = b""

    @property
    def screen(self):
        """All that has been shown so far, without colours."""
        return STYLE.sub("", self.output.decode(errors="replace")).replace("\r\n", "\n")

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._device)[3] & termios.ECHO)

    def read_until(self, text):
        """What was shown before `text`."""
        deadline = time.monotonic() + PATIENCE
        while text not in self.screen:
            assert self._read(deadline), f"it ended without showing {text!r}:\n{self.screen}"
        return self.screen.partition(text)[0]

    def type_line(self, line):
        self.type(f"{line}\n")

    def type(self, keys):
        os.write(self._device, keys.encode())

    def try_typing(self, keys):
        """Types what fits within a moment, and says whether anything did."""
        if not select.select([], [self._device], [], 0.5)[1]:
            return False
        os.set_blocking(self._device, False)
        with suppress(BlockingIOError):
            self.type(keys)
        os.set_blocking(self._device, True)
        return True

    def resize(self, columns, rows):
        termios.tcsetwinsize(self._device, (rows, columns))

    def finish(self):
        """Reads to the end, and returns the exit code."""
        deadline = time.monotonic() + PATIENCE
        while self._read(deadline):
            pass
        return self._process.wait(PATIENCE)

    def _read(self, deadline):
        left = deadline - time.monotonic()
        readable = left > 0 and select.select([self._device], [], [], left)[0]
        assert readable, f"it is stuck at:\n{self.screen}"
        try:
            chunk = os.read(self._device, 65536)
        except OSError as error:
            # This is how Linux says that the other end has closed.
            if error.errno != errno.EIO:
                raise
            return False
        self.output += chunk
        return bool(chunk)


@contextmanager
def on_terminal(command, **options):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (24, 80))
    options["preexec_fn"] = lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    process = subprocess.Popen(
        command, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True, **options
    )
    os.close(theirs)
    try:
        yield Terminal(process, ours)
    finally:
        process.kill()
        process.wait()
        os.close(ours)
