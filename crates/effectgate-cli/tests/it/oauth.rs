//! OAuth 2 tokens: when they are renewed, by whom, and where they go.

use serde_json::json;

use crate::harness::{
    Answer, Issuer, REFUND, Reply, Site, Upstream, eventually, on_postgres, refund,
};

on_postgres!(twenty_calls_on_two_nodes_spend_a_refresh_token_once);

/// The number of the access token that each delivery had.
fn tokens(shop: &Upstream) -> Vec<usize> {
    let number = |header: &str| (1..9).find(|it| header.ends_with(&Issuer::access_token(*it)));
    shop.deliveries()
        .iter()
        .map(|it| number(it.header("authorization").unwrap()).unwrap())
        .collect()
}

#[track_caller]
fn lacks_token(call: Answer, words: &str) {
    let call = call.is("failed", "not_sent").saying(words);
    assert_eq!(call["error"]["code"], "credential_unavailable");
}

fn twenty_calls_on_two_nodes_spend_a_refresh_token_once() {
    let (mut site, _database) = Site::on_postgres();
    let issuer = Issuer::up(0);
    site.edit_source(json!({"auth": issuer.for_person()}));
    site.log_in("shop");
    let nodes = [site.serve(), site.serve()];

    let stall = issuer.stall();
    let begin = |(amount, node): (_, usize)| {
        nodes[node % 2].client("trusted").begin_call(REFUND, refund(amount)).unwrap()
    };
    let calls: Vec<_> = (1..=20).zip(0..).map(begin).collect();
    issuer.server.await_count(2);
    // A trip to the database on each node lets the calls before it reach the token.
    assert!(nodes.iter().all(|node| node.client("ops").calls().is_empty()));
    stall.open();

    calls.into_iter().for_each(|call| drop(call.answer().unwrap().succeeded()));
    assert_eq!(issuer.server.count(), 2, "the login, and one refresh");
    assert_eq!(tokens(&site.shop), [2; 20]);
}

#[test]
fn a_failed_renewal_is_not_sent_and_deletes_nothing() {
    let (mut site, issuer) = (Site::new(), Issuer::up(0));
    site.edit_source(json!({"auth": issuer.for_person()}));
    site.log_in("shop");
    let gate = site.serve();
    let agent = gate.client("trusted");

    issuer.set_down(true);
    lacks_token(agent.call(REFUND, refund(7)), "503 temporarily_unavailable");
    assert_eq!(site.shop.connections(), 0);
    assert_eq!(site.cli("--json secret list").exits(0).json()["secrets"][0]["name"], "oauth2:shop");

    issuer.set_down(false);
    eventually("a renewal", || {
        (agent.call(REFUND, refund(7))["state"] == "succeeded").then_some(())
    });
    assert_eq!(tokens(&site.shop), [2]);
}

#[test]
fn a_401_renews_the_token_for_the_next_call_and_resends_nothing() {
    let (mut site, issuer) = (Site::new(), Issuer::up(3600));
    site.edit_source(json!({"auth": issuer.for_client()}));
    let gate = site.serve();
    let agent = gate.client("trusted");
    agent.call(REFUND, refund(1)).succeeded();

    site.shop.always(Reply::json(401, json!({})));
    agent.call(REFUND, refund(2)).is("failed", "response_received");
    site.shop.always(Reply::json(201, json!({})));
    agent.call(REFUND, refund(3)).succeeded();
    agent.call(REFUND, refund(4)).succeeded();
    gate.stop();
    assert_eq!((tokens(&site.shop), issuer.server.count()), (vec![1, 1, 2, 2], 2));
}

#[test]
fn a_token_outlives_its_process_and_serves_only_its_tenant() {
    let (mut site, issuer) = (Site::new(), Issuer::up(3600));
    site.edit_source(json!({"auth": issuer.for_person()}));
    site.log_in("shop");
    site.cli("--agent trusted call shop_start_till").exits(0);

    let gate = site.serve();
    let read = |agent| gate.client(agent).call("shop_get_order", json!({"id": "o1"}));
    lacks_token(read("rival"), "secret login shop --tenant other");
    read("trusted").succeeded();
    assert_eq!((tokens(&site.shop), issuer.server.count()), (vec![1, 1], 1));
}

#[test]
fn a_new_url_never_gets_the_old_token() {
    let (mut site, issuer, elsewhere) = (Site::new(), Issuer::up(3600), Upstream::up());
    site.edit_source(json!({"auth": issuer.for_person()}));
    site.log_in("shop");
    site.cli("--agent trusted call shop_start_till").exits(0);

    site.edit_source(json!({"url": elsewhere.url()}));
    let gate = site.serve();
    lacks_token(gate.client("trusted").call(REFUND, refund(7)), "secret login shop");
    assert_eq!((elsewhere.connections(), issuer.server.count()), (0, 1));

    site.log_in("shop");
    gate.client("trusted").call(REFUND, refund(7)).succeeded();
    assert_eq!((tokens(&site.shop), tokens(&elsewhere)), (vec![1], vec![2]));
}
