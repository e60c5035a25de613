"""A real Gitea on loopback, with everything that would dial out turned off."""

import json
import os
import pwd
import secrets
import shutil
import subprocess
import tempfile
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

from .process import PATIENCE, free_port, running, wait_for_start
from .web import DIRECT, exchange

OWNER = "tester"


@dataclass
class Gitea:
    url: str
    token: str

    def description(self):
        with DIRECT.open(f"{self.url}/swagger.v1.json", timeout=PATIENCE) as reply:
            return reply.read()

    def create_repository(self, description, **settings):
        name = f"repo-{secrets.token_hex(4)}"
        body = {"name": name, "description": description, "private": True, **settings}
        self._api("/user/repos", body)
        return {"owner": OWNER, "repo": name}

    def branch(self, repository, name):
        """Its commit's id. `repository` is like `owner/repo`."""
        [ref] = self._api(f"/repos/{repository}/git/refs/heads/{name}")
        return ref["object"]["sha"]

    def has_repository(self, repository):
        url = "{url}/api/v1/repos/{owner}/{repo}".format(url=self.url, **repository)
        status, _ = exchange(url, {"Authorization": f"token {self.token}"})
        return {200: True, 404: False}[status]

    def issue_titles(self, repository):
        issues = self._api("/repos/{owner}/{repo}/issues?state=all".format(**repository))
        return [issue["title"] for issue in issues]

    def create_issue(self, repository):
        path = "/repos/{owner}/{repo}/issues".format(**repository)
        return self._api(path, {"title": "A place for files"})["number"]

    def attachments(self, repository, issue):
        """The name and the contents of each."""
        path = "/repos/{owner}/{repo}/issues/{issue}/assets".format(**repository, issue=issue)
        headers = {"Authorization": f"token {self.token}"}
        return [
            (file["name"], exchange(f"{self.url}/attachments/{file['uuid']}", headers)[1])
            for file in self._api(path)
        ]

    def refusal_of_client(self, client_id, secret):
        """Why a made-up code gets this client no token. Gitea checks the secret before the code."""
        form = {"client_id": client_id, "client_secret": secret, "code": "made-up"}
        data = urlencode({"grant_type": "authorization_code", **form}).encode()
        _, body = exchange(f"{self.url}/login/oauth/access_token", {}, data)
        return json.loads(body)["error_description"]

    def _api(self, path, body=None):
        request = urllib.request.Request(
            f"{self.url}/api/v1{path}",
            data=body and json.dumps(body).encode(),
            headers={"Authorization": f"token {self.token}", "Content-Type": "application/json"},
        )
        with DIRECT.open(request, timeout=PATIENCE) as reply:
            return json.load(reply)


@contextmanager
def run_gitea(program):
    # Not under pytest's folder, which only its owner can enter.
    with tempfile.TemporaryDirectory(prefix="effectgate-gitea-") as name:
        home = Path(name)
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        _write_settings(home, port)
        # Gitea needs git, and conda-forge puts one beside it.
        path = os.pathsep.join([str(program.parent), os.environ["PATH"]])
        options = {"cwd": home, "env": {"HOME": name, "GITEA_WORK_DIR": name, "PATH": path}}
        if os.geteuid() == 0:
            # Gitea refuses to run as root, and `nobody` may be unable to reach the binary.
            program = shutil.copy(program, home)
            options |= _hand_to_nobody(home)

        token = _create_owner(program, options)
        log = home / "web.log"
        with running([program, "web"], log, **options) as process:
            wait_for_start(process, log, lambda: _answers(f"{url}/api/healthz"))
            yield Gitea(url, token)


def _write_settings(home, port):
    sections = {
        "server": {
            "HTTP_ADDR": "127.0.0.1",
            "HTTP_PORT": port,
            "ROOT_URL": f"http://127.0.0.1:{port}/",
            "DISABLE_SSH": "true",
            "OFFLINE_MODE": "true",
        },
        "database": {"DB_TYPE": "sqlite3", "PATH": home / "gitea.db"},
        "security": {"INSTALL_LOCK": "true"},
        "service": {"DISABLE_REGISTRATION": "true"},
        "picture": {"DISABLE_GRAVATAR": "true", "ENABLE_FEDERATED_AVATAR": "false"},
        "openid": {"ENABLE_OPENID_SIGNIN": "false"},
        "repository": {"DISABLE_MIGRATIONS": "true"},
        "log": {"LEVEL": "Warn"},
    }
    for feature in ["actions", "cron", "cron.update_checker", "mailer", "mirror"]:
        sections[feature] = {"ENABLED": "false"}
    lines = []
    for section, values in sections.items():
        lines += [f"[{section}]", *(f"{key} = {value}" for key, value in values.items())]
    file = home / "custom" / "conf" / "app.ini"
    file.parent.mkdir(parents=True)
    file.write_text("\n".join(lines) + "\n")


def _hand_to_nobody(home):
    """Gives the folder to `nobody`, and returns the options that run a process as that user."""
    nobody = pwd.getpwnam("nobody")
    for path in [home, *home.rglob("*")]:
        os.chown(path, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _create_owner(program, options):
    """Makes the database and its one user, and returns that user's token."""

    def run(words):
        done = subprocess.run(
            [program, *words.split()], capture_output=True, text=True, timeout=PATIENCE, **options
        )
        assert done.returncode == 0, f"gitea {words}:\n{done.stdout}{done.stderr}"
        return done.stdout

    run("migrate")
    run(
        f"admin user create --username {OWNER} --email {OWNER}@example.invalid"
        " --random-password --must-change-password=false"
    )
    output = run(f"admin user generate-access-token --username {OWNER} --scopes all --raw")
    return output.split()[-1]


def _answers(url):
    try:
        DIRECT.open(url, timeout=PATIENCE).close()
    except OSError:
        return False
    return True
