//! Every interface leads to the same decision.

use effectgate::{CallRequest, Config, Gate};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::harness::{Era, Mcp, REFUND, Reply, Server, Site, meta, refund, text};

/// Asks `support`'s refund of this amount, and gives the call's `id`, `state` and `delivery`.
type SandboxServer<'a> = (String, Box<dyn FnMut(u64) -> Value + 'a>);

fn every_interface<'a>(site: &'a Site, gate: &'a Server) -> Vec<SandboxServer<'a>> {
    let line = |amount| format!("--json call {REFUND} body.amount={amount}");
    let local =
        move |amount| site.cli(&format!("--agent support {}", line(amount))).exits(3).json();
    let remote = move |amount| gate.cli("support", &line(amount)).exits(3).json();
    let library = |amount| {
        in_library(site, async |gate| {
            let request = CallRequest::new(REFUND, refund(amount));
            json!(gate.agent("support").unwrap().call(request).await.unwrap())
        })
    };
    let proxy = |amount| {
        gate.client("support").post("/proxy/shop/refunds", &refund(amount)["body"])["call"].clone()
    };
    let mut interfaces: Vec<SandboxServer<'a>> = vec![
        ("proxy".into(), Box::new(proxy)),
        ("library".into(), Box::new(library)),
        ("REST".into(), Box::new(|n| gate.client("support").call(REFUND, refund(n)).clone())),
        ("CLI".into(), Box::new(local)),
        ("CLI with --url".into(), Box::new(remote)),
    ];
    for (name, mut mcp) in mcp_clients(site, gate, "support") {
        let direct = move |amount| meta(&mcp.call(REFUND, refund(amount))).clone();
        interfaces.push((name, Box::new(direct)));
    }
    for (name, mut mcp) in mcp_clients(site, gate, "support") {
        let wrapped = |amount| json!({"tool": REFUND, "arguments": refund(amount)});
        let indirect = move |amount| meta(&mcp.call("gate_call", wrapped(amount))).clone();
        interfaces.push((format!("{name}, by gate_call"), Box::new(indirect)));
    }
    interfaces
}

fn mcp_clients(site: &Site, gate: &Server, agent: &str) -> Vec<(String, Mcp)> {
    let both = |era| {
        [
            (format!("{era:?} MCP on stdio"), site.mcp(agent, era)),
            (format!("{era:?} MCP on HTTP"), Mcp::http(&gate.client(agent), era)),
        ]
    };
    [Era::Legacy, Era::Modern].into_iter().flat_map(both).collect()
}

fn in_library<T>(site: &Site, work: impl AsyncFnOnce(&Gate) -> T) -> T {
    Runtime::new().unwrap().block_on(async {
        let gate = Gate::open(Config::load(site.path("effectgate.yaml")).unwrap()).await.unwrap();
        let done = work(&gate).await;
        gate.close().await;
        done
    })
}

#[test]
fn one_held_tool_is_held_through_every_interface() {
    let site = Site::new();
    let gate = site.serve();
    let ops = gate.client("ops");
    let shared = gate.client("support").call(REFUND, refund(1000)).held();

    let mut interfaces = every_interface(&site, &gate);
    for (amount, (interface, call)) in (1..).zip(&mut interfaces) {
        let own = call(amount);
        assert_eq!([&own["state"], &own["delivery"]], ["pending", "not_sent"], "{interface}");
        assert_eq!(ops.show(own["id"].as_str().unwrap()).held()["arguments"], refund(amount));
        assert_eq!(call(1000)["id"], shared.id(), "a retry by {interface}");
    }
    assert_eq!((ops.calls().len(), site.shop.connections()), (interfaces.len() + 1, 0));

    // Every process that stands behind an interface now races to send it.
    ops.approve(&shared);
    ops.outcome(shared.id()).succeeded();
    assert_eq!(site.shop.delivered_calls(), [shared.id()]);
}

#[test]
fn a_preview_sends_nothing_stores_nothing_and_fetches_no_secret() {
    let auth = json!({"bearer": {"command": ["sh", "-c", "touch fetched; echo the-key"]}});
    let site = Site::with(json!({"sources": {"shop": {"auth": auth}}}));
    let gate = site.serve();
    for (agent, decision) in [("support", "ask"), ("trusted", "allow")] {
        let expected = gate.client(agent).preview(REFUND, refund(7));
        assert_eq!(expected["decision"], decision);
        assert_eq!(expected["approval_required"], decision == "ask");
        assert_eq!(expected["request"]["url"], format!("{}/refunds", site.shop.url()));
        assert_eq!(expected["request"]["body"], json!({"amount": 7}));

        let line = format!("--json preview {REFUND} body.amount=7");
        assert_eq!(site.cli(&format!("--agent {agent} {line}")).json(), *expected);
        assert_eq!(gate.cli(agent, &line).json(), *expected);
        let in_library = in_library(&site, async |gate| {
            let request = CallRequest::new(REFUND, refund(7));
            json!(gate.agent(agent).unwrap().preview(request).await.unwrap())
        });
        assert_eq!(in_library, *expected);
    }
    let faulty = gate.client("trusted").preview(REFUND, json!({"body": {}}));
    assert_eq!(faulty["errors"][0]["path"], "body.amount");
    gate.stop();

    let rows = "SELECT (SELECT count(*) FROM calls) + (SELECT count(*) FROM audit WHERE tenant = 'default')";
    assert_eq!(site.database().query_row(rows, [], |row| row.get::<_, i64>(0)).unwrap(), 0);
    assert_eq!((site.shop.connections(), site.path("fetched").exists()), (0, false));
}

#[test]
fn gate_wait_gives_the_result_once_a_person_has_approved() {
    let site = Site::with(json!({"agents": {"support": {"hold": "200ms"}}}));
    let gate = site.serve();
    let ops = gate.client("ops");
    for (amount, (interface, mut mcp)) in (1..).zip(mcp_clients(&site, &gate, "support")) {
        let held = mcp.call(REFUND, refund(amount));
        let id = meta(&held)["id"].as_str().unwrap();
        assert!(
            text(&held).contains("gate_wait") && text(&held).contains(id),
            "{interface}: {held}"
        );
        assert_eq!(meta(&mcp.call("gate_wait", json!({"call_id": id})))["state"], "pending");

        ops.approve(&ops.show(id));
        ops.outcome(id).succeeded();
        let done = mcp.call("gate_wait", json!({"call_id": id}));
        assert_eq!(meta(&done)["state"], "succeeded", "{interface}: {done}");
        assert!(done["isError"] != true && text(&done).contains("delivery"), "{interface}: {done}");
    }
    assert_eq!(site.shop.count(), 4);
}

#[test]
fn gate_cancel_withdraws_the_agents_own_call_and_no_other() {
    let site = Site::new();
    let gate = site.serve();
    let (ops, mut stranger) = (gate.client("ops"), Mcp::http(&gate.client("trusted"), Era::Modern));
    for (amount, (interface, mut mcp)) in (1..).zip(mcp_clients(&site, &gate, "support")) {
        let held = ops.show(meta(&mcp.call(REFUND, refund(amount)))["id"].as_str().unwrap());
        let (this, missing) = (json!({"call_id": held.id()}), json!({"call_id": "call_0"}));
        for tool in ["gate_cancel", "gate_wait"] {
            assert_eq!(stranger.call(tool, this.clone()), stranger.call(tool, missing.clone()));
        }
        ops.show(held.id()).held();

        assert_eq!(meta(&mcp.call("gate_cancel", this))["state"], "cancelled", "{interface}");
        ops.approve(&held).refused(409, "already_decided");
    }
    assert_eq!(site.shop.connections(), 0);
}

#[test]
fn mcp_tells_the_model_of_a_replay_and_of_an_unknown_outcome() {
    let site = Site::new();
    let mut mcp = site.mcp("trusted", Era::Legacy);
    let [first, retry] = [(); 2].map(|()| mcp.call(REFUND, refund(1)));
    assert_eq!([&meta(&first)["replayed"], &meta(&retry)["replayed"]], [false, true]);
    assert!(text(&retry).contains("repeat_of"), "{retry}");

    site.shop.always(Reply::hang_up());
    let lost = mcp.call(REFUND, refund(2));
    assert_eq!(
        [&meta(&lost)["state"], &meta(&lost)["delivery"]],
        ["unknown", "sent_outcome_unknown"]
    );
    assert!(text(&lost).to_lowercase().contains("do not repeat"), "{lost}");
    assert_eq!(meta(&mcp.call(REFUND, refund(2)))["id"], meta(&lost)["id"]);
    assert_eq!(site.shop.count(), 2);
}

#[test]
fn the_clis_exit_code_says_how_the_call_stands() {
    let site = Site::new();
    let gate = site.serve();
    let replies =
        [(Reply::json(201, json!({})), 0), (Reply::json(422, json!({})), 1), (Reply::hang_up(), 4)];
    for (reply, code) in replies {
        site.shop.always(reply);
        site.cli(&format!("--agent trusted call {REFUND} body.amount=1{code}")).exits(code);
        gate.cli("trusted", &format!("call {REFUND} body.amount=2{code}")).exits(code);
    }
    site.cli("--agent trusted call shop_nothing").exits(1);
    site.cli("--agent trusted call").exits(2);
    assert_eq!(site.shop.count(), 6);
}
