//! Whoever approves a repeat is shown the earlier call.

use serde_json::{Value, json};

use crate::harness::*;

on_both_databases!(
    a_repeat_of_an_unknown_a_rejected_or_a_paid_call_shows_that_call_everywhere,
    the_outcome_that_is_shown_is_the_present_one,
    a_rejected_repeat_does_not_hide_the_payment_before_it,
    a_held_call_becomes_a_repeat_when_its_twin_is_paid_first,
    a_grant_leaves_a_held_repeat_waiting,
    a_plan_shows_what_each_of_its_steps_repeats,
    a_notice_of_a_repeat_has_the_earlier_outcome_and_nobodys_reason,
);

fn hold(gate: &Server, amount: u64, more: Value) -> Answer {
    let mut request = json!({"tool": REFUND, "arguments": refund(amount)});
    merge(&mut request, more);
    gate.client("support").post("/v1/calls", request).held()
}

fn repeat(gate: &Server, amount: u64, earlier: &Answer) -> Answer {
    hold(gate, amount, json!({"repeat_of": earlier.id()}))
}

fn pay(gate: &Server, held: &Answer) -> Answer {
    let ops = gate.client("ops");
    ops.outcome(ops.approve(held).id()).succeeded()
}

fn reject(gate: &Server, held: &Answer) -> Answer {
    let reason = json!({"reason": "PRIVATE reason"});
    gate.client("ops").act("reject", held.id(), reason).is("rejected", "not_sent")
}

/// A refund that the shop takes and does not answer.
fn lose(site: &Site, gate: &Server, amount: u64) -> Answer {
    let ops = gate.client("ops");
    site.shop.always(Reply::hang_up());
    let lost = ops.await_state(ops.approve(&hold(gate, amount, json!({}))).id(), "unknown");
    site.shop.always(Reply::json(200, json!({})));
    lost
}

/// Asserts that a call or a plan repeats `earlier`, and gives the words for that.
#[track_caller]
fn repeats<'a>(held: &'a Value, earlier: &Answer, state: &str) -> &'a str {
    let shown = &held["approval"]["repeats"];
    assert_eq!((&shown["id"], &shown["state"]), (&earlier["id"], &json!(state)), "{held}");
    shown["summary"].as_str().unwrap()
}

#[track_caller]
fn says(text: &str, words: &str) {
    assert!(text.contains(words), "no `{words}` in {text}");
}

fn a_repeat_of_an_unknown_a_rejected_or_a_paid_call_shows_that_call_everywhere(site: Site) {
    let gate = site.serve();
    let ops = gate.client("ops");
    let cases = [
        (1, lose(&site, &gate, 1), "unknown", "was sent and may have had its effect"),
        (2, reject(&gate, &hold(&gate, 2, json!({}))), "rejected", "was rejected by ops on 20"),
        (3, pay(&gate, &hold(&gate, 3, json!({}))), "succeeded", "succeeded on 20"),
    ];
    let ordinary = hold(&gate, 4, json!({}));
    assert_eq!(ops.show(ordinary.id())["approval"].get("repeats"), None);

    for (amount, earlier, state, outcome) in cases {
        let held = repeat(&gate, amount, &earlier);
        let (shown, words) =
            (ops.show(held.id()), format!("It repeats {}, which {outcome}", earlier.id()));
        says(repeats(&shown, &earlier, state), &words);
        says(shown.text("/review/summary"), &words);
        for list in ["/v1/inbox", "/v1/calls?state=pending"] {
            let list = ops.get(list);
            let row = list["calls"].as_array().unwrap().iter().find(|it| it["id"] == held.id());
            says(repeats(row.unwrap(), &earlier, state), &words);
        }
        for command in ["calls --state pending".to_owned(), format!("show {}", held.id())] {
            says(&gate.cli("ops", &command).exits(0).stdout, &words);
        }
        let screen = gate.cli("ops", &format!("approve {}", held.id())).exits(0).stdout;
        says(screen.split("Result").next().unwrap(), &format!("WARNING: {words}"));
    }
    gate.stop();
    assert_eq!(site.shop.count(), 5);
}

fn the_outcome_that_is_shown_is_the_present_one(site: Site) {
    let gate = site.serve();
    let ops = gate.client("ops");
    for (amount, verdict, state, words) in
        [(1, "happened", "succeeded", "succeeded"), (2, "did_not_happen", "failed", "no effect")]
    {
        let lost = lose(&site, &gate, amount);
        let held = repeat(&gate, amount, &lost);
        repeats(&ops.show(held.id()), &lost, "unknown");
        ops.act("resolve", lost.id(), json!({"outcome": verdict}));
        says(repeats(&ops.show(held.id()), &lost, state), words);
    }
}

fn a_rejected_repeat_does_not_hide_the_payment_before_it(site: Site) {
    let gate = site.serve();
    let paid = pay(&gate, &hold(&gate, 1, json!({})));
    let rejected = reject(&gate, &repeat(&gate, 1, &paid));
    let shown = gate.client("ops").show(repeat(&gate, 1, &rejected).id());
    let words = format!("It also repeats {}, which succeeded", paid.id());
    says(repeats(&shown, &rejected, "rejected"), &words);
}

fn a_held_call_becomes_a_repeat_when_its_twin_is_paid_first(site: Site) {
    let gate = site.serve();
    let ops = gate.client("ops");
    let [first, second] = ["a", "b"].map(|key| hold(&gate, 1, json!({"idempotency_key": key})));
    assert_eq!(ops.show(first.id())["approval"].get("repeats"), None);
    says(repeats(&ops.show(second.id()), &first, "pending"), "still waits for a decision");

    pay(&gate, &second);
    repeats(&ops.show(first.id()), &second, "succeeded");
}

fn a_grant_leaves_a_held_repeat_waiting(site: Site) {
    let gate = site.serve();
    let ops = gate.client("ops");
    let paid = pay(&gate, &hold(&gate, 1, json!({})));
    let (again, other) = (repeat(&gate, 1, &paid), hold(&gate, 2, json!({})));
    gate.cli("ops", &format!("approve {} --grant", other.id())).exits(0);

    repeat(&gate, 1, &paid).replays(&again);
    repeats(&ops.show(again.id()).held(), &paid, "succeeded");
    gate.stop();
    assert_eq!(site.shop.delivered_calls(), [paid.id(), other.id()]);
}

fn submit(gate: &Server, amounts: &[u64]) -> Answer {
    let step = |amount: &u64| json!({"tool": REFUND, "arguments": refund(*amount)});
    let calls: Vec<_> = amounts.iter().map(step).collect();
    gate.client("support").post("/v1/plans", json!({"calls": calls})).plan_is("pending")
}

fn a_plan_shows_what_each_of_its_steps_repeats(site: Site) {
    let gate = site.serve();
    let ops = gate.client("ops");
    let paid = pay(&gate, &hold(&gate, 2, json!({})));
    let rejected = reject(&gate, &hold(&gate, 3, json!({})));
    let plan = ops.plan(&submit(&gate, &[1, 2, 3, 1]));

    assert_eq!(plan["calls"][0]["approval"].get("repeats"), None);
    repeats(&plan["calls"][1], &paid, "succeeded");
    repeats(&plan["calls"][2], &rejected, "rejected");
    repeats(&plan["calls"][3], &ops.show(plan.steps("id")[0]), "pending");
    repeats(&plan, &paid, "succeeded");
    let screen = gate.cli("ops", &format!("plan approve {}", plan.id())).exits(0).stdout;
    let before_approval = screen.split("digest").next().unwrap();
    says(before_approval, &format!("step 2: It repeats {}, which succeeded", paid.id()));
    says(before_approval, &format!("step 3: It repeats {}, which was rejected", rejected.id()));
}

fn a_notice_of_a_repeat_has_the_earlier_outcome_and_nobodys_reason(mut site: Site) {
    let [hook, chat] = [(); 2].map(|()| Upstream::up());
    site.set_env("HOOK_SECRET", "whsec_dGhlIGtleSB0aGF0IHNpZ25zIHRoZSB0ZXN0J3Mgd2ViaG9va3M=");
    site.set_env("SLACK_URL", chat.url());
    let webhook = json!({"webhook": hook.url(), "secret": {"env": "HOOK_SECRET"}});
    site.edit(json!({"notify": [webhook, {"slack": {"env": "SLACK_URL"}}]}));
    let gate = site.serve();
    let paid = pay(&gate, &hold(&gate, 1, json!({})));
    let rejected = reject(&gate, &hold(&gate, 2, json!({})));
    let (call, plan) = (repeat(&gate, 2, &rejected), submit(&gate, &[3, 1]));

    for (held, earlier, title, outcome) in [
        (&call, &rejected, "A repeated call", "was rejected by ops"),
        (&plan, &paid, "A plan with a repeated call", "succeeded"),
    ] {
        let notice = |channel: &Upstream| {
            let is_about_it = |notice: &Message| notice.body.contains(held.id());
            eventually("a notice", || channel.deliveries().into_iter().find(is_about_it))
        };
        let (hook, chat) = (notice(&hook), notice(&chat));
        let shown = &hook.json()["data"]["repeats"];
        assert_eq!((&shown["id"], &shown["state"]), (&earlier["id"], &earlier["state"]));
        says(&chat.body, title);
        for notice in [hook, chat] {
            says(&notice.body, &format!("It repeats {}, which {outcome}", earlier.id()));
            assert!(!notice.body.contains("PRIVATE"), "{notice:?}");
        }
    }
}
