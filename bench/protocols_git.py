"""Clones and pushes by the real `git`, against `git http-backend`, directly and through /proxy."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.client import parse_headers
from http.server import BaseHTTPRequestHandler
from io import BufferedReader
from pathlib import Path
from typing import cast

from exec_speed import peak_mib
from protocols_rig import PATIENCE_SECONDS, Rig
from servers import BenchError, Server, threaded

MB = 10**6
SMALL_PUSH = 1000
BLOCK = 1 << 20
BRANCH = "refs/heads/main"
LINK = "/calls/call_"
# Nothing of the user's own configuration, and no proxy.
ENV = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_TERMINAL_PROMPT": "0",
}
# Compressing random files, or looking for deltas among them, would only hide the gate's share.
SETTINGS = {
    "core.compression": "0",
    "pack.window": "0",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "http.receivepack": "true",
    "user.name": "Bench",
    "user.email": "bench@example.com",
}


def git(folder: Path, *words: str) -> str:
    done = subprocess.run(
        ["git", *words],
        cwd=folder,
        env=ENV,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    if done.returncode:
        raise BenchError(f"git {words[0]} ended with {done.returncode}: {done.stderr}")
    return done.stdout.strip()


def create(folder: Path, *options: str) -> Path:
    git(folder.parent, "init", "--initial-branch=main", *options, folder.name)
    for setting in SETTINGS.items():
        git(folder, "config", *setting)
    return folder


def commit(work: Path, size: int) -> str:
    """Adds random files of up to 1 MB each, and gives the commit's id."""
    for start in range(0, size, MB):
        (work / os.urandom(8).hex()).write_bytes(os.urandom(min(MB, size - start)))
    git(work, "add", ".")
    git(work, "commit", "--message", "Add files")
    return git(work, "rev-parse", "HEAD")


@contextmanager
def serving(root: Path) -> Iterator[str]:
    """Gives the URL that the repositories in `root` are under. Both directions are streamed."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def body(self) -> Iterator[bytes]:
            left = int(self.headers.get("Content-Length", 0))
            while left and (block := self.rfile.read(min(left, BLOCK))):
                left -= len(block)
                yield block
            is_chunked = self.headers.get("Transfer-Encoding") == "chunked"
            while is_chunked:
                size = int(self.rfile.readline(), 16)
                yield self.rfile.read(size)
                self.rfile.readline()
                is_chunked = size > 0

        def do_GET(self) -> None:
            path, _, query = self.path.partition("?")
            env = ENV | {
                "GIT_PROJECT_ROOT": str(root),
                "GIT_HTTP_EXPORT_ALL": "1",
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
                "HTTP_GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            }
            pipe = subprocess.PIPE
            with subprocess.Popen(["git", "http-backend"], env=env, stdin=pipe, stdout=pipe) as cgi:
                assert cgi.stdin
                cgi.stdin.writelines(self.body())
                cgi.stdin.close()
                # The client reports a reply that was cut.
                with suppress(ConnectionError):
                    self.reply(cast("BufferedReader", cgi.stdout))

        do_POST = do_GET

        def reply(self, output: BufferedReader) -> None:
            headers = parse_headers(output)
            self.send_response_only(int(headers.get("Status", "200").split()[0]))
            self.send_header("Content-Type", headers.get("Content-Type", "text/plain"))
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            while block := output.read1(BLOCK):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(block), block))
            self.wfile.write(b"0\r\n\r\n")

    with threaded(Handler) as url:
        yield url


def remote_at(rig: Rig, gate: Server) -> str:
    return f"http://bench:{rig.agent_token}@127.0.0.1:{gate.port}/proxy/api/app.git"


def memory(figures: list[float]) -> str:
    return "the gate's peak memory {:.1f} MiB before, {:.1f} MiB after".format(*figures)


def time_clones(rig: Rig, size: int) -> None:
    work, served = create(rig.folder / "work"), create(rig.folder / "app.git", "--bare")
    tip = commit(work, size)
    git(work, "push", str(served), BRANCH)
    git(served, "repack", "-ad")
    shutil.rmtree(work)

    def clone(remote: str) -> list[float]:
        os.sync()
        began = time.perf_counter()
        git(rig.folder, "clone", "--bare", remote, "clone.git")
        seconds = time.perf_counter() - began
        if git(rig.folder / "clone.git", "rev-parse", BRANCH) != tip:
            raise BenchError("a clone lacks the commit")
        shutil.rmtree(rig.folder / "clone.git")
        return [seconds]

    def through_gate() -> list[float]:
        with rig.gate({"git": url}) as gate:
            before = peak_mib(gate.pid)
            return [*clone(remote_at(rig, gate)), before, peak_mib(gate.pid)]

    with serving(rig.folder) as url:
        ways = rig.medians({"direct": partial(clone, f"{url}/app.git"), "gate": through_gate})
    [direct], [gated, *peaks] = ways.values()
    title = f"Clone of {size // MB} MB"
    print(f"{title}, direct: {direct:.2f} s")
    print(f"{title}, through /proxy: {gated:.2f} s, {gated / direct:.2f} x direct; {memory(peaks)}")


class Pushes:
    """One commit, which is pushed again and again to a new repository that has its parent."""

    def __init__(self, rig: Rig, url: str, size: int) -> None:
        self.rig, self.url, self.served = rig, url, rig.folder / "app.git"
        self.work = create(rig.folder / f"work-{size}")
        self.base, self.tip = commit(self.work, SMALL_PUSH), commit(self.work, size)
        git(self.work, "repack", "-ad")

    @contextmanager
    def repository(self, ends_at: str) -> Iterator[None]:
        create(self.served, "--bare")
        git(self.work, "push", str(self.served), f"{self.base}:{BRANCH}")
        os.sync()
        yield
        if git(self.served, "rev-parse", BRANCH) != ends_at:
            raise BenchError("a push left the branch at the wrong commit")
        shutil.rmtree(self.served)

    def until_done(self, remote: str) -> float:
        with self.repository(ends_at=self.tip):
            began = time.perf_counter()
            git(self.work, "push", remote, BRANCH)
            return time.perf_counter() - began

    def until_link(self, remote: str) -> float:
        with self.repository(ends_at=self.base):
            began, said = time.perf_counter(), ""
            with subprocess.Popen(
                ["git", "push", remote, BRANCH],
                cwd=self.work,
                env=ENV,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            ) as push:
                assert push.stderr
                for line in push.stderr:
                    if LINK in line:
                        seconds = time.perf_counter() - began
                        os.killpg(push.pid, signal.SIGTERM)
                        return seconds
                    said += line
            raise BenchError(f"a push was not held:\n{said}")

    def through_gate(self, decision: str) -> list[float]:
        rule = {"tools": ["api_push"], "decision": decision}
        push = self.until_done if decision == "allow" else self.until_link
        with self.rig.gate({"git": self.url}, rule) as gate:
            before = peak_mib(gate.pid)
            return [push(remote_at(self.rig, gate)), before, peak_mib(gate.pid)]

    def report(self, title: str) -> None:
        medians = self.rig.medians(
            {
                "direct": lambda: [self.until_done(f"{self.url}/app.git")],
                "allowed": partial(self.through_gate, "allow"),
                "held, until the link": partial(self.through_gate, "ask"),
            }
        )
        [direct] = medians.pop("direct")
        print(f"{title}, direct: {direct * 1000:.0f} ms")
        for label, (seconds, *peaks) in medians.items():
            timing = f"{seconds * 1000:.0f} ms, {seconds / direct:.2f} x direct"
            print(f"{title}, {label}: {timing}; {memory(peaks)}")


def time_pushes(rig: Rig, large: int) -> None:
    with serving(rig.folder) as url:
        Pushes(rig, url, SMALL_PUSH).report("Push of 1 kB")
        Pushes(rig, url, large).report(f"Push of {large // MB} MB")
