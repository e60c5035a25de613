"""The gate gets tokens from independent OAuth 2 servers, and the API checks each one there."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import pytest

from support.oauth import BRIEF_SECONDS, SECRET, consent
from support.process import PATIENCE, running, wait_for_start
from support.recorder import Recorder
from support.web import Rest

TOOL = "shop_create_refund"
CONFIDENTIAL = {"client_secret": {"env": "API_TOKEN"}}
ALICE = {"login": "alice", "password": "any"}


class Shop:
    """A source behind OAuth 2. Its API answers with what the server says of the token."""

    def __init__(self, gate, oauth, upstream):
        self.gate, self.oauth, self.upstream = gate, oauth, upstream
        self.tokens = []

    def configure(self, server, secret=SECRET, **settings):
        def answer(request):
            token = request.headers["Authorization"].removeprefix("Bearer ")
            self.tokens.append(token)
            claims = self.oauth.introspect(server, token)
            return 201 if claims["active"] else 401, {**claims, "token": token}

        self.upstream.answer = answer
        oauth2 = {"token_url": f"{server}/token", "scopes": ["orders", "refunds"], **settings}
        url, auth = self.upstream.url, {"oauth2": oauth2}
        self.gate.configure("shop", Recorder.description, url, secret, auth, level="high")

    def call(self, order, exits=0):
        arguments = json.dumps({"order": order, "body": {}})
        return self.gate.cli("call", TOOL, "--args", arguments, exits=exits)

    def claims(self, order):
        claims = self.call(order)["result"]["body"]
        assert (claims["scope"], claims["token"]) == ("orders refunds", "[redacted]")
        return claims

    @contextmanager
    def logging_in(self, prompt):
        """Runs `secret login`, gives what it shows, and expects it to succeed."""
        gate = self.gate
        with running(gate.command("secret", "login", "shop"), gate.log_file, env=gate.env) as login:
            yield wait_for_start(login, gate.log_file, lambda: re.search(prompt, gate.log()))
            assert login.wait(PATIENCE) == 0

    def log_in_by_browser(self):
        with self.logging_in(r"open\s+(http\S+)\s") as shown:
            assert "Effectgate has the answer" in consent(shown[1], **ALICE)
        return parse_qs(urlsplit(shown[1]).query)


@pytest.fixture
def shop(gate, oauth, upstream):
    oauth.new_grants()
    shop = Shop(gate, oauth, upstream)
    yield shop
    for secret in [SECRET, *shop.tokens]:
        assert secret not in gate.log()
        assert secret.encode() not in gate.stored()


@pytest.mark.parametrize("client_auth", ["basic", "body"])
def test_client_credentials_get_one_token_for_many_calls(oauth, shop, client_auth):
    shop.configure(oauth.url, client_id=client_auth, client_auth=client_auth, **CONFIDENTIAL)

    assert [shop.claims(order)["client_id"] for order in "12"] == [client_auth] * 2
    assert oauth.new_grants() == [("client_credentials", None)]


def test_with_a_wrong_client_secret_nothing_is_sent(oauth, shop):
    shop.configure(oauth.url, "not-the-secret", client_id="basic", **CONFIDENTIAL)
    call = shop.call("1", exits=1)

    assert (call["delivery"], call["error"]["code"]) == ("not_sent", "credential_unavailable")
    assert "invalid_client" in call["error"]["message"]
    assert shop.tokens == []


def test_a_revoked_token_is_replaced_and_its_call_is_not_sent_again(gate, oauth, shop):
    shop.configure(oauth.url, client_id="body", client_auth="body", **CONFIDENTIAL)
    with gate.serving() as (_, url):
        agent = Rest(url, gate.agent_token)

        def status(order):
            return agent.call(TOOL, {"order": order, "body": {}})["result"]["status"]

        assert status("1") == 201
        oauth.revoke(shop.tokens[0])
        assert [status("2"), status("3")] == [401, 201]

    first, refused, renewed = shop.tokens
    assert first == refused != renewed


def test_a_person_logs_in_by_browser_with_pkce(oauth, shop):
    shop.configure(oauth.url, client_id="public", authorization_url=f"{oauth.url}/auth")
    assert "secret login" in json.dumps(shop.call("1", exits=1)["error"])

    assert shop.log_in_by_browser()["code_challenge_method"] == ["S256"]
    assert shop.claims("1")["sub"] == "alice"
    assert oauth.new_grants() == [("authorization_code", None)]


def test_a_person_logs_in_on_another_device(oauth, shop):
    device = f"{oauth.url}/device/auth"
    shop.configure(oauth.url, client_id="public", device_authorization_url=device)
    with shop.logging_in(r"open\s+(http\S+)\s+and enter the code (\S+)\s") as shown:
        assert "Sign-in Success" in consent(shown[1], user_code=shown[2], **ALICE)

    assert shop.claims("1")["sub"] == "alice"
    assert oauth.new_grants()[-1] == ("device_code", None)


def test_each_rotated_refresh_token_is_used_once(gate, oauth, shop):
    shop.configure(oauth.url, client_id="brief", authorization_url=f"{oauth.url}/auth")
    shop.log_in_by_browser()
    oauth.new_grants()

    # The second gate has only what the first one committed before it was killed.
    for orders in ["1234", "5678"]:
        with gate.serving() as (_, url), ThreadPoolExecutor() as pool:
            time.sleep(BRIEF_SECONDS)
            arguments = [{"order": order, "body": {}} for order in orders]
            calls = list(pool.map(Rest(url, gate.agent_token).call, [TOOL] * 4, arguments))
        assert [call["state"] for call in calls] == ["succeeded"] * 4, calls
        assert oauth.new_grants() == [("refresh_token", None)]
    assert len(set(shop.tokens)) == 2


def test_a_token_is_exchanged_for_another(gate, oauth, shop):
    subject = gate.env["SUBJECT"] = oauth.issue()
    oauth.new_grants()
    shop.configure(
        oauth.exchange_url,
        client_id="gate",
        # This server does not form-decode basic authentication.
        client_auth="body",
        subject_token={"env": "SUBJECT"},
        parameters={"audience": "shop"},
        **CONFIDENTIAL,
    )
    claims = shop.claims("1")

    assert (claims["client_id"], claims["sub"], claims["aud"]) == ("gate", "body", "shop")
    assert oauth.new_grants() == [("token-exchange", None)]
    assert not shop.upstream.received[0].mentions(subject)
