"""A PostgreSQL server of the run's own, reached only by a socket in its folder."""

import os
import pwd
import shutil
import signal
import subprocess
from pathlib import Path

from waiting import TortureError, until


def find_programs() -> Path:
    if named := os.environ.get("EFFECTGATE_TEST_PG_BIN"):
        places = [Path(named).resolve()]
    else:
        places = [Path(found).resolve().parent] if (found := shutil.which("initdb")) else []
        places += sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    for place in places:
        if (place / "initdb").exists() and (place / "postgres").exists():
            return place
    raise TortureError(
        "PostgreSQL's initdb and postgres were not found; install PostgreSQL, "
        "or name their folder in EFFECTGATE_TEST_PG_BIN"
    )


class Postgres:
    def __init__(self, programs: Path, folder: Path) -> None:
        self._programs, self._log = programs, folder / "postgres.log"
        self._data = folder / "postgres"
        self.socket = self._data / ".s.PGSQL.5432"
        self._process: subprocess.Popen[bytes] | None = None
        self._data.mkdir(mode=0o700)
        # It refuses to run as root.
        self._user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        if self._user:
            folder.chmod(0o711)
            os.chown(self._data, self._user.pw_uid, self._user.pw_gid)

    async def create(self) -> None:
        process = self._spawn("initdb", "--username=gate", "--auth=trust", "--no-sync", "-EUTF8")
        await until(lambda: process.poll() is not None, "initdb")
        if process.returncode != 0:
            raise TortureError(f"initdb failed:\n{self._log.read_text()}")
        await self._start()

    async def restart(self, how: signal.Signals) -> None:
        """SIGINT is a fast shutdown; SIGQUIT is an immediate one, which recovery follows."""
        process = self._process
        assert process
        process.send_signal(how)
        await until(lambda: process.poll() is not None, "PostgreSQL to stop")
        await self._start()

    def close(self) -> None:
        if self._process:
            # Unlike SIGKILL, this takes its children and shared memory with it.
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(60)

    async def _start(self) -> None:
        options = ["listen_addresses=", "port=5432", "fsync=on", "synchronous_commit=on"]
        process = self._spawn("postgres", "-k", str(self._data), *(f"--{o}" for o in options))
        await until(lambda: self._is_ready(process), "PostgreSQL to start")

    def _is_ready(self, process: subprocess.Popen[bytes]) -> bool:
        if process.poll() is not None:
            raise TortureError("PostgreSQL did not start; see postgres.log")
        try:
            words = (self._data / "postmaster.pid").read_text().split()
        except FileNotFoundError:
            return False
        return words[:1] == [str(process.pid)] and words[-1] == "ready"

    def _spawn(self, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [self._programs / program, "-D", self._data, *arguments],
                cwd="/",
                env={"LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                user=self._user.pw_uid if self._user else None,
                group=self._user.pw_gid if self._user else None,
                start_new_session=True,
            )
        return self._process
