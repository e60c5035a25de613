"""botocore, given what reached the service, computes the signature that the gate sent."""

import gzip
import hashlib
import json
import re
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import pytest
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from support.recorder import Recorder
from support.web import Rest

KEY_ID, KEY, REGION = "AKIDEXAMPLE", "made/up+key/5d41402abc4b2a76b9719d91", "eu-west-1"
SESSION = "made//up+session/7d793037a0760186574b0282=="
AWKWARD = "50% & más + a=b, (c)*!'~@$;:?#[1]"
AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(.+), ?SignedHeaders=(.+), ?Signature=([0-9a-f]{64})"
)


def configure(gate, description, url, service, session=None):
    auth = {"access_key_id": {"env": "KEY_ID"}, "secret_access_key": {"env": "API_TOKEN"}}
    auth |= {"region": REGION, "service": service}
    gate.env["KEY_ID"] = KEY_ID
    if session:
        gate.env["SESSION"] = session
        auth["session_token"] = {"env": "SESSION"}
    gate.configure("aws", description, url, KEY, {"aws": auth}, level="high")


def check_signature(request, service):
    scope, names, signature = AUTHORIZATION.fullmatch(request.headers["Authorization"]).groups()
    timestamp, names = request.headers["X-Amz-Date"], names.split(";")
    assert scope == f"{KEY_ID}/{timestamp[:8]}/{REGION}/{service}/aws4_request"
    sent = {name.lower() for name in request.headers}
    assert {"host", *(name for name in sent if name.startswith("x-amz-"))} <= set(names)

    target = urlsplit(request.target)
    # S3 signs the key, as botocore would spell it. Other services sign the path as it came.
    path = quote(unquote(target.path), safe="/~") if service == "s3" else target.path
    again = AWSRequest(
        request.method,
        f"http://{request.headers['Host']}{path}",
        headers={name: request.headers[name] for name in names},
        data=request.body,
        params=parse_qsl(target.query, keep_blank_values=True),
    )
    again.context["timestamp"] = timestamp
    signer = (S3SigV4Auth if service == "s3" else SigV4Auth)(
        Credentials(KEY_ID, KEY), service, REGION
    )
    canonical = signer.canonical_request(again)
    # botocore takes the body's hash from a header, if there is one.
    assert canonical.endswith(hashlib.sha256(request.body).hexdigest())
    expected = signer.signature(signer.string_to_sign(again, canonical), again)
    assert signature == expected, f"{request.target} was not signed as:\n{canonical}"


@pytest.mark.parametrize("key", [AWKWARD, "2026/a b//c.txt"], ids=["odd characters", "slashes"])
def test_s3_keys_are_signed(gate, corpus, upstream, key):
    configure(gate, gzip.decompress((corpus / "aws-s3.json.gz").read_bytes()), upstream.url, "s3")
    place = {"Bucket": "till", "Key": key}
    calls = {
        "PUT /{Bucket}/{Key}": {**place, "body": "Grüße", "x-amz-tagging": "a=b   c"},
        "GET /{Bucket}/{Key}": {**place, "versionId": AWKWARD, "partNumber": 2},
        "GET /{Bucket}/{Key}#tagging": {**place, "tagging": True},
    }
    with gate.serving() as (_, url):
        for route, arguments in calls.items():
            call = Rest(url, gate.agent_token).call(f"aws:{route}", arguments)
            assert call.get("state") == "succeeded", call

    assert len(upstream.received) == len(calls)
    for request in upstream.received:
        assert unquote(urlsplit(request.target).path) == f"/till/{key}"
        assert "X-Amz-Content-SHA256" in request.headers
        check_signature(request, "s3")


def test_dynamodb_is_signed_with_a_session_token(gate, corpus, upstream):
    description = gzip.decompress((corpus / "aws-dynamodb.json.gz").read_bytes())
    configure(gate, description, upstream.url, "dynamodb", SESSION)
    upstream.answer = lambda request: (200, {"echo": request.headers["X-Amz-Security-Token"]})
    body = {"TableName": "orders", "Key": {"id": {"S": AWKWARD}}}
    arguments = {"X-Amz-Target": "DynamoDB_20120810.GetItem", "body": body}
    call = gate.cli("call", "aws_get_item", "--args", json.dumps(arguments))

    [request] = upstream.received
    assert (request.route, request.json) == ("POST /", body)
    assert request.headers["X-Amz-Security-Token"] == SESSION
    check_signature(request, "dynamodb")
    assert call["result"]["body"] == {"echo": "[redacted]"}
    assert not request.mentions(KEY)


def test_another_services_path_is_encoded_twice(gate, upstream):
    configure(gate, Recorder.description, f"{upstream.url}/prod", "execute-api", SESSION)
    arguments = {"order": f"a/{AWKWARD}", "notify": AWKWARD, "X-Desk": "a   b", "body": {}}
    gate.cli("call", "aws_create_refund", "--args", json.dumps(arguments))

    [request] = upstream.received
    assert request.headers["X-Amz-Security-Token"] == SESSION
    check_signature(request, "execute-api")
