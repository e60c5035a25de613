//! The presets hide the secrets of the vendors' current APIs, with descriptions that do not show them.

use serde_json::{Value, json};

use super::edition;
use crate::presets::Project;

/// Stands where a secret does. Each is given a value of its own, so that none is removed as another's copy.
const S: &str = "SECRET";

#[track_caller]
fn hides(project: &Project, route: &str, reply: Value) {
    let text = reply.to_string();
    let numbered = text.split_inclusive(S).zip(0..);
    let sent: String =
        numbered.map(|(part, n)| part.replace(S, &format!("hush-{n}-hush"))).collect();
    let arguments = if route.starts_with("POST") { json!({"body": {}}) } else { json!({}) };
    let got = project.filtered(route, arguments, sent.parse().unwrap());
    assert_eq!(got.to_string(), text.replace(S, "[redacted]"));
}

#[test]
fn openai_hides_signing_secrets_and_the_credentials_of_tools() {
    let openai = Project::of(&edition(
        "OpenAI",
        &[
            "POST /chat/completions",
            "POST /webhook_endpoints",
            "POST /organization/webhook_endpoints/we_1/rotate_secret",
            "POST /organization/external_storage",
            "POST /organization/projects/p/service_accounts/s/api_keys",
            "GET /responses/r/input_items",
            "GET /agents",
        ],
    ));
    let endpoint = json!({"id": "we_1", "signing_secret": S, "signing_secret_hint": "…abcd"});
    hides(&openai, "POST /webhook_endpoints", endpoint.clone());
    hides(&openai, "POST /organization/webhook_endpoints/we_1/rotate_secret", endpoint);
    hides(
        &openai,
        "POST /organization/external_storage",
        json!({"provider": {"signing_secret": S}}),
    );
    hides(
        &openai,
        "POST /organization/projects/p/service_accounts/s/api_keys",
        json!({"value": S}),
    );
    let update = json!({"tools": {"add": [{"type": "mcp", "authorization": S}]}});
    hides(&openai, "GET /responses/r/input_items", json!({"data": [update]}));
    hides(&openai, "GET /agents", json!({"data": [{"tools": [{"transport": {"headers": S}}]}]}));
}

fn stripe() -> Project {
    Project::of(&edition(
        "Stripe",
        &[
            "POST /v1/payment_intents",
            "GET /v1/terminal/configurations",
            "GET /v1/events",
            "GET /v1/quotes/q/pdf GetQuotesQuotePdf",
            "POST /v2/core/event_destinations",
            "POST /v2/core/claimable_sandboxes",
            "POST /v2/core/account_links",
            "POST /v2/billing/meter_event_session",
        ],
    ))
}

fn wifi() -> Value {
    json!({"data": [{"wifi": {
        "personal_psk": {"ssid": "Shop", "password": S},
        "enterprise_eap_tls": {"private_key_file": "file_1", "private_key_file_password": S},
    }}]})
}

#[test]
fn stripe_hides_wifi_passwords_and_keys_also_inside_events() {
    let stripe = stripe();
    hides(&stripe, "GET /v1/terminal/configurations", wifi());
    let objects = [
        json!({"object": "issuing.authorization", "card": {"object": "issuing.card", "number": S}}),
        json!({"object": "identity.verification_session", "url": S}),
        json!({"object": "invoice", "number": "A-0001", "url": "https://shop.example"}),
    ];
    let events = objects.map(|object| json!({"data": {"object": object}}));
    hides(&stripe, "GET /v1/events", json!({"data": events}));
    let destination = json!({"webhook_endpoint": {"signing_secret": S}});
    hides(&stripe, "POST /v2/core/event_destinations", destination);
    let keys = json!({"secret": S, "mcp": {"secret_key": {"token": S}}, "publishable_key": {"token": "pk"}});
    let sandbox = json!({"api_keys": keys, "onboarding_link_details": {"url": S}});
    hides(&stripe, "POST /v2/core/claimable_sandboxes", sandbox);
    hides(&stripe, "POST /v2/core/account_links", json!({"url": S}));
    hides(&stripe, "POST /v2/billing/meter_event_session", json!({"authentication_token": S}));
}

#[test]
fn slack_hides_the_tokens_of_its_newer_methods() {
    let credentials = json!({"client_id": "1", "client_secret": S, "signing_secret": S});
    let replies = [
        ("POST /apps.manifest.create", json!({"credentials": credentials})),
        ("POST /tooling.tokens.rotate", json!({"token": S, "refresh_token": S})),
        ("POST /openid.connect.token", json!({"access_token": S, "id_token": S})),
        ("POST /apps.auth.external.get", json!({"external_token": S})),
        ("POST /apps.connections.open", json!({"url": S})),
    ];
    let routes = replies.iter().map(|(route, _)| *route).chain(["POST /chat.postMessage"]);
    let slack = Project::of(&edition("Slack", &routes.collect::<Vec<_>>()));
    for (route, reply) in replies {
        hides(&slack, route, reply);
    }
}

#[test]
fn github_hides_the_token_in_a_private_files_address() {
    let mut description = edition("GitHub", &["GET /repos/{owner}/{repo}/pulls"]);
    let parameters = ["owner", "repo"].map(|name| json!({"name": name, "in": "path"}));
    description["paths"]["/repos/{owner}/{repo}/readme"] =
        json!({"get": {"parameters": parameters}});
    let file = |end: &str| json!({"download_url": format!("https://raw.example/README.md{end}")});
    let (route, arguments) =
        ("GET /repos/{owner}/{repo}/readme", json!({"owner": "o", "repo": "r"}));
    let sent = file(&format!("?token={}", "A1".repeat(15)));
    assert_eq!(Project::of(&description).filtered(route, arguments, sent), file("[redacted]"));
}

#[test]
fn doctor_names_what_a_file_lacks_of_its_preset_and_its_lines_fix_that() {
    let stripe = stripe();
    assert_eq!(stripe.finding("open_secret"), Value::Null);
    stripe.set_tools("{'* /*': {response: {suppress: [$..client_secret]}}, GetQuotesQuotePdf: {response: {suppress: []}}}");
    let items = stripe.finding("open_secret")["items"].to_string();
    assert!(items.contains("$..password") && !items.contains("client_secret"), "{items}");

    stripe.set_tools("{}");
    let lines = stripe.finding("open_secret")["lines"].as_str().unwrap().to_owned();
    assert!(lines.contains("GetQuotesQuotePdf: {response: {suppress: []}}"), "{lines}");
    stripe.set_tools(&lines);
    assert_eq!(stripe.finding("open_secret"), Value::Null);
    hides(&stripe, "GET /v1/terminal/configurations", wifi());
}
