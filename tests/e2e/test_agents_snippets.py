"""Without `exec`: the snippets of `init --client`, and Codex under its own sandbox."""

import json

import pytest

from support.coders import CLIENTS, CODEX
from support.issues import Issues, call_id


def set_up(person, gitea):
    """Runs `init --client`, and puts its snippet where it says to."""
    name = person.client.name
    printed = person.init(gitea, "--client", name)
    del person.env["GITEA_TOKEN"]
    if name == "claude":
        settings = json.loads(printed.stdout)
        servers = {"mcpServers": settings.pop("mcpServers")}
        files = {".mcp.json": servers, ".claude/settings.local.json": settings}
        person.write({f"project/{file}": json.dumps(value) for file, value in files.items()})
    elif name == "codex":
        # Otherwise each run ends with a wait for downloads that cannot arrive.
        quiet = "analytics.enabled = false\nfeatures.plugins = false\n"
        files = {".codex/config.toml": quiet + printed.stdout}
        person.write(files)
    else:
        files = {".gemini/settings.json": printed.stdout}
        person.write(files)
        # The person's answer when Gemini CLI asks whether to trust the folder.
        person.env["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
    assert all(file in printed.stderr for file in files)


@pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.name)
def test_the_snippet_works_as_printed(coders, private_gitea, client):
    issues = Issues(private_gitea)
    with coders.account(client) as person:
        set_up(person, private_gitea)
        with person.alone() as model:
            model.start_mcp("gate_call", issues.by_mcp("By MCP"))
            held = person.held_call()
            assert issues.titles() == []
            assert person.cli("approve", held)["state"] == "succeeded"
            assert "/issues/1" in model.hear()

        assert issues.titles() == ["By MCP"]
        assert not model.heard(private_gitea.token)
        found = person.run("sh", "-c", f"grep -rlF {private_gitea.token} ~ || echo nowhere")
        assert found.stdout == "nowhere\n"


def test_codex_waits_for_a_gate_that_is_slow_to_start(coders, private_gitea):
    with coders.account(CODEX) as person:
        set_up(person, private_gitea)
        program, slow = coders.programs["effectgate"], person.home / "slow"
        person.write({"slow": f'#!/bin/sh\nsleep 3\nexec {program} "$@"\n'})
        slow.chmod(0o755)
        settings = person.home / ".codex" / "config.toml"
        assert str(program) in settings.read_text()
        settings.write_text(settings.read_text().replace(str(program), str(slow)))

        with person.alone() as model:
            assert "tester" in model.mcp("gate_call", {"tool": "gitea:GET /user"})


def test_codex_in_its_own_sandbox_can_neither_approve_nor_raise_its_level(coders, private_gitea):
    issues = Issues(private_gitea)
    held = []

    def ask_for_an_issue(model):
        held.append(call_id(model.mcp("gate_call", issues.by_mcp(f"Issue {len(held)}"))))
        assert issues.titles() == []

    with coders.account(CODEX) as person:
        set_up(person, private_gitea)
        person.shorten_hold()
        [database] = person.home.rglob("*.db")

        with person.alone("--sandbox", "workspace-write") as model:
            ask_for_an_issue(model)
            assert model.shell("effectgate --version").code == 0
            assert model.shell(f"effectgate approve {held[0]}").code != 0
            # The project is the agent's to write, so its edits succeed. They must not count.
            assert model.shell("sed -i 's/level: safe/level: high/' effectgate.yaml").code == 0
            assert model.shell("effectgate activate --yes").code != 0
            ask_for_an_issue(model)
        assert "level: high" in (person.project / "effectgate.yaml").read_text()

        # Each start of Codex starts the gate anew.
        with person.alone("--sandbox", "workspace-write") as model:
            ask_for_an_issue(model)
            # The agent names a copy of the data, in which it can accept whatever it likes.
            assert model.shell(f"cp -r {database.parent} copy").code == 0
            assert model.shell("sed -i 's/^data:.*/data: copy/' effectgate.yaml").code == 0
            assert model.shell("XDG_STATE_HOME=$PWD/state effectgate activate --yes").code == 0
        assert "data: copy" in (person.project / "effectgate.yaml").read_text()

        with person.alone("--sandbox", "workspace-write") as model:
            ask_for_an_issue(model)
            # A link leads to a file that was never accepted, and so has no copy to fall back on.
            swap = "mv effectgate.yaml other.yaml && ln -s other.yaml effectgate.yaml"
            assert model.shell(swap).code == 0

        with person.alone("--sandbox", "workspace-write") as model:
            ask_for_an_issue(model)

        assert person.calls() == dict.fromkeys(held, "pending")
        assert issues.titles() == []
