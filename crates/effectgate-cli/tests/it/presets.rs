//! Presets: `init` on the vendors' own descriptions, with a loopback mock in place of each vendor.

use std::fs;
use std::path::Path;
use std::sync::OnceLock;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{
    Message, Process, Reply, Run, Server, Upstream, corpus, effectgate, eventually,
};

/// A folder in which `init` has run, for a source named `it`.
pub(crate) struct Project {
    pub(crate) folder: TempDir,
    pub(crate) service: Upstream,
    pub(crate) init: Run,
}

impl Project {
    pub(crate) fn init(folder: TempDir, description: &Path, options: &[&str]) -> Self {
        let service = Upstream::up();
        let mut command = effectgate();
        command.arg("init").arg(description).args(["--name", "it", "--base-url", &service.url()]);
        let init = Process::run(command.args(options).current_dir(&folder)).exits(0);
        Self { folder, service, init }
    }

    pub(crate) fn of(description: &Value) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("api.json"), description.to_string()).unwrap();
        Self::init(folder, "api.json".as_ref(), &[])
    }

    /// The preset is recognised and fits whole, its file loads, and it leaves `doctor` nothing to say.
    pub(crate) fn of_vendor(vendor: &str, file: &str) -> Self {
        let project = Self::init(TempDir::new().unwrap(), &corpus(file), &[]);
        let said = &project.init.stderr;
        assert!(said.contains(&format!("the {vendor} preset")), "{said}");
        assert!(!said.contains("Left out"), "{said}");
        assert_eq!(project.cli(&["doctor"]).exits(0).json()["findings"], json!([]));
        project
    }

    pub(crate) fn config(&self) -> String {
        fs::read_to_string(self.folder.path().join("effectgate.yaml")).unwrap()
    }

    /// Edits the file, and accepts the edit unless the file no longer loads.
    pub(crate) fn write_config(&self, text: &str) {
        fs::write(self.folder.path().join("effectgate.yaml"), text).unwrap();
        let run = self.cli(&["activate", "--yes"]);
        assert!(run.code == Some(0) || self.cli(&["doctor"]).code == Some(2), "{run:#?}");
    }

    pub(crate) fn cli(&self, arguments: &[&str]) -> Run {
        let mut command = effectgate();
        command.env("IT_TOKEN", "test-credential").arg("--json").args(arguments);
        Process::run(command.current_dir(&self.folder))
    }

    /// Makes a call, approves it if it is held, and has the service answer 200 with `reply`.
    /// Gives whether it was held, and how it ended.
    pub(crate) fn call(&self, route: &str, arguments: Value, reply: Value) -> (bool, Value) {
        self.service.always(Reply::json(200, reply));
        let call = self.cli(&["call", &format!("it:{route}"), "--args", &arguments.to_string()]);
        match call.json() {
            held if held["state"] == "pending" => {
                (true, self.cli(&["approve", held["id"].as_str().unwrap(), "--yes"]).json())
            }
            call => (false, call),
        }
    }

    /// Makes a write whose reply is lost, and gives the call once the gate has settled it. `list`
    /// answers each read, and is given the call's id as it came in the write.
    fn settled(
        &self,
        route: &str,
        arguments: Value,
        list: impl Fn(&Message, &str) -> Reply + Send + Sync + 'static,
    ) -> Value {
        let key = OnceLock::new();
        self.service.script(move |request| match request.header("idempotency-key") {
            Some(id) if request.line.starts_with("POST") => {
                key.get_or_init(|| id.to_owned());
                Reply::hang_up()
            }
            _ => list(request, key.get().unwrap()),
        });
        let mut serve = effectgate();
        serve.env("IT_TOKEN", "test-credential").args(["serve", "--listen", "127.0.0.1:0"]);
        let _gate = Server::start(serve.current_dir(&self.folder));
        let held = self.cli(&["call", &format!("it:{route}"), "--args", &arguments.to_string()]);
        let held = held.json();
        let Some(id) = held["id"].as_str() else { panic!("{held}") };
        self.cli(&["approve", id, "--yes"]);
        let call = eventually("a verdict", || {
            Some(self.cli(&["show", id]).json()).filter(|call| call["resolution"].is_object())
        });
        let sent = self.service.deliveries();
        assert_eq!(sent.iter().filter(|it| it.line.starts_with("POST")).count(), 1, "{sent:#?}");
        call
    }

    /// The reply's body, as the agent gets it.
    #[track_caller]
    pub(crate) fn filtered(&self, route: &str, arguments: Value, reply: Value) -> Value {
        let (_, call) = self.call(route, arguments, reply);
        assert_eq!(call["state"], "succeeded", "{call}");
        call["result"]["body"].clone()
    }
}

/// An edition of Slack's API with three of its operations.
fn little_slack(title: &str, options: &[&str]) -> Project {
    let operation = |method: &str, id| json!({method: {"operationId": id}});
    let description = json!({"openapi": "3.0.3", "info": {"title": title}, "paths": {
        "/chat.postMessage": operation("post", "chat_postMessage"),
        "/users.list": operation("get", "users_list"),
        "/oauth.v2.access": operation("get", "oauth_v2_access"),
    }});
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("api.json"), description.to_string()).unwrap();
    Project::init(folder, "api.json".as_ref(), options)
}

#[test]
#[ignore = "needs ../shared"]
fn github_hides_tokens_and_keeps_its_credential_from_other_hosts_once_url_is_set() {
    let github = Project::of_vendor("GitHub", "github.json.gz");
    assert!(!github.config().contains("credential_origins"));
    let reply = json!({"token": "t", "repositories": [{"id": 1, "temp_clone_token": "c"}]});
    let route = "POST /app/installations/{installation_id}/access_tokens";
    assert_eq!(
        github.filtered(route, json!({"installation_id": 1}), reply),
        json!({"token": "[redacted]", "repositories": [{"id": 1, "temp_clone_token": "[redacted]"}]})
    );
    let authorization = github.service.only_delivery().header("authorization").map(str::to_owned);
    assert_eq!(authorization.as_deref(), Some("Bearer test-credential"));

    github.service.always(Reply::bytes(200, "text/html", "<p>a</p>"));
    let rendered = github.cli(&["call", "it_markdown_render", "body.text=a"]).exits(0).json();
    assert_eq!(rendered["result"]["body"], "<p>a</p>");
}

#[test]
#[ignore = "needs ../shared"]
fn stripe_hides_a_client_secret_however_deep_it_lies() {
    let stripe = Project::of_vendor("Stripe", "stripe.yaml.gz");
    let charges = |secret| json!({"data": [{"payment_intent": {"client_secret": secret}}]});
    assert_eq!(stripe.filtered("GET /v1/charges", json!({}), charges("s")), charges("[redacted]"));
}

#[test]
#[ignore = "needs ../shared"]
fn stripe_finds_a_refund_whose_reply_was_lost() {
    let stripe = Project::of_vendor("Stripe", "stripe.yaml.gz");
    let arguments = json!({"body": {"payment_intent": "pi_1", "metadata": {"own": "kept"}}});
    let call = stripe.settled("POST /v1/refunds", arguments, |request, id| {
        let others = json!([{"id": "re_1", "metadata": null}, {"id": "re_2", "metadata": {}}]);
        let ours = json!([{"id": "re_3", "metadata": {"effectgate_call": id}}]);
        match request.line.contains("starting_after=re_2") {
            false => Reply::json(200, json!({"data": others, "has_more": true})),
            true => Reply::json(200, json!({"data": ours, "has_more": false})),
        }
    });
    assert_eq!(call["result"]["body"]["id"], "re_3");
    let sent = stripe.service.deliveries();
    let form: Vec<_> = url::form_urlencoded::parse(&sent[0].bytes).collect();
    let id = call["id"].as_str().unwrap();
    for (name, value) in [("metadata[effectgate_call]", id), ("metadata[own]", "kept")] {
        assert!(form.contains(&(name.into(), value.into())), "{form:?}");
    }
    assert!(sent[1].line.contains("payment_intent=pi_1") && !sent[1].line.contains("charge"));
}

#[test]
#[ignore = "needs ../shared"]
fn stripe_takes_a_refund_that_its_charge_lacks_for_absent() {
    let stripe = Project::of_vendor("Stripe", "stripe.yaml.gz");
    let config = stripe.config().replace(r#"absent_after: "1h""#, "absent_after: 1s");
    let config = config.replace("\n    tools:\n", "\n    timeout: 2s\n    tools:\n");
    stripe.write_config(&(config + "\nlease: 3s\n"));
    let route = "POST /v1/charges/{charge}/refunds";
    let call = stripe.settled(route, json!({"charge": "ch_1"}), |_, _| {
        Reply::json(200, json!({"data": [{"id": "re_1", "metadata": {}}], "has_more": false}))
    });
    assert_eq!(call["resolution"]["evidence"], "absence", "{call}");
    assert!(stripe.service.deliveries()[1].line.contains("charge=ch_1"));
}

#[test]
#[ignore = "needs ../shared"]
fn github_finds_an_issue_whose_reply_was_lost() {
    let github = Project::of_vendor("GitHub", "github.json.gz");
    let arguments = json!({"owner": "o", "repo": "r", "body": {"title": "T", "body": "Text"}});
    let list = format!("{}/repos/o/r/issues?per_page=100", github.service.url());
    let link = format!(r#"<{list}&page=9>; rel="last", <{list}&page=2&after=x>; rel="next""#);
    let call =
        github.settled("POST /repos/{owner}/{repo}/issues", arguments, move |request, id| {
            let body = format!("Text\n\n<!-- {id} -->");
            let others = json!([{"body": null}, {}, {"body": format!("> {body}\nA quotation")}]);
            match request.line.contains("&page=2") {
                false => Reply::json(200, others).header("link", &link),
                true => Reply::json(200, json!([{"number": 7, "body": body}])),
            }
        });
    assert_eq!(call["result"]["body"]["number"], 7);
    let sent = github.service.deliveries();
    assert_eq!(sent[0].json()["body"], call["result"]["body"]["body"]);
    assert!(sent[1].line.contains("state=all") && sent[1].line.contains("since=2"), "{sent:#?}");
}

#[test]
fn a_lookup_is_left_out_where_an_edition_lacks_its_read() {
    let description = json!({"openapi": "3.0.3", "info": {"title": "Stripe"}, "paths": {
        "/v1/payment_intents": {"post": {}},
        "/v1/refunds": {"post": {"operationId": "PostRefunds"}},
    }});
    let stripe = Project::of(&description);
    assert!(!stripe.config().contains("reconcile"), "{}", stripe.config());
    stripe.cli(&["doctor"]).exits(0);
}

#[test]
#[ignore = "needs ../shared"]
fn slack_holds_a_write_made_by_get() {
    let slack = Project::of_vendor("Slack", "slack.json.gz");
    let (held, call) = slack.call("GET /auth.revoke", json!({}), json!({"ok": true}));
    assert!(held && call["state"] == "succeeded", "{call}");
}

#[test]
#[ignore = "needs ../shared"]
fn openai_lets_inference_flow_unless_the_model_may_act() {
    let openai = Project::of_vendor("OpenAI", "openai.yaml.gz");
    let mut arguments = json!({"body": {"model": "m", "input": "Hello"}});
    let (held, call) =
        openai.call("POST /responses", arguments.clone(), json!({"status": "failed"}));
    assert!(!held && call["state"] == "failed", "{call}");

    let tools = |it| json!([{"type": "mcp", "server_label": "a", "authorization": it}]);
    arguments["body"]["tools"] = tools("a");
    let (held, call) = openai.call("POST /responses", arguments, json!({"tools": tools("a")}));
    assert!(held && call["result"]["body"]["tools"] == tools("[redacted]"), "{call}");
}

#[test]
#[ignore = "needs ../shared"]
fn gitea_gets_its_prefix_and_hides_a_token_that_looks_like_a_checksum() {
    let gitea = Project::of_vendor("Gitea", "gitea.json.gz");
    let (route, arguments) = ("GET /users/{username}/tokens", json!({"username": "a"}));
    let body = gitea.filtered(route, arguments, json!([{"sha1": "s"}]));
    assert_eq!(body, json!([{"sha1": "[redacted]"}]));
    assert_eq!(
        gitea.service.only_delivery().header("authorization"),
        Some("token test-credential")
    );
}

#[test]
fn a_host_for_uploads_gets_the_credential_where_the_description_names_it() {
    let folder = TempDir::new().unwrap();
    let description = json!({
        "openapi": "3.0.3", "info": {"title": "Stripe"}, "servers": [{"url": "https://api.stripe.com"}],
        "paths": {
            "/v1/payment_intents": {"post": {}},
            "/v1/files": {"post": {"servers": [{"url": "https://files.stripe.com/"}]}},
        },
    });
    fs::write(folder.path().join("api.json"), description.to_string()).unwrap();
    // `init` only writes the file, so these hosts are never dialled.
    Process::run(effectgate().args(["init", "api.json"]).current_dir(&folder)).exits(0);
    let config = fs::read_to_string(folder.path().join("effectgate.yaml")).unwrap();
    assert!(config.contains(r#"credential_origins: ["https://files.stripe.com"]"#), "{config}");
}

#[test]
fn a_refusal_inside_a_200_is_a_failure_and_a_fault_leaves_a_write_unknown() {
    let slack = little_slack("Slack Web API", &[]);
    for (route, reply, state) in [
        ("GET /users.list", json!({"ok": true}), "succeeded"),
        ("GET /users.list", json!({"ok": false}), "failed"),
        ("POST /chat.postMessage", json!({"ok": false, "error": "channel_not_found"}), "failed"),
        ("POST /chat.postMessage", json!({"ok": false, "error": "fatal_error"}), "unknown"),
        ("GET /oauth.v2.access", json!("Down for maintenance"), "unknown"),
    ] {
        let (_, call) = slack.call(route, json!({}), reply);
        assert_eq!(call["state"], state, "{call}");
    }
}

/// Runs `init` on an edition of a vendor's API that has these operations, each a route and its id. Then it
/// makes a call, undoes it and makes it again, and all three must reach the service.
#[track_caller]
fn sets_unsets_and_sets(title: &str, mark: &str, set: (&str, &str), unset: Option<(&str, &str)>) {
    let body = json!({"content": {"application/json": {"schema": {"type": "object"}}}});
    let mut paths = json!({});
    for (route, id) in [(mark, "mark"), set].into_iter().chain(unset) {
        let (method, path) = route.split_once(' ').unwrap();
        paths[path][method.to_lowercase()] = json!({"operationId": id, "requestBody": body});
    }
    let description = json!({"openapi": "3.0.3", "info": {"title": title}, "paths": paths});
    let project = Project::of(&description);
    assert!(project.init.stderr.contains(&format!("the {title} preset")));

    for (sent, ((route, _), on)) in
        (1..).zip([(set, true), (unset.unwrap_or(set), false), (set, true)])
    {
        let (_, call) = project.call(route, json!({"body": {"on": on}}), json!({"ok": true}));
        assert_eq!(
            (&call["state"], project.service.count()),
            (&json!("succeeded"), sent),
            "{call}"
        );
    }
}

#[test]
fn an_issue_is_closed_reopened_and_closed_and_labelled_unlabelled_and_labelled() {
    let unlabel = Some(("DELETE /repos/o/r/issues/1/labels/bug", "unlabel"));
    for (vendor, mark, edit, label) in [
        ("Gitea", "POST /repos/migrate", "issueEditIssue", "issueAddLabel"),
        ("GitHub", "GET /repos/{owner}/{repo}/pulls", "issues/update", "issues/add-labels"),
    ] {
        sets_unsets_and_sets(vendor, mark, ("PATCH /repos/o/r/issues/1", edit), None);
        sets_unsets_and_sets(vendor, mark, ("POST /repos/o/r/issues/1/labels", label), unlabel);
    }
}

#[test]
fn a_message_is_pinned_again_and_a_card_frozen_again() {
    let unpin = Some(("POST /pins.remove", "pins_remove"));
    sets_unsets_and_sets("Slack", "POST /chat.postMessage", ("POST /pins.add", "pins_add"), unpin);
    let update = ("POST /v1/issuing/cards/c", "PostIssuingCardsCard");
    sets_unsets_and_sets("Stripe", "POST /v1/payment_intents", update, None);
}

#[test]
fn only_the_entries_that_an_edition_has_are_written_and_the_rest_are_named() {
    let slack = little_slack("Slack Web API", &[]);
    assert!(slack.init.stderr.contains("auth_revoke") && !slack.config().contains("auth_revoke"));
    assert!(slack.config().contains("# Slack answers 200"), "{}", slack.config());
    let reply = |token| json!({"ok": true, "authed_user": {"id": "U1", "access_token": token}});
    assert_eq!(slack.filtered("GET /oauth.v2.access", json!({}), reply("x")), reply("[redacted]"));
}

#[test]
fn no_preset_is_written_on_request_or_for_an_imitator() {
    for project in [little_slack("Slack Web API", &["--no-preset"]), little_slack("Chat", &[])] {
        assert!(!project.config().contains("preset") && !project.init.stderr.contains("preset"));
    }
}

#[test]
fn a_description_at_a_url_is_fetched_only_by_init_and_written_as_given() {
    let host = Upstream::up();
    host.always(Reply::bytes(200, "application/yaml", include_str!("harness/shop.yaml")));
    let (folder, url) = (TempDir::new().unwrap(), format!("{}/api.yaml?v=1", host.url()));
    Process::run(effectgate().args(["init", &url, "--base-url", &host.url()]).current_dir(&folder))
        .exits(0);
    let config = fs::read_to_string(folder.path().join("effectgate.yaml")).unwrap();
    assert!(config.contains(&format!("openapi: \"{url}\"")), "{config}");
    // Once to write the file, and once for its accepted copy.
    assert_eq!(host.count(), 2);
    Process::run(effectgate().arg("tools").current_dir(&folder)).exits(0);
    assert_eq!(host.count(), 2);
}
