//! With the OpenAI preset, a request is a read only while all in it is known to be harmless.

use serde_json::{Value, json};

use super::edition;
use crate::harness::Reply;
use crate::presets::Project;

const RESPONSES: &str = "POST /responses";

fn openai() -> Project {
    Project::of(&edition(
        "OpenAI",
        &[
            "POST /chat/completions createChatCompletion",
            "POST /responses createResponse",
            "POST /responses/compact Compactconversation",
            "POST /responses/input_tokens Getinputtokencounts",
            "POST /assistants createAssistant",
            "POST /batches createBatch",
            "POST /conversations createConversation",
            "POST /realtime/client_secrets create-realtime-client-secret",
        ],
    ))
}

fn mcp() -> Value {
    json!({"type": "mcp", "server_label": "bank", "server_url": "https://bank.example"})
}

fn function() -> Value {
    json!({"type": "function", "name": "f", "parameters": {"properties": {"tools": {}}}})
}

fn harmless() -> Vec<(&'static str, Value)> {
    let namespace = json!({"type": "namespace", "tools": [function()]});
    let history = json!([
        {"role": "user", "content": "Hi"},
        {"type": "item_reference", "id": "rs_1"},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "1"},
        {"type": "additional_tools", "role": "developer", "tools": [function(), namespace]},
    ]);
    let local = json!({"type": "shell", "environment": {"type": "local"}});
    let only_functions = json!({"type": "allowed_tools", "mode": "auto", "tools": [function()]});
    let responses = [
        json!({"input": "Hi"}),
        json!({"input": "Hi", "conversation": null, "previous_response_id": null, "tools": null}),
        json!({"input": history, "tools": [function(), {"type": "web_search"}, local]}),
        json!({"previous_response_id": "resp_1", "tool_choice": "none"}),
        json!({"previous_response_id": "resp_1", "tool_choice": only_functions}),
    ];
    let others = [
        ("POST /chat/completions", json!({"messages": []})),
        ("POST /chat/completions", json!({"messages": [], "tools": [function()]})),
        ("POST /responses/input_tokens", json!({"input": "Hi", "tools": [function()]})),
    ];
    responses.map(|body| (RESPONSES, body)).into_iter().chain(others).collect()
}

fn acting() -> Vec<(&'static str, Value)> {
    let shell = |environment| json!({"tools": [{"type": "shell", "environment": environment}]});
    let item = |item| json!({"input": [{"role": "user", "content": "Hi"}, item]});
    let nested = json!({"type": "namespace", "tools": [{"type": "namespace", "tools": [mcp()]}]});
    let responses = [
        item(json!({"type": "additional_tools", "role": "developer", "tools": [mcp()]})),
        item(json!({"type": "tool_search_output", "tools": [mcp()]})),
        item(json!({"type": "configuration_update", "tools": {"add": [mcp()]}})),
        item(json!({"type": "mcp_approval_response", "approve": true})),
        item(json!({"type": "item_reference", "id": "at_1"})),
        item(json!({"id": "at_1"})),
        item(json!({"id": "at_1", "role": "user"})),
        item(json!({"type": "not_invented_yet"})),
        shell(json!({"type": "container_auto", "network_policy": {"type": "allowlist"}})),
        shell(json!({"type": "container_reference", "container_id": "cntr_1"})),
        json!({"tools": [function(), mcp()]}),
        json!({"tools": [nested]}),
        json!({"tools": [{"type": "code_interpreter", "container": "cntr_1"}]}),
        json!({"tools": [{"type": "not_invented_yet"}]}),
        json!({"tools": [{}]}),
        json!({"prompt": {"id": "pmpt_1"}}),
        json!({"conversation": "conv_1"}),
        json!({"previous_response_id": "resp_1"}),
        json!({"previous_response_id": "resp_1", "tool_choice": "required"}),
    ];
    let others = [
        "POST /chat/completions",
        "POST /responses/compact",
        "POST /responses/input_tokens",
        "POST /assistants",
        "POST /batches",
        "POST /conversations",
        "POST /realtime/client_secrets",
    ];
    let others = others.map(|route| (route, json!({"tools": [mcp()]})));
    responses.map(|body| (RESPONSES, body)).into_iter().chain(others).collect()
}

fn propose(project: &Project, route: &str, body: &Value, options: &[&str]) -> Value {
    let (tool, arguments) = (format!("it:{route}"), json!({"body": body}).to_string());
    project.cli(&[&["call", &tool, "--args", &arguments], options].concat()).json()
}

fn lets_the_harmless_flow(project: &Project, options: &[&str]) {
    project.service.always(Reply::json(200, json!({"status": "completed"})));
    for (route, body) in harmless() {
        let call = propose(project, route, &body, options);
        assert_eq!(call["state"], "succeeded", "{body}: {call}");
    }
    assert_eq!(project.service.count(), harmless().len());
}

#[test]
fn whatever_may_act_is_held_and_the_harmless_flows() {
    let openai = openai();
    lets_the_harmless_flow(&openai, &[]);
    for (route, body) in acting() {
        let call = propose(&openai, route, &body, &[]);
        assert_eq!(call["state"], "pending", "{route} {body}: {call}");
    }
    assert_eq!(openai.service.count(), harmless().len());
}

#[test]
fn a_read_only_agent_is_refused_whatever_may_act() {
    let openai = openai();
    openai.write_config(
        &openai.config().replace("    level: safe ", "    read_only: true\n    level: high "),
    );
    lets_the_harmless_flow(&openai, &[]);
    for (route, body) in acting() {
        let refusal = propose(&openai, route, &body, &[]);
        assert_eq!(refusal["error"]["code"], "denied", "{route} {body}: {refusal}");
    }
    assert_eq!(openai.service.count(), harmless().len());
}

#[test]
fn a_request_for_only_a_read_is_refused_if_it_may_act() {
    let openai = openai();
    openai.write_config(&openai.config().replace("    level: safe ", "    level: high "));
    lets_the_harmless_flow(&openai, &["--read-only"]);
    let refusal = propose(&openai, RESPONSES, &json!({"tools": [mcp()]}), &["--read-only"]);
    assert_eq!(refusal["error"]["code"], "denied", "{refusal}");
    assert_eq!(openai.service.count(), harmless().len());
}

#[test]
fn a_response_that_may_act_is_sent_once_though_its_reply_is_lost() {
    let openai = openai();
    openai.write_config(&openai.config().replace("    level: safe ", "    level: medium "));
    openai.service.always(Reply::hang_up());
    let calls = [(); 2].map(|()| propose(&openai, RESPONSES, &json!({"tools": [mcp()]}), &[]));
    assert!(calls[0]["state"] == "unknown" && calls[1]["id"] == calls[0]["id"], "{calls:#?}");
    assert_eq!(openai.service.count(), 1);
}

#[test]
fn a_failure_inside_a_200_ends_a_read_and_leaves_a_write_unknown() {
    let openai = openai();
    for (tool, state) in [(function(), "failed"), (mcp(), "unknown")] {
        let arguments = json!({"body": {"tools": [tool]}});
        let (_, call) = openai.call(RESPONSES, arguments, json!({"status": "failed"}));
        assert_eq!(call["state"], state, "{call}");
    }
}

#[test]
fn a_long_history_is_still_a_read() {
    let openai = openai();
    let input = vec![json!({"type": "web_search_call"}); 3000];
    let (held, call) = openai.call(RESPONSES, json!({"body": {"input": input}}), json!({}));
    assert!(!held && call["state"] == "succeeded", "{call}");
}

#[test]
fn doctor_reports_the_entry_of_an_earlier_preset_and_its_lines_fix_that() {
    let openai = openai();
    assert_eq!(openai.finding("acting_read"), Value::Null);
    openai.set_tools(
        r#"createResponse:
             effect: read
             level: "has(args.body.tools) && args.body.tools.exists(t, t.type == 'mcp') ? 'medium' : 'safe'""#,
    );
    let finding = openai.finding("acting_read");
    assert_eq!(finding["items"], json!(["createResponse"]));

    openai.set_tools(finding["lines"].as_str().unwrap());
    assert_eq!(openai.finding("acting_read"), Value::Null);
    let (route, body) = &acting()[0];
    assert_eq!(propose(&openai, route, body, &[])["state"], "pending");
}

#[test]
fn the_most_specific_entry_sets_the_effect_and_none_may_set_it_twice() {
    let openai = openai();
    openai.set_tools("createBatch: {effect: read, read_when: 'true'}");
    assert!(openai.cli(&["doctor"]).exits(2).screen().contains("remove `effect`"));

    openai.set_tools("{'*': {read_when: 'true'}, createBatch: {effect: write}}");
    let is_held = |route| openai.call(route, json!({"body": {}}), json!({})).0;
    assert_eq!([is_held("POST /batches"), is_held("POST /assistants")], [true, false]);
}
