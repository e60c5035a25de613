"""The real `gh` under `exec`, with what `init` writes for GitHub, in a network with only loopback.

The server at api.github.com is GraphQL Yoga, with GitHub's published schema.
"""

import json
import re
from typing import NamedTuple

import pytest

from support.certificates import Authority
from support.graphql import github_schema, run_yoga
from support.network import PUBLIC_ADDRESS
from support.project import Project, Shell, run_host, run_project
from support.upstream import Upstream

DESCRIPTION = {
    "openapi": "3.0.3",
    "info": {"title": "GitHub v3 REST API", "version": "1"},
    "servers": [{"url": "https://api.github.com"}],
    "paths": {
        "/repos/{owner}/{repo}/pulls": {
            "get": {
                "operationId": "pulls/list",
                "parameters": [
                    {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
                    for name in ("owner", "repo")
                ],
                "responses": {"200": {"description": "The pull requests"}},
            }
        }
    },
}


class Session(NamedTuple):
    project: Project
    shell: Shell
    github: Upstream

    def gh(self, words):
        """The exit code, and all that it prints."""
        *lines, code = self.shell.ask(f"gh {words} </dev/null 2>&1; printf '\\n%d' $?").split("\n")
        return int(code), "\n".join(lines).strip()


@pytest.fixture(scope="module")
def yoga(network, graphql_tools, tmp_path_factory):
    schema = github_schema(graphql_tools, "schema.json").read_text()
    with run_yoga(graphql_tools, tmp_path_factory.mktemp("yoga"), schema, lenient=True) as yoga:
        yield yoga


@pytest.fixture(scope="module")
def session(network, open_binary, gh, yoga):
    network.name("api.github.com", "github.com")
    with run_project(open_binary) as project:
        authority = Authority(project.root, "public")
        project.env["SSL_CERT_FILE"] = authority.file
        project.env["PATH"] = f"{gh.parent}:{project.env['PATH']}"
        project.write({"api.json": json.dumps(DESCRIPTION)})
        config = project.folder / "effectgate.yaml"
        config.unlink()
        project.outside("git init --quiet --initial-branch oil")
        project.outside("git remote add origin https://github.com/team/app")
        project.env["GITHUB_TOKEN"] = project.credential
        project.cli("init", "api.json", "--name", "github")
        del project.env["GITHUB_TOKEN"]
        agent = "  assistant:\n"
        config.write_text(config.read_text().replace(agent, f"{agent}    hold: 1ms\n"))
        project.cli("activate", "--yes")

        with (
            run_host((PUBLIC_ADDRESS, 443), authority.issue("api.github.com")) as github,
            project.shell() as shell,
        ):
            github.answer = yoga.answer
            shell.ask("export GH_REPO=team/app")
            yield Session(project, shell, github)
        seen = {(request.route, request.headers["Authorization"]) for request in github.received}
        assert seen == {("POST /graphql", f"Bearer {project.credential}")}


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("issue list", "The door squeaks"),
        ("issue list --label bug --search door --json title", "[]"),
        ("issue view 7", "The door squeaks"),
        ("issue status", "The door squeaks"),
        ("pr list --json title,author,statusCheckRollup", "[]"),
        ("pr view 8", "Oil the door"),
        ("pr status", "team/app"),
        ("repo view --json name", '{"name":"app"}'),
    ],
)
def test_a_command_that_reads_needs_nobody(session, yoga, words, shown):
    code, said = session.gh(words)
    assert code == 0, said
    assert shown in said
    assert yoga.executed() == []


@pytest.mark.parametrize(
    ("words", "field", "result"),
    [
        ("issue create", "createIssue", "issues/7"),
        ("pr create --head oil --base main", "createPullRequest", "pull/8"),
    ],
)
def test_a_command_that_writes_is_held_and_then_sent_once(session, yoga, words, field, result):
    words += " --title Squeak --body Loud"
    code, said = session.gh(words)
    link = re.search(r"http://127\.0\.0\.1:\d+/calls/(call_\w+)", said)
    assert (code, bool(link)) == (1, True), said
    assert link[0] in session.gh(words)[1]
    assert yoga.executed() == []

    assert session.project.cli("approve", link[1])["state"] == "succeeded"
    code, said = session.gh(words)
    assert (code, said.splitlines()[-1]) == (0, f"https://github.com/team/app/{result}")
    [(executed, arguments)] = yoga.executed()
    given = arguments["input"]
    assert (executed, given["repositoryId"], given["title"]) == (field, "R_1", "Squeak")


def test_a_clone_token_is_hidden_under_an_alias(session, yoga):
    query = '{ r: repository(owner: "team", name: "app") { name t: tempCloneToken } }'
    assert "CLONETOKEN" in yoga.ask(query).data["r"]["t"]
    _, said = session.gh(f"api graphql -f query='{query}'")
    assert json.loads(said) == {"data": {"r": {"name": "app", "t": "[redacted]"}}}


def test_a_mutation_that_github_times_out_is_unknown(session, monkeypatch):
    words = """api graphql -f query='mutation { addStar(input: {starrableId: 1}) {__typename} }'"""
    held = re.search(r"call_\w{32}", session.gh(words)[1])[0]
    timed_out = {"errors": [{"message": "Something went wrong while executing your query."}]}
    monkeypatch.setattr(session.github, "answer", lambda request: (200, timed_out))
    assert session.project.cli("approve", held, exits=4)["state"] == "unknown"
    code, said = session.gh(words)
    assert (code, "outcome_unknown" in said) == (1, True), said
    assert sum(request.mentions("addStar(") for request in session.github.received) == 1
