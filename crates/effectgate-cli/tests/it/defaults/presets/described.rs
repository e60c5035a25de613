//! For any API, `init` hides the reply fields that its description marks or names as secret.

use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::harness::{Reply, corpus};
use crate::presets::Project;

fn reference(name: impl std::fmt::Display) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

/// An API with a GET at `/NAME` for each of these schemas.
fn api(replies: impl IntoIterator<Item = String>, schemas: Value) -> Value {
    let get = |name: String| {
        let content = json!({"application/json": {"schema": reference(&name)}});
        (format!("/{name}"), json!({"get": {"responses": {"200": {"content": content}}}}))
    };
    let paths: Map<_, _> = replies.into_iter().map(get).collect();
    json!({"openapi": "3.0.3", "info": {"title": "Shop"}, "paths": paths, "components": {"schemas": schemas}})
}

fn accounts() -> Project {
    let text = json!({"type": "string"});
    Project::of(&api(
        ["accounts".to_owned()],
        json!({
            "accounts": {"properties": {
                "value": {"type": "array", "items": reference("Account")},
                "next_page_token": text,
                "token": {"type": "string", "description": "The cursor of the next page."},
            }},
            "Account": {"allOf": [{"properties": {
                "pin": {"type": "string", "format": "password"},
                "seed": {"type": "string", "writeOnly": true},
                "value": {"type": "string", "x-ms-secret": true},
                "door-code": {"type": "integer", "x-sensitive": true},
                "clientSecret": text,
                "keys": {"additionalProperties": reference("ApiKey")},
                "id": {"type": "string", "writeOnly": true},
                "max_tokens": {"type": "integer"},
                "secret_name": text,
                "has_password": {"type": "boolean"},
                "public_key": text,
                "secret": {"properties": {"name": text}},
            }}]},
            "ApiKey": {"properties": {"key": text, "value": text}},
        }),
    ))
}

/// A reply whose secrets are what `secret` makes of their names.
fn reply(secret: impl Fn(&str) -> String) -> Value {
    json!({"next_page_token": "page-2-of-9", "token": "cursor-2-of-9", "value": [{
        "pin": secret("pin"), "seed": secret("seed"), "value": secret("value"),
        "door-code": secret("door"), "clientSecret": secret("client"),
        "keys": {"main": {"key": "main-key-name", "value": secret("key")}},
        "id": "account-1", "max_tokens": 5, "secret_name": "the-name", "has_password": true,
        "public_key": "ssh-ed25519 AAAA", "secret": {"name": "a-reference"},
    }]})
}

#[track_caller]
fn hides_the_secrets_alone(project: &Project) {
    let got =
        project.filtered("GET /accounts", json!({}), reply(|name| format!("hush-{name}-hush")));
    assert_eq!(got, reply(|_| "[redacted]".to_owned()));
}

#[test]
fn init_hides_what_is_marked_or_named_as_secret_and_nothing_else() {
    let project = accounts();
    hides_the_secrets_alone(&project);
    assert!(project.init.stderr.contains("$..clientSecret"), "{}", project.init.stderr);
    assert_eq!(project.finding("open_secret"), Value::Null);
}

#[test]
fn doctor_reports_the_fields_that_are_open_and_its_lines_close_them() {
    let project = accounts();
    project.set_tools(
        "'*': {response: {suppress: [$..keys, $..pin], capture: ['$.value[*].clientSecret']}}",
    );
    let open = json!(["$.value[*].seed", "$.value[*].value", r#"$.value[*]["door-code"]"#]);
    assert_eq!(project.finding("open_secret")["items"], open);
    for settled in ["suppress: []", "forward: ['$.value[*].id']"] {
        project.set_tools(&format!("'*': {{response: {{{settled}}}}}"));
        assert_eq!(project.finding("open_secret"), Value::Null, "{settled}");
    }

    project.set_tools("{}");
    project.set_tools(project.finding("open_secret")["lines"].as_str().unwrap());
    assert_eq!(project.finding("open_secret"), Value::Null);
    hides_the_secrets_alone(&project);
}

#[test]
fn a_secret_is_found_in_schemas_that_recurse_and_have_more_paths_than_could_be_listed() {
    let level = |n: usize| {
        let next = reference((n + 1) % 500);
        (n.to_string(), json!({"properties": {"left": next, "right": next}}))
    };
    let mut schemas = Value::Object((0..500).map(level).collect());
    schemas["2"]["properties"]["hook"] = json!({"properties": {"token": {"type": "string"}}});
    let project = Project::of(&api(["0".to_owned()], schemas));
    let tree = |token| json!({"left": {"token": "plain", "right": {"hook": {"token": token}}}});
    assert_eq!(project.filtered("GET /0", json!({}), tree("hush-hush")), tree("[redacted]"));
}

#[test]
fn a_field_of_many_replies_gets_one_entry_and_files_still_pass() {
    let names = (0..60).map(|n| n.to_string());
    let mut schemas = Value::Object(names.clone().map(|name| (name, reference("User"))).collect());
    schemas["User"] = json!({"properties": {"password": {"type": "string"}}});
    let mut description = api(names, schemas);
    for path in ["/log", "/a/$count", "/b/$count"] {
        description["paths"][path] =
            json!({"get": {"responses": {"200": {"content": {"text/plain": {}}}}}});
    }
    let project = Project::of(&description);
    assert_eq!(project.config().matches("$..password").count(), 1);
    let got = project.filtered("GET /59", json!({}), json!({"password": "hush-hush"}));
    assert_eq!(got, json!({"password": "[redacted]"}));
    project.service.always(Reply::bytes(200, "text/plain", "A line"));
    for tool in ["it:GET /log", "it:GET /b/$count"] {
        assert_eq!(project.cli(&["call", tool]).json()["result"]["body"], "A line");
    }
    assert_eq!(project.config().matches("$count").count(), 1);
}

#[test]
fn a_search_that_reaches_its_limit_says_so() {
    let field = |n| (format!("a{n}_password"), json!({"type": "string"}));
    let schemas = json!({"all": {"properties": (0..3000).map(field).collect::<Map<_, _>>()}});
    let project = Project::of(&api(["all".to_owned()], schemas));
    assert!(project.init.stderr.contains("too tangled"), "{}", project.init.stderr);
}

#[test]
#[ignore = "needs ../shared"]
fn real_descriptions_have_their_secrets_hidden_and_their_ids_and_cursors_left() {
    for (file, hidden, left) in [
        ("twilio-api.json.gz", &["$..auth_token", "$.secret"][..], &["sid", "page"][..]),
        ("azure-storage.json", &["$.keys[*].value", "$..accountSasToken"], &["keyName"]),
        ("jira.json.gz", &[], &[".id", ".key", ".name"]),
        ("aws-dynamodb.json.gz", &[], &["Token", "Key"]),
        ("github.json.gz", &[], &[".key"]),
        ("google-drive.json", &[], &["PageToken"]),
    ] {
        let project = Project::init(TempDir::new().unwrap(), &corpus(file), &[]);
        let config = project.config();
        let paths: Vec<_> = config.split([' ', ',']).filter(|it| it.contains("$.")).collect();
        let has = |part: &&str| paths.iter().any(|path| path.contains(*part));
        assert!(hidden.iter().all(has) && !left.iter().any(has), "{file}: {paths:?}");
    }
}
