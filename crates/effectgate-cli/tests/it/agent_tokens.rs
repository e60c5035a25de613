//! Agents that present JWTs from the operator's identity provider.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp as now};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::*;
use crate::harness::{Site, on_both_databases};

on_both_databases!(a_held_call_is_approved_and_sent_after_a_restart_with_the_provider_away);

const AUDIENCE: &str = "https://gate.example/mcp";
const METADATA: &str = "/.well-known/oauth-protected-resource/mcp";
const OIDC: &str = "/realm/.well-known/openid-configuration";

struct Key {
    id: &'static str,
    private: EncodingKey,
}

impl Key {
    fn new(id: &'static str) -> Self {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        Self { id, private: EncodingKey::from_ec_der(&pair.serialize_der()) }
    }

    fn public(&self) -> Value {
        let mut jwk = json!(Jwk::from_encoding_key(&self.private, Algorithm::ES256).unwrap());
        jwk["kid"] = self.id.into();
        jwk
    }

    fn sign(&self, claims: &Value) -> String {
        let mut header = Header::new(Algorithm::ES256);
        header.kid = Some(self.id.into());
        jsonwebtoken::encode(&header, claims, &self.private).unwrap()
    }
}

struct Provider {
    server: Upstream,
    key: Key,
    published: Arc<Mutex<Vec<Value>>>,
}

impl Provider {
    /// It describes itself at this path alone.
    fn up(description: &'static str) -> Self {
        let (server, key) = (Upstream::up(), Key::new("first"));
        let published = Arc::new(Mutex::new(vec![key.public()]));
        let (url, keys) = (server.url(), Arc::clone(&published));
        server.script(move |request| match request.line.strip_prefix("GET ").unwrap() {
            "/keys" => Reply::json(200, json!({"keys": *keys.lock()})),
            path if path == description => Reply::json(
                200,
                json!({"issuer": format!("{url}/realm"), "jwks_uri": format!("{url}/keys")}),
            ),
            _ => Reply::json(404, json!({})),
        });
        Self { server, key, published }
    }

    fn issuer(&self) -> String {
        format!("{}/realm", self.server.url())
    }

    fn entry(&self, changes: Value) -> Value {
        changed(json!({"issuer": self.issuer(), "agent": "support"}), changes)
    }

    fn site(&self, changes: Value) -> Site {
        Site::with(
            json!({"public_url": "https://gate.example", "agent_issuers": [self.entry(changes)]}),
        )
    }

    fn claims(&self, changes: Value) -> Value {
        changed(
            json!({"iss": self.issuer(), "aud": AUDIENCE, "sub": "bot", "exp": now() + 3600}),
            changes,
        )
    }

    fn client(&self, gate: &Server, changes: Value) -> Client {
        bearer(gate, &self.key.sign(&self.claims(changes)))
    }

    fn fetches(&self) -> usize {
        self.server.deliveries().iter().filter(|it| it.line == "GET /keys").count()
    }
}

/// Null removes a member.
fn changed(mut object: Value, changes: Value) -> Value {
    let members = object.as_object_mut().unwrap();
    members.extend(changes.as_object().unwrap().clone());
    members.retain(|_, value| !value.is_null());
    object
}

fn bearer(gate: &Server, token: &str) -> Client {
    Client::anonymous(gate.address).with("authorization", format!("Bearer {token}"))
}

fn list(client: &Client) -> Answer {
    client.get("/v1/calls")
}

#[test]
fn a_jwt_opens_every_interface_and_goes_no_further() {
    let provider = Provider::up(OIDC);
    let site = provider.site(json!({"agent": "trusted"}));
    let gate = site.serve();
    let token = provider.key.sign(&provider.claims(json!({"sub": "auth0|7"})));
    let bot = bearer(&gate, &token);

    assert_eq!(bot.call(REFUND, refund(1)).succeeded()["agent"], "jwt:auth0|7");
    for (era, amount) in [(Era::Legacy, 2), (Era::Modern, 3)] {
        assert_eq!(meta(&Mcp::http(&bot, era).call(REFUND, refund(amount)))["state"], "succeeded");
    }
    assert!(bot.post("/proxy/shop/refunds", json!({"amount": 4})).status < 300);
    assert_eq!((site.shop.count(), provider.fetches()), (4, 1));
    assert!(site.shop.deliveries().iter().all(|it| it.header("authorization").is_none()));
    assert!(!(site.data() + &gate.stop().stderr).contains(&token));
}

fn a_held_call_is_approved_and_sent_after_a_restart_with_the_provider_away(mut site: Site) {
    let provider = Provider::up("/.well-known/oauth-authorization-server/realm");
    site.edit(json!({"agent_issuers": [provider.entry(json!({"audience": AUDIENCE}))]}));
    let gate = site.serve();
    let held = provider.client(&gate, json!({})).call(REFUND, refund(7)).held();
    provider.server.always(Reply::json(503, json!({})));

    let gate = site.revise(gate);
    list(&provider.client(&gate, json!({}))).refused(503, "unavailable");
    gate.client("ops").approve(&held);
    gate.client("ops").outcome(held.id()).succeeded();
    gate.stop();
    assert_eq!(site.shop.count(), 1);
}

#[test]
fn a_jwt_is_never_an_approver_a_configured_agent_or_another_issuers_agent() {
    let (provider, second) = (Provider::up(OIDC), Provider::up(OIDC));
    let mut site = provider.site(json!({}));
    site.edit(json!({
        "agent_issuers": [provider.entry(json!({})), second.entry(json!({"name": "partner"}))],
        "policy": [{"agents": ["trusted", "jwt:vip"], "decision": "allow"}],
    }));
    let gate = site.serve();
    let theirs = gate.client("trusted").call(REFUND, refund(7)).succeeded();
    let namesake = provider.client(&gate, json!({"sub": "trusted"}));
    namesake.show(theirs.id()).refused(404, "not_found");
    let held = namesake.call(REFUND, refund(7)).held();
    namesake.approve(&held).refused(403, "denied");
    second.client(&gate, json!({"sub": "trusted"})).show(held.id()).refused(404, "not_found");

    let token = provider.key.sign(&provider.claims(json!({"sub": "ops"})));
    assert!(bearer(&gate, &token).approve(&held).status >= 400);
    bearer(&gate, &token).get("/v1/tokens").refused(403, "denied");
    Client::anonymous(gate.address)
        .post("/session", json!({"token": token}))
        .refused(403, "denied");

    second.client(&gate, json!({"sub": "vip"})).call(REFUND, refund(8)).held();
    provider.client(&gate, json!({"sub": "vip"})).call(REFUND, refund(8)).succeeded();
    list(&bearer(&gate, &second.key.sign(&provider.claims(json!({})))))
        .refused(401, "unauthenticated");
    assert_eq!(site.shop.count(), 2);
}

#[test]
fn a_claim_names_only_a_tenant_that_exists_and_is_the_issuers() {
    let provider = Provider::up(OIDC);
    let site = provider
        .site(json!({"claims": {"agent": "azp", "tenant": "org"}, "tenants": ["other", "acme*"]}));
    let gate = site.serve();
    let of = |org: Value| provider.client(&gate, json!({"azp": "app", "org": org}));
    for org in [json!("default"), json!("acme"), json!("OTHER"), json!(["other"]), Value::Null] {
        list(&of(org)).refused(401, "unauthenticated");
    }
    site.cli("tenant add acme").exits(0);
    for org in ["other", "acme"] {
        let held = of(json!(org)).call(REFUND, refund(7)).held();
        assert_eq!((held.text("/tenant"), held.text("/agent")), (org, "jwt:app"));
    }
}

#[test]
fn a_token_that_is_wrong_in_any_way_is_refused_with_the_cause() {
    let provider = Provider::up(OIDC);
    let secret = b"a key that both signs and verifies";
    provider
        .published
        .lock()
        .push(json!({"kty": "oct", "k": BASE64_URL_SAFE_NO_PAD.encode(secret)}));
    let site = provider.site(json!({}));
    let gate = site.serve();
    let refused = |client: Client, why| list(&client).refused(401, "unauthenticated").saying(why);
    for (changes, why) in [
        (json!({"exp": now() - 120}), "expired"),
        (json!({"exp": null}), "`exp`"),
        (json!({"nbf": now() + 600}), "not valid yet"),
        (json!({"aud": "https://other.example"}), AUDIENCE),
        (json!({"aud": null}), "`aud`"),
        (json!({"iss": provider.server.url()}), "`iss`"),
        (json!({"sub": null}), "`sub`"),
        (json!({"sub": "<!channel> ops"}), "`sub`"),
    ] {
        refused(provider.client(&gate, changes), why);
    }
    let claims = provider.claims(json!({}));
    refused(bearer(&gate, &Key::new("first").sign(&claims)), "keys");
    let shared = EncodingKey::from_secret(secret).unwrap();
    refused(
        bearer(&gate, &jsonwebtoken::encode(&Header::default(), &claims, &shared).unwrap()),
        "algorithm",
    );
    let [header, body] =
        [json!({"alg": "none"}), claims].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string()));
    refused(bearer(&gate, &format!("{header}.{body}.")), "algorithm");
    assert_eq!(list(&provider.client(&gate, json!({"aud": ["x", AUDIENCE]}))).status, 200);
}

#[test]
fn a_new_key_is_fetched_when_it_is_first_met_but_not_for_every_unknown_one() {
    let (provider, next) = (Provider::up("/nowhere"), Key::new("next"));
    let site = provider.site(json!({"jwks_url": format!("{}/keys", provider.server.url())}));
    let gate = site.serve();
    let (start, early) = (now(), bearer(&gate, &next.sign(&provider.claims(json!({})))));
    for _ in 0..30 {
        list(&early).refused(401, "unauthenticated");
    }
    assert!(provider.fetches() as u64 <= 2 + (now() - start) / 5);

    *provider.published.lock() = vec![next.public()];
    eventually("the new key to work", || (list(&early).status == 200).then_some(()));
    list(&provider.client(&gate, json!({}))).refused(401, "unauthenticated");
}

#[test]
fn a_key_stops_working_once_it_is_withdrawn_or_cannot_be_confirmed() {
    let provider = Provider::up(OIDC);
    let site = provider.site(json!({"keys_ttl": "2s"}));
    let gate = site.serve();
    let bot = provider.client(&gate, json!({}));
    let until =
        |status| eventually("another answer", || (list(&bot).status == status).then_some(()));
    until(200);
    provider.published.lock().clear();
    until(401);
    provider.published.lock().push(provider.key.public());
    until(200);
    provider.server.always(Reply::json(200, json!({"error": "down"})));
    until(503);
    assert_eq!(list(&gate.client("support")).status, 200);
}

#[test]
fn a_client_is_told_where_to_get_a_token_and_with_which_scopes() {
    let provider = Provider::up(OIDC);
    let site = provider.site(json!({"scopes": ["gate", "tools"]}));
    let gate = site.serve();
    let stranger = Client::anonymous(gate.address);
    for path in [METADATA, "/.well-known/oauth-protected-resource"] {
        let found = stranger.get(path);
        assert_eq!(found["resource"], AUDIENCE);
        assert_eq!(found["authorization_servers"], json!([provider.issuer()]));
        assert_eq!(found["scopes_supported"], json!(["gate", "tools"]));
    }
    for path in ["/mcp", "/v1/calls", "/proxy/shop/refunds"] {
        for (client, status, fault) in [
            (stranger.clone(), 401, ""),
            (bearer(&gate, "wrong"), 401, r#"error="invalid_token", "#),
            (
                provider.client(&gate, json!({"scope": "gate toolsmith"})),
                403,
                r#"error="insufficient_scope", "#,
            ),
        ] {
            let answer = client.post(path, "{}");
            let challenge = format!(
                r#"Bearer {fault}resource_metadata="https://gate.example{METADATA}", scope="gate tools""#
            );
            assert_eq!(
                (answer.status, answer.message.header("www-authenticate")),
                (status, Some(&*challenge))
            );
        }
    }
    for granted in [json!({"scope": "tools more gate"}), json!({"scp": ["gate", "tools"]})] {
        let denied = provider.client(&gate, granted).get("/v1/tokens").refused(403, "denied");
        assert_eq!(denied.message.header("www-authenticate"), None);
    }
}

#[test]
fn a_gate_without_issuers_speaks_of_none() {
    let site = Site::new();
    let gate = site.serve();
    let stranger = Client::anonymous(gate.address);
    stranger.get(METADATA).refused(404, "not_found");
    assert_eq!(stranger.post("/mcp", "{}").message.header("www-authenticate"), Some("Bearer"));
}

#[test]
fn an_entry_that_leaves_a_doubt_is_refused_at_the_start() {
    let provider = Provider::up(OIDC);
    let entry = |changes| provider.entry(changes);
    for (issuers, why) in [
        (json!([entry(json!({"agent": "suport"}))]), "`support`"),
        (json!([entry(json!({"claims": {"tenant": "org"}}))]), "`tenants`"),
        (json!([entry(json!({"tenant": "other", "tenants": ["*"]}))]), "either"),
        (json!([entry(json!({"scopes": ["a b"]}))]), "one word"),
        (json!([entry(json!({"issuer": "http://id.invalid"}))]), "plain HTTP"),
        (json!([entry(json!({})), entry(json!({"name": "again"}))]), "twice"),
        (json!([entry(json!({})), entry(json!({"issuer": provider.server.url()}))]), "`name`"),
    ] {
        let run = Site::with(json!({"agent_issuers": issuers})).cli("tools").exits(2);
        assert!(run.stderr.contains(why), "{run:#?}");
    }
}
