"""A person who has signed in to a client stays signed in, under `exec` and after it."""

import json

import jwt
import pytest

from support.coders import CLAUDE, CODEX, GEMINI
from support.models import CodeAssist

LONG_AGO, FAR_AHEAD = 1_000, 4_000_000_000
RENEWED = "renewed-refresh-token"


def chatgpt_token(expiry):
    account = {"chatgpt_plan_type": "plus", "chatgpt_account_id": "a", "chatgpt_user_id": "u"}
    claims = {"email": "person@example.com", "exp": expiry, "https://api.openai.com/auth": account}
    return jwt.encode(claims, None, "none") + "unsigned"


def sign_in_to_claude(person):
    scopes = ["user:inference", "user:profile"]
    login = {"accessToken": "old", "refreshToken": "old", "expiresAt": LONG_AGO, "scopes": scopes}
    person.write({".claude/.credentials.json": json.dumps({"claudeAiOauth": login})})
    person.vendor_routes["POST /v1/oauth/token"] = {
        "access_token": RENEWED,
        "refresh_token": RENEWED,
        "expires_in": 36_000,
        "scope": " ".join(scopes),
    }
    return person.home / ".claude/.credentials.json"


def sign_in_to_codex(person):
    old, new = chatgpt_token(LONG_AGO), chatgpt_token(FAR_AHEAD)
    tokens = {"id_token": old, "access_token": old, "refresh_token": "old", "account_id": "a"}
    login = {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"}
    # The scripted model cannot read zstd.
    settings = "features.enable_request_compression = false\n"
    person.write({".codex/auth.json": json.dumps(login), ".codex/config.toml": settings})
    account = {
        "id": "a",
        "workspace_backend_origin": "https://chatgpt.com",
        "account_routing_override": "NO_CONSTRAINT",
    }
    person.vendor_routes |= {
        "POST /oauth/token": {"id_token": new, "access_token": new, "refresh_token": RENEWED},
        "GET /backend-api/wham/accounts/check": {"accounts": [account]},
    }
    return person.home / ".codex/auth.json"


def sign_in_to_gemini(person):
    login = {"access_token": "old", "refresh_token": "old", "expiry_date": LONG_AGO}
    settings = {"security": {"auth": {"selectedType": "oauth-personal"}}}
    files = {".gemini/oauth_creds.json": login, ".gemini/settings.json": settings}
    person.write({name: json.dumps(value) for name, value in files.items()})
    tier = {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "p"}
    person.vendor_routes |= {
        "POST /token": {"access_token": RENEWED, "expires_in": 3600, "token_type": "Bearer"},
        "POST /tokeninfo": {"expires_in": 3600, "scope": "all"},
        "POST /v1internal:loadCodeAssist": tier,
        "POST /v1internal:listExperiments": {},
    }
    return person.home / ".gemini/oauth_creds.json"


@pytest.mark.parametrize(
    ("client", "sign_in"),
    [
        (CLAUDE, sign_in_to_claude),
        (CODEX, sign_in_to_codex),
        (GEMINI._replace(wire=CodeAssist()), sign_in_to_gemini),
    ],
    ids=["claude", "codex", "gemini"],
)
def test_a_login_that_the_client_renews_is_kept(coders, private_gitea, client, sign_in):
    with coders.account(client) as person:
        del person.env[client.key_variable]
        login = sign_in(person)
        person.init(private_gitea)
        with person.under_exec() as model:
            # No option allows the client to use the tool, so the preset must.
            assert "tester" in model.mcp("gate_call", {"tool": "gitea:GET /user"})

        # A vendor may accept a refresh token only once, so losing the new one signs a person out.
        assert RENEWED in login.read_text()
        # No host was held.
        assert person.calls() == {}
