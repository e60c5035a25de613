//! `succeeded` needs evidence of the effect, and `failed` needs evidence that there was none.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::{
    Answer, Client, Message, REFUND, Reply, Site, eventually, on_both_databases, refund,
};

on_both_databases!(
    a_404_confirms_a_delete_only_if_the_resource_was_seen_before,
    a_confirmation_shows_that_the_resource_was_there_even_after_a_kill,
    a_put_is_confirmed_only_by_a_change_to_what_it_sent,
    a_change_that_a_repeat_has_made_confirms_no_earlier_call,
    a_kubernetes_put_is_confirmed_though_its_version_changes,
    an_error_inside_s3s_200_is_no_success_and_its_plan_does_not_go_on,
    a_5xx_stays_unknown_though_its_body_says_that_it_failed,
);

/// A service with users, which answers every PUT and DELETE with 502.
#[derive(Clone, Default)]
struct Users {
    stored: Arc<Mutex<HashMap<String, Value>>>,
    /// What the next write to a user leaves of it. Any other write has no effect.
    effects: Arc<Mutex<HashMap<String, Option<Value>>>>,
}

impl Users {
    fn behind(site: &Site) -> Self {
        let labels = json!({"type": "object", "additionalProperties": {"type": "string"}});
        let metadata =
            json!({"properties": {"resourceVersion": {}, "generation": {}, "labels": labels}});
        let fields = json!({"name": {}, "admin": {}, "metadata": metadata, "status": {}});
        let body = json!({"content": {"application/json": {"schema": {"properties": fields}}}});
        site.describe(json!({"/users/{id}": {
            "parameters": [{"name": "id", "in": "path", "schema": {"type": "string"}}],
            "get": {"operationId": "get"},
            "delete": {"operationId": "delete"},
            "put": {"operationId": "put", "requestBody": body},
            "patch": {"operationId": "patch", "requestBody": body},
        }}));
        let users = Self::default();
        let shared = users.clone();
        site.shop.script(move |request| shared.answer(request));
        users
    }

    fn answer(&self, request: &Message) -> Reply {
        let (method, id) = request.line.split_once(" /users/").unwrap();
        if let Some(effect) = (method != "GET").then(|| self.effects.lock().remove(id)).flatten() {
            self.set(id, effect);
        }
        match (method, self.stored.lock().get(id)) {
            ("GET" | "PATCH", Some(user)) => Reply::json(200, user.clone()),
            ("GET" | "PATCH", None) => Reply::json(404, json!({})),
            _ => Reply::json(502, json!({})),
        }
    }

    fn set(&self, id: &str, user: Option<Value>) {
        match user {
            Some(user) => self.stored.lock().insert(id.to_owned(), user),
            None => self.stored.lock().remove(id),
        };
    }

    fn on_write(&self, id: &str, user: Option<Value>) {
        self.effects.lock().insert(id.to_owned(), user);
    }
}

fn get(agent: &Client, id: &str) -> Answer {
    agent.call("shop_get", json!({"id": id}))
}

fn delete(agent: &Client, id: &str) -> Answer {
    agent.call("shop_delete", json!({"id": id}))
}

fn put(agent: &Client, id: &str, body: &Value) -> Answer {
    agent.call("shop_put", json!({"id": id, "body": body}))
}

fn count(site: &Site, start: &str) -> usize {
    site.shop.deliveries().iter().filter(|it| it.line.starts_with(start)).count()
}

#[track_caller]
fn is_confirmed(client: &Client, call: &Answer) {
    let call = client.await_state(call.id(), "succeeded");
    assert_eq!(call.text("/resolution/evidence"), "state_observed");
}

/// Asserts that these calls are still unknown once each has had a lookup judged. The next turn of a
/// younger call, which the gate does look up, comes after that.
#[track_caller]
fn stay_unknown(site: &Site, users: &Users, agent: &Client, calls: &[Answer]) {
    users.set("younger", Some(json!({})));
    get(agent, "younger").succeeded();
    let younger = delete(agent, "younger");
    eventually("two lookups", || (count(site, "GET /users/younger") >= 3).then_some(()));
    for call in calls.iter().chain([&younger]) {
        agent.show(call.id()).is("unknown", "response_received");
    }
}

fn a_404_confirms_a_delete_only_if_the_resource_was_seen_before(site: Site) {
    let users = Users::behind(&site);
    let gate = site.serve();
    let agent = gate.client("trusted");
    for id in ["seen", "lost", "foreign"] {
        users.set(id, Some(json!({"name": id})));
    }
    get(&agent, "seen").succeeded();
    users.on_write("seen", None);
    get(&agent, "lost").succeeded();
    users.set("lost", None);
    get(&agent, "lost").is("failed", "response_received");
    // Another tenant has another credential.
    get(&gate.client("rival"), "foreign").succeeded();
    users.set("foreign", None);

    let doubtful = ["hidden", "lost", "foreign"].map(|id| delete(&agent, id));
    is_confirmed(&agent, &delete(&agent, "seen"));
    stay_unknown(&site, &users, &agent, &doubtful);
    gate.stop();
    assert_eq!((count(&site, "DELETE"), count(&site, "GET /users/hidden")), (5, 0));
}

fn a_confirmation_shows_that_the_resource_was_there_even_after_a_kill(mut site: Site) {
    let users = Users::behind(&site);
    // For one of them, it reads something else.
    let confirm =
        json!({"tool": "get", "arguments": {"id": "args.id == 'hidden' ? 'b' : args.id"}});
    site.edit_source(json!({"tools": {"delete": {"confirm": confirm}}}));
    users.set("a", Some(json!({})));
    users.set("b", Some(json!({})));
    users.on_write("a", None);
    let gate = site.serve();
    let [hidden, seen] = ["hidden", "a"].map(|id| delete(&gate.client("support"), id).held());
    gate.kill();

    let gate = site.serve();
    let ops = gate.client("ops");
    ops.approve(&hidden);
    ops.approve(&seen);
    is_confirmed(&ops, &seen);
    ops.show(hidden.id()).is("unknown", "response_received");
    assert_eq!((count(&site, "DELETE"), count(&site, "GET /users/hidden")), (2, 0));
}

fn a_change_that_a_repeat_has_made_confirms_no_earlier_call(site: Site) {
    let users = Users::behind(&site);
    let gate = site.serve();
    let (agent, ops) = (gate.client("trusted"), gate.client("ops"));
    let renamed = json!({"name": "Bo"});
    users.set("a", Some(json!({"name": "Ann"})));
    get(&agent, "a").succeeded();
    let lost = put(&agent, "a", &renamed);

    users.on_write("a", Some(renamed.clone()));
    let arguments = json!({"id": "a", "body": renamed});
    let again = json!({"tool": "shop_put", "arguments": arguments, "repeat_of": lost.id()});
    ops.approve(&agent.post("/v1/calls", again).held());
    eventually("the repeat", || (count(&site, "PUT") == 2).then_some(()));
    stay_unknown(&site, &users, &agent, &[lost]);
}

fn a_put_is_confirmed_only_by_a_change_to_what_it_sent(site: Site) {
    let users = Users::behind(&site);
    let gate = site.serve();
    let agent = gate.client("trusted");
    let (sent, plain) = (json!({"name": "Ann"}), json!({"id": 1, "name": "Ann"}));
    let admin = json!({"id": 1, "name": "Ann", "admin": true});
    let other = json!({"id": 1, "name": "Bo", "admin": true});
    let before = [
        ("applied", &admin),
        ("dropped", &admin),
        ("same", &plain),
        ("renamed", &other),
        ("patched", &other),
    ];
    for (id, user) in before {
        users.set(id, Some(user.clone()));
        get(&agent, id).succeeded();
    }
    get(&agent, "created").is("failed", "response_received");
    users.set("unread", Some(admin.clone()));
    // Someone else has made half of the change, and the agent itself all of it.
    users.set("renamed", Some(admin));
    for id in ["applied", "created", "patched"] {
        users.on_write(id, Some(plain.clone()));
    }
    agent.call("shop_patch", json!({"id": "patched", "body": sent})).succeeded();

    let doubtful =
        ["dropped", "unread", "same", "renamed", "patched"].map(|id| put(&agent, id, &sent));
    for id in ["applied", "created"] {
        is_confirmed(&agent, &put(&agent, id, &sent));
    }
    stay_unknown(&site, &users, &agent, &doubtful);
    gate.stop();
    assert_eq!(count(&site, "PUT"), 7);
}

fn a_kubernetes_put_is_confirmed_though_its_version_changes(site: Site) {
    let users = Users::behind(&site);
    let gate = site.serve();
    let agent = gate.client("trusted");
    let object = |version: u64, labels: &Value, status: &str| {
        let metadata = json!({"resourceVersion": version.to_string(), "generation": version, "labels": labels});
        json!({"metadata": metadata, "status": status})
    };
    let (old, new) = (json!({"app": "a", "admin": "yes"}), json!({"app": "a"}));
    for id in ["applied", "dropped", "touched"] {
        users.set(id, Some(object(5, &old, "ready")));
        get(&agent, id).succeeded();
    }
    users.on_write("applied", Some(object(6, &new, "starting")));
    // A controller changes the version too.
    users.on_write("touched", Some(object(6, &old, "starting")));

    let sent = object(5, &new, "ready");
    let doubtful = ["dropped", "touched"].map(|id| put(&agent, id, &sent));
    is_confirmed(&agent, &put(&agent, "applied", &sent));
    stay_unknown(&site, &users, &agent, &doubtful);
    gate.stop();
    assert_eq!(count(&site, "PUT"), 3);
}

const S3_ERROR: &str =
    "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n  \n<Error><Code>InternalError</Code></Error>";

/// Some of S3's operations, with no settings.
fn describe_s3(site: &Site) {
    let parameter = |name, place| json!({"name": name, "in": place, "schema": {"type": "string"}});
    let body = json!({"content": {"text/xml": {"schema": {"type": "string"}}}});
    site.describe(json!({"/{key}": {
        "parameters": [parameter("key", "path")],
        "get": {"operationId": "get"},
        "delete": {"operationId": "delete"},
        "put": {"operationId": "copy", "parameters": [parameter("x-amz-copy-source", "header")]},
        "post": {"operationId": "post", "requestBody": body},
    }}));
}

fn xml(body: &str) -> Reply {
    Reply::bytes(200, "application/xml", body)
}

fn an_error_inside_s3s_200_is_no_success_and_its_plan_does_not_go_on(site: Site) {
    describe_s3(&site);
    site.shop.always(xml(S3_ERROR));
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let steps = json!({"calls": [
        {"tool": "shop_copy", "arguments": {"key": "new", "x-amz-copy-source": "/old"}},
        {"tool": "shop_delete", "arguments": {"key": "old"}},
    ]});
    let plan = agent.post("/v1/plans", steps).plan_is("pending");
    ops.approve_plan(&plan);
    let has_stopped = |plan: &Answer| !["pending", "running"].contains(&plan.text("/state"));
    let paused =
        eventually("a stop", || Some(ops.plan(&plan)).filter(has_stopped)).plan_is("paused");
    let copy = ops.show(paused.steps("id")[0]).is("unknown", "response_received");
    assert_eq!(copy["result"]["body"], S3_ERROR);

    ops.act("resolve", copy.id(), json!({"outcome": "did_not_happen"}));
    ops.plan_outcome(&plan).plan_is("failed");
    gate.stop();
    assert_eq!(site.shop.only_delivery().line, "PUT /new");
}

#[test]
fn what_s3_answers_early_succeeds_only_with_its_whole_result() {
    let site = Site::new();
    describe_s3(&site);
    let gate = site.serve();
    let agent = gate.client("trusted");
    let copy = ("shop_copy", json!({"x-amz-copy-source": "/old"}));
    let complete =
        ("shop_post", json!({"body": "<CompleteMultipartUpload></CompleteMultipartUpload>"}));
    let batch = ("shop_post", json!({"body": "<Delete><Object/></Delete>"}));
    let cases = [
        (&complete, xml(S3_ERROR), "unknown"),
        (&complete, xml("   ").cut_off(), "unknown"),
        (&complete, xml("<?xml version=\"1.0\"?>   ").streamed(), "unknown"),
        (&complete, xml("  <CompleteMultipartUploadResult/>"), "succeeded"),
        (&copy, xml(""), "unknown"),
        (&copy, xml("<CopyObjectResult><ETag>1</ETag></CopyObjectResult>"), "succeeded"),
        (&batch, xml("<DeleteResult><Error><Key>a</Key></Error></DeleteResult>"), "unknown"),
        (&batch, xml("<DeleteResult><Deleted/></DeleteResult>"), "succeeded"),
        (&("shop_post", json!({"body": "<Note/>"})), xml("<Note>").cut_off(), "succeeded"),
        // A stored file may be an error document.
        (&("shop_get", json!({})), xml(S3_ERROR), "succeeded"),
    ];
    for (sent, ((tool, arguments), reply, state)) in (1..).zip(cases) {
        site.shop.always(reply);
        let mut arguments = arguments.clone();
        arguments["key"] = format!("k{sent}").into();
        agent.call(tool, arguments).is(state, "response_received");
        assert_eq!(site.shop.count(), sent);
    }
}

/// Slack's conditions as the first release's `init` wrote them, which users still have.
fn judge_like_slack(site: &mut Site) {
    site.edit_source(json!({"tools": {"*": {
        "failed_when": "result.body.ok == false",
        "unknown_when": "result.body.error in ['fatal_error', 'internal_error']",
    }}}));
}

fn a_5xx_stays_unknown_though_its_body_says_that_it_failed(mut site: Site) {
    judge_like_slack(&mut site);
    let gate = site.serve();
    let agent = gate.client("trusted");
    for (sent, status) in (1..).zip([503, 500, 408, 302]) {
        site.shop.always(Reply::json(status, json!({"ok": false, "error": "service_unavailable"})));
        let call = agent.call(REFUND, refund(status.into())).is("unknown", "response_received");
        agent.call(REFUND, refund(status.into())).replays(&call);
        assert_eq!(site.shop.count(), sent);
    }
    site.shop.always(Reply::json(503, json!({"ok": false})));
    let read = agent.call("shop_get_order", json!({"id": "o1"})).is("failed", "response_received");
    assert_eq!(read["error"]["retryable"], true);
}

#[test]
fn failed_when_vouches_for_a_5xx_only_if_it_holds_because_of_that_status() {
    let mut site = Site::new();
    let when =
        "result.status == 503 || (result.status == 500 && result.body.undone) || !result.body.ok";
    site.edit_source(json!({"tools": {"*": {"failed_when": when}}}));
    let gate = site.serve();
    let cases = [
        (503, json!({"ok": false}), "failed"),
        (500, json!({"ok": true, "undone": true}), "failed"),
        (502, json!({"ok": false}), "unknown"),
    ];
    for (status, body, state) in cases {
        site.shop.always(Reply::json(status, body));
        gate.client("trusted").call(REFUND, refund(status.into())).is(state, "response_received");
    }
}

#[test]
fn a_write_is_unknown_if_the_body_that_would_tell_is_missing() {
    let mut site = Site::new();
    judge_like_slack(&mut site);
    let by_status = json!({"failed_when": "result.status == 202", "unknown_when": "false"});
    let by_absence = json!({"failed_when": "result.body == null", "unknown_when": "false"});
    site.edit_source(json!({"tools": {"startTill": by_status, "stopTill": by_absence}}));
    let gate = site.serve();
    let agent = gate.client("trusted");
    let replies = [
        Reply::bytes(200, "application/json", r#"{"ok": fal"#),
        Reply::events("data: {}\n\n").cut_off(),
        Reply::json(200, json!({"ok": false})).cut_off(),
    ];
    for (amount, reply) in (1..).zip(replies) {
        site.shop.always(reply);
        agent.call(REFUND, refund(amount)).is("unknown", "response_received");
    }
    agent.call("shop_stop_till", json!({})).is("unknown", "response_received");
    agent.call("shop_start_till", json!({})).succeeded();
    agent.call("shop_get_order", json!({"id": "o1"})).succeeded();
}

#[test]
fn a_redirect_to_a_sign_in_page_is_no_success() {
    let site = Site::new();
    let gate = site.serve();
    for (amount, location, state) in
        [(1, "/user/login?to=/refunds", "unknown"), (2, "/refunds/2", "succeeded")]
    {
        site.shop.always(Reply::json(303, json!({})).header("location", location));
        gate.client("trusted").call(REFUND, refund(amount)).is(state, "response_received");
    }
}
