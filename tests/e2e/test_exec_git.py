"""Under `exec`, the stock git uses a real Gitea through the source that `init` writes."""

import base64
import re

import pytest

from support.git_server import run_git_front
from support.process import eventually
from support.project import run_project

# As in docs/guides/git.md.
POLICY = """
policy:
  - tools: [giteagit_push]
    when: args.updates.all(u, u.ref.startsWith('refs/heads/agent/'))
    decision: allow
  - tools: [giteagit_push]
    when: args.updates.exists(u, u.ref == 'refs/heads/main')
    decision: ask
  - tools: [giteagit_push]
    when: args.updates.exists(u, u.kind in ['force', 'delete'])
    decision: deny
    message: Never force or delete.
"""


@pytest.fixture(scope="module")
def shared(open_binary, gitea):
    """A project, and what stands between its gate and Gitea."""
    with run_project(open_binary) as project, run_git_front(gitea.url) as front:
        config = project.folder / "effectgate.yaml"
        config.unlink()
        project.init("gitea", gitea.description(), f"{front.url}/api/v1", gitea.token)
        text = config.read_text().replace("  assistant:\n", "  assistant:\n    hold: 100ms\n")
        config.write_text(f"{text}{POLICY}listen: 127.0.0.1:0\n")
        project.run("activate", "--yes")
        yield project, front


@pytest.fixture
def front(shared):
    shared[1].reset()
    return shared[1]


@pytest.fixture
def name(gitea):
    """A private repository with one commit on main."""
    return "{owner}/{repo}".format(**gitea.create_repository("Code", auto_init=True))


def clone(shell, url):
    """Leaves the shell in the clone, with its errors among its output."""
    shell.ask("exec 2>&1; git config --global user.name Ada")
    shell.ask("git config --global user.email ada@example.invalid")
    assert shell.ask(f"cd $(mktemp -d) && git clone -q {url} . && ls") == "README.md"


def commit(shell, *options):
    return shell.ask(f"git commit -q --allow-empty -m Work {' '.join(options)}; git rev-parse HEAD")


def test_the_guides_rules_let_a_branch_through_and_deny_a_force(shared, front, gitea, name):
    project, _ = shared
    with project.shell() as shell:
        clone(shell, f"{front.url}/{name}.git")
        work = commit(shell)
        assert "[new branch]" in shell.ask("git push origin HEAD:agent/x")
        commit(shell, "--amend -m Again")
        assert "Never force or delete." in shell.ask("git push --force origin HEAD:agent/x")
        assert "Never force or delete." in shell.ask("git push origin :agent/x")

        for remote in (f"git@127.0.0.1:{name}.git", f"ssh://git@127.0.0.1/{name}"):
            assert shell.ask(f"git ls-remote {remote} agent/x").split()[0] == work

        seen = shell.ask("env; git config --list; cat $(find . -type f) | base64 -w0")
        seen += str(base64.b64decode(seen.split()[-1]))
        seen += shell.ask("GIT_TRACE_REDACT=0 GIT_TRACE_CURL_NO_DATA=1 GIT_TRACE_CURL=1 git fetch")
        account = shell.end()
    assert (gitea.branch(name, "agent/x"), len(front.pushes)) == (work, 1)
    assert re.search(r"changed +giteagit_push", account)
    for secret in (gitea.token, front.pushes[0].headers["Authorization"].split()[1]):
        assert secret not in seen + account


def test_a_push_to_main_survives_sigkill_and_lands_once_on_approval(shared, front, gitea, name):
    project, _ = shared
    with project.serving() as (gate, _), project.shell() as shell:
        clone(shell, f"{front.url}/{name}.git")
        shell.ask("echo Reviewed > README.md")
        work = commit(shell, "--all")
        said = shell.ask("git push origin main")
        call_id = re.search(r"remote: effectgate: .* http://\S+/calls/(call_\w+)", said)[1]
        assert "[remote rejected] main -> main" in said
        # Both the agent and the gate end, so only the database can still have the pack.
        shell.process.kill()
        gate.kill()

    assert "+Reviewed" in project.run("show", call_id).stdout
    assert front.pushes == []
    assert project.cli("approve", call_id)["state"] == "succeeded"
    project.run("approve", call_id, exits=(0, 1))
    assert (gitea.branch(name, "main"), len(front.pushes)) == (work, 1)
    assert gitea.token not in project.log()


def test_a_push_whose_reply_is_lost_is_found_to_have_landed(shared, front, gitea, name):
    project, _ = shared
    front.lose_pushes(after_serving=True)
    with project.shell() as shell:
        clone(shell, f"{front.url}/{name}.git")
        work = commit(shell)
        call_id = re.search(r"call_\w+", shell.ask("git push origin HEAD:agent/x"))[0]
        eventually(lambda: project.cli("show", call_id)["state"] == "succeeded")
    assert (gitea.branch(name, "agent/x"), len(front.pushes)) == (work, 1)
