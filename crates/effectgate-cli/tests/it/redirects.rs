//! Redirects: followed for reads where the operator asks, and never with the credential abroad.

use serde_json::{Value, json};

use crate::harness::{Answer, REFUND, Reply, Site, Upstream, refund};

const KEY: &str = "tk/9+Zq=canary77";

fn redirect(status: u16, location: impl Into<String>) -> Reply {
    Reply::json(status, json!({})).header("location", location)
}

fn following(source: Value) -> Site {
    let mut site = Site::new();
    site.set_env("KEY", KEY);
    site.edit_source(json!({"follow_redirects": true, "auth": {"bearer": {"env": "KEY"}}}));
    site.edit_source(source);
    site
}

/// The shop answers a read of an order with `reply`, and anything else with a 200.
fn redirect_orders(site: &Site, reply: Reply) {
    site.shop.script(move |request| match request.line.contains(" /orders/") {
        true => reply.clone(),
        false => Reply::json(200, json!({"arrived": request.line})),
    });
}

fn read(site: &Site) -> Answer {
    site.serve().client("trusted").call("shop_get_order", json!({"id": "o1"}))
}

#[test]
fn a_read_follows_a_redirect_only_where_the_source_asks_for_it() {
    let mut site = following(json!({}));
    for status in [301, 302, 303, 307, 308] {
        redirect_orders(&site, redirect(status, "../archive/o1?v=2"));
        assert_eq!(read(&site).succeeded()["result"]["body"]["arrived"], "GET /archive/o1?v=2");
    }
    let bearer = format!("Bearer {KEY}");
    assert!(site.shop.deliveries().iter().all(|it| it.header("authorization") == Some(&bearer)));

    site.edit_source(json!({"follow_redirects": null}));
    assert_eq!(read(&site).is("failed", "response_received")["result"]["status"], 308);
    assert_eq!(site.shop.count(), 11);
}

#[test]
fn a_write_follows_no_redirect_even_if_it_is_a_get() {
    let site = following(json!({"tools": {"getOrder": {"effect": "write"}}}));
    let gate = site.serve();
    let agent = gate.client("trusted");
    for (status, state) in [(303, "succeeded"), (307, "unknown"), (308, "unknown")] {
        site.shop.always(redirect(status, "/elsewhere"));
        agent.call(REFUND, refund(status.into())).is(state, "response_received");
    }
    let get = agent.call("shop_get_order", json!({"id": "o1"}));
    assert_eq!((&get["result"]["status"], site.shop.count()), (&json!(308), 4));
}

#[test]
fn a_hop_to_another_private_origin_is_refused_until_the_operator_allows_it() {
    let (mut site, elsewhere) = (following(json!({})), Upstream::up());
    site.shop.always(redirect(302, elsewhere.url()));
    let call = read(&site).is("failed", "response_received");
    assert_eq!((call.text("/error/code"), elsewhere.connections()), ("address_refused", 0));

    site.edit_source(json!({"allow_private": true}));
    read(&site).succeeded();
    assert_eq!(elsewhere.count(), 1);
}

#[test]
fn the_credential_stays_behind_when_a_hop_leaves_its_origin() {
    let secret = json!({"env": "KEY"});
    for auth in [
        json!({"bearer": secret}),
        json!({"bearer": null, "header": "X-Key", "secret": secret}),
        json!({"bearer": null, "query": "key", "secret": secret}),
    ] {
        let (site, elsewhere) =
            (following(json!({"auth": auth, "allow_private": true})), Upstream::up());
        redirect_orders(&site, redirect(307, elsewhere.url()));
        // Nor may the other origin spend it, by sending the gate back to a path of its choice.
        elsewhere.always(redirect(307, format!("{}/admin", site.shop.url())));
        read(&site).succeeded();

        let requests = site.shop.deliveries().into_iter().chain([elsewhere.only_delivery()]);
        let has_key: Vec<_> = requests.map(|it| format!("{it:?}").contains("canary77")).collect();
        assert_eq!(has_key, [true, false, false], "{auth}");
    }
}

#[test]
fn a_location_that_echoes_the_credential_is_not_followed_to_another_origin() {
    let auth = json!({"bearer": null, "query": "key", "secret": {"env": "KEY"}});
    let (site, elsewhere) =
        (following(json!({"auth": auth, "allow_private": true})), Upstream::up());
    for echo in [KEY, "tk%2F9%2BZq%3Dcanary77", "tk%2f9%2bZq%3dcanary77", "tk/9%2BZq%3Dcanary77"] {
        site.shop.always(redirect(302, format!("{}/file?key={echo}", elsewhere.url())));
        let call = read(&site);
        assert_eq!(elsewhere.connections(), 0, "{echo}");
        assert!(!call.to_string().contains("canary77"), "{}", *call);
        call.is("failed", "response_received").saying("credential");
    }
}

#[test]
fn a_loop_of_redirects_ends() {
    let site = following(json!({}));
    site.shop.always(redirect(302, "/orders/o1"));
    read(&site).is("failed", "response_received").saying("more than 5 times");
    assert_eq!(site.shop.count(), 6);
}
