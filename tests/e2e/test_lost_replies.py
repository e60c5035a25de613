"""A real Gitea does the writes, their replies are lost, and `init`'s configuration finds out."""

import json
import time

import pytest

from support.process import PATIENCE
from support.relay import run_relay

CREATE = "gitea:POST /repos/{owner}/{repo}/issues"
DELETE = "gitea:DELETE /repos/{owner}/{repo}"
# The exit code gives the call's state, and a lookup may change that at any moment.
NOT_FAILED = (0, 3, 4)


@pytest.fixture
def relay(gate, gitea):
    with run_relay(gitea.url) as relay:
        gate.init("gitea", gitea.description(), f"{relay.url}/api/v1", gitea.token)
        with gate.serving():
            yield relay


def settle(gate, tool, arguments):
    """Makes and approves a call, and gives it once it has succeeded."""
    held = gate.cli("call", tool, "--args", json.dumps(arguments), exits=3)
    gate.cli("approve", held["id"], exits=NOT_FAILED)
    deadline = time.monotonic() + PATIENCE
    while (shown := gate.cli("show", held["id"], exits=NOT_FAILED))["state"] != "succeeded":
        assert time.monotonic() < deadline, shown
        time.sleep(0.1)
    return shown


def test_a_created_issue_is_found_and_was_sent_once(gate, gitea, relay):
    repository = gitea.create_repository(description="Issues")
    arguments = {**repository, "body": {"title": "Lost", "body": "Text"}}
    call = settle(gate, CREATE, arguments)
    assert gate.cli("call", CREATE, "--args", json.dumps(arguments))["id"] == call["id"]

    assert call["resolution"]["evidence"] == "lookup"
    assert call["result"]["body"]["body"] == f"Text\n\n<!-- {call['id']} -->"
    assert relay.writes == ["POST /api/v1/repos/{owner}/{repo}/issues".format(**repository)]
    assert gitea.issue_titles(repository) == ["Lost"]


def test_an_issue_with_no_text_is_found_on_a_later_page(gate, gitea, relay):
    repository = gitea.create_repository(description="Pages")
    # Newer issues push it back, and short pages spare the test fifty of those.
    relay.after_write = lambda: [gitea.create_issue(repository) for _ in range(4)]
    relay.rewrite = lambda path: path.replace("limit=50", "limit=2")
    call = settle(gate, CREATE, {**repository, "body": {"title": "Lost"}})

    assert call["result"]["body"]["number"] == 1
    assert "page=3" in relay.reads[-1]
    assert len(relay.writes) == gitea.issue_titles(repository).count("Lost") == 1


def test_a_deleted_repository_is_seen_to_be_gone_and_was_sent_once(gate, gitea, relay):
    repository = gitea.create_repository(description="Doomed")
    assert gitea.has_repository(repository)
    call = settle(gate, DELETE, repository)

    assert call["resolution"]["evidence"] == "state_observed"
    assert relay.writes == ["DELETE /api/v1/repos/{owner}/{repo}".format(**repository)]
    assert not gitea.has_repository(repository)


def test_a_branch_that_never_existed_is_not_seen_to_be_deleted(gate, gitea, relay):
    repository = gitea.create_repository(description="Branches")
    tool = "gitea:DELETE /repos/{owner}/{repo}/branches/{branch}"
    arguments = json.dumps({**repository, "branch": "never-made"})
    held = gate.cli("call", tool, "--args", arguments, exits=3)
    gate.cli("approve", held["id"], exits=NOT_FAILED)
    # A younger call is looked up after it.
    settle(gate, CREATE, {**repository, "body": {"title": "Later"}})

    assert gate.cli("show", held["id"], exits=NOT_FAILED)["state"] == "unknown"
    assert len(relay.writes) == 2
