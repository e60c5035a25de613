"""The official MCP client uses a real Gitea through the gate, from Gitea's own description."""

import base64

import pytest

from support.agent import over_http, over_stdio

READ = "gitea:GET /repos/{owner}/{repo}"
WRITE = "gitea:POST /repos/{owner}/{repo}/issues"
UPLOAD = "gitea:POST /repos/{owner}/{repo}/issues/{index}/assets"
TITLE = "The café's till is 2 € short"


@pytest.mark.anyio
@pytest.mark.parametrize("connect", [over_stdio, over_http], ids=["stdio", "http"])
@pytest.mark.parametrize(
    ("mode", "version"),
    [("auto", "2026-07-28"), ("legacy", "2025-11-25")],
    ids=["modern", "legacy"],
)
async def test_a_held_write_survives_sigkill_and_is_sent_once(gate, gitea, connect, mode, version):
    gate.configure("gitea", gitea.description(), f"{gitea.url}/api/v1", gitea.token)
    # Gitea will send the token back in this text, so the gate has something to remove.
    repository = gitea.create_repository(description=f"Deploy with {gitea.token}")
    write = {"tool": WRITE, "arguments": {**repository, "body": {"title": TITLE}}}

    async with connect(gate, mode) as before:
        assert before.client.protocol_version == version
        assert {"gate_call", "gate_wait", "gate_cancel"} <= await before.tool_names()

        # The repository is private: only the gate's credential can read it.
        read = await before.use("gate_call", {"tool": READ, "arguments": repository})
        assert (read.is_error, read.result["status"]) == (False, 200)
        assert read.result["body"]["name"] == repository["repo"]
        assert read.result["body"]["description"].startswith("Deploy with ")

        held = await before.use("gate_call", write)
        call_id = held.call["id"]
        assert held.is_error
        assert (held.call["state"], held.call["delivery"]) == ("pending", "not_sent")
        assert call_id in held.text
        before.kill_gate()

    async with connect(gate, mode) as after:
        joined = await after.use("gate_call", write)
        assert (joined.call["id"], joined.call["state"]) == (call_id, "pending")
        assert [call["id"] for call in gate.cli("calls")["calls"]] == [call_id]
        assert gitea.issue_titles(repository) == []

        # The approval alone sends it; the agent asks for nothing in between.
        assert gate.cli("approve", call_id)["state"] == "succeeded"
        assert gitea.issue_titles(repository) == [TITLE]

        outcome = await after.use("gate_wait", {"call_id": call_id})
        assert (outcome.is_error, outcome.result["status"]) == (False, 201)
        assert outcome.result["body"]["title"] == TITLE

        repeat = await after.use("gate_call", write)
        assert not repeat.is_error
        assert (repeat.call["id"], repeat.call["replayed"]) == (call_id, True)

    assert gitea.issue_titles(repository) == [TITLE]
    assert gitea.token not in before.heard + after.heard
    assert gitea.token not in gate.log()
    stored = gate.stored()
    assert call_id.encode() in stored
    assert gitea.token.encode() not in stored


@pytest.mark.anyio
async def test_a_held_upload_arrives_byte_for_byte(gate, gitea):
    gate.configure("gitea", gitea.description(), f"{gitea.url}/api/v1", gitea.token)
    repository = gitea.create_repository(description="Files")
    issue = gitea.create_issue(repository)
    # Every byte, and what looks like the end of a part, at the end of the file too.
    contents = b"\x00\xff\r\n--\r\n\r\n" + bytes(range(256)) * 200 + b"\r\n"
    file = {"base64": base64.b64encode(contents).decode(), "filename": "café till.zip"}
    arguments = {**repository, "index": issue, "body": {"attachment": file}}

    async with over_stdio(gate, "auto") as agent:
        held = await agent.use("gate_call", {"tool": UPLOAD, "arguments": arguments})
    assert held.call["state"] == "pending"
    assert gitea.attachments(repository, issue) == []

    assert gate.cli("approve", held.call["id"])["result"]["status"] == 201
    assert gitea.attachments(repository, issue) == [("café till.zip", contents)]
