//! An agent asks a person, and nothing is sent anywhere.

use std::thread;

use serde_json::{Value, json};

use crate::harness::{
    Answer, Client, Era, Mcp, REFUND, Site, data, meta, on_both_databases, refund, text,
};

on_both_databases!(
    a_question_outlives_a_kill_and_so_does_its_answer,
    the_first_answer_wins,
    a_question_can_be_cancelled_or_declined_or_expire
);

const ASK: &str = "gate_ask";

fn respond(by: &Client, question: &Answer, answer: Value) -> Answer {
    by.act("respond", question.id(), json!({"answer": answer}))
}

fn form() -> Value {
    let fields = json!({
        "days": {"type": "integer", "minimum": 1, "maximum": 30},
        "urgent": {"type": "boolean"},
        "tier": {"type": "string", "enum": ["gold", "silver"]},
    });
    json!({"question": "How?", "schema": {"type": "object", "properties": fields, "required": ["days"]}})
}

fn a_question_outlives_a_kill_and_so_does_its_answer(site: Site) {
    let question = json!({"question": "Which order?"});
    let gate = site.serve();
    let asked = gate.client("support").call(ASK, question.clone()).held();
    gate.kill();

    let gate = site.serve();
    gate.client("support").call(ASK, question.clone()).held().replays(&asked);
    let ops = gate.client("ops");
    assert_eq!(ops.get("/v1/inbox")["calls"][0]["arguments"], question);
    respond(&ops, &asked, json!("The second")).succeeded();
    gate.kill();

    let gate = site.serve();
    let agent = gate.client("support");
    let answered = agent.show(asked.id()).succeeded();
    assert_eq!(answered["result"]["body"], json!({"answer": "The second"}));
    assert_eq!(answered["approval"]["decided_by"], json!(["ops"]));
    // An earlier answer does not answer a later question.
    assert_ne!(agent.call(ASK, question).held().id(), asked.id());
    assert_eq!(site.shop.connections(), 0);
}

fn the_first_answer_wins(site: Site) {
    let gates = [site.serve(), site.serve()];
    let asked = gates[0].client("support").call(ASK, json!({"question": "Which?"})).held();
    let path = format!("/v1/calls/{}/respond", asked.id());
    let begun = (0..10).zip(gates.iter().cycle()).map(|(n, gate)| {
        gate.client("ops").begin("POST", &path, &json!({"answer": format!("No. {n}")}).to_string())
    });
    let answers = begun.collect::<Vec<_>>().into_iter().map(|it| it.unwrap().answer().unwrap());
    let (won, lost): (Vec<_>, Vec<_>) = answers.enumerate().partition(|(_, it)| it.status == 200);
    let [(winner, _)] = &won[..] else { panic!("{won:?}") };
    for (_, answer) in lost {
        answer.refused(409, "already_decided");
    }
    let answered = gates[1].client("support").show(asked.id());
    assert_eq!(answered["result"]["body"]["answer"], format!("No. {winner}"));
}

fn a_question_can_be_cancelled_or_declined_or_expire(site: Site) {
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let brief = agent.call(ASK, json!({"question": "Quick?", "ttl": 1}));
    let [cancelled, declined] = ["A?", "B?"].map(|it| agent.call(ASK, json!({"question": it})));
    agent.act("cancel", cancelled.id(), json!({})).is("cancelled", "not_sent");
    ops.act("reject", declined.id(), json!({"reason": "Ask Ada"}));
    agent.show(declined.id()).is("rejected", "not_sent").saying("Ask Ada");
    agent.outcome(brief.id()).is("expired", "not_sent");
    for ended in [cancelled, declined, brief] {
        respond(&ops, &ended, json!("Yes")).refused(409, "already_decided");
        assert!(agent.show(ended.id())["result"].is_null());
    }
}

#[test]
fn an_answer_must_fit_its_question() {
    let site = Site::new();
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let forms = json!([{}, {"days": 0}, {"days": 1.5}, {"days": null}, {"days": 1, "tier": "tin"}, {"days": 1, "other": 1}, "soon", null]);
    for (question, misfits, answer, typed) in [
        (
            json!({"question": "Why?"}),
            json!(["", null, {"a": 1}, ["a"], "x".repeat(70_000)]),
            json!("{\"a\": 1}"),
            json!("{\"a\": 1}"),
        ),
        (
            json!({"question": "Which?", "choices": ["red", "7"]}),
            json!(["green", "", null, ["red"]]),
            json!("7"),
            json!("7"),
        ),
        (form(), forms, json!({"days": "3", "urgent": true}), json!({"days": 3, "urgent": true})),
    ] {
        let asked = agent.call(ASK, question).held();
        for misfit in misfits.as_array().unwrap() {
            respond(&ops, &asked, misfit.clone()).refused(422, "invalid_arguments");
        }
        assert_eq!(respond(&ops, &asked, answer).succeeded()["result"]["body"]["answer"], typed);
    }
}

#[test]
fn a_question_that_nobody_could_answer_is_refused() {
    let site = Site::new();
    let gate = site.serve();
    let with_schema = |schema| json!({"question": "How?", "schema": schema});
    let with_field = |field| with_schema(json!({"type": "object", "properties": {"a": field}}));
    let text = json!({"a": {"type": "string"}});
    for faulty in [
        json!({}),
        json!(["Why?"]),
        json!({"question": " "}),
        json!({"question": "x".repeat(70_000)}),
        json!({"question": "Why?", "options": ["a"]}),
        json!({"question": "Why?", "ttl": 0}),
        json!({"question": "Why?", "choices": []}),
        json!({"question": "Why?", "choices": ["a"], "schema": form()["schema"]}),
        with_schema(json!("text")),
        with_schema(json!({"type": "object"})),
        with_schema(json!({"type": "array", "properties": text})),
        with_schema(json!({"properties": text, "required": ["b"]})),
        with_schema(json!({"properties": text, "required": "a"})),
        with_field(json!({"type": "object"})),
        with_field(json!({"type": "string", "pattern": "a+"})),
        with_field(json!({"type": "string", "enum": []})),
        with_field(json!({"type": "string", "enum": "a"})),
        with_field(json!({"type": "string", "enum": [{"a": 1}]})),
        with_field(json!({"type": "string", "title": {"a": 1}})),
        with_field(json!({"type": "integer", "minimum": "low"})),
    ] {
        let answer = gate.client("support").call(ASK, faulty.clone());
        assert_eq!(answer["error"]["code"], "invalid_arguments", "{:.200}", faulty.to_string());
    }
    assert_eq!(gate.client("ops").calls().len(), 0);
}

#[test]
fn only_its_tenants_people_answer_and_an_answer_is_no_approval() {
    let site = Site::new();
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let asked = agent.call(ASK, json!({"question": "May I?"})).held();
    respond(&agent, &asked, json!("Yes")).refused(403, "denied");
    respond(&gate.client("outsider"), &asked, json!("Yes")).refused(404, "not_found");
    ops.approve(&asked).refused(409, "invalid_approval");
    let held = agent.call(REFUND, refund(7)).held();
    respond(&ops, &held, json!("Yes")).refused(409, "already_decided");
    agent.show(asked.id()).held();
    agent.show(held.id()).held();
    assert_eq!(site.shop.connections(), 0);
}

#[test]
fn the_same_words_in_two_sessions_are_two_questions() {
    let site = Site::new();
    let gate = site.serve();
    let ask = |session| {
        let call = json!({"tool": ASK, "arguments": {"question": "Go on?"}, "session": session});
        gate.client("support").post("/v1/calls", call)
    };
    let [first, second] = ["a", "b"].map(ask);
    respond(&gate.client("ops"), &first, json!("Yes")).succeeded();
    ask("b").held().replays(&second);
}

#[test]
fn over_mcp_a_question_is_pending_and_gate_wait_gives_its_answer() {
    let site = Site::new();
    let gate = site.serve();
    for era in [Era::Legacy, Era::Modern] {
        let mut mcp = Mcp::http(&gate.client("support"), era);
        assert!(mcp.tool_names().contains(&ASK.to_owned()));
        assert!(text(&mcp.call(ASK, json!({"question": " "}))).contains("invalid_arguments"));
        let asked = mcp.call(ASK, form());
        assert!(asked["isError"] == true && text(&asked).contains("PENDING ANSWER"), "{asked}");

        let id = meta(&asked)["id"].as_str().unwrap();
        assert!(gate.cli("ops", &format!("show {id}")).stdout.contains("How?"));
        gate.cli("ops", &format!(r#"respond {id} {{"days":99}}"#)).exits(1);
        gate.cli("ops", &format!(r#"respond {id} {{"days":3}}"#)).exits(0);
        let answered = mcp.call("gate_wait", json!({"call_id": id}));
        assert_eq!(data(&answered)["body"], json!({"answer": {"days": 3}}));
    }
}

#[test]
fn an_agent_that_holds_gets_the_answer_in_the_same_request() {
    let site = Site::with(json!({"agents": {"support": {"hold": "50s"}}}));
    let gate = site.serve();
    let (mut mcp, ops) = (site.mcp("support", Era::Legacy), gate.client("ops"));
    let answered = thread::scope(|scope| {
        scope.spawn(|| respond(&ops, &ops.await_held(), json!("blue")).succeeded());
        mcp.call(ASK, json!({"question": "Which?", "choices": ["red", "blue"], "schema": null}))
    });
    assert_eq!(answered["isError"], false);
    assert_eq!(data(&answered)["body"], json!({"answer": "blue"}));
}
