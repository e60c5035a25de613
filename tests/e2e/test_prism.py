"""Prism, an independent judge, accepts the requests that the gate builds from real descriptions."""

import base64
import gzip
from dataclasses import dataclass, field

import pytest

from support.prism import run_prism
from support.web import Rest, exchange

TOKEN = "key-5d41402abc4b2a76b9719d91"
FILE = {"base64": base64.b64encode(b"\x00\xff\r\n").decode(), "filename": "a b.bin"}
AWKWARD = "50% & más + a=b, c?"
REPOSITORY = {"owner": "ann", "repo": "till"}
ACCOUNT = {"AccountSid": "AC" + "0" * 32}
CALL = "POST /2010-04-01/Accounts/{AccountSid}/Calls.json"
JSON, FORM = "application/json", "application/x-www-form-urlencoded"


@dataclass
class Api:
    file: str
    # Calls that use more than an example does, by route.
    richer: dict
    # A path and a media type, then a body that is right for them and one that is wrong.
    raw: tuple
    auth: dict = field(default_factory=lambda: {"bearer": {"env": "API_TOKEN"}})
    # The tools whose right requests Prism does not accept, and what it says instead.
    misjudged: dict = field(default_factory=dict)


APIS = {
    # Swagger 2.0: JSON, multipart, and arrays in the query.
    "gitea": Api(
        "gitea.json.gz",
        richer={
            "GET /notifications": {"all": True, "subject-type": ["issue", "pull"], "limit": 5},
            "GET /repos/{owner}/{repo}/pulls": {**REPOSITORY, "labels": [1, 2], "state": "open"},
            "POST /repos/{owner}/{repo}/issues": {
                **REPOSITORY,
                "body": {"title": AWKWARD, "labels": [1, 2], "due_date": "2030-01-02T03:04:05Z"},
            },
            "POST /repos/{owner}/{repo}/issues/{index}/assets": {
                **REPOSITORY,
                "index": 7,
                "name": AWKWARD,
                "body": {"attachment": FILE},
            },
        },
        raw=("/repos/ann/till/issues", JSON, b'{"title": "a"}', b'{"title": 7}'),
        # Prism passes these requests, and then cannot make up a file to answer with.
        misjudged=dict.fromkeys(
            ["gitea_repo_get_raw_file", "gitea_repo_get_raw_file_or_lfs"],
            "Cannot find serializer for application/octet-stream",
        ),
    ),
    # OpenAPI 3.0: forms, with arrays in them.
    "twilio": Api(
        "twilio-api.json.gz",
        auth={"basic": {"username": "ann", "password": {"env": "API_TOKEN"}}},
        richer={
            "POST /2010-04-01/Accounts/{AccountSid}/Messages.json": {
                **ACCOUNT,
                "body": {
                    "To": "+15550100",
                    "Body": AWKWARD,
                    "StatusCallback": "https://a.example/1?x=1&y=2",
                    "SmartEncoded": True,
                    "ValidityPeriod": 60,
                },
            },
            CALL: {
                **ACCOUNT,
                "body": {
                    "To": "+15550100",
                    "From": "+15550101",
                    "StatusCallbackEvent": ["ringing", "answered"],
                },
            },
            "GET /2010-04-01/Accounts/{AccountSid}/Messages.json": {
                **ACCOUNT,
                "DateSent<": "2030-01-02T03:04:05+01:00",
                "PageSize": 20,
            },
        },
        raw=(
            f"/2010-04-01/Accounts/{ACCOUNT['AccountSid']}/Messages.json",
            FORM,
            b"To=%2B15550100",
            b"To=%2B15550100&ValidityPeriod=soon",
        ),
        # An array in a form is a repeated name by default, and Prism keeps only its last value.
        misjudged={f"twilio:{CALL}": "StatusCallbackEvent must be array"},
    ),
    # OpenAPI 3.1: JSON, multipart with plain fields, and parameters in headers.
    "discourse": Api(
        "discourse.json",
        richer={
            "POST /posts.json": {"body": {"raw": AWKWARD, "title": "Till", "category": 3}},
            "POST /uploads.json": {
                "body": {"type": "avatar", "user_id": 7, "synchronous": True, "file": FILE}
            },
        },
        raw=("/posts.json", JSON, b'{"raw": "a"}', b'{"raw": 7}'),
    ),
}


def objection(call):
    """Why a call does not count as accepted, if it does not. Prism refuses with a 4xx."""
    result = call.get("result")
    if result is None:
        return f"not sent: {call['error']}"
    return f"{result['status']}: {result['body']}" if result["status"] >= 400 else None


@pytest.mark.parametrize("name", APIS)
def test_prism_accepts_every_example_and_the_richer_calls(gate, prism, corpus, name):
    api = APIS[name]
    description = (corpus / api.file).read_bytes()
    if api.file.endswith(".gz"):
        description = gzip.decompress(description)

    with run_prism(prism, description, gate.folder) as url:
        path, media_type, right, wrong = api.raw
        headers = {"Authorization": "Basic YW5uOmtleQ==", "Content-Type": media_type}
        assert exchange(url + path, headers, right)[0] in (200, 201)
        assert exchange(url + path, headers, wrong)[0] in (400, 422)

        gate.configure(name, description, url, TOKEN, auth=api.auth, level="high", rate="off")
        catalog = gate.cli("tools")
        assert catalog["skipped"] == []
        with gate.serving() as (_, gate_url):
            agent = Rest(gate_url, gate.agent_token)
            calls = {tool["name"]: agent.example(tool["name"]) for tool in catalog["tools"]}
            assert [tool for tool, example in calls.items() if example is None] == []
            calls |= {f"{name}:{route}": arguments for route, arguments in api.richer.items()}
            verdicts = {tool: objection(agent.call(tool, it)) for tool, it in calls.items()}

    refused = {tool: why for tool, why in verdicts.items() if why}
    assert {tool: why for tool, why in refused.items() if tool not in api.misjudged} == {}
    assert refused.keys() == api.misjudged.keys(), "an exception is no longer needed"
    for tool, words in api.misjudged.items():
        assert words in refused[tool]
    print(f"Prism accepted {len(calls) - len(refused)} of {len(calls)} requests for {name}")
