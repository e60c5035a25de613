"""Where bubblewrap works, a server on stdio cannot see the gate's files, and has all the rest."""

import json
import os
import secrets
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from support import mcp_files
from support.gate import state_home
from support.mcp_rig import FAILED, SUCCEEDED, outcome
from support.process import eventually
from support.sandbox import USER, body, fill, open_folder

DENIED, READ_ONLY, BUSY, MISSING = ({"error": it} for it in ("EACCES", "EROFS", "EBUSY", "ENOENT"))


class Site:
    """A gate with a secret in `keys/shop/token`, and the server of mcp_files.py as `files`."""

    def __init__(self, box):
        self.box = box
        self.folder = box.folder
        self.state = state_home(box.folder) / "effectgate"
        self.token = box.tokens["ops"]
        script = Path(mcp_files.__file__).read_text()
        fill(self.folder, {"server.py": script, "keys/shop/token": self.token, "docs/a": "text"})
        box.config["approvers"]["ops"]["token"] = {"file": "keys/shop/token"}
        # The last word tells this server's processes from all others.
        self.mark = secrets.token_hex(8)
        self.mcp = {"command": ["/usr/bin/python3", "-IS", "server.py", self.mark]}
        tools = {"attempt": {"effect": "read"}}
        box.config["sources"] = {"files": {"mcp": self.mcp, "tools": tools}}
        del box.config["policy"]

    def fill_state(self, files):
        fill(self.state.parent, {f"effectgate/{path}": text for path, text in files.items()})
        if "user" in self.box.gate.options:
            for path in [self.state.parent, *self.state.parent.rglob("*")]:
                os.chown(path, USER, USER)

    def start(self):
        self.node = self.box.start("files_attempt")

    def send(self, action, *words):
        words = [str(word) if isinstance(word, Path) else word for word in words]
        return self.node.agent.call("files_attempt", {"action": action, "words": words})

    def attempt(self, action, *words):
        return json.loads(body(self.send(action, *words))["content"][0]["text"])

    def command_lines(self):
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                found.append((process / "cmdline").read_text(errors="replace"))
        return [line for line in found if self.mark in line]

    def protection(self):
        findings = self.box.cli("doctor")["findings"]
        [finding] = [it for it in findings if it["check"] == "sandbox"]
        assert finding["severity"] == "note"
        return finding["items"][0]

    def fake_bubblewrap(self, folder):
        """Puts first on the gate's PATH a `bwrap` that fails, as it does without namespaces."""
        fill(folder, {"bwrap": "#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1\n"})
        (folder / "bwrap").chmod(0o755)
        self.box.gate.env["PATH"] = f"{folder}:{self.box.gate.env['PATH']}"


@pytest.fixture
def site(either_box):
    return Site(either_box)


def test_the_gates_files_are_out_of_sight_and_stay_where_they_are(site):
    site.fill_state({"data/other/master.key": "another project's"})
    site.start()
    assert (site.folder / ".effectgate/master.key").exists()
    for folder in (Path(".effectgate"), site.folder / ".effectgate", site.state):
        assert site.attempt("list", folder) == {"gave": []}
        assert site.attempt("write", folder / "new") == READ_ONLY
    assert site.attempt("read", "keys/shop/token") == DENIED
    assert "sources" in site.attempt("read", "effectgate.yaml")["gave"]
    assert site.attempt("write", "effectgate.yaml") == READ_ONLY

    for file in ("keys/shop/token", "effectgate.yaml"):
        assert site.attempt("remove", file) == BUSY
        assert site.attempt("rename", "docs/a", file) == BUSY
        assert site.attempt("link", file, "docs/link") == {"error": "EXDEV"}
    for folder in (".effectgate", "keys/shop", "keys"):
        assert site.attempt("rename", folder, f"{folder}.moved") == BUSY
    for folder in (site.folder, site.state.parent):
        assert site.attempt("rename", folder, f"{folder}.moved") == BUSY
    assert site.attempt("run", "/bin/umount", ".effectgate")["gave"] != 0
    assert site.attempt("list", ".effectgate") == {"gave": []}
    assert "hidden from it" in site.protection()


def test_a_state_folder_that_is_not_there_yet_cannot_be_filled(site):
    site.start()
    assert site.attempt("run", "/bin/mkdir", "-p", site.state / "accepted")["gave"] != 0
    assert not (site.state / "accepted").exists()


def test_the_gates_process_is_out_of_reach(site):
    site.start()
    gate = Path(f"/proc/{site.node.process.pid}")
    for entry in ("root/", "cwd/", "fd/2", "environ", "mem"):
        assert site.attempt("open", f"{gate}/{entry}") in (DENIED, MISSING), entry
    parent = site.attempt("parent")["gave"]
    key = f"/proc/{parent}/root{site.folder}/.effectgate/master.key"
    assert site.attempt("open", key) in (DENIED, MISSING)


@pytest.mark.parametrize("name", ["a.b", "SHLVL", "plain"])
def test_all_else_is_as_it_is_for_the_gate(site, name):
    key = site.box.gate.env["KEY"] = secrets.token_hex(16)
    site.mcp["env"] = {"KEY": {"env": "KEY"}, "LD_LIBRARY_PATH": "/none", name: "c d"}
    site.start()
    user = [USER, USER] if "user" in site.box.gate.options else [os.getuid(), os.getgid()]
    assert site.attempt("ids") == {"gave": user}
    variables = dict(it.split("=", 1) for it in site.attempt("environment")["gave"])
    assert variables.pop("KEY")
    assert variables == {"LD_LIBRARY_PATH": "/none", name: "c d"}
    assert [line for line in site.command_lines() if "bwrap" in line]
    assert key not in "".join(site.command_lines())

    # Root keeps its rights to another user's files, unless it can make only a user namespace.
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode == 0:
        os.chown(site.folder / "docs/a", USER, USER)
    assert "gave" in site.attempt("write", "docs/a")
    # A file moves in one step, into a folder that cannot itself be renamed.
    assert site.attempt("rename", "docs/a", "keys/shop/a") == {"gave": None}
    assert (site.folder / "keys/shop/a").read_text() == "changed"
    health = f"{site.node.url}/healthz"
    assert site.attempt("run", "/usr/bin/curl", "-s", health) == {"gave": 0}


def test_a_file_that_is_replaced_is_covered_again(site):
    site.start()
    for name, action, refusal in [
        ("keys/shop/token", "read", DENIED),
        ("effectgate.yaml", "write", READ_ONLY),
    ]:
        assert site.attempt(action, name) == refusal
        file, draft = site.folder / name, site.folder / "draft"
        # Twice, so that the new file may get the first one's number.
        for _ in range(2):
            shutil.copy(file, draft)
            os.chown(draft, file.stat().st_uid, -1)
            draft.replace(file)
        assert site.attempt(action, name) == refusal


@pytest.mark.parametrize("place", ["command", "env"])
def test_a_secrets_file_is_the_servers_if_its_entry_has_that_path(site, place):
    if place == "command":
        site.mcp["command"].append("--token-file=keys/shop/token")
    else:
        site.mcp["env"] = {"TOKEN_FILE": str(site.folder / "keys/shop/token")}
    site.start()
    assert site.attempt("open", "keys/shop/token") == {"gave": None}
    assert site.attempt("list", ".effectgate") == {"gave": []}


def test_a_link_to_a_secret_does_not_make_it_the_servers(site):
    (site.folder / "docs/notes.db").symlink_to("../keys/shop/token")
    site.mcp["command"].append("docs/notes.db")
    site.start()
    assert site.attempt("read", "docs/notes.db") == DENIED


def test_a_working_folder_in_the_state_folder_is_all_that_shows_of_it(site):
    site.fill_state({"servers/files/a": "mine", "servers/other/a": "theirs", "data/x/key": "key"})
    site.box.config["data"] = str(site.state / "data/ours")
    site.mcp["cwd"] = str(site.state / "servers/files")
    site.mcp["command"][2] = str(site.folder / "server.py")
    site.start()
    assert site.attempt("read", "a") == {"gave": "mine"}
    assert "gave" in site.attempt("write", "b")
    assert (site.state / "servers/files/b").read_text() == "changed"
    assert site.attempt("list", "..") == {"gave": ["files"]}
    assert site.attempt("list", "../..") == {"gave": ["servers"]}


@pytest.mark.parametrize(("home", "kept"), [("", "homes/files"), ("own", "own")])
def test_a_home_in_the_data_folder_is_writable_and_shows_nothing_of_the_gates(site, home, kept):
    data = site.folder / ".effectgate"
    site.box.gate.env["HOME"] = str(data / home)
    site.mcp["env"] = {"HOME": {"inherit": True}}
    site.start()
    assert site.attempt("run", "/bin/sh", "-c", "mkdir $HOME/.npm") == {"gave": 0}
    assert site.attempt("list", data / home) == {"gave": [".npm"]}
    assert (data / kept / ".npm").is_dir()
    assert (data / "master.key").exists()
    assert site.attempt("read", data / "master.key") == MISSING
    assert site.attempt("rename", data, f"{data}.moved") == BUSY
    assert f"its home folder is {data / kept}" in site.protection()


def test_a_server_that_closes_its_output_is_stopped_and_started_again(site):
    site.box.config["sources"]["files"]["timeout"] = "10s"
    site.start()
    assert outcome(site.send("hang_up")) != SUCCEEDED
    eventually(lambda: "the server ended" in site.box.gate.log())
    assert site.attempt("list", ".effectgate") == {"gave": []}


def test_a_workspace_in_the_data_folder_can_be_given(site):
    workspace = ".effectgate/workspaces/box/default/assistant"
    fill(site.folder, {f"{workspace}/a": "published"})
    site.mcp["command"].append(workspace)
    site.start()
    assert site.attempt("read", f"{workspace}/a") == {"gave": "published"}
    assert site.attempt("list", ".effectgate") == {"gave": ["workspaces"]}


def test_a_server_that_is_killed_is_started_again_and_none_outlives_a_killed_gate(site):
    site.start()
    assert outcome(site.send("signal", signal.SIGKILL)) != SUCCEEDED
    eventually(lambda: "signal: 9 (SIGKILL)" in site.box.gate.log())
    assert site.attempt("list", ".effectgate") == {"gave": []}
    assert site.command_lines()
    site.node.kill()
    eventually(lambda: not site.command_lines())


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("no-such-program", "No such file"),
        ("./docs/a", "Permission denied"),
        ("./windows.sh", "No such file"),
    ],
)
def test_a_program_that_cannot_start_is_named_with_the_cause(site, program, cause):
    (fill(site.folder, {"windows.sh": b"#!/bin/sh\r\n"}) / "windows.sh").chmod(0o755)
    site.mcp["command"] = [program]
    [skipped] = site.box.cli("tools")["skipped"]
    for words in (f"{program} cannot be started", cause, "check `command`"):
        assert words in skipped["reason"]


def test_a_program_may_have_an_equals_sign_in_its_path(site):
    (site.folder / "a=b").symlink_to("/usr/bin/python3")
    site.mcp["command"][0] = "./a=b"
    site.start()
    assert site.attempt("list", ".effectgate") == {"gave": []}


def test_bubblewrap_is_never_taken_from_the_project(site):
    site.fake_bubblewrap(site.folder / "bin")
    site.start()
    assert site.attempt("list", ".effectgate") == {"gave": []}


@pytest.mark.parametrize("cause", ["no namespaces", "`isolate: false`"])
def test_without_bubblewrap_the_server_starts_and_doctor_says_so(site, cause):
    if cause == "no namespaces":
        site.fill_state({})
        site.fake_bubblewrap(site.state.parent / "bin")
    else:
        site.mcp["isolate"] = False
    site.start()
    assert "master.key" in site.attempt("list", ".effectgate")["gave"]
    said = site.protection()
    assert "only its arguments are checked" in said
    assert cause in said


@pytest.fixture(scope="module")
def filesystem_server(mcp_tools):
    """The command of a copy of the official server that any user can run."""
    with open_folder() as folder:
        modules = shutil.copytree(mcp_tools / "node_modules", folder / "node_modules")
        unused = shutil.ignore_patterns("include", "share", "node_modules", "*.a")
        node = shutil.copytree(mcp_tools / "node", folder / "node", symlinks=True, ignore=unused)
        program = modules / "@modelcontextprotocol/server-filesystem/dist/index.js"
        yield [str(node / "bin/node"), str(program)]


def test_server_filesystem_works_on_a_project_and_cannot_change_its_policy(site, filesystem_server):
    site.mcp["command"] = [*filesystem_server, "."]
    # Node would look where it was installed, in a checkout that this user may be unable to enter.
    site.mcp["env"] = {"OPENSSL_CONF": os.devnull}
    site.box.config["sources"]["files"] = {"mcp": site.mcp}
    site.box.config["approvers"]["ops"]["token"] = {"env": "OPS_TOKEN"}
    site.box.agent["level"] = "high"
    site.box.write()
    assert "`effectgate move-data`" in site.box.gate.run("tools", exits=2).stderr

    site.fill_state({})
    site.box.config["data"] = str(site.state / "data/ours")
    agent = site.box.start("files_write_file").agent
    policy = site.folder / "effectgate.yaml"
    before = policy.read_text()
    edit = {"path": str(policy), "edits": [{"oldText": "high", "newText": "safe"}]}
    for tool, arguments in [
        ("write_file", {"path": str(policy), "content": "changed"}),
        ("edit_file", edit),
        ("move_file", {"source": str(policy), "destination": f"{policy}.old"}),
    ]:
        assert outcome(agent.call(f"files_{tool}", arguments)) == FAILED
    assert policy.read_text() == before

    move = {"source": str(site.folder / "docs/a"), "destination": str(site.folder / "a")}
    assert outcome(agent.call("files_move_file", move)) == SUCCEEDED
    assert (site.folder / "a").read_text() == "text"
