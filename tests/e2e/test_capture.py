"""A secret that a real Gitea shows only once goes to the vault, and the agent gets a reference."""

import json
import re

from support.recorder import Recorder
from support.web import Rest

CREATE = "gitea:POST /user/applications/oauth2"
APPLICATION = {"name": "Till", "confidential_client": True, "redirect_uris": ["http://127.0.0.1/"]}
CAPTURE = {"userCreateOAuth2Application": {"response": {"capture": ["$.client_secret"]}}}
MARKED = {"argument": "X-Desk", "from": ["gitea_user_create_*"]}


def test_a_client_secret_is_captured_and_can_be_used_unseen(gate, gitea, upstream):
    api, settings = f"{gitea.url}/api/v1", {"tools": CAPTURE}
    gate.configure("gitea", gitea.description(), api, gitea.token, None, settings, level="high")
    tools = {"createRefund": {"secret_arguments": [MARKED]}}
    gate.add_source("shop", Recorder.description, upstream.url, tools=tools)
    # It sends the secret back, so the gate has something to remove.
    upstream.answer = lambda request: (201, dict(request.headers))

    with gate.serving() as (_, url):
        agent = Rest(url, gate.agent_token)
        created = agent.call(CREATE, {"body": APPLICATION})
        assert (created["state"], created["result"]["status"]) == ("succeeded", 201)
        application = created["result"]["body"]
        reference = application["client_secret"]
        assert re.fullmatch(r"secretref_\w{32}", reference)

        repeat = agent.call(CREATE, {"body": APPLICATION})
        assert (repeat["id"], repeat["result"]["body"]) == (created["id"], application)

        unmarked = agent.call("shop_create_refund", {"order": "1", "body": {"note": reference}})
        assert unmarked["error"]["code"] == "invalid_arguments"
        used = agent.call("shop_create_refund", {"order": "1", "X-Desk": reference, "body": {}})
        assert used["state"] == "succeeded"
    # With the write-ahead log, as the killed gate left it.
    stored = gate.stored()

    [request] = upstream.received
    secret = request.headers["X-Desk"]
    assert gitea.refusal_of_client(application["client_id"], secret) == "client is not authorized"
    assert gitea.refusal_of_client(application["client_id"], reference) == "invalid client secret"

    gate.add_source(
        "till", Recorder.description, upstream.url, auth={"bearer": {"vault": reference}}
    )
    gate.cli("activate")
    gate.cli("call", "till_create_refund", "--args", json.dumps({"order": "2", "body": {}}))
    assert upstream.received[-1].headers["Authorization"] == f"Bearer {secret}"

    # What the operator is shown goes into the log.
    [entry] = gate.cli("secret", "list")["secrets"]
    assert (entry["name"], entry["call"]) == (reference, created["id"])
    for call in [created, used]:
        gate.cli("show", call["id"])
    assert secret not in json.dumps([created, repeat, unmarked, used])
    assert secret not in gate.log()
    assert created["id"].encode() in stored
    assert secret.encode() not in stored + gate.stored()
