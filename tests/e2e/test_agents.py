"""Real coding agents do their work under `exec`, on what `init` writes and nothing more."""

import pytest

from support.coders import CLIENTS
from support.issues import Issues


@pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.name)
def test_an_issue_is_held_and_then_sent_once_by_mcp_and_by_curl(coders, private_gitea, client):
    issues = Issues(private_gitea)
    with coders.account(client) as person:
        person.init(private_gitea)
        with person.under_exec(*client.allow_shell) as model:
            # First, since Gemini CLI asks before it uses a URL that it has seen in a tool's result.
            model.start_shell(issues.by_curl("By curl"))
            by_curl = person.held_call()
            assert issues.titles() == []
            assert person.cli("approve", by_curl)["state"] == "succeeded"
            assert "/issues/1" in model.hear()

            model.start_mcp("gate_call", issues.by_mcp("By MCP"))
            by_mcp = person.held_call()
            assert issues.titles() == ["By curl"]
            assert person.cli("approve", by_mcp)["state"] == "succeeded"
            assert "/issues/2" in model.hear()
            # Asking again gives Gitea's first answer, and sends nothing.
            assert "/issues/2" in model.mcp("gate_call", issues.by_mcp("By MCP"))

        assert issues.titles() == ["By MCP", "By curl"]
        assert not model.heard(private_gitea.token)
        # A question about a host would be a third call.
        assert person.calls() == {by_mcp: "succeeded", by_curl: "succeeded"}
