"""A network of a test's own, which has nothing but loopback and so reaches no other machine.

`private_network` moves the calling thread into new network and mount namespaces, and back at the
end. Every socket, thread and process that the thread makes meanwhile is inside, so a test starts
and drives its servers as usual:

    def test_a_public_host_is_held(network):
        network.name("files.example.com")    # now resolves to PUBLIC_ADDRESS
        server = ThreadingHTTPServer((PUBLIC_ADDRESS, 80), Handler)

A server that was started outside, such as the session's `gitea` or PostgreSQL, cannot be reached
from inside. Fixed ports are safe, since no other file's tests share the network.
"""

import ctypes
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from .sandbox import open_folder

# The gate's address guard takes it for a host on the internet. Here it belongs to loopback.
PUBLIC_ADDRESS = "11.22.33.44"

CLONE_FS = 0x200
CLONE_NEWNS = 0x20000
CLONE_NEWNET = 0x40000000

SEARCH_PATH = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/sbin"])


def why_no_network():
    """The reason that this machine cannot give a test a private network, or None."""
    if os.geteuid() != 0:
        return "only root can give a test a network of its own"
    for program, package in [("ip", "iproute2"), ("mount", "mount"), ("unshare", "util-linux")]:
        if not shutil.which(program, path=SEARCH_PATH):
            return f"no {program}: install {package}"
    tried = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True, text=True)
    return f"namespaces are refused: {tried.stderr.strip()}" if tried.returncode else None


def is_private():
    """Whether the calling thread has no interface but loopback."""
    return [name for _, name in socket.if_nameindex()] == ["lo"]


class Network:
    def __init__(self, folder):
        self._folder = folder
        self._hosts = self.replace("hosts", "127.0.0.1 localhost\n")
        # A resolver behind a Unix socket, such as systemd's, would still look names up outside.
        self.replace("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")

    def name(self, *hosts, address=PUBLIC_ADDRESS):
        """Makes each host resolve to `address`. No other name resolves, but for `localhost`."""
        with self._hosts.open("a") as file:
            file.writelines(f"{address} {host}\n" for host in hosts)

    def share(self, folder, name):
        """A read-only view of `folder` that any user can reach, even if its parents are closed."""
        view = self._folder / name
        view.mkdir()
        _run("mount", "--bind", "--read-only", folder, view)
        return view

    def replace(self, name, text):
        """Puts a file with this text in the place of /etc/NAME, for this network alone."""
        file = self._folder / name
        file.write_text(text)
        file.chmod(0o644)
        if os.path.exists(f"/etc/{name}"):
            _run("mount", "--bind", file, f"/etc/{name}")
        return file


@contextmanager
def private_network():
    # The folder is removed last, from outside, where nothing is mounted in it.
    with open_folder() as folder, _new_namespaces():
        _run("mount", "--make-rprivate", "/")
        _run("ip", "link", "set", "lo", "up")
        _run("ip", "address", "add", f"{PUBLIC_ADDRESS}/32", "dev", "lo")
        assert is_private()
        yield Network(folder)


@contextmanager
def _new_namespaces():
    with ExitStack() as stack:
        net = stack.enter_context(open("/proc/thread-self/ns/net"))
        mounts = stack.enter_context(open("/proc/thread-self/ns/mnt"))
        working_folder = os.getcwd()
        _libc("unshare", CLONE_NEWNET | CLONE_NEWNS)
        try:
            yield
        finally:
            # A thread cannot change its mounts while it shares its root with threads that it made.
            _libc("unshare", CLONE_FS)
            _libc("setns", mounts.fileno(), CLONE_NEWNS)
            _libc("setns", net.fileno(), CLONE_NEWNET)
            os.chdir(working_folder)


def _libc(function, *arguments):
    """`os.unshare` and `os.setns` need Python 3.12."""
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def _run(*command):
    done = subprocess.run(command, env={"PATH": SEARCH_PATH}, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}: {done.stderr}"
