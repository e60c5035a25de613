"""Signing in to the console by an independent OpenID provider."""

import json
import urllib.error
import urllib.request
from urllib.parse import parse_qsl, urlsplit

import pytest

from support.oauth import SECRET, browse
from support.process import PATIENCE
from support.shop import run_shop
from support.web import exchange

CAROL = "carol@example.com"
# The provider has not verified an address that begins so.
UNVERIFIED = "unverified@example.com"
JSON = {"Content-Type": "application/json"}
CLIENTS = {
    "confidential": {"client_id": "console", "client_secret": {"env": "OIDC_SECRET"}},
    "public": {"client_id": "public-console"},
}


class Browser:
    """Does what the console's sign-in page does, and keeps what it would."""

    def __init__(self, url):
        self.url = url
        self.cookies = urllib.request.HTTPCookieProcessor()
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), self.cookies)
        self.headers = dict(JSON)
        self.ticket = ""

    def ask(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, self.headers)
        try:
            reply = self.opener.open(request, timeout=PATIENCE)
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return reply.status, json.load(reply)

    def begin(self):
        status, begun = self.ask("/session/oidc", {})
        assert status == 200, begun
        self.ticket = begun["ticket"]
        return begun["url"]

    def log_in(self, email):
        """Gives the query with which the provider sends the person back."""
        url, page = browse(self.begin(), login=email, password="any")
        assert url.startswith(f"{self.url}/login?"), page
        return dict(parse_qsl(urlsplit(url).query))

    def come_back(self, query):
        proof = {"ticket": self.ticket, "code": query["code"], "state": query["state"]}
        status, reply = self.ask("/session", {"oidc": proof})
        if status == 200:
            self.headers["Effectgate-CSRF"] = reply["csrf"]
        return status, reply

    def refusal_of(self, query):
        status, reply = self.come_back(query)
        assert (status, reply["error"]["code"]) == (401, "unauthenticated")
        assert not list(self.cookies.cookiejar)
        return reply["error"]["message"]

    def name(self):
        return self.ask("/v1/me")[1].get("name")


@pytest.fixture
def shop(gate, oauth, request):
    gate.env["OIDC_SECRET"] = SECRET
    oidc = {"issuer": oauth.url, **CLIENTS[getattr(request, "param", "confidential")]}
    approvers = {"carol": {"email": CAROL}, "dave": {"email": UNVERIFIED}}
    oauth.new_grants()
    with run_shop(gate, oidc=oidc, approvers=approvers) as shop:
        yield shop
    oauth.new_grants()


@pytest.fixture
def browser(shop):
    return Browser(shop.url)


@pytest.mark.parametrize("shop", CLIENTS, indirect=True)
def test_an_approver_signs_in_and_decides_in_their_own_name(browser, gate, oauth, shop):
    assert browser.ask("/session") == (200, {"oidc": True})
    query = browser.log_in(CAROL)
    # The redirect's GET has spent nothing.
    assert oauth.new_grants() == []
    status, reply = browser.come_back(query)
    assert status == 200, reply
    assert oauth.new_grants() == [("authorization_code", None)]
    assert browser.name() == "carol"

    call = shop.refund("A-1")
    browser.ask(f"/v1/calls/{call['id']}/approve", {"digest": call["approval"]["digest"]})
    assert shop.ended(call)["approval"]["decided_by"] == ["carol"]
    assert shop.received == [{"order": "A-1", "amount": 4900}]
    for secret in [SECRET, query["code"], browser.ticket, reply["csrf"]]:
        assert secret not in gate.log()
        assert secret.encode() not in gate.stored()


def test_a_person_who_is_no_approver_refusal_of(browser, oauth):
    assert "no approver" in browser.refusal_of(browser.log_in("erin@example.com"))
    assert oauth.new_grants() == [("authorization_code", None)]


def test_an_approvers_address_must_have_been_verified(browser):
    assert "verified" in browser.refusal_of(browser.log_in(UNVERIFIED))


def test_a_wrong_state_refusal_of_before_the_code_is_spent(browser, oauth):
    query = browser.log_in(CAROL)
    for state in ["", query["state"][:-1], "0" * len(query["state"])]:
        browser.refusal_of({**query, "state": state})
    assert oauth.new_grants() == []
    assert browser.come_back(query)[0] == 200


def test_the_state_of_an_earlier_sign_in_refusal_of(browser, oauth):
    earlier, later = browser.log_in(CAROL), browser.log_in(CAROL)
    browser.refusal_of(earlier)
    browser.refusal_of({**later, "state": earlier["state"]})
    assert oauth.new_grants() == []


def test_a_callback_signs_in_once(browser, shop):
    query = browser.log_in(CAROL)
    assert browser.come_back(query)[0] == 200
    proof = {"ticket": browser.ticket, "code": query["code"], "state": query["state"]}
    assert exchange(f"{shop.url}/session", JSON, json.dumps({"oidc": proof}).encode())[0] == 401
    assert browser.name() == "carol"


def test_a_callback_works_only_in_the_browser_that_began(browser, oauth, shop):
    query, other = browser.log_in(CAROL), Browser(shop.url)
    other.refusal_of(query)
    own_state = dict(parse_qsl(urlsplit(other.begin()).query))["state"]
    other.refusal_of(query)
    assert oauth.new_grants() == []

    # With a state that fits, it is PKCE that ties the code to the first browser.
    other.refusal_of({**query, "state": own_state})
    assert oauth.new_grants() == [("authorization_code", "invalid_grant")]
    assert other.name() is None
