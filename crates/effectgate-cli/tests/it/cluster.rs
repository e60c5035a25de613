//! Several gates on one PostgreSQL database.

use std::collections::HashSet;

use serde_json::json;

use crate::harness::{
    Client, Line, REFUND, Relay, Server, Site, TlsServer, effectgate, eventually, on_postgres,
    refund,
};

on_postgres!(
    any_node_takes_any_request_and_none_is_needed,
    an_approval_on_one_node_wakes_a_waiter_on_another,
    twenty_identical_calls_across_nodes_are_one_delivery,
    only_activate_changes_the_revision_and_each_node_follows_once_its_file_matches,
    adding_a_source_on_one_node_leaves_the_others_in_service,
    a_node_with_a_missing_or_wrong_master_key_does_not_start,
    commits_are_synchronous_even_where_the_database_says_otherwise,
    tls_reaches_only_a_database_with_a_trusted_certificate_for_its_name,
    nothing_is_sent_while_the_database_is_away_and_the_gate_recovers_by_itself,
    an_outcome_that_arrives_while_the_database_is_away_is_recorded_once_it_is_back,
    sigterm_lets_a_call_in_flight_finish_and_takes_no_new_one
);

const SERVE: &str = "serve --listen 127.0.0.1:0";

fn readiness(node: &Server) -> u16 {
    Client::anonymous(node.address).get("/readyz").status
}

#[track_caller]
fn await_readiness(node: &Server, status: u16) {
    eventually("a change of readiness", || (readiness(node) == status).then_some(()));
}

/// A node with a copy of the site's configuration as it now is, in `own.yaml`.
fn serve_a_copy(site: &Site) -> Server {
    site.write("own.yaml", &site.read("effectgate.yaml"));
    let mut command = effectgate();
    command.envs(site.env.clone()).arg("--config").arg(site.path("own.yaml"));
    Server::start(command.args(SERVE.split(' ')))
}

fn adding_a_source_on_one_node_leaves_the_others_in_service() {
    let (site, _database) = Site::on_postgres();
    let other = serve_a_copy(&site);
    let description = site.path("shop.yaml");
    let line = format!("add {} --name till --base-url {}", description.display(), site.shop.url());
    assert!(site.cli(&line).exits(0).stderr.contains("on every node"));
    other.client("trusted").call(REFUND, refund(7)).succeeded();

    site.write("own.yaml", &site.read("effectgate.yaml"));
    assert_eq!(site.cli("activate --yes --json").exits(0).json()["changed"], true);
    let agent = other.client("trusted");
    let has_it = || agent.get("/v1/tools/till_get_order")["name"].as_str().map(drop);
    eventually("the other node to have the new tool", has_it);
    assert_eq!(site.shop.count(), 1);
}

fn any_node_takes_any_request_and_none_is_needed() {
    let (site, _database) = Site::on_postgres();
    let (a, b) = (site.serve(), site.serve());
    let held = a.client("support").call(REFUND, refund(7)).held();
    b.client("support").call(REFUND, refund(7)).held().replays(&held);
    a.kill();

    b.client("ops").approve(&held);
    let done = b.client("support").outcome(held.id()).succeeded();
    let c = site.serve();
    assert_eq!(c.client("support").show(held.id()).succeeded()["result"], done["result"]);
    assert!(done["result"].to_string().contains("delivery"), "{done:?}");
    b.stop();
    c.stop();
    assert_eq!(site.shop.delivered_calls(), [held.id()]);
}

fn an_approval_on_one_node_wakes_a_waiter_on_another() {
    let (site, _database) = Site::on_postgres();
    let (a, b) = (site.serve(), site.serve());
    // Longer than the client's patience, so that only being woken answers it.
    let request = json!({"tool": REFUND, "arguments": refund(7), "wait": 120});
    let waiter = a.client("support").begin("POST", "/v1/calls", &request.to_string()).unwrap();
    let ops = b.client("ops");
    let held = eventually("the held call", || ops.calls().pop());
    ops.approve(&ops.show(held["id"].as_str().unwrap()).held());

    let done = waiter.answer().unwrap().succeeded();
    assert_eq!(site.shop.delivered_calls(), [done.id()]);
}

fn twenty_identical_calls_across_nodes_are_one_delivery() {
    let (site, _database) = Site::on_postgres();
    let nodes = [site.serve(), site.serve()];
    let begin = |node: &Server| node.client("trusted").begin_call(REFUND, refund(7)).unwrap();
    let requests: Vec<_> = nodes.iter().cycle().take(20).map(begin).collect();
    let ids: HashSet<_> =
        requests.into_iter().map(|it| it.answer().unwrap().id().to_owned()).collect();

    let ids = Vec::from_iter(ids);
    nodes[0].client("trusted").outcome(&ids[0]).succeeded();
    drop(nodes.map(Server::stop));
    assert_eq!((ids.len(), site.shop.delivered_calls()), (1, ids));
}

fn only_activate_changes_the_revision_and_each_node_follows_once_its_file_matches() {
    let (mut site, _database) = Site::on_postgres();
    let old = serve_a_copy(&site);
    let held = old.client("support").call(REFUND, refund(7000)).held();

    site.edit(json!({"policy": [{"when": "args.body.amount > 100", "decision": "deny"}]}));
    let new = site.serve();
    assert_eq!((readiness(&old), readiness(&new)), (200, 503));
    new.client("trusted").call(REFUND, refund(1)).refused(503, "unavailable").saying("activate");
    let before = old.client("trusted").call(REFUND, refund(500)).succeeded();
    old.client("support").show(held.id()).held();

    site.cli("activate").exits(0);
    // The old node may not have noticed yet. It must not act on its revision even so.
    old.client("trusted").call(REFUND, refund(501)).refused(503, "unavailable");
    await_readiness(&new, 200);
    await_readiness(&old, 503);
    new.client("support").show(held.id()).is("cancelled", "not_sent");

    site.write("own.yaml", &site.read("effectgate.yaml"));
    await_readiness(&old, 200);
    assert_eq!(old.client("trusted").preview(REFUND, refund(502))["decision"], "deny");
    let after = old.client("trusted").call(REFUND, refund(2)).succeeded();
    assert_eq!(site.shop.delivered_calls(), [before.id(), after.id()]);
}

fn a_node_with_a_missing_or_wrong_master_key_does_not_start() {
    let (mut site, _database) = Site::on_postgres();
    site.serve().stop();

    site.set_env("MASTER_KEY", "A".repeat(43) + "=");
    let wrong = site.cli(SERVE).exits(2);
    assert!(wrong.stderr.contains("another master key"), "{wrong:?}");
    site.edit(json!({"master_key": null}));
    let missing = site.cli(SERVE).exits(2);
    assert!(missing.stderr.contains("`master_key`"), "{missing:?}");
}

fn commits_are_synchronous_even_where_the_database_says_otherwise() {
    let (site, database) = Site::on_postgres();
    site.cli("activate").exits(0);
    database.sql(&format!("ALTER DATABASE {} SET synchronous_commit = off", database.name));
    database.sql("ALTER TABLE calls ADD CHECK (current_setting('synchronous_commit') = 'on')");
    site.serve().client("trusted").call(REFUND, refund(1)).succeeded();
}

fn tls_reaches_only_a_database_with_a_trusted_certificate_for_its_name() {
    let certify = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (own, stranger) = (certify(), certify());
    let server = TlsServer::start(&own.cert.pem(), &own.signing_key.serialize_pem());
    let mut site = Site::new();
    site.write("own.pem", &own.cert.pem());
    site.write("stranger.pem", &stranger.cert.pem());
    let trusting = |file| {
        format!("{}?sslmode=verify-full&sslrootcert={}", server.url, site.path(file).display())
    };
    let (trusted, untrusted) = (trusting("own.pem"), trusting("stranger.pem"));

    for url in [untrusted, trusted.replace("127.0.0.1", "localhost")] {
        site.use_database(&url);
        let refused = site.cli(SERVE).exits(2);
        assert!(refused.stderr.contains("certificate"), "{refused:?}");
    }
    site.use_database(&trusted);
    let gate = site.serve();
    let call = gate.client("trusted").call(REFUND, refund(7)).succeeded();
    assert_eq!(site.shop.delivered_calls(), [call.id()]);
}

fn nothing_is_sent_while_the_database_is_away_and_the_gate_recovers_by_itself() {
    let (mut site, database) = Site::on_postgres();
    let relay = Relay::to(&database);
    site.use_database(&relay.url);
    let gate = site.serve();
    let held = gate.client("support").call(REFUND, refund(7)).held();

    relay.set(Line::Cut);
    gate.client("trusted").call(REFUND, refund(8)).refused(503, "unavailable");
    gate.client("ops").approve(&held).refused(503, "unavailable");
    await_readiness(&gate, 503);
    gate.client("trusted").call(REFUND, refund(8)).refused(503, "unavailable");
    assert_eq!(site.shop.count(), 0);

    relay.set(Line::Open);
    await_readiness(&gate, 200);
    let allowed = gate.client("trusted").call(REFUND, refund(8)).succeeded();
    gate.client("ops").approve(&held);
    gate.client("support").outcome(held.id()).succeeded();
    gate.stop();
    assert_eq!(site.shop.delivered_calls(), [allowed.id(), held.id()]);
}

fn an_outcome_that_arrives_while_the_database_is_away_is_recorded_once_it_is_back() {
    let (mut site, database) = Site::on_postgres();
    let other = site.serve();
    let relay = Relay::to(&database);
    site.use_database(&relay.url);
    let (mut node, reply) = (site.serve(), site.shop.stall());
    let _request = node.client("trusted").begin_call(REFUND, refund(7)).unwrap();
    site.shop.await_count(1);
    let id = site.shop.delivered_calls().remove(0);

    relay.set(Line::Cut);
    reply.open();
    node.process.watch("a warning", |it| it.stderr().contains("cannot be recorded").then_some(()));
    assert_eq!(other.client("trusted").call(REFUND, refund(7)).id(), id);
    relay.set(Line::Open);
    other.client("trusted").await_state(&id, "succeeded");
    assert_eq!(site.shop.count(), 1);
}

fn sigterm_lets_a_call_in_flight_finish_and_takes_no_new_one() {
    let (site, _database) = Site::on_postgres();
    let (leaving, staying, reply) = (site.serve(), site.serve(), site.shop.stall());
    let (agent, ops) = (leaving.client("trusted"), staying.client("ops"));
    // All connect first, since the port may be another test's once the node has let it go.
    let late = json!({"tool": REFUND, "arguments": refund(8)}).to_string();
    let bodiless = agent.with("content-length", late.len().to_string());
    let bodiless = bodiless.begin_unframed("POST", "/v1/calls", "").unwrap();
    let waiting = json!({"tool": REFUND, "arguments": refund(9), "wait": 120}).to_string();
    let waiting = leaving.client("support").begin("POST", "/v1/calls", &waiting).unwrap();
    eventually("the held call", || ops.calls().pop());
    let in_flight = agent.begin_call(REFUND, refund(7)).unwrap();
    site.shop.await_count(1);

    leaving.process.signal("TERM");
    waiting.answer().unwrap().held();
    bodiless.and(&late).answer().unwrap().refused(503, "unavailable");

    reply.open();
    let answer = in_flight.answer().unwrap();
    leaving.process.finish().exits(0);
    staying.client("trusted").show(answer.id()).succeeded();
    assert_eq!(ops.calls().len(), 2);
    assert_eq!(site.shop.delivered_calls(), [answer.id()]);
}
