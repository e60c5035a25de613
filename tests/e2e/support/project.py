"""A person's home folder with a project in it, and `effectgate exec` run there."""

import json
import os
import secrets
import shutil
import ssl
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .gate import Gate
from .process import PATIENCE, eventually
from .sandbox import SHOP, USER, fill, open_folder, ordinary_user
from .upstream import Upstream, in_background, run_upstream

REFUND = "curl -s -o /dev/null -w '%{http_code}' --json '{\"amount\": 7}' $SHOP/refunds"


class Project(Gate):
    """The source `shop` is on loopback, and commands find its URL in `$SHOP`."""

    def __init__(self, binary, root, shop, as_user):
        self.home = root / "home"
        folder = self.home / "work" / "app"
        folder.mkdir(parents=True)
        super().__init__(binary, folder)
        self.log_file = self.log_file.rename(root / "gate.log")
        self.root, self.shop, self.as_user = root, shop, as_user
        self.credential = f"sk_{secrets.token_hex(16)}"
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{Path(shutil.which('bwrap')).parent}:/usr/bin:/bin",
            "SHOP": shop.url,
            "SHOP_KEY": self.credential,
        }
        self.options = {"cwd": folder, **(ordinary_user() if as_user else {})}
        source = {"openapi": "api.json", "url": shop.url, "auth": {"bearer": {"env": "SHOP_KEY"}}}
        self.agent = {"hold": "100ms", "rate": "off", "exec": {"env": ["SHOP"]}}
        self.config = {
            "listen": "127.0.0.1:0",
            "sources": {"shop": source},
            "agents": {"coder": self.agent},
        }
        self.write({"api.json": json.dumps(SHOP)})
        self.save()

    def save(self, **settings):
        """Writes the configuration, with these keys added to the agent's `exec`."""
        self.agent["exec"].update(settings)
        self.write({"effectgate.yaml": json.dumps(self.config, indent=2)})

    def write(self, files):
        """Paths are from the project, and a text that begins with `#!` is a program."""
        fill(self.folder, files)
        for name, text in files.items():
            if text[:2] == "#!":
                (self.folder / name).chmod(0o755)
        self.own()

    def own(self):
        if self.as_user and os.geteuid() == 0:
            subprocess.run(["chown", "-hR", f"{USER}:{USER}", self.home], check=True)

    def outside(self, script):
        """Runs a script in the project as the person, not confined."""
        return subprocess.run(
            ["sh", "-ec", script], env=self.env, check=True, text=True, stdout=-1, **self.options
        ).stdout

    def exec(self, script, *options, exits=0):
        return self.run("exec", *options, "--", "sh", "-c", script, exits=exits)

    def which_work(self, *attempts):
        """Those of these shell commands that succeed under `exec`."""
        lines = [f"if ({it}) >/dev/null 2>&1; then echo {n}; fi" for n, it in enumerate(attempts)]
        return [attempts[int(n)] for n in self.exec("\n".join(lines)).stdout.split()]

    @contextmanager
    def shell(self, *options):
        """One `exec`, whose shell runs each line that it is asked to."""
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = self.command("exec", *options, "--", "sh")
        with subprocess.Popen(command, env=self.env, text=True, **pipes, **self.options) as process:
            try:
                shell = Shell(process)
                assert shell.ask("echo up") == "up"
                yield shell
            finally:
                process.kill()

    def pending(self):
        """The calls that wait, once there is one."""
        return eventually(lambda: self.cli("calls", "--state", "pending")["calls"])

    def audit(self):
        return [json.loads(line) for line in self.run("audit", "export").stdout.splitlines()]


class Shell:
    def __init__(self, process):
        self.process = process

    def ask(self, line):
        """What the line prints."""
        self.process.stdin.write(f"{line}\nprintf '\\n--end--\\n'\n")
        self.process.stdin.flush()
        said = []
        while (read := self.process.stdout.readline()) != "--end--\n":
            assert read, f"it has ended: {self.process.stderr.read()}"
            said.append(read)
        return "".join(said).strip()

    def end(self):
        """The account that `exec` gives."""
        _, account = self.process.communicate(timeout=PATIENCE)
        return account


@contextmanager
def run_project(binary, as_user=False):
    with ExitStack() as stack:
        root, shop = stack.enter_context(open_folder()), stack.enter_context(run_upstream())
        project = Project(binary, root, shop, as_user)
        yield project
        # Shown only when the test has failed.
        print(project.log())


def run_host(address, identity=None):
    """An upstream at this address, over TLS if it has an `identity`."""
    server = Upstream(address)
    if identity:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(identity.certificate, identity.key)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    return in_background(server)
