//! Where the gate dials, what it adds to a request, and how much it will put up with.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::json;

use crate::harness::{REFUND, Reply, Site, Upstream, eventually, refund};

#[test]
fn a_request_names_the_gate_and_a_write_its_call() {
    let mut site = Site::new();
    let write = site.cli("--json --agent trusted call shop_start_till").exits(0).json();
    site.cli("--agent trusted call shop_get_order id=o1").exits(0);
    site.edit_source(json!({"user_agent": "acme/1", "idempotency_header": "X-Once"}));
    site.cli("activate").exits(0);
    let custom = site.cli("--json --agent trusted call shop_stop_till").exits(0).json();

    let ours = Some(concat!("effectgate/", env!("CARGO_PKG_VERSION")));
    let requests = site.shop.deliveries();
    let headers = ["user-agent", "idempotency-key", "x-once"];
    assert_eq!(
        requests.iter().map(|it| headers.map(|name| it.header(name))).collect::<Vec<_>>(),
        [
            [ours, write["id"].as_str(), None],
            [ours, None, None],
            [Some("acme/1"), None, custom["id"].as_str()]
        ]
    );
}

#[test]
fn no_redirect_is_followed() {
    let (site, elsewhere) = (Site::new(), Upstream::up());
    let gate = site.serve();
    let agent = gate.client("trusted");
    let redirect = |status| Reply::json(status, json!({})).header("location", elsewhere.url());

    site.shop.always(redirect(302));
    let read = agent.call("shop_get_order", json!({"id": "o1"})).is("failed", "response_received");
    assert_eq!(read["result"]["headers"]["location"], elsewhere.url());
    site.shop.always(redirect(303));
    agent.call(REFUND, refund(7)).succeeded();
    assert_eq!((site.shop.count(), elsewhere.connections()), (2, 0));
}

#[test]
fn proxy_variables_are_ignored() {
    let (mut site, proxy) = (Site::new(), Upstream::up());
    for name in ["http_proxy", "https_proxy", "all_proxy"] {
        site.set_env(name, proxy.url());
        site.set_env(&name.to_uppercase(), proxy.url());
    }
    site.cli("--agent trusted call shop_start_till").exits(0);
    assert_eq!((site.shop.count(), proxy.connections()), (1, 0));
}

#[test]
fn a_private_address_from_a_description_is_refused_until_the_operator_allows_it() {
    let mut site = Site::with(json!({"sources": {"shop": {"url": null}}}));
    let (description, port) = (site.read("shop.yaml"), site.shop.address().port());
    // Each is this test's own mock.
    for host in ["localhost", "2130706433", "[::ffff:127.0.0.1]", "127.0.0.1"] {
        site.write(
            "shop.yaml",
            &format!("{description}servers: [{{url: 'http://{host}:{port}'}}]"),
        );
        site.cli("activate").exits(0);
        for tool in ["shop_start_till", "shop_get_order id=o1"] {
            let call = site.cli(&format!("--json --agent trusted call {tool}")).exits(1).json();
            let found = [&call["delivery"], &call["error"]["code"]];
            assert_eq!(found, ["not_sent", "address_refused"], "{host}");
        }
    }
    assert_eq!(site.shop.connections(), 0);

    site.edit_source(json!({"allow_private": true}));
    site.cli("activate").exits(0);
    site.cli("--agent trusted call shop_start_till").exits(0);
    assert_eq!(site.shop.count(), 1);
}

#[test]
fn a_source_that_points_at_the_gate_itself_is_refused() {
    let mut site = Site::new();
    let gate = site.serve();
    let (agent, own_url) = (gate.client("trusted"), format!("http://{}", gate.address));
    site.edit_source(json!({"url": own_url, "allow_private": true}));
    gate.process.signal("HUP");
    eventually("the reload", || {
        let preview = agent.preview(REFUND, refund(7));
        (preview["request"]["url"] == format!("{own_url}/refunds")).then_some(())
    });

    let call = agent.call(REFUND, refund(7)).is("failed", "not_sent");
    assert_eq!(call["error"]["code"], "address_refused");
}

/// A shop behind TLS with a certificate for `name`, and its authority in `authority.pem`.
fn site_with_tls(name: &str) -> Site {
    let (authority, key) = (authority("The shop's authority"), KeyPair::generate().unwrap());
    let certificate = CertificateParams::new([name.into()]).unwrap().signed_by(&key, &authority);
    let key = PrivatePkcs8KeyDer::from(key.serialize_der());
    let tls = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = tls.with_single_cert(vec![certificate.unwrap().into()], key.into()).unwrap();

    let mut site = Site::before(Upstream::down());
    site.shop.listen(Some(tls));
    site.edit_source(json!({"url": format!("https://{}", site.shop.address())}));
    site.write("authority.pem", &authority.pem());
    site.set_env("SSL_CERT_FILE", site.path("authority.pem").to_str().unwrap());
    site
}

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

#[test]
#[cfg_attr(target_vendor = "apple", ignore = "the system's verifier does not read SSL_CERT_FILE")]
fn a_trusted_certificate_carries_the_call() {
    let site = site_with_tls("127.0.0.1");
    site.cli("--agent trusted call shop_start_till").exits(0);
    assert_eq!(site.shop.only_delivery().line, "POST /till/start");
}

#[test]
fn an_untrusted_or_misnamed_certificate_is_not_sent() {
    let (untrusted, misnamed) = (site_with_tls("127.0.0.1"), site_with_tls("another.test"));
    untrusted.write("authority.pem", &authority("Some other authority").pem());
    for site in [untrusted, misnamed] {
        let gate = site.serve();
        gate.client("trusted")
            .call(REFUND, refund(7))
            .is("failed", "not_sent")
            .saying("certificate");
        assert_eq!((site.shop.connections(), site.shop.count()), (1, 0));
    }
}

#[test]
fn a_gzip_bomb_or_bottomless_json_is_bounded_and_the_write_still_succeeds() {
    let site = Site::new();
    let gate = site.serve();
    let agent = gate.client("trusted");

    let gigabyte = Reply::bytes(200, "text/plain", vec![b' '; 1 << 20]).gzipped().repeated(1024);
    site.shop.always(gigabyte.clone());
    assert!(gigabyte.size() < 8 << 20, "it must pass the limit until it is unpacked");
    let bomb = agent.call(REFUND, refund(1)).succeeded();
    assert_eq!(bomb["result"]["truncated"], true);
    assert!(bomb.text("/result/note").contains("over the limit"), "{bomb:?}");

    let deep = "[".repeat(10_000) + &"]".repeat(10_000);
    site.shop.always(Reply::bytes(200, "application/json", deep.clone()));
    assert_eq!(agent.call(REFUND, refund(2)).succeeded()["result"]["body"], deep);
}

#[test]
fn silence_past_the_time_out_leaves_a_write_unknown_and_a_read_failed() {
    let site = Site::with(json!({"sources": {"shop": {"timeout": "500ms"}}}));
    let stall = site.shop.stall();
    let gate = site.serve();
    let agent = gate.client("trusted");
    let write = agent.call(REFUND, refund(7)).is("unknown", "sent_outcome_unknown").saying("500ms");
    let read =
        agent.call("shop_get_order", json!({"id": "o1"})).is("failed", "sent_outcome_unknown");
    assert_eq!([&write["error"]["retryable"], &read["error"]["retryable"]], [false, true]);

    stall.open();
    agent.call(REFUND, refund(7)).replays(&write);
    site.shop.await_count(2);
    gate.stop();
    assert_eq!(site.shop.count(), 2);
}

#[test]
fn a_body_that_stalls_ends_at_the_time_out_and_the_write_still_succeeds() {
    let site = Site::with(json!({"sources": {"shop": {"timeout": "1s"}}}));
    site.shop.always(Reply::json(201, json!({"id": "r1"})).unfinished());
    let gate = site.serve();
    let call = gate.client("trusted").call(REFUND, refund(7)).succeeded();
    assert_eq!(call["result"]["truncated"], true);
    assert!(call.text("/result/note").contains("within 1s"), "{call:?}");
}
