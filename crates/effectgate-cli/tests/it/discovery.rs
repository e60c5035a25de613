//! How an agent finds a tool, learns to call it, and is told what may follow.

use serde_json::{Value, json};

use crate::harness::{Era, Mcp, REFUND, Reply, Site, data, meta, refund, text};

const ALWAYS_LISTED: [&str; 5] = ["gate_call", "gate_wait", "gate_cancel", "gate_plan", "gate_ask"];

fn names(list: &Value) -> Vec<&str> {
    list["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap()).collect()
}

fn describe_shelves(site: &Site, count: usize) {
    let shelf = |n| (format!("/shelves/{n}"), json!({"get": {"operationId": format!("shelf{n}")}}));
    site.describe((0..count).map(shelf).collect());
}

/// Invoices, where a new one links to its reading and its voiding.
fn billing() -> Site {
    let id =
        json!({"name": "invoice_id", "in": "path", "required": true, "schema": {"type": "string"}});
    let link = |to| json!({"operationId": to, "parameters": {"invoice_id": "$response.body#/id"}});
    let address = json!({"type": "object", "properties": {"postcode": {"type": "string"}}});
    let invoice = json!({
        "type": "object",
        "required": ["total"],
        "properties": {"total": {"type": "integer", "minimum": 100}, "address": address},
    });
    let links = json!({"read": link("getInvoice"), "void": link("voidInvoice")});
    let site = Site::new();
    site.describe(json!({
        "/invoices": {
            "get": {"operationId": "listInvoices", "summary": "List the invoices"},
            "post": {
                "operationId": "createInvoice",
                "summary": "Create an invoice",
                "requestBody": {"required": true, "content": {"application/json": {"schema": invoice}}},
                "responses": {"201": {"description": "The invoice", "links": links}},
            },
        },
        "/invoices/{invoice_id}": {
            "parameters": [id],
            "get": {"operationId": "getInvoice", "summary": "Read an invoice"},
            "delete": {"operationId": "voidInvoice", "summary": "Void an invoice"},
        },
    }));
    site
}

#[test]
fn forty_tools_are_listed_and_one_more_moves_them_behind_search() {
    let site = Site::new();
    let listing = |count| {
        describe_shelves(&site, count);
        site.mcp("support", Era::Modern).request("tools/list", json!({}))["result"].take()
    };
    let direct = listing(40);
    assert_eq!(names(&direct).iter().filter(|name| name.starts_with("shop_")).count(), 40);
    assert_eq!(names(&direct)[40..], ALWAYS_LISTED);

    let searched = listing(41);
    assert_eq!(names(&searched)[..3], ["gate_search", "gate_describe", "gate_read"]);
    assert_eq!(names(&searched)[3..], ALWAYS_LISTED);
    assert_eq!(searched["tools"][2]["annotations"]["readOnlyHint"], true);
    assert_eq!(listing(400)["tools"], searched["tools"]);
}

#[test]
fn the_listing_goes_by_the_agents_own_tools_and_its_catalog_setting() {
    let site = Site::with(json!({"agents": {
        "support": {"tools": ["shop_shelf*7"]},
        "trusted": {"catalog": "direct"},
        "rival": {"catalog": "search", "tools": ["shop_shelf*7"]},
    }}));
    describe_shelves(&site, 50);
    let gate = site.serve();
    let listed = ["support", "trusted", "rival"].map(|agent| {
        let names = Mcp::http(&gate.client(agent), Era::Legacy).tool_names();
        let own = names.iter().filter(|name| name.starts_with("shop_")).count();
        (own, names.contains(&"gate_search".to_owned()))
    });
    assert_eq!(listed, [(5, false), (50, false), (0, true)]);
}

#[test]
fn an_agent_gets_from_words_to_a_result_by_search_describe_and_read() {
    let mut site = billing();
    site.edit(json!({"agents": {"support": {"catalog": "search"}}}));
    let mut mcp = site.mcp("support", Era::Legacy);

    let hits = data(&mcp.call("gate_search", json!({"query": "listing invoices"})));
    let tool = names(&hits)[0];
    let detail = data(&mcp.call("gate_describe", json!({"tool": tool})));
    assert_eq!([&detail["effect"], &detail["level"]], ["read", "safe"]);
    assert_eq!(detail["example"], json!({}));
    assert_eq!(site.shop.connections(), 0);

    let read = mcp.call("gate_read", json!({"tool": tool, "arguments": detail["example"]}));
    assert_eq!(meta(&read)["state"], "succeeded");
    assert_eq!(data(&read)["body"], json!({"delivery": 1}));
    assert_eq!(site.shop.only_delivery().line, "GET /invoices");
}

#[test]
fn every_interface_gives_the_same_hits_with_the_reads_that_supply_their_ids() {
    let site = billing();
    let gate = site.serve();
    let agent = gate.client("support");
    let rest = agent.get("/v1/tools?q=void+invoice&limit=2");
    assert_eq!((names(&rest).len(), names(&rest)[0]), (2, "shop_void_invoice"));
    let needs = json!([{"argument": "invoice_id", "from": ["shop_list_invoices"]}]);
    assert_eq!(rest["tools"][0]["needs"], needs);

    let query = json!({"query": "void invoice", "limit": 2});
    let mcp = data(&Mcp::http(&agent, Era::Modern).call("gate_search", query));
    let cli = gate.cli("support", "--json search void invoice --limit 2").exits(0).json();
    assert_eq!([&mcp["tools"], &cli["tools"]], [&rest["tools"]; 2]);
    let screen = site.cli("search void invoice").exits(0).stdout;
    assert!(screen.contains("invoice_id comes from shop_list_invoices"), "{screen}");
}

#[test]
fn a_hidden_tool_is_neither_found_nor_named_as_a_supplier_nor_described() {
    let mut site = billing();
    site.edit(json!({"agents": {"support": {"tools": ["shop_void_invoice"]}}}));
    site.edit_source(json!({"tenants": ["default"]}));
    let gate = site.serve();
    let agent = gate.client("support");
    let mut mcp = Mcp::http(&agent, Era::Modern);

    for hits in [
        agent.get("/v1/tools?q=list+invoices&limit=1").clone(),
        data(&mcp.call("gate_search", json!({"query": "list invoices"}))),
        site.cli("--json --agent support search list invoices").exits(0).json(),
    ] {
        assert_eq!(names(&hits), ["shop_void_invoice"]);
        assert_eq!(hits["tools"][0].get("needs"), None);
    }
    assert_eq!(gate.client("rival").get("/v1/tools?q=list+invoices")["tools"], json!([]));

    let [hidden, absent] = ["shop_list_invoices", "shop_list_invoicez"].map(|tool| {
        let rest = agent.get(&format!("/v1/tools/{tool}")).refused(404, "unknown_tool");
        let [described, read] = ["gate_describe", "gate_read"]
            .map(|command| text(&mcp.call(command, json!({"tool": tool}))));
        (rest.clone(), described, read)
    });
    assert_eq!(hidden, absent);
    assert_eq!(site.shop.connections(), 0);
}

#[test]
fn a_call_that_is_meant_as_a_read_refuses_a_write_on_every_interface() {
    let site = Site::new();
    let gate = site.serve();
    let rest = |tool, arguments| json!({"tool": tool, "arguments": arguments, "read_only": true});
    for name in ["trusted", "support"] {
        let agent = gate.client(name);
        agent.post("/v1/calls", rest(REFUND, refund(7))).refused(403, "denied");
        let write = json!({"tool": REFUND, "arguments": refund(7)});
        let mcp = Mcp::http(&agent, Era::Modern).call("gate_read", write);
        assert_eq!((&mcp["isError"], meta(&mcp)), (&json!(true), &Value::Null));
        assert!(text(&mcp).contains("gate_call"), "{mcp}");
        let cli = gate.cli(name, "--json call shop_start_till --read-only").exits(1).json();
        assert_eq!(cli["error"]["code"], "denied");
    }
    assert_eq!((gate.client("ops").calls().len(), site.shop.connections()), (0, 0));

    let read = rest("shop_get_order", json!({"id": "o1"}));
    gate.client("support").post("/v1/calls", read).succeeded();
    gate.cli("support", "call shop_get_order id=o1 --read-only").exits(0);
    assert_eq!(site.shop.count(), 2);
}

#[test]
fn describe_gives_an_example_that_can_be_called() {
    let site = billing();
    let gate = site.serve();
    let agent = gate.client("trusted");
    let example = agent.get("/v1/tools/shop_create_invoice")["example"].clone();
    agent.call("shop_create_invoice", example).succeeded();
    assert!(site.shop.only_delivery().json()["total"].as_u64() >= Some(100));
}

#[test]
fn describe_opens_one_part_on_every_interface() {
    let site = billing();
    let gate = site.serve();
    let agent = gate.client("support");
    let part = json!({"tool": "shop_create_invoice", "part": "body.address"});
    for detail in [
        agent.get("/v1/tools/shop_create_invoice?part=body.address").clone(),
        data(&Mcp::http(&agent, Era::Modern).call("gate_describe", part)),
        site.cli("--json describe shop_create_invoice --part body.address").exits(0).json(),
    ] {
        assert_eq!(detail["input_schema"]["properties"], json!({"postcode": {"type": "string"}}));
    }
    let slip = agent.get("/v1/tools/shop_create_invoice?part=body.adress");
    slip.refused(404, "not_found").saying("address");
}

#[test]
fn links_give_filled_in_next_calls_but_none_to_a_hidden_tool() {
    let mut site = billing();
    let narrow = json!({"level": "high", "tools": ["shop_create_invoice", "shop_get_invoice"]});
    site.edit(json!({"agents": {"support": narrow}}));
    site.shop.always(Reply::json(201, json!({"id": "in_7"})));
    let gate = site.serve();
    let invoice = json!({"body": {"total": 100}});

    let call = gate.client("trusted").call("shop_create_invoice", invoice.clone()).succeeded();
    let next = |tool| json!({"tool": tool, "arguments": {"invoice_id": "in_7"}});
    let both = json!([next("shop_get_invoice"), next("shop_void_invoice")]);
    assert_eq!(call["result"]["next_calls"], both);

    let mcp = site.mcp("support", Era::Modern).call("shop_create_invoice", invoice);
    assert_eq!(data(&mcp)["next_calls"], json!([next("shop_get_invoice")]));
    let stored = gate.client("support").show(meta(&mcp)["id"].as_str().unwrap());
    assert_eq!(stored["result"]["next_calls"], json!([next("shop_get_invoice")]));
    assert_eq!(site.shop.count(), 2);
}

#[test]
fn a_declared_relation_is_offered_where_it_holds_and_its_tool_is_visible() {
    let mut site = Site::with(json!({"agents": {"support": {"tools": ["shop_get_order"]}}}));
    site.edit_source(json!({"tools": {"getOrder": {"next": [{
        "tool": "createRefund",
        "arguments": {"body.amount": "result.body.paid", "body.note": "'order ' + args.id"},
        "when": "result.body.paid > 0",
    }]}}}));
    let gate = site.serve();
    let next_calls = |agent, reply| {
        site.shop.always(reply);
        let call = gate.client(agent).call("shop_get_order", json!({"id": "o1"}));
        call["result"].as_object().unwrap().get("next_calls").cloned()
    };
    let paid = |status, amount| Reply::json(status, json!({"paid": amount}));

    let arguments = json!({"body": {"amount": 40, "note": "order o1"}});
    let offered = json!([{"tool": REFUND, "arguments": arguments}]);
    assert_eq!(next_calls("trusted", paid(200, 40)), Some(offered));
    assert_eq!(next_calls("support", paid(200, 40)), None);
    for reply in [paid(200, 0), paid(404, 40), Reply::json(200, json!([]))] {
        assert_eq!(next_calls("trusted", reply), None);
    }
    assert_eq!(site.shop.count(), 5);
}
