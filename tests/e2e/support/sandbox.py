"""A gate with a sandbox source, run as root or as an ordinary user."""

import json
import os
import secrets
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from .gate import Gate, state_home
from .mcp_rig import HELD, NOT_SENT, SUCCEEDED, Rig, outcome
from .process import PATIENCE, eventually
from .upstream import run_upstream

# Root's tests run the gate as this. It is not the user that root's own sandboxes run as.
USER = 61234
COMMANDS = ["box_exec", "box_start_process", "box_stop_process"]
JSON_BODY = {"content": {"application/json": {"schema": {"type": "object"}}}}
OK = {"responses": {"200": {"description": "Done"}}}
SHOP = {
    "openapi": "3.0.3",
    "info": {"title": "Shop", "version": "1"},
    "paths": {
        "/orders": {"get": {"operationId": "listOrders", **OK}},
        "/refunds": {"post": {"operationId": "createRefund", "requestBody": JSON_BODY, **OK}},
    },
}
# A command whose every run is counted at the shop.
VISIT = "curl -sf $EFFECTGATE_URL/proxy/shop/orders"


def ordinary_user():
    """The arguments of `Popen` for a process that is not root's."""
    return {"user": USER, "group": USER, "extra_groups": []} if os.geteuid() == 0 else {}


def why_no_sandbox():
    bwrap = shutil.which("bwrap")
    if not bwrap:
        return "no bubblewrap: install it, or give scripts/test root and an apt-get"
    for program in ("/usr/bin/curl", "/usr/bin/python3"):
        if not os.path.exists(program):
            return f"no {program}: install it, or give scripts/test root and an apt-get"
    options = "--unshare-all --unshare-user --disable-userns --ro-bind / / --proc /proc /bin/true"
    tried = subprocess.run(
        [bwrap, *options.split()],
        cwd="/",
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        **ordinary_user(),
    )
    if tried.returncode:
        return f"no user namespaces, or bubblewrap is older than 0.8: {tried.stderr.strip()}"
    return None


@contextmanager
def open_folder():
    """Not in TMPDIR, which another user may be unable to enter."""
    with tempfile.TemporaryDirectory(prefix="effectgate-test.", dir="/tmp") as name:
        os.chmod(name, 0o755)
        try:
            yield Path(name)
        finally:
            shutil.rmtree(state_home(Path(name)), ignore_errors=True)


def fill(folder, files):
    """Writes each text or bytes under its path, for any user to read."""
    mask = os.umask(0o022)
    try:
        folder.mkdir(exist_ok=True)
        for path, contents in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(contents.encode() if type(contents) is str else contents)
    finally:
        os.umask(mask)
    return folder


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and not file.is_symlink())
    return {str(file.relative_to(folder)): file.read_text() for file in files}


def body(call):
    assert outcome(call) == SUCCEEDED, call
    return call["result"]["body"]


def note(call):
    """What the gate tells the model beside a result."""
    body(call)
    return call["result"]["note"]


def refusal(answer, code):
    """The message of an error that has that code, and before which nothing was run."""
    assert (answer.get("error") or {}).get("code") == code, answer
    assert "state" not in answer or outcome(answer) == NOT_SENT, answer
    assert answer["error"]["hint"], answer
    return answer["error"]["message"]


def unpublished(call):
    """The result of a publishing that has failed, since it could write no file."""
    assert outcome(call) == ("failed", "response_received"), call
    assert call["result"]["body"]["files"] == []
    return call["result"]["body"]


def failures(published):
    return {entry["path"]: entry["error_code"] for entry in published["failed"]}


class Sleeper:
    """A `sleep` that can be told from every other process of the machine."""

    def __init__(self):
        self._words = ["sleep", f"{2 * PATIENCE}.{secrets.randbelow(10**12)}"]

    def __str__(self):
        return " ".join(self._words)

    def running(self):
        """The folder in the host's /proc of each."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (process / "cmdline").read_bytes() == "\0".join([*self._words, ""]).encode():
                    found.append(process)
        return found

    def started(self, count=1):
        eventually(lambda: len(self.running()) == count)

    def ended(self):
        self.started(0)


class Shell:
    """An agent that uses one of its sandboxes over REST."""

    def __init__(self, box, node, agent="assistant", session=None):
        self.node = node
        self.door = node.door(agent)
        self._box = box
        self._labels = {"session": session} if session else {}

    def send(self, tool, key=None, **arguments):
        """The call, or the refusal."""
        labels = self._labels | ({"idempotency_key": key} if key else {})
        return self.door.post("/v1/calls", tool=f"box_{tool}", arguments=arguments, **labels)

    def begin(self, tool, **arguments):
        """Likewise, as a future."""
        return self._box.threads.submit(self.send, tool, **arguments)

    def use(self, tool, **arguments):
        return body(self.send(tool, **arguments))

    def exec(self, command, **more):
        return self.use("exec", command=command, **more)

    def out(self, command, **more):
        """What a command that must succeed has printed."""
        done = self.exec(command, **more)
        assert done["success"], done
        return done["stdout"]

    def python(self, program):
        return self.send("exec", command="/usr/bin/python3 -", stdin=program)

    def start(self, command, **more):
        return self.use("start_process", command=command, **more)["id"]

    def logs(self, process, until):
        """A process's logs, once `until` holds of them."""
        return eventually(lambda: until(logs := self.use("process_logs", id=process)) and logs)

    def hold(self, *paths):
        """The id of a call to publish them, which waits for a person."""
        call = self.send("publish_files", paths=paths)
        assert outcome(call) == HELD, call
        return call["id"]

    def publish(self, *paths):
        return body(self.node.admin.approve(self.hold(*paths)))

    def sending(self, tool):
        """The id of the one call of that tool that is under way."""
        path = f"/v1/calls?state=sending&tool=box_{tool}"
        [call] = eventually(lambda: self.door.get(path)["calls"])
        return call["id"]


class Box(Rig):
    """Commands flow, and publishing waits for a person. `settings` are the source's `sandbox`."""

    def __init__(self, binary, as_user=False, database=None):
        folder = open_folder()
        super().__init__(Gate(binary, folder.__enter__()), database)
        self.stack.push(folder)
        # Shown only when the test has failed.
        self.stack.callback(lambda: print(self.gate.log()))
        self.threads = self.stack.enter_context(ThreadPoolExecutor())
        self.folder = self.gate.folder
        self.gate.env["PATH"] = os.path.dirname(shutil.which("bwrap"))
        # A core dump goes with the folder.
        self.gate.options = {"cwd": self.folder, **(ordinary_user() if as_user else {})}
        self.workspace = fill(self.folder / "project", {})
        self.settings = {"workspace": "project"}
        self.agent["level"] = "safe"
        self.config["sources"]["box"] = {"sandbox": self.settings}
        self.config["policy"] = [{"tools": list(COMMANDS), "decision": "allow"}]

    def allow_publishing(self):
        self.config["policy"][0]["tools"].append("box_publish_files")

    def add_shop(self):
        """Adds the source `shop`, and gives its upstream."""
        shop = self.stack.enter_context(run_upstream())
        self.gate.env["SHOP_TOKEN"] = secrets.token_hex(24)
        (self.folder / "shop.json").write_text(json.dumps(SHOP))
        auth = {"bearer": {"env": "SHOP_TOKEN"}}
        self.config["sources"]["shop"] = {"openapi": "shop.json", "url": shop.url, "auth": auth}
        return shop

    def write(self):
        super().write()
        if "user" in self.gate.options:
            for path in [self.folder, *self.folder.rglob("*")]:
                os.lchown(path, USER, USER)

    def start(self, offering="box_exec"):
        return super().start(offering)

    def shell(self, node=None, **who):
        """An agent at that node, or else at a new one."""
        return Shell(self, node or self.start(), **who)
