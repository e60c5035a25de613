//! Signing in to the console, and what a browser's session can and cannot do.

use std::thread;

use serde_json::{Value, json};

use crate::harness::*;
use crate::harness::{Site, Sql, on_both_databases};

on_both_databases!(
    a_session_decides_as_its_approver_on_every_node_until_it_is_ended,
    a_link_signs_in_once_however_many_try_and_neither_it_nor_a_session_outlives_its_time
);

/// The two halves of a session, as a browser keeps them.
struct Browser {
    cookie: String,
    csrf: String,
}

impl Browser {
    #[track_caller]
    fn of(answer: &Answer) -> Self {
        let csrf = answer.text("/csrf").to_owned();
        let cookie = answer.message.header("set-cookie").unwrap().split(';').next().unwrap();
        Self { cookie: cookie.to_owned(), csrf }
    }

    #[track_caller]
    fn signed_in(gate: &Server, name: &str) -> Self {
        Self::of(&sign_in(gate, json!({"token": token(name)})))
    }

    fn at(&self, gate: &Server) -> Client {
        stranger(gate).with("cookie", &self.cookie).with("effectgate-csrf", &self.csrf)
    }
}

fn stranger(gate: &Server) -> Client {
    Client::anonymous(gate.address)
}

fn sign_in(gate: &Server, proof: Value) -> Answer {
    stranger(gate).post("/session", proof)
}

#[track_caller]
fn link_in(login: Run) -> Value {
    json!({"link": login.exits(0).stdout.trim().split_once("/login#").unwrap().1})
}

fn a_session_decides_as_its_approver_on_every_node_until_it_is_ended(site: Site) {
    let (here, there) = (site.serve(), site.serve());
    let browser = Browser::signed_in(&here, "ops");
    let me = browser.at(&there).get("/v1/me");
    assert_eq!((me.text("/name"), me.text("/tenant")), ("ops", "default"));
    assert_eq!(me.message.header("cache-control"), Some("no-store"));

    let held = here.client("support").call(REFUND, refund(7)).held();
    browser.at(&there).approve(&held);
    let done = here.client("support").outcome(held.id()).succeeded();
    assert_eq!(done["approval"]["decided_by"], json!(["ops"]));
    for path in ["/v1/login", "/v1/tokens"] {
        browser.at(&here).post(path, "{}").refused(401, "unauthenticated");
    }

    let ended = browser.at(&here).post("/session/end", "{}");
    assert!(ended.message.header("set-cookie").unwrap().contains("Max-Age=0"));
    browser.at(&there).get("/v1/me").refused(401, "unauthenticated");
    assert!(site.cli("audit export --format csv").stdout.contains("signed_in,default,,,,ops"));
}

#[test]
fn the_cookie_is_kept_from_scripts_and_no_secret_is_stored_or_logged() {
    for (url, is_secure) in [("http://gate.example", false), ("https://gate.example", true)] {
        let site = Site::with(json!({"public_url": url}));
        let gate = site.serve();
        let link = link_in(gate.cli("ops", "login"));
        let answer = sign_in(&gate, link.clone());
        let cookie = answer.message.header("set-cookie").unwrap();
        assert!(cookie.contains("; HttpOnly; SameSite=Strict"), "{cookie}");
        assert_eq!(cookie.contains("; Secure"), is_secure);

        let Browser { cookie, csrf } = Browser::of(&answer);
        let everything = site.data() + &gate.stop().stderr;
        let cookie = cookie.split_once('=').unwrap().1;
        for secret in [cookie, &csrf, link["link"].as_str().unwrap(), &token("ops")] {
            assert!(!everything.contains(secret));
        }
    }
}

fn a_link_signs_in_once_however_many_try_and_neither_it_nor_a_session_outlives_its_time(
    site: Site,
    sql: Sql<'_>,
) {
    let gates = [site.serve(), site.serve()];
    let link = link_in(site.cli("login"));
    let mut tries = thread::scope(|scope| {
        let interfaces = [0, 1, 0, 1].map(|node| stranger(&gates[node]));
        let link = &link;
        interfaces
            .map(|interface| scope.spawn(move || interface.post("/session", link)))
            .map(|it| it.join().unwrap())
    });
    tries.sort_by_key(|answer| answer.status);
    assert_eq!(tries.each_ref().map(|answer| answer.status), [200, 401, 401, 401]);
    let (gate, operator) = (&gates[0], Browser::of(&tries[0]));
    assert_eq!(operator.at(gate).get("/v1/me")["name"], "operator");

    let own = Browser::of(&sign_in(gate, link_in(gate.cli("outsider", "login"))));
    assert_eq!(own.at(gate).get("/v1/me")["tenant"], "other");

    let stale = link_in(site.cli("login"));
    sql(r#"UPDATE tickets SET record = replace(record, '"expires_at":"2', '"expires_at":"1')"#);
    sign_in(gate, stale).refused(401, "unauthenticated").saying("expired");
    own.at(gate).get("/v1/me").refused(401, "unauthenticated");
}

#[test]
fn another_sites_page_can_do_nothing_with_the_cookie() {
    let site = Site::new();
    let gate = site.serve();
    let [ours, theirs] = ["ops", "outsider"].map(|name| Browser::signed_in(&gate, name));
    let held = gate.client("support").call(REFUND, refund(7)).held();
    let with_cookie = stranger(&gate).with("cookie", &ours.cookie);
    for half in [
        with_cookie.with("effectgate-csrf", &theirs.csrf),
        with_cookie.with("effectgate-csrf", &ours.csrf[..6]),
        with_cookie.with("effectgate-csrf", ""),
        with_cookie.clone(),
        stranger(&gate).with("effectgate-csrf", &ours.csrf),
    ] {
        half.approve(&held).refused(401, "unauthenticated");
        half.get("/v1/inbox").refused(401, "unauthenticated");
        half.post("/session/end", "{}");
    }
    let form = stranger(&gate).with("content-type", "text/plain");
    form.post("/session", json!({"token": token("ops")})).refused(400, "bad_request");
    for path in ["/session", "/v1/inbox"] {
        let asking = with_cookie.with("origin", "https://elsewhere.example");
        let preflight = asking.begin("OPTIONS", path, "").unwrap().answer().unwrap();
        assert_eq!(preflight.message.header("access-control-allow-origin"), None);
    }
    ours.at(&gate).show(held.id()).held();
}

#[test]
fn pages_cannot_be_framed_or_run_foreign_code_and_a_get_changes_nothing() {
    let site = Site::new();
    let gate = site.serve();
    let ops = Browser::signed_in(&gate, "ops").at(&gate);
    let held = gate.client("support").call(REFUND, refund(7)).held();
    let link = link_in(site.cli("login"));
    let head = site.cli("audit verify").exits(0).stdout;

    let (id, digest) = (held.id(), held.text("/approval/digest"));
    let login = format!("/login?link={}", link["link"].as_str().unwrap());
    for path in ["/", &login, &format!("/calls/{id}"), "/plans/x", "/history", "/tools", "/grants"]
    {
        let Answer { status, message: page, .. } = ops.get(path);
        assert_eq!((status, page.header("x-frame-options")), (200, Some("DENY")), "{path}");
        let policy = page.header("content-security-policy").unwrap();
        for part in ["default-src 'none'", "script-src 'self';", "frame-ancestors 'none'"] {
            assert!(policy.contains(part) && !policy.contains("unsafe"), "{policy}");
        }
    }
    for path in ["/console/missing.js", "/console/..%2FCargo.toml"] {
        assert_eq!(ops.get(path).status, 404);
    }
    for command in ["approve", "reject", "cancel", "resolve", "respond"] {
        assert_eq!(ops.get(&format!("/v1/calls/{id}/{command}?digest={digest}")).status, 405);
    }
    assert_eq!(ops.get("/session/end").status, 405);
    assert_eq!(gate.client("ops").get("/v1/login").status, 405);
    for path in ["inbox", "outcomes", "budgets", "grants", &format!("calls/{id}/history")] {
        assert_eq!(ops.get(&format!("/v1/{path}")).status, 200, "{path}");
    }

    ops.show(id).held();
    assert_eq!(site.cli("audit verify").exits(0).stdout, head);
    assert_eq!(sign_in(&gate, link).status, 200);
}

#[test]
fn failures_are_throttled_and_successes_are_not() {
    let site = Site::new();
    let gate = site.serve();
    let browsers: Vec<_> = (0..12).map(|_| Browser::signed_in(&gate, "ops")).collect();
    for wrong in [json!({"token": "wrong"}), json!({"link": "wrong"})].iter().cycle().take(10) {
        sign_in(&gate, wrong.clone()).refused(401, "unauthenticated");
    }
    let refusal = sign_in(&gate, json!({"token": token("ops")})).refused(429, "rate_limited");
    assert!(refusal.message.header("retry-after").is_some());
    sign_in(&gate, json!({"link": "wrong"})).refused(429, "rate_limited");

    // Whoever shares the address still has a way in.
    assert_eq!(browsers[0].at(&gate).get("/v1/me").status, 200);
    assert_eq!(sign_in(&gate, link_in(gate.cli("ops", "login"))).status, 200);
}

#[test]
fn an_agent_cannot_sign_in_get_a_link_or_read_the_desk() {
    let site = Site::new();
    let gate = site.serve();
    let refusal = sign_in(&gate, json!({"token": token("support")})).refused(403, "denied");
    assert_eq!(refusal.message.header("set-cookie"), None);
    let agent = gate.client("support");
    agent.post("/v1/login", "{}").refused(403, "denied");
    let history = format!("calls/{}/history", agent.call(REFUND, refund(7)).id());
    for path in ["me", "inbox", "outcomes", "budgets", &history] {
        agent.get(&format!("/v1/{path}")).refused(403, "denied");
    }
}

#[test]
fn a_session_sees_only_its_tenant() {
    let site = Site::new();
    let gate = site.serve();
    let ours = gate.client("support").call(REFUND, refund(7)).held();
    gate.client("trusted").call(REFUND, refund(8)).succeeded();
    let theirs = gate.client("rival").call(REFUND, refund(7)).held();
    let outsider = Browser::signed_in(&gate, "outsider").at(&gate);

    outsider.approve(&ours).refused(404, "not_found");
    assert_eq!(outsider.get("/v1/inbox")["calls"][0]["id"], theirs.id());
    assert_eq!(outsider.get("/v1/outcomes")["hours"], json!([]));
    let history = format!("calls/{}/history", theirs.id());
    for path in ["me", "inbox", "calls", "calls?tenant=default", &history] {
        let Answer { status, message, .. } = outsider.get(&format!("/v1/{path}"));
        let is_told = ["support", "trusted", "default"].iter().any(|it| message.body.contains(it));
        assert_eq!((status, is_told), (200, false), "{message:?}");
    }
    let preview =
        json!({"tool": REFUND, "arguments": refund(7), "agent": "support", "tenant": "default"});
    outsider.post("/v1/preview", preview).refused(404, "not_found");
}

#[test]
fn a_session_and_a_link_end_with_the_token_that_made_them() {
    let site = Site::new();
    let gate = site.serve();
    let issued = site.cli("--json token create approver temp").exits(0).json();
    let browser = Browser::of(&sign_in(&gate, json!({"token": issued["token"]})));
    let bearer = format!("Bearer {}", issued["token"].as_str().unwrap());
    let link = stranger(&gate).with("authorization", bearer).post("/v1/login", "{}");

    site.cli(&format!("token revoke {}", issued["id"].as_str().unwrap())).exits(0);
    eventually("the session's end", || {
        (browser.at(&gate).get("/v1/me").status == 401).then_some(())
    });
    let code = link.text("/url").split_once('#').unwrap().1;
    sign_in(&gate, json!({"link": code})).refused(401, "unauthenticated");
}
