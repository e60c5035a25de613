"""The stock git, a running gate with the source `code`, and a git server behind that."""

import json
import secrets
import subprocess
from contextlib import contextmanager

from .gate import Gate
from .git_server import GIT_ENV, run_git_server
from .process import PATIENCE
from .web import Rest

MAIN = "refs/heads/main"

# Unless a test's rules say more, `trusted` pushes unasked and the others wait for a person.
AGENTS = {
    "trusted": {"level": "high", "hold": "0s"},
    "asking": {"hold": "0s"},
    "patient": {"hold": "50s"},
}

# Versions of git's protocol, with and without `uploadpack.allowFilter`.
UNLIKE_SERVERS = ["v2 with filters", "v0"]
SERVERS = [*UNLIKE_SERVERS, "v2", "v0 with filters"]


class Git:
    """The stock git in one folder."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *words):
        """What the command prints, which must succeed."""
        done = self.run(*words)
        assert done.returncode == 0, f"git {words}:\n{done.stderr}"
        return done.stdout.strip()

    def fails(self, *words):
        """What the command complains of, which must fail."""
        done = self.run(*words)
        assert done.returncode != 0, f"git {words}:\n{done.stderr}"
        return done.stderr

    def run(self, *words, feed=None, **env):
        return subprocess.run(
            ["git", *words],
            cwd=self.folder,
            env=GIT_ENV | env,
            input=feed,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PATIENCE,
        )

    @contextmanager
    def started(self, *words):
        options = {"cwd": self.folder, "env": GIT_ENV, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(["git", *words], **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def commit(self, message, files=None, *options):
        """Writes `files`, deleting those that are None, and gives the new commit's id."""
        for name, contents in ({message: f"{message}\n"} if files is None else files).items():
            file = self.folder / name
            file.parent.mkdir(parents=True, exist_ok=True)
            if contents is None:
                file.unlink()
            else:
                file.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        self("add", "--all")
        self("commit", "--allow-empty", "-m", message, *options)
        return self("rev-parse", "HEAD")

    def refs(self):
        lines = self("for-each-ref", "--format=%(refname) %(objectname)").splitlines()
        return dict(line.split() for line in lines)


class Repository:
    """`bare` is on the server. In its clone `work`, the remote `direct` goes round the gate."""

    def __init__(self, rig, folder, *options):
        self.rig, self.folder = rig, folder
        self.name = f"team/app-{secrets.token_hex(4)}"
        self.bare, self.work = Git(rig.root / f"{self.name}.git"), Git(folder / "work")
        init = ["init", "--template=", "--initial-branch=main", *options]
        Git(folder)(*init, "--bare", self.bare.folder)
        Git(folder)(*init, self.work.folder)
        self.work("remote", "add", "direct", self.bare.folder)
        self.first = self.work.commit("first")
        self.work("push", "direct", "main")

    def served_by(self, server):
        """`server` is one of `SERVERS`."""
        if "v0" in server:
            self.rig.server.speak_only_version_0()
        if "filters" in server:
            self.bare("config", "uploadpack.allowFilter", "true")
        return self

    def url(self, agent="trusted"):
        return self.rig.remote(agent, f"{self.name}.git")

    def clone(self, *options, agent="trusted"):
        clone = Git(self.folder / secrets.token_hex(4))
        Git(self.folder)("clone", *options, self.url(agent), clone.folder)
        return clone

    def hook(self, name, script):
        file = self.bare.folder / "hooks" / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)

    def pushes(self):
        """The calls that push to it, as an approver is shown them, the newest first."""
        approver = self.rig.approver
        return [approver.show(it) for it in approver.pushes() if it not in self.rig.earlier]

    def hold(self, *words, git=None):
        """Pushes as the agent that must ask, and gives the call."""
        said = (git or self.work).fails("push", self.url("asking"), *words)
        assert "the push is held" in said, said
        call = self.pushes()[0]
        assert call["state"] == "pending"
        return call


class Approver(Rest):
    def pushes(self):
        return [call["id"] for call in self._ask("/v1/calls?tool=code_push")["calls"]]


class GitRig:
    def __init__(self, gate, server, root, policy, agents):
        self.gate, self.server, self.root = gate, server, root
        self.credential = gate.env["CODE_TOKEN"] = f"pat_{secrets.token_hex(16)}"
        self.url = self.approver = None
        # The pushes of tests that have ended.
        self.earlier = set()
        auth = {"basic": {"username": "agent", "password": {"env": "CODE_TOKEN"}}}
        config = {"listen": "127.0.0.1:0", "policy": policy, "agents": {}}
        config["sources"] = {"code": {"git": server.url, "auth": auth}}
        for name, settings in (AGENTS | agents).items():
            gate.env[name.upper()] = secrets.token_hex(24)
            config["agents"][name] = {"token": {"env": name.upper()}, "rate": "off", **settings}
        (gate.folder / "effectgate.yaml").write_text(json.dumps(config, indent=2))

    def token(self, agent):
        return self.gate.env[agent.upper()]

    def remote(self, agent, path):
        return f"{self.url.replace('//', f'//agent:{self.token(agent)}@')}/proxy/code/{path}"

    def repository(self, folder, *options):
        """Begins a test: the server forgets what it has received, and is no longer meddled with."""
        self.server.reset()
        self.earlier |= set(self.approver.pushes())
        return Repository(self, folder, *options)


@contextmanager
def run_git_rig(binary, tmp_path_factory, policy=(), **agents):
    gate, root = Gate(binary, tmp_path_factory.mktemp("gate")), tmp_path_factory.mktemp("server")
    with run_git_server(root) as server:
        rig = GitRig(gate, server, root, policy, agents)
        token = gate.add_approver()
        with gate.serving() as (_, rig.url):
            rig.approver = Approver(rig.url, token)
            yield rig
