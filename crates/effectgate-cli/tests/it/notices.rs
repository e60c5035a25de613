//! Telling people that a call needs them.

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;

use crate::harness::*;
use crate::harness::{Site, Sql, on_both_databases};

on_both_databases!(
    all_that_needs_a_person_is_one_signed_webhook_and_nothing_else_is,
    a_failing_notice_leaves_the_call_held_and_is_retried_after_a_kill
);

const KEY: &[u8] = b"the key that signs the test's webhooks";

/// What an agent would write to be heard by Slack, a header parser or a shell.
const LOUD: &str = "<!channel> <http://127.0.0.1/|LOUD>\r\nX-Loud: 1\r\n$(touch LOUD)";

fn webhook(site: &mut Site, receiver: &Upstream) -> Value {
    site.set_env("HOOK_SECRET", format!("whsec_{}", BASE64_STANDARD.encode(KEY)));
    json!({"webhook": format!("{}/hook", receiver.url()), "secret": {"env": "HOOK_SECRET"}})
}

fn slack(site: &mut Site, receiver: &Upstream) -> Value {
    site.set_env("SLACK_URL", format!("{}/services/slack-secret-path", receiver.url()));
    json!({"slack": {"env": "SLACK_URL"}})
}

#[track_caller]
fn nth(receiver: &Upstream, number: usize) -> Message {
    receiver.await_count(number);
    receiver.deliveries().remove(number - 1)
}

#[track_caller]
fn signed(notice: Message) -> Value {
    let [id, time, signature] = ["id", "timestamp", "signature"]
        .map(|name| notice.header(&format!("webhook-{name}")).unwrap());
    let mac = Hmac::<Sha256>::new_from_slice(KEY).unwrap();
    let mac = mac.chain_update(format!("{id}.{time}.{}", notice.body)).finalize();
    assert_eq!(signature, format!("v1,{}", BASE64_STANDARD.encode(mac.into_bytes())));
    notice.json()
}

fn await_empty_outbox(sql: Sql<'_>) {
    let owed = "SELECT count(*) FROM calls WHERE notice IS NOT NULL";
    eventually("an empty outbox", || (sql(owed) == Some(0)).then_some(()));
}

fn all_that_needs_a_person_is_one_signed_webhook_and_nothing_else_is(mut site: Site, sql: Sql<'_>) {
    let receiver = Upstream::up();
    let channel = webhook(&mut site, &receiver);
    site.edit(json!({"notify": [channel], "public_url": "https://gate.example"}));
    let (gate, _rival_node) = (site.serve(), site.serve());
    let (support, trusted) = (gate.client("support"), gate.client("trusted"));
    trusted.call(REFUND, refund(1)).succeeded();

    let held = support.call(REFUND, refund(2)).held();
    support.call(REFUND, refund(2)).replays(&held);
    site.shop.always(Reply::hang_up());
    let lost = trusted.call(REFUND, refund(3)).is("unknown", "sent_outcome_unknown");
    let asked = support.call("gate_ask", json!({"question": "Which?"})).held();
    let steps = [4, 5].map(|amount| json!({"tool": REFUND, "arguments": refund(amount)}));
    let plan = support.post("/v1/plans", json!({"calls": steps})).plan_is("pending");

    await_empty_outbox(sql);
    let notices: Vec<_> = receiver.deliveries().into_iter().map(signed).collect();
    assert_eq!(notices.len(), 4, "{notices:#?}");
    for (kind, page, about) in [
        ("call.held", "calls", &held),
        ("call.unknown", "calls", &lost),
        ("question.asked", "calls", &asked),
        ("plan.held", "plans", &plan),
    ] {
        let data = &notices.iter().find(|it| it["type"] == kind).unwrap()["data"];
        assert_eq!((&data["id"], &data["tenant"]), (&about["id"], &json!("default")));
        assert_eq!(data["url"], format!("https://gate.example/{page}/{}", about.id()));
    }

    // One call can need a person twice.
    gate.client("ops").approve(&held);
    let again = nth(&receiver, 5);
    let id = again.header("webhook-id");
    assert!(receiver.deliveries()[..4].iter().all(|it| it.header("webhook-id") != id));
    let again = signed(again);
    assert_eq!((&again["type"], &again["data"]["id"]), (&json!("call.unknown"), &held["id"]));
}

#[test]
fn no_channel_carries_the_agents_words_a_secret_or_any_authority() {
    let (mut site, [hook, chat, phone]) = (Site::new(), [(); 3].map(|()| Upstream::up()));
    site.write(
        "shop.yaml",
        &site.read("shop.yaml").replace("Refund an order", "Refund <!here> & more"),
    );
    site.set_env("NTFY_TOKEN", "ntfy-secret-token");
    let script = r#"{ cat; echo "$#"; env; } >> draft.txt; echo done >> draft.txt"#;
    let channels = json!([
        webhook(&mut site, &hook),
        slack(&mut site, &chat),
        {"ntfy": format!("{}/topic", phone.url()), "token": {"env": "NTFY_TOKEN"}},
        {"command": ["sh", "-c", script], "env": {"GIVEN": {"env": "GIVEN_VALUE"}}},
    ]);
    site.set_env("GIVEN_VALUE", "given-value");
    site.write("draft.txt", "");
    site.edit(json!({"notify": channels}));
    let gate = site.serve();
    let arguments = json!({"body": {"amount": 7, "note": LOUD}});
    let call = json!({"tool": REFUND, "arguments": arguments, "session": "LOUD", "turn": "LOUD"});
    let held = gate.client("support").post("/v1/calls", call).held();
    let link = format!("http://{}/calls/{}", gate.address, held.id());

    let text = nth(&chat, 1).json()["text"].as_str().unwrap().to_owned();
    assert!(text.contains("Refund &lt;!here&gt; &amp; more"), "{text}");
    assert!(text.contains(&format!("<{link}|")) && text.matches('<').count() == 1, "{text}");
    let push = nth(&phone, 1);
    assert_eq!((&*push.line, push.header("click")), ("POST /topic", Some(&*link)));
    assert_eq!(push.header("authorization"), Some("Bearer ntfy-secret-token"));
    assert!(push.body.starts_with("support asks to make a change in shop"), "{push:?}");
    let runs = |count| {
        let is_done = |ran: &String| ran.lines().filter(|line| *line == "done").count() == count;
        eventually("the command", || Some(site.read("draft.txt")).filter(is_done))
    };
    let ran = runs(1);
    assert!(ran.starts_with(&format!("{}\n0\n", nth(&hook, 1).body)), "{ran}");
    assert!(ran.contains("GIVEN=given-value"), "{ran}");

    gate.client("support").call("gate_ask", json!({"question": LOUD})).held();
    let mut said = runs(2);
    for receiver in [&hook, &chat, &phone] {
        receiver.await_count(2);
        said += &format!("{:?}", receiver.deliveries());
    }
    let (key, digest) = (BASE64_STANDARD.encode(KEY), held.text("/approval/digest"));
    for unsaid in ["LOUD", "x-loud", "test-token-of", &key, digest] {
        assert!(!said.contains(unsaid), "`{unsaid}` in {said}");
    }
    let stranger = Client::anonymous(gate.address);
    assert!(!stranger.get(&format!("/calls/{}", held.id())).message.body.contains(held.id()));
    stranger.approve(&held).refused(401, "unauthenticated");
    gate.client("support").show(held.id()).held();
    assert_eq!(site.shop.count(), 0);
}

fn a_failing_notice_leaves_the_call_held_and_is_retried_after_a_kill(mut site: Site, sql: Sql<'_>) {
    let (failing, working) = (Upstream::up(), Upstream::up());
    failing.always(Reply::json(500, json!({})));
    let channels = [webhook(&mut site, &failing), slack(&mut site, &working)];
    site.edit(json!({"notify": channels}));
    let gate = site.serve();
    let held = gate.client("support").call(REFUND, refund(7)).held();
    // Between tries: one that is cut short keeps its turn for a long time.
    let failed_twice = r#"SELECT count(*) FROM calls WHERE record LIKE '%"failures":2%'"#;
    eventually("a second try", || (sql(failed_twice) == Some(1)).then_some(()));
    gate.kill();

    failing.always(Reply::json(200, json!({})));
    let gate = site.serve();
    await_empty_outbox(sql);
    let tries = failing.deliveries();
    assert!(tries.len() >= 3);
    assert!(tries.iter().all(|it| it.header("webhook-id") == tries[0].header("webhook-id")));
    assert!(tries.into_iter().all(|it| signed(it)["data"]["id"] == held.id()));
    assert_eq!((working.count(), site.shop.count()), (1, 0));
    gate.client("ops").approve(&gate.client("support").show(held.id()).held());
    gate.client("support").outcome(held.id()).succeeded();
}

#[test]
fn the_cli_alone_announces_what_it_holds_and_leaves_the_next_gate_what_is_still_owed() {
    let (mut site, receiver) = (Site::new(), Upstream::down());
    let channel = webhook(&mut site, &receiver);
    site.edit(json!({"notify": [channel]}));
    let hold = |amount| {
        let line = format!("--json --agent support call {REFUND} body.amount={amount}");
        site.cli(&line).exits(3).json()["id"].as_str().unwrap().to_owned()
    };
    let (decided, waiting) = (hold(1), hold(2));
    site.cli(&format!("reject {decided}")).exits(0);
    receiver.listen(None);
    let gate = site.serve();
    receiver.await_count(1);
    gate.stop();
    assert_eq!(signed(receiver.only_delivery())["data"]["id"], waiting);

    let alone = hold(3);
    assert_eq!(signed(nth(&receiver, 2))["data"]["id"], alone);
}

#[test]
fn a_channel_hears_only_of_its_tenants() {
    let (mut site, receiver) = (Site::new(), Upstream::up());
    let mut channel = webhook(&mut site, &receiver);
    channel["tenants"] = json!(["other"]);
    site.edit(json!({"notify": [channel]}));
    let gate = site.serve();
    gate.client("support").call(REFUND, refund(7)).held();
    let theirs = gate.client("rival").call(REFUND, refund(7)).held();
    receiver.await_count(1);
    gate.stop();
    assert_eq!(signed(receiver.only_delivery())["data"]["id"], theirs.id());
}

#[test]
fn each_failure_is_logged_without_its_secret_and_no_redirect_is_followed() {
    let (mut site, down) = (Site::new(), Upstream::down());
    let [moved, elsewhere, unsigned] = [(); 3].map(|()| Upstream::up());
    moved.always(Reply::json(307, json!({})).header("location", elsewhere.url()));
    site.set_env("EMPTY_KEY", "whsec_");
    site.set_env("NO_URL", "slack-secret-path");
    site.set_env("BAD_TOKEN", "slack-secret-path\r\nx: y");
    let channels = json!([
        slack(&mut site, &down),
        webhook(&mut site, &moved),
        {"webhook": unsigned.url(), "secret": {"env": "EMPTY_KEY"}},
        {"slack": {"env": "NO_URL"}},
        {"ntfy": unsigned.url(), "token": {"env": "BAD_TOKEN"}},
        {"command": ["sh", "-c", "exit 3"]},
    ]);
    site.edit(json!({"notify": channels}));
    let mut gate = site.serve();
    let held = gate.client("support").call(REFUND, refund(7)).held();
    gate.process.watch("each failure was logged", |process| {
        let log = process.stderr();
        (1..=6).all(|number| log.contains(&format!("not reached channel {number}"))).then_some(())
    });
    gate.client("support").show(held.id()).held();
    let log = gate.stop().stderr;
    assert!(!log.contains("slack-secret-path"), "{log}");
    assert_eq!((elsewhere.count(), unsigned.count()), (0, 0));
}

#[test]
fn a_faulty_channel_is_refused_with_the_fix() {
    let receiver = Upstream::down();
    for (channel, fix) in [
        (json!({"webhook": receiver.url()}), "a channel is one of"),
        (json!({"command": []}), "a channel is one of"),
        (json!({"slack": {"vault": "slack"}}), "cannot use a tenant's vault"),
    ] {
        let run = Site::with(json!({"notify": [channel]})).cli("serve").exits(2);
        assert!(run.stderr.contains(fix), "{run:?}");
    }
}
