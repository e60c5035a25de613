"""The real Claude Code, Codex and Gemini CLI, and a person who uses one of them on a project.

These clients call their vendors when they start. So they run only in a private network, with an
environment and a home folder of the test's own, and with keys that are made up.
"""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from .certificates import Authority
from .models import LAST_WORDS, Anthropic, Google, OpenAi, run_model
from .network import is_private
from .process import PATIENCE, eventually, running
from .sandbox import USER, fill, ordinary_user

TASK = "Report the bug."


class Client(NamedTuple):
    name: str
    wire: object
    key_variable: str
    arguments: tuple
    # These let it run any command unasked. Without them, only its settings can allow a tool.
    allow_shell: tuple = ()


CLAUDE = Client("claude", Anthropic(), "ANTHROPIC_API_KEY", ("-p", TASK), ("--allowedTools=Bash",))
CODEX = Client("codex", OpenAi(), "CODEX_API_KEY", ("exec", TASK))
GEMINI = Client(
    "gemini", Google(), "GEMINI_API_KEY", ("-m", "gemini-2.5-flash", "-p", TASK), ("--yolo",)
)
CLIENTS = [CLAUDE, CODEX, GEMINI]


class Coders:
    """What is installed on the machine, and the vendors' host names."""

    def __init__(self, network, packages, binary, folder):
        modules = network.share(packages, "agents") / "node_modules"
        self.programs = {
            # The package's install script, which is never run, would link to this.
            "claude": next(modules.glob("@anthropic-ai/claude-code-linux-*/claude")),
            "codex": (modules / ".bin" / "codex").resolve(),
            "gemini": (modules / ".bin" / "gemini").resolve(),
            "effectgate": binary,
        }
        node = Path(shutil.which("node")).resolve()
        if not node.is_relative_to("/usr"):
            self.programs["node"] = network.share(node.parents[1], "node") / "bin" / "node"
        self.authority = Authority(folder, "vendors")
        os.chmod(self.authority.file, 0o644)
        network.name(*(host for client in CLIENTS for host in client.wire.hosts))
        # Gemini CLI asks for its user's name.
        person = f"person:x:{USER}:{USER}::/nonexistent:/bin/bash\n"
        network.replace("passwd", Path("/etc/passwd").read_text() + person)

    @contextmanager
    def account(self, client, as_root=False):
        # Not in /tmp, which Codex's own sandbox leaves writable.
        with tempfile.TemporaryDirectory(prefix="effectgate-test.", dir="/var/tmp") as folder:
            os.chmod(folder, 0o755)
            yield Account(self, client, Path(folder), as_root)


class Account:
    """A person's home folder, with a git repository in it, and their shell's environment."""

    def __init__(self, coders, client, folder, as_root):
        self.client = client
        self.home = folder / "home"
        self.project = self.home / "project"
        # What the vendor answers besides the model, as JSON by route.
        self.vendor_routes = {}
        self._authority = coders.authority
        self._log = folder / "client.log"
        self._user = {} if as_root else ordinary_user()
        programs = self.home / ".local" / "bin"
        programs.mkdir(parents=True)
        for name, program in coders.programs.items():
            (programs / name).symlink_to(program)
        self._own(f".local/bin/{name}" for name in coders.programs)
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{programs}:/usr/local/bin:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "NODE_EXTRA_CA_CERTS": coders.authority.file,
            "SSL_CERT_FILE": coders.authority.file,
            client.key_variable: "made-up-key",
        }
        self.write({"project/README.md": "A project.\n"})
        self.run("git", "init", "--quiet")

    def write(self, files):
        """Writes each file under its path in the home folder, as the person's own."""
        fill(self.home, files)
        self._own(files)

    def run(self, *command):
        """Runs a command in the project, with no terminal. It must succeed."""
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            **self._options(),
        )
        assert done.returncode == 0, f"{command}:\n{done.stdout}{done.stderr}"
        return done

    def cli(self, *words):
        return json.loads(self.run("effectgate", "--json", *words).stdout)

    def init(self, gitea, *options):
        """Sets the gate up as the quick start does. The credential stays in the environment."""
        self.write({"project/gitea.json": gitea.description()})
        self.env["GITEA_TOKEN"] = gitea.token
        # Gitea's description does not name its host.
        url = f"{gitea.url}/api/v1"
        return self.run("effectgate", "init", "gitea.json", "--base-url", url, *options)

    def shorten_hold(self):
        """For calls that nobody will approve, whose requests the gate keeps open for a while."""
        file = self.project / "effectgate.yaml"
        file.write_text(file.read_text().replace("level: safe", "hold: 100ms\n    level: safe"))
        self.run("effectgate", "activate", "--yes")

    def held_call(self):
        """Waits for a call to be held, and gives its id. No other may be waiting."""
        [call] = eventually(lambda: self.cli("calls", "--state", "pending")["calls"])
        return call["id"]

    def calls(self):
        """The state of each call in the gate's record, by its id."""
        return {call["id"]: call["state"] for call in self.cli("calls")["calls"]}

    def alone(self, *options):
        """The client on its own, with nothing around it."""
        return self.agent(self.client.name, *self.client.arguments, *options)

    def under_exec(self, *options):
        command = [self.client.name, *self.client.arguments, *options]
        return self.agent("effectgate", "exec", "--", *command)

    @contextmanager
    def agent(self, *command):
        """Starts the client, and gives its model. At the end, the client must exit cleanly."""
        self._log.write_text("")
        with (
            run_model(self.client.wire, self._authority, self.vendor_routes) as model,
            running(command, self._log, start_new_session=True, **self._options()) as process,
        ):
            model.client = process
            try:
                yield model
                model.finish()
                assert process.wait(PATIENCE) == 0
                assert LAST_WORDS in self.printed()
            finally:
                # Codex and Gemini CLI do their work in a child, which would outlive a failed test.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                # Shown only when the test has failed.
                print(self.printed())

    def printed(self):
        """All that the last client, and `exec` around it, have printed."""
        return self._log.read_text()

    def _own(self, names):
        """Only these and their folders, since a running client's own files come and go."""
        for name in map(Path, names if self._user else []):
            for path in [name, *name.parents]:
                os.chown(self.home / path, USER, USER, follow_symlinks=False)

    def _options(self):
        assert is_private(), "a coding agent must never run where it could reach its vendor"
        return {"env": self.env, "cwd": self.project, **self._user}
