//! A source's own authority, and its client certificate.

use rcgen::KeyPair;
use rustls::version::{TLS12, TLS13};
use serde_json::json;

use crate::harness::{Authority, REFUND, refund};

#[test]
fn a_private_authority_is_trusted_by_its_own_source_alone() {
    let mut site = Authority::new("Ours").site(&TLS13, None);
    let url = format!("https://{}", site.shop.address());
    site.write("other.pem", &Authority::new("Theirs").pem());
    site.add_source("bank", json!({"url": url}));
    site.add_source("crm", json!({"url": url, "tls": {"ca": "other.pem"}}));
    let gate = site.serve();
    let agent = gate.client("trusted");
    agent.call(REFUND, refund(7)).succeeded();
    for tool in ["bank_create_refund", "crm_create_refund"] {
        agent.call(tool, refund(7)).is("failed", "not_sent").saying("certificate");
    }
    assert_eq!(site.shop.count(), 1);
}

#[test]
fn a_client_certificate_carries_the_calls_of_the_tenant_that_has_its_key() {
    for version in [&TLS12, &TLS13] {
        let clients = Authority::new("Clients");
        let mut site = Authority::new("Servers").site(version, Some(&clients));
        clients.certify(&mut site);
        let gate = site.serve();
        let read = |agent| gate.client(agent).call("shop_get_order", json!({"id": "o1"}));
        gate.client("trusted").call(REFUND, refund(7)).succeeded();
        // Neither may ride on the connection that the first tenant has left open.
        read("rival").is("failed", "not_sent");
        let stranger = KeyPair::generate().unwrap().serialize_pem();
        site.cli_fed("secret set client-key --tenant other", &stranger).exits(0);
        read("rival").is("failed", "not_sent");
        assert_eq!(site.shop.count(), 1);
    }
}

#[test]
fn a_refused_client_certificate_delivers_nothing_and_is_never_a_success() {
    for (version, states) in [(&TLS12, &["failed"][..]), (&TLS13, &["failed", "unknown"])] {
        let mut site = Authority::new("Servers").site(version, Some(&Authority::new("Clients")));
        Authority::new("Strangers").certify(&mut site);
        let call = site.serve().client("trusted").call(REFUND, refund(7));
        assert!(states.contains(&call.text("/state")), "{call:?}");
        assert_eq!((site.shop.connections(), site.shop.count()), (1, 0));
    }
}
