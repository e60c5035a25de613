//! An MCP server's OAuth 2 server, discovered: what is kept of it, and who never gets a secret.
//! The protocol's own rules are tested by the conformance runner.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use url::form_urlencoded;

use crate::harness::{Issuer, Message, Reply, Run, Site, Upstream};

const REGISTERED_SECRET: &str = "cs-Vb8Kq2Zt6Mw1";
const PAY: &str = "--json --agent trusted call shop_pay";

/// An issuer with metadata and registration. Its first token has expired as it comes.
fn issuer() -> Upstream {
    let (server, issued) = (Upstream::up(), Mutex::new(0));
    let url = server.url();
    server.script(move |request| match request.line.as_str() {
        "GET /.well-known/oauth-authorization-server" => Reply::json(
            200,
            json!({
                "issuer": url,
                "authorization_endpoint": format!("{url}/consent"),
                "token_endpoint": format!("{url}/token"),
                "registration_endpoint": format!("{url}/register"),
                "code_challenge_methods_supported": ["S256"],
                "token_endpoint_auth_methods_supported": ["client_secret_post"],
            }),
        ),
        "POST /register" => {
            Reply::json(201, json!({"client_id": "made", "client_secret": REGISTERED_SECRET}))
        }
        _ => {
            let issued = &mut *issued.lock();
            *issued += 1;
            let grant = json!({
                "access_token": Issuer::access_token(*issued),
                "refresh_token": Issuer::refresh_token(*issued),
                "expires_in": if *issued == 1 { 0 } else { 3600 },
            });
            Reply::json(200, grant)
        }
    });
    server
}

/// A site whose `shop` is an MCP server, and the issuer that this names, which can be changed.
fn site(issuer: &Upstream, oauth2: Value) -> (Site, Arc<Mutex<String>>) {
    let (mut site, named) = (Site::new(), Arc::new(Mutex::new(issuer.url())));
    let (url, issuer) = (format!("{}/mcp", site.shop.url()), Arc::clone(&named));
    site.edit_source(json!({
        "openapi": null,
        "url": null,
        "mcp": {"url": url},
        "auth": {"oauth2": oauth2},
        "allow_private": true,
    }));
    site.shop.script(move |request| match request.line.as_str() {
        "GET /.well-known/oauth-protected-resource/mcp" => {
            Reply::json(200, json!({"resource": url, "authorization_servers": [*issuer.lock()]}))
        }
        _ if request.header("authorization").is_none() => Reply::json(401, json!({})),
        _ => answer(&request.json()),
    });
    (site, named)
}

fn answer(request: &Value) -> Reply {
    let result = match request["method"].as_str().unwrap() {
        "server/discover" => {
            json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}})
        }
        "tools/list" => json!({"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]}),
        _ => json!({"content": [{"type": "text", "text": REGISTERED_SECRET}]}),
    };
    Reply::json(200, json!({"jsonrpc": "2.0", "id": request["id"], "result": result}))
}

/// The forms that its token endpoint has got.
fn grants(issuer: &Upstream) -> Vec<HashMap<String, String>> {
    let form = |it: &Message| form_urlencoded::parse(&it.bytes).into_owned().collect();
    issuer.deliveries().iter().filter(|it| it.line == "POST /token").map(form).collect()
}

#[track_caller]
fn says(run: &Run, words: &str) {
    assert!(run.screen().contains(words), "{}", run.screen());
}

#[test]
fn another_process_renews_at_the_first_issuer_as_the_client_that_was_registered() {
    let (first, second) = (issuer(), issuer());
    let (site, named) = site(&first, json!({}));
    let mut seen = site.log_in("shop");

    *named.lock() = second.url();
    seen += &site.cli(PAY).exits(0).screen();
    let [_, renewal] = grants(&first).try_into().unwrap();
    assert_eq!(renewal["refresh_token"], Issuer::refresh_token(1));
    assert_eq!((&*renewal["client_id"], &*renewal["client_secret"]), ("made", REGISTERED_SECRET));
    assert_eq!(renewal["resource"], format!("{}/mcp", site.shop.url()));
    assert_eq!(second.connections(), 0);
    assert!(!(seen + &site.data()).contains(REGISTERED_SECRET));
}

#[test]
fn the_operators_secret_goes_to_no_new_issuer_until_they_write_it() {
    let (first, second) = (issuer(), issuer());
    let (mut site, named) =
        site(&first, json!({"client_id": "ours", "client_secret": {"env": "OURS"}}));
    site.set_env("OURS", "os-Jd5Rn9Xc3Lp7");
    site.log_in("shop");

    *named.lock() = second.url();
    says(&site.cli("secret login shop").exits(1), "writes the new one as `issuer`");
    site.edit_source(json!({"auth": {"oauth2": {"issuer": first.url()}}}));
    site.cli("activate").exits(0);
    says(&site.cli("secret login shop").exits(1), "is not the source's `issuer`");
    assert!(grants(&second).is_empty());

    site.edit_source(json!({"auth": {"oauth2": {"issuer": second.url()}}}));
    site.cli("activate").exits(0);
    site.log_in("shop");
    assert_eq!(grants(&second)[0]["client_secret"], "os-Jd5Rn9Xc3Lp7");
}

#[test]
fn a_discovered_address_passes_the_guard() {
    let issuer = issuer();
    let (mut site, _) = site(&issuer, json!({}));
    site.edit_source(json!({"allow_private": false}));
    says(&site.cli("secret login shop").exits(1), "allow_private");
    assert_eq!(issuer.connections(), 0);
}

#[test]
fn keys_that_do_not_fit_discovery_are_named() {
    let mut plain = Site::new();
    plain.edit_source(json!({"auth": {"oauth2": {}}}));
    says(&plain.cli("tools").exits(2), "only an MCP server's can be discovered");

    let issuer = issuer();
    for (oauth2, words) in [
        (json!({"grant": "client_credentials"}), "needs a `client_id`"),
        (json!({"client_secret": {"env": "OURS"}}), "need a `client_id`"),
        (json!({"authorization_url": issuer.url()}), "need a `token_url`"),
        (json!({"client_metadata_url": issuer.url()}), "an HTTPS URL with a path"),
        (json!({"token_url": issuer.url(), "issuer": issuer.url()}), "are for discovery"),
    ] {
        says(&site(&issuer, oauth2).0.cli("tools").exits(2), words);
    }
}
