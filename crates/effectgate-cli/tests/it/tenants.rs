//! Tenants and tokens that are made while the gate runs, and what keeps tenants apart.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::*;

/// `ops` manages every tenant, and `outsider` only its own.
fn site() -> Site {
    Site::with(
        json!({"approvers": {"ops": {"manages_tenants": true}, "outsider": {"admin": true}}}),
    )
}

fn holder(gate: &Server, issued: &Value) -> Client {
    Client::anonymous(gate.address)
        .with("authorization", format!("Bearer {}", issued["token"].as_str().unwrap()))
}

fn issue(by: &Client, role: &str, name: &str, tenant: &str) -> Answer {
    by.post("/v1/tokens", json!({"role": role, "name": name, "tenant": tenant}))
}

#[test]
fn a_tenant_is_added_and_works_while_the_gate_runs() {
    let site = site();
    let gate = site.serve();
    site.cli("token create admin boss --tenant acme").exits(1);
    site.cli("tenant add acme").exits(0);
    let admin = site.cli("--json token create admin boss --tenant acme").exits(0).json();
    let boss = holder(&gate, &admin);
    let bot = boss.post("/v1/tokens", json!({"role": "agent", "name": "bot"}));
    assert_eq!(bot["tenant"], "acme");

    let held = holder(&gate, &bot).call(REFUND, refund(7)).held();
    gate.client("ops").show(held.id()).refused(404, "not_found");
    boss.approve(&held);
    assert_eq!(
        holder(&gate, &bot).outcome(held.id()).succeeded()["approval"]["decided_by"],
        json!(["boss"])
    );
    assert_eq!(site.shop.count(), 1);

    assert_eq!(boss.get("/v1/tenants")["tenants"], json!([{"name": "acme"}]));
    assert_eq!(site.cli("tenant list").exits(0).stdout, "acme\ndefault\nother\n");
    let everything = site.data() + &boss.get("/v1/tokens").message.body + &gate.stop().stderr;
    assert!(everything.contains(bot.id()));
    assert!(
        ![&admin, &*bot]
            .iter()
            .any(|issued| everything.contains(issued["token"].as_str().unwrap()))
    );
}

#[test]
fn an_issued_agent_has_the_settings_of_its_name_and_calls_of_its_own() {
    let site = site();
    let gate = site.serve();
    let namesake = holder(&gate, &issue(&gate.client("outsider"), "agent", "trusted", "other"));
    let ours = gate.client("trusted").call(REFUND, refund(7)).succeeded();
    assert_ne!(namesake.call(REFUND, refund(7)).succeeded().id(), ours.id());
    namesake.show(ours.id()).refused(404, "not_found");
    assert_eq!(site.shop.count(), 2);
}

#[test]
fn a_revoked_or_expired_token_stops_working_in_every_process() {
    let site = site();
    let (here, there) = (site.serve(), site.serve());
    let ops = here.client("ops");
    let [revoked, expired, kept] =
        ["a", "b", "c"].map(|name| issue(&ops, "agent", name, "default"));
    assert_eq!(holder(&there, &kept).get("/v1/calls").status, 200);

    assert!(ops.post(&format!("/v1/tokens/{}/revoke", revoked.id()), "")["revoked_at"].is_string());
    holder(&here, &revoked).get("/v1/calls").refused(401, "unauthenticated");
    site.cli(&format!("token expire {} --after 200ms", expired.id())).exits(0);
    let brief = ops.post("/v1/tokens", json!({"role": "approver", "name": "d", "ttl": 0.2}));
    for ended in [&revoked, &expired, &brief] {
        eventually("the token is refused", || {
            (holder(&there, ended).get("/v1/calls").status == 401).then_some(())
        });
    }
    assert_eq!(holder(&there, &kept).get("/v1/calls").status, 200);
}

#[test]
fn only_admins_manage_tokens_and_only_their_own_tenants() {
    // A token gains nothing from a namesake that is configured later.
    let mut site = site();
    let namesake = site.cli("--json token create approver boss --tenant other").exits(0).json();
    site.set_env("BOSS_TOKEN", token("boss"));
    site.edit(
        json!({"approvers": {"boss": {"token": {"env": "BOSS_TOKEN"}, "manages_tenants": true}}}),
    );
    let gate = site.serve();
    let (outsider, plain) = (gate.client("outsider"), holder(&gate, &namesake));
    issue(&outsider, "approver", "ops", "other").refused(400, "bad_request");
    for client in [&plain, &gate.client("rival")] {
        issue(client, "admin", "me", "other").refused(403, "denied");
        client.get("/v1/tokens").refused(403, "denied");
    }
    outsider.post("/v1/tenants", json!({"name": "acme"})).refused(403, "denied");
    let [theirs, missing] = ["default", "nowhere"]
        .map(|tenant| issue(&outsider, "admin", "me", tenant).refused(404, "not_found"));
    assert_eq!(theirs.message.body, missing.message.body);
    issue(&outsider, "approver", "operator", "other").refused(400, "bad_request");
}

/// Every route whose path names something of a tenant's, so that a new one cannot be left out.
fn routes_with_ids(client: &Client) -> BTreeSet<String> {
    let description = client.get("/openapi.json");
    let routes = description["paths"].as_object().unwrap().keys();
    // A tool is no id: `discovery` and the tests of pins have what hides those.
    let names_tool = |route: &str| route.starts_with("/v1/tools/") || route.contains("{tool}");
    routes.filter(|route| route.contains('{') && !names_tool(route)).cloned().collect()
}

#[test]
fn on_every_route_anothers_id_is_not_found() {
    let site = site();
    let gate = site.serve();
    let label = json!({"tool": REFUND, "arguments": refund(7), "session": "s", "turn": "t"});
    let held = gate.client("support").post("/v1/calls", label).held();
    let token = issue(&gate.client("ops"), "agent", "bot", "default");
    let calls = json!({"calls": [{"tool": REFUND, "arguments": refund(8)}]});
    let plan = gate.client("support").post("/v1/plans", calls).plan_is("pending");
    let secret = json!({"name": "theirs", "value": "a-secret-value"});
    assert_eq!(gate.client("ops").post("/v1/secrets", secret).status, 200);
    let granting = gate.client("support").call("shop_start_till", json!({})).held();
    let approval = json!({"digest": granting["approval"]["digest"], "grant": {}});
    gate.client("ops").act("approve", granting.id(), approval);
    let grants = gate.client("ops").get("/v1/grants");
    let every_second =
        json!({"agent": "support", "every": "1s", "tool": REFUND, "arguments": refund(9)});
    let schedule = gate.client("ops").post("/v1/schedules", every_second);
    let run = eventually("a firing", || {
        Some(gate.client("ops").get("/v1/runs")["runs"][0]["id"].as_str()?.to_owned())
    });
    let (other_agent, other_tenant, admin) =
        (gate.client("trusted"), gate.client("rival"), gate.client("outsider"));

    let anyone = [&other_agent, &other_tenant, &admin];
    let walk: [(&str, Option<Value>, &[&Client]); 24] = [
        ("/v1/calls/{id}", None, &anyone),
        ("/v1/calls/{id}/cancel", Some(json!({})), &anyone),
        ("/v1/calls/{id}/approve", Some(json!({"digest": held["approval"]["digest"]})), &[&admin]),
        ("/v1/calls/{id}/reject", Some(json!({})), &[&admin]),
        ("/v1/calls/{id}/resolve", Some(json!({"outcome": "happened"})), &[&admin]),
        ("/v1/calls/{id}/respond", Some(json!({"answer": "yes"})), &[&admin]),
        ("/v1/calls/{id}/history", None, &anyone),
        ("/v1/grants/{id}/revoke", Some(json!({})), &anyone),
        ("/v1/plans/{id}", None, &anyone),
        ("/v1/plans/{id}/cancel", Some(json!({})), &anyone),
        ("/v1/plans/{id}/approve", Some(json!({"digest": plan["approval"]["digest"]})), &[&admin]),
        ("/v1/plans/{id}/reject", Some(json!({})), &[&admin]),
        ("/v1/runs/{id}", None, &[&admin]),
        ("/v1/runs/{id}/artifacts/{name}", None, &[&admin]),
        ("/v1/runs/{id}/cancel", Some(json!({})), &[&admin]),
        ("/v1/runs/{id}/timeline", None, &[&admin]),
        ("/v1/schedules/{id}", None, &[&admin]),
        ("/v1/schedules/{id}/cancel", Some(json!({})), &[&admin]),
        ("/v1/schedules/{id}/pause", Some(json!({})), &[&admin]),
        ("/v1/schedules/{id}/resume", Some(json!({})), &[&admin]),
        ("/v1/secrets/{name}/remove", Some(json!({})), &[&admin]),
        ("/v1/tokens/{id}/confirm", Some(json!({})), &[&admin]),
        ("/v1/tokens/{id}/expire", Some(json!({})), &[&admin]),
        ("/v1/tokens/{id}/revoke", Some(json!({})), &[&admin]),
    ];
    assert_eq!(
        walk.iter().map(|(route, ..)| route.to_string()).collect::<BTreeSet<_>>(),
        routes_with_ids(&admin)
    );
    for (route, body, entitled) in walk {
        let (theirs, missing) = match route.split('/').nth(2).unwrap() {
            "plans" => (plan.id(), "plan_00000000000000000000000000000001"),
            "grants" => (grants.text("/grants/0/id"), "grant_00000000000000000000000000000001"),
            "runs" => (run.as_str(), "run_00000000000000000000000000000001"),
            "schedules" => (schedule.id(), "schedule_00000000000000000000000000000001"),
            "secrets" => ("theirs", "missing"),
            "calls" => (held.id(), "call_00000000000000000000000000000001"),
            _ => (token.id(), "tok_0000000000000001"),
        };
        for client in anyone {
            let [theirs, missing] = [theirs, missing].map(|id| {
                let path = route
                    .replace("{id}", id)
                    .replace("artifacts/{name}", "artifacts/result")
                    .replace("{name}", id);
                body.as_ref().map_or_else(|| client.get(&path), |body| client.post(&path, body))
            });
            assert_eq!(theirs.message.body, missing.message.body, "{route}");
            // Whoever may not use a route at all is told so before any id is looked at.
            let is_entitled = entitled.iter().any(|it| std::ptr::eq(*it, client));
            if is_entitled {
                theirs.refused(404, "not_found")
            } else {
                theirs.refused(403, "denied")
            };
        }
    }

    for client in anyone {
        assert_eq!(
            client.post("/v1/calls/cancel", json!({"session": "s", "turn": "t"}))["calls"],
            json!([])
        );
        assert_eq!(client.get("/v1/calls?session=s")["calls"], json!([]));
        assert_eq!(client.get("/v1/plans?agent=support")["plans"], json!([]));
    }
    assert_eq!(admin.get("/v1/runs?agent=support")["runs"], json!([]));
    assert_eq!(admin.get("/v1/schedules?agent=support")["schedules"], json!([]));
    assert_eq!(admin.get("/v1/grants?state=all")["grants"], json!([]));
    assert_eq!(*admin.get("/v1/inbox"), json!({"calls": [], "plans": [], "more": false}));
    assert_eq!(admin.get("/v1/outcomes?tenant=default")["hours"], json!([]));
    assert_eq!(gate.client("ops").get("/v1/grants")["grants"], grants["grants"]);
    admin.post("/v1/secrets/theirs/remove", json!({"tenant": "default"})).refused(404, "not_found");
    assert_eq!(admin.get("/v1/tokens")["tokens"], json!([]));
    for client in [&other_agent, &other_tenant] {
        client
            .post(
                "/v1/calls",
                json!({"tool": REFUND, "arguments": refund(7), "repeat_of": held.id()}),
            )
            .refused(404, "not_found");
        for tool in ["gate_wait", "gate_cancel"] {
            for id in [held.id(), plan.id()] {
                let result = Mcp::http(client, Era::Modern).call(tool, json!({"call_id": id}));
                assert_eq!(result["_meta"]["dev.effectgate/error"]["code"], "not_found");
            }
        }
    }
    gate.client("support").show(held.id()).held();
    gate.client("support").plan(&plan).plan_is("pending");
    assert_eq!(gate.client("ops").get("/v1/secrets")["secrets"][0]["name"], "theirs");
    assert_eq!(holder(&gate, &token).get("/v1/calls").status, 200);
}

#[test]
fn one_tenants_stalled_service_holds_up_no_other() {
    let mut site = site();
    let other_shop = Upstream::up();
    site.edit(json!({"sources": {"mart": {"openapi": "shop.yaml", "url": other_shop.url(), "tenants": ["other"]}}}));
    let gate = site.serve();
    let latch = site.shop.stall();
    let flood: Vec<_> =
        (1..=200).map(|n| gate.client("trusted").begin_call(REFUND, refund(n)).unwrap()).collect();
    gate.client("ops").approve(&gate.client("support").call(REFUND, refund(7)).held());
    site.shop.await_count(201);

    let held = gate.client("rival").call("mart_create_refund", refund(7)).held();
    gate.client("outsider").approve(&held);
    gate.client("rival").outcome(held.id()).succeeded();
    assert_eq!(
        gate.client("ops").get("/v1/calls?state=sending&limit=1000")["calls"]
            .as_array()
            .unwrap()
            .len(),
        201
    );
    latch.open();
    drop(flood);
}

/// Each has to read its vault before it can connect, and so they all wait for the same few readers.
#[test]
fn many_tenants_make_their_first_writes_at_once() {
    let mut site = Site::with(json!({"sources": {"shop": {"tenants": ["*"]}}}));
    let names: Vec<_> = (0..200).map(|n| format!("t{n}")).collect();
    for name in &names {
        let variable = name.to_uppercase();
        site.set_env(&variable, token(name));
        let agent = json!({"token": {"env": variable}, "tenant": name, "level": "high"});
        site.edit(json!({"agents": {name: agent}}));
    }
    site.cli_fed("secret set spare --tenant t0", "some-key-value").exits(0);
    let gate = site.serve();

    let begin = |name: &String| gate.client(name).begin_call(REFUND, refund(7)).unwrap();
    let writes: Vec<_> = names.iter().map(begin).collect();
    for write in writes {
        write.answer().unwrap().succeeded();
    }
    assert_eq!(site.shop.count(), names.len());
}
