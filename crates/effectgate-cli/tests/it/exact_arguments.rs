//! Arguments are checked in full and sent as they were given, and results keep their digits.

use serde_json::{Value, json};

use crate::harness::{Answer, Client, Message, Process, Reply, Site, on_both_databases};

/// Numbers that a double would give back with other digits.
const LONG: [&str; 4] =
    ["90071992547409.93", "1.123456789012345678", "18446744073709551617", "1e-400"];

/// A reply with such numbers, beside ordinary ones and a string of the same digits.
const LEDGER: &str = r#"{"balance":90071992547409.93,"id":18446744073709551617,"id_str":"18446744073709551617","rates":[0.5,1.123456789012345678]}"#;

const NO_ADMIN: &str = "^(?!admin)[a-z]{1,8}$";
const FORM: &str = "application/x-www-form-urlencoded";

fn bank(site: Site) -> Site {
    let number = json!({"type": "number"});
    let fields = json!({"type": "object", "properties": {
        "amount": number, "text": {"type": "string"}, "user": {"type": "string", "pattern": NO_ADMIN},
    }});
    let body = |media_type: &str| json!({"content": {media_type: {"schema": fields}}});
    site.describe(json!({
        "/pay": {"post": {"operationId": "pay", "requestBody": body("application/json")}},
        "/charge": {"post": {"operationId": "charge", "requestBody": body(FORM)}},
        "/rates/{amount}": {"get": {"operationId": "rate", "parameters": [
            {"name": "amount", "in": "path", "required": true, "schema": number},
            {"name": "fee", "in": "query", "schema": number},
        ]}},
    }));
    site
}

/// Adds the MCP server `bank`, whose tool `pay` takes `schema` and answers with [`LEDGER`].
fn with_server(mut site: Site, schema: Value) -> Site {
    site.shop.script(move |request| {
        let request = request.json();
        let result = match request["method"].as_str().unwrap() {
            "server/discover" => {
                json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}})
                    .to_string()
            }
            "tools/list" => json!({"tools": [{"name": "pay", "inputSchema": schema}]}).to_string(),
            _ => format!(
                r#"{{"content":[{{"type":"text","text":{}}}],"structuredContent":{LEDGER}}}"#,
                json!(LEDGER)
            ),
        };
        let reply = format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, request["id"]);
        Reply::bytes(200, "application/json", reply)
    });
    let server = json!({"mcp": {"url": site.shop.url() + "/mcp"}});
    site.edit(json!({"sources": {"bank": server}}));
    site
}

fn tool_calls(site: &Site) -> Vec<Message> {
    site.shop.deliveries().into_iter().filter(|it| it.json()["method"] == "tools/call").collect()
}

/// A call whose `arguments` are text, since no value could hold them.
fn call(client: &Client, tool: &str, arguments: &str) -> Answer {
    client.post("/v1/calls", format!(r#"{{"tool": "{tool}", "arguments": {arguments}}}"#))
}

fn paying(amount: &str) -> String {
    format!(r#"{{"body": {{"amount": {amount}}}}}"#)
}

fn mcp_request(tool: &str, arguments: &str) -> String {
    let params = format!(
        r#"{{"name": "gate_call", "arguments": {{"tool": "{tool}", "arguments": {arguments}}}}}"#
    );
    format!(r#"{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}"#)
}

fn over_mcp(client: &Client, tool: &str, arguments: &str) -> Answer {
    client.with("accept", "application/json").post("/mcp", mcp_request(tool, arguments))
}

#[test]
fn a_number_that_would_change_is_refused_by_name_at_every_interface() {
    let site = bank(Site::new());
    let gate = site.serve();
    let (agent, ops) = (gate.client("trusted"), gate.client("ops"));
    for number in LONG {
        let arguments = paying(number);
        let as_text = json!({"body": format!(r#"{{"amount": {number}}}"#)}).to_string();
        let step = format!(r#""tool": "shop_pay", "arguments": {arguments}"#);
        let form = agent.with("content-type", FORM);
        for (answer, name) in [
            (call(&agent, "shop_pay", &arguments), "body.amount"),
            (call(&agent, "shop_pay", &paying(&format!("\"{number}\""))), "body.amount"),
            (call(&agent, "shop_pay", &as_text), "body: amount"),
            (over_mcp(&agent, "shop_pay", &arguments), "body.amount"),
            (
                agent.post("/v1/plans", format!(r#"{{"calls": [{{{step}}}]}}"#)),
                "calls[0].arguments.body.amount",
            ),
            (
                ops.post(
                    "/v1/schedules",
                    format!(r#"{{"agent": "trusted", "every": "1h", {step}}}"#),
                ),
                "body.amount",
            ),
            (agent.post("/proxy/shop/pay", format!(r#"{{"amount": {number}}}"#)), "body.amount"),
            (form.post("/proxy/shop/charge", format!("amount={number}")), "body.amount"),
            (agent.get(&format!("/proxy/shop/rates/{number}")), "amount"),
            (agent.get(&format!("/proxy/shop/rates/1?fee={number}")), "fee"),
        ] {
            let said = &answer.message.body;
            assert!(said.contains(&format!("{name}: ")) && said.contains("as a string"), "{said}");
        }
        for word in [format!("body.amount={number}"), format!("body.amount:={number}")] {
            let said = gate.cli("trusted", &format!("call shop_pay {word}")).exits(1).screen();
            assert!(said.contains("body.amount: ") && said.contains("as a string"), "{said}");
        }
    }
    assert_eq!((agent.calls().len(), site.shop.connections()), (0, 0));
}

#[test]
fn a_number_that_is_taken_has_the_same_digits_in_policy_on_the_page_and_on_the_wire() {
    let mut site = bank(Site::new());
    site.edit(json!({"policy": [{"when": "has(args.body) && args.body.amount == 90071992547409.94", "decision": "ask"}]}));
    let gate = site.serve();
    let agent = gate.client("trusted");
    let arguments = r#"{"body": {"amount": 90071992547409.94, "text": "1.123456789012345678"}}"#;
    let held = call(&agent, "shop_pay", arguments).held();
    let page = site.cli(&format!("approve {} --yes", held.id())).exits(0).screen();
    assert!(page.contains("90071992547409.94"), "{page}");

    call(&agent, "shop_charge", &paying("0.000000000000000001")).succeeded();
    assert_eq!(agent.get("/proxy/shop/rates/0.00000001?fee=0.00000025").status, 200);
    let sent = site.shop.deliveries();
    assert_eq!(sent[0].body, r#"{"amount":90071992547409.94,"text":"1.123456789012345678"}"#);
    assert_eq!(sent[1].body, "amount=0.000000000000000001");
    assert_eq!(sent[2].line, "GET /rates/0.00000001?fee=0.00000025");
}

#[test]
fn a_number_that_would_change_is_refused_in_the_operators_files() {
    let site = bank(Site::new());
    let source =
        format!("sources:\n  shop:\n    openapi: shop.yaml\n    url: {}\n", site.shop.url());
    for (rest, words) in [
        ("    tools: {pay: {fixed: {body.amount: 90071992547409.93}}}", ":5: `body.amount`"),
        ("    tools: {pay: {fixed: {body.amount: 0123}}}", "in quotes"),
        ("  bank: {mcp: {command: [\"true\"], env: {VERSION: 1.10}}}", ":5: `VERSION`"),
        (
            "policy: [{when: 'args.body.amount > 90071992547409.93', decision: deny}]",
            "15 significant",
        ),
    ] {
        site.write("effectgate.yaml", &format!("{source}{rest}\n"));
        let said = site.cli("tools").exits(2).screen();
        assert!(said.contains(words), "{said}");
    }
    let fine = "    tools: {pay: {fixed: {body.amount: &é 10.50}}, charge: {fixed: {body.amount: *é}}}\n\
                policy: [{when: \"'1.123456789012345678' == tool.name\", decision: deny}]\n";
    site.write("effectgate.yaml", &format!("\u{feff}# é\n{source}{fine}"));
    site.cli("tools").exits(0);
    site.write(
        "cases.yaml",
        "- {tool: shop_pay, arguments: {body: {other: 90071992547409.93}}, expect: ask}",
    );
    let cases = site.path("cases.yaml");
    let said = Process::run(site.command("policy test").arg(cases)).exits(2).screen();
    assert!(said.contains("cases.yaml:1: `other`"), "{said}");
}

on_both_databases!(a_result_keeps_its_digits_at_every_interface);

fn a_result_keeps_its_digits_at_every_interface(site: Site) {
    let site = bank(site);
    site.shop.always(Reply::bytes(200, "application/json", LEDGER));
    let gate = site.serve();
    let agent = gate.client("trusted");
    let made = call(&agent, "shop_pay", &paying("1")).succeeded();
    for answer in [&made, &agent.show(made.id())] {
        assert!(answer.message.body.contains(LEDGER), "{answer:?}");
    }
    let part = agent.get(&format!("/v1/calls/{}?fields=balance", made.id()));
    assert!(part.message.body.contains(r#""body":{"balance":90071992547409.93}"#), "{part:?}");
    assert_eq!(agent.post("/proxy/shop/pay", json!({"amount": 2})).message.body, LEDGER);
    let told = over_mcp(&agent, "shop_pay", &paying("3"));
    assert!(told.text("/result/content/0/text").contains(LEDGER), "{told:?}");
    for line in ["call shop_pay body.amount=4", "--json call shop_pay body.amount=5"] {
        let shown = gate.cli("trusted", line).exits(0).screen();
        assert!(shown.contains(r#""balance": 90071992547409.93,"#), "{shown}");
    }

    let event = "data: {\"balance\":90071992547409.93}\n\n";
    site.shop.always(Reply::events(event));
    let streamed = agent.begin("POST", "/proxy/shop/pay", r#"{"amount": 6}"#).unwrap().events();
    assert_eq!(streamed.collect::<String>().trim(), event.trim());
}

#[test]
fn the_operators_rules_still_read_a_reply_with_long_numbers() {
    let mut site = bank(Site::new());
    site.edit_source(json!({"tools": {
        "pay": {
            "response": {"suppress": ["$.rates[?@ > 1]"], "forward": ["$.balance", "$.rates"]},
            "next": [{"tool": "rate", "arguments": {"amount": "result.body.balance"}}],
        },
        "charge": {"failed_when": "result.body.balance > 1000 && result.body.id == result.body.id_str"},
    }}));
    site.shop.always(Reply::bytes(200, "application/json", LEDGER));
    let gate = site.serve();
    let agent = gate.client("trusted");
    let paid = call(&agent, "shop_pay", &paying("1")).succeeded().message.body;
    assert!(paid.contains(r#"{"balance":90071992547409.93,"rates":[0.5,"[redacted]"]}"#), "{paid}");
    assert!(paid.contains(r#""arguments":{"amount":90071992547409.93}"#), "{paid}");
    call(&agent, "shop_charge", &paying("1")).is("failed", "response_received");
}

#[test]
fn an_mcp_servers_arguments_and_results_keep_their_digits() {
    let site = with_server(Site::new(), json!({"properties": {"amount": {"type": "number"}}}));
    let gate = site.serve();
    let agent = gate.client("trusted");
    call(&agent, "bank_pay", r#"{"amount": 90071992547409.93}"#).refused(422, "invalid_arguments");
    let structured = format!(r#""structuredContent":{LEDGER}"#);
    let told = over_mcp(&agent, "bank_pay", r#"{"amount": 90071992547409.94}"#);
    assert!(told.message.body.contains(&structured), "{told:?}");
    let [sent] = &tool_calls(&site)[..] else { panic!("not exactly one call") };
    assert!(sent.body.contains(r#"{"amount":90071992547409.94}"#));

    let mut relay = crate::harness::effectgate();
    relay.args(["mcp", "--url", &format!("http://{}", gate.address)]);
    relay.env("EFFECTGATE_TOKEN", crate::harness::token("trusted"));
    for (amount, mut command) in [(1, site.command("--agent trusted mcp")), (2, relay)] {
        let mut stdio = Process::spawn(&mut command);
        stdio.write_line(&mcp_request("bank_pay", &json!({"amount": amount}).to_string()));
        let line = stdio.watch("a reply", |it| it.stdout().lines().next().map(str::to_owned));
        assert!(line.contains(&structured), "{line}");
    }
}

#[test]
fn a_conditional_write_through_the_proxy_is_never_sent_without_its_condition() {
    let mut site = bank(Site::new());
    site.add_source("careful", json!({"forward_headers": ["If-Match"]}));
    let gate = site.serve();
    let agent = gate.client("trusted").with("if-match", "\"v1\"");
    agent.post("/proxy/shop/pay", "{}").refused(422, "invalid_arguments").saying("forward_headers");
    assert_eq!(agent.post("/proxy/careful/pay", "{}").status, 200);
    assert_eq!(site.shop.only_delivery().header("if-match"), Some("\"v1\""));
    assert_eq!(agent.get("/proxy/shop/rates/1").status, 200);
}

#[test]
fn a_pattern_with_look_ahead_is_enforced() {
    let site = bank(Site::new());
    let gate = site.serve();
    let agent = gate.client("trusted");
    for user in ["admin/../x", "admin", "a/b", &"a".repeat(20_000)] {
        let refusal = agent.call("shop_pay", json!({"body": {"user": user}}));
        refusal.refused(422, "invalid_arguments").saying("body.user").saying(NO_ADMIN);
    }
    agent.call("shop_pay", json!({"body": {"user": "ada"}})).succeeded();
    assert_eq!(site.shop.only_delivery().json(), json!({"user": "ada"}));
}

#[test]
fn all_of_an_mcp_servers_schema_is_enforced() {
    let schema = json!({
        "properties": {"user": {"pattern": NO_ADMIN}, "to[id]": {}, "iban": {}},
        "patternProperties": {"^x-(?!admin)": {"type": "integer"}},
        "additionalProperties": {"type": "boolean"},
        "oneOf": [{"required": ["to[id]"]}, {"required": ["iban"]}],
    });
    let site = with_server(Site::new(), schema);
    let gate = site.serve();
    let agent = gate.client("trusted");
    for arguments in [
        json!({"iban": 1, "user": "admin"}),
        json!({"iban": 1, "x-admin": 1}),
        json!({"iban": 1, "x-tag": []}),
        json!({"iban": 1, "to_id": 1}),
        json!({}),
    ] {
        agent.call("bank_pay", arguments).refused(422, "invalid_arguments");
    }
    agent.call("bank_pay", json!({"to_id": 1, "user": "ada", "x-tag": 1})).succeeded();
    assert_eq!(tool_calls(&site).len(), 1);
}

/// The expected digest is the one that 0.1.0 gives, and so the one in the approvals that it stored.
#[test]
fn an_approval_stays_bound_to_a_tool_whose_pattern_has_look_ahead() {
    let mut site = bank(Site::new());
    // The call is only held, so nothing needs to listen there.
    site.edit_source(json!({"url": "http://127.0.0.1:9", "idempotency_header": "off"}));
    let gate = site.serve();
    let held =
        gate.client("support").call("shop_pay", json!({"body": {"amount": 19.99, "user": "ada"}}));
    assert_eq!(
        held.held().text("/approval/digest"),
        "sha256:17068dc81cf59e558cb6ba014edb2de9e495b4be89f67c8b8f360b87e9409cad"
    );
}
