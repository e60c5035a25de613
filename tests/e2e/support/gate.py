"""One gate's folder, and the binary run on it."""

import json
import re
import secrets
import subprocess
from contextlib import contextmanager

from .process import PATIENCE, running, wait_for_start

ANY_PORT = ["--listen", "127.0.0.1:0"]


def state_home(folder):
    """The `XDG_STATE_HOME` of the gate in `folder`. As a user's does, it lies outside."""
    return folder.with_name(f"{folder.name}.state")


class Gate:
    def __init__(self, binary, folder):
        self.binary = binary
        self.folder = folder
        self.log_file = folder / "gate.log"
        self.log_file.touch()
        self.agent_token = secrets.token_hex(24)
        # The whole environment, so that the developer's own EFFECTGATE_URL cannot redirect a test.
        self.env = {"AGENT_TOKEN": self.agent_token, "TMPDIR": str(folder)}
        self.env["XDG_STATE_HOME"] = str(state_home(folder))
        # More arguments of `Popen`, such as the user to run as.
        self.options = {}

    def configure(self, name, description, url, token, auth=None, settings=None, **agent):
        """One source and one agent, with no policy: reads flow, and writes wait for a person."""
        (self.folder / "api.json").write_bytes(description)
        self.env["API_TOKEN"] = token
        auth = auth or {"bearer": {"env": "API_TOKEN"}}
        source = {"openapi": "api.json", "url": url, "auth": auth, **(settings or {})}
        config = {
            "listen": "127.0.0.1:0",
            "sources": {name: source},
            "agents": {"assistant": {"token": {"env": "AGENT_TOKEN"}, "hold": "100ms", **agent}},
        }
        (self.folder / "effectgate.yaml").write_text(json.dumps(config, indent=2))

    def add_source(self, name, description, url, **settings):
        """Adds to what `configure` wrote."""
        (self.folder / f"{name}.json").write_bytes(description)
        self._add("sources", name, {"openapi": f"{name}.json", "url": url, **settings})

    def add_approver(self):
        """Likewise, and returns their token."""
        self.env["APPROVER_TOKEN"] = secrets.token_hex(24)
        self._add("approvers", "ops", {"token": {"env": "APPROVER_TOKEN"}})
        return self.env["APPROVER_TOKEN"]

    def _add(self, section, name, settings):
        file = self.folder / "effectgate.yaml"
        config = json.loads(file.read_text())
        config.setdefault(section, {})[name] = settings
        file.write_text(json.dumps(config, indent=2))

    def init(self, name, description, url, token):
        """The configuration that `init` writes, preset and all."""
        file = self.folder / "api.json"
        file.write_bytes(description)
        self.env[f"{name.upper()}_TOKEN"] = token
        self.cli("init", str(file), "--name", name, "--base-url", url)

    def command(self, *words):
        return [str(self.binary), "--config", str(self.folder / "effectgate.yaml"), *words]

    def cli(self, *words, exits=0):
        """Runs a verb on the gate's own database, with no terminal, and returns its JSON."""
        return json.loads(self.run("--json", *words, exits=exits).stdout)

    def run(self, *words, exits=0):
        """Likewise, and returns the ended process."""
        done = subprocess.run(
            self.command(*words),
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            **self.options,
        )
        with self.log_file.open("a") as log:
            log.write(done.stdout + done.stderr)
        expected = exits if isinstance(exits, tuple) else (exits,)
        assert done.returncode in expected, f"{words}:\n{done.stdout}{done.stderr}"
        return done

    @contextmanager
    def serving(self, port=0):
        """Runs `serve`, and gives its process and URL."""
        start = len(self.log())
        command = self.command("serve", "--listen", f"127.0.0.1:{port}")
        with running(command, self.log_file, env=self.env, **self.options) as process:
            listening = wait_for_start(
                process,
                self.log_file,
                lambda: re.search(r"listening on (https?://[\d.]+:\d+)\D", self.log()[start:]),
            )
            yield process, listening[1]

    def stored(self):
        """Every byte of the data folder."""
        files = (self.folder / ".effectgate").rglob("*")
        return b"".join(file.read_bytes() for file in files if file.is_file())

    def log(self):
        """All that the servers have logged and the verbs have printed."""
        return self.log_file.read_text()
