//! A source whose connections go through a proxy.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use rustls::version::TLS13;
use serde_json::json;

use crate::harness::{Authority, Issuer, REFUND, Site, Upstream, refund};

const PASSWORD: &str = "open-sesame";
/// `Basic` for the user `gate`.
const LOGIN: &str = "Proxy-Authorization: Basic Z2F0ZTpvcGVuLXNlc2FtZQ==";

/// It wants [`LOGIN`], and connects only to the mocks that it was given.
struct Proxy {
    url: String,
    asked: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    fn to(mocks: &[&Upstream]) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let proxy = Self { url, asked: Arc::default() };
        let mocks: Vec<_> = mocks.iter().map(|it| it.address()).collect();
        let asked = Arc::clone(&proxy.asked);
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let (mocks, asked) = (mocks.clone(), Arc::clone(&asked));
                thread::spawn(move || tunnel(client, &mocks, &asked));
            }
        });
        proxy
    }
}

#[expect(clippy::disallowed_methods, reason = "a test's proxy dials the test's own mock")]
fn tunnel(
    mut client: TcpStream,
    mocks: &[SocketAddr],
    asked: &Mutex<Vec<String>>,
) -> io::Result<()> {
    let mut from_client = BufReader::new(client.try_clone()?);
    let lines = (&mut from_client).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let line = head[0].replace(" HTTP/1.1", "");
    asked.lock().push(line.clone());
    if !head.iter().any(|header| header == LOGIN) {
        return client.write_all(b"HTTP/1.1 407 Who are you\r\n\r\n");
    }
    let Some(mock) = mocks.iter().find(|it| line.ends_with(&format!(":{}", it.port()))) else {
        return client.write_all(b"HTTP/1.1 403 Not there\r\n\r\n");
    };
    let mut server = TcpStream::connect(mock)?;
    client.write_all(b"HTTP/1.1 200 Connected\r\n\r\n")?;
    let mut to_server = server.try_clone()?;
    thread::spawn(move || io::copy(&mut from_client, &mut to_server));
    io::copy(&mut server, &mut client)?;
    client.shutdown(Shutdown::Both)
}

fn send_through(site: &mut Site, url: &str, password: &str) {
    site.set_env("PROXY_PASSWORD", password);
    let proxy = json!({"url": url, "username": "gate", "password": {"env": "PROXY_PASSWORD"}});
    site.edit_source(json!({"outbound_proxy": proxy}));
}

#[test]
fn every_connection_is_a_tunnel_and_only_the_proxy_gets_its_password() {
    let (mut site, issuer) = (Site::new(), Issuer::up(3600));
    let proxy = Proxy::to(&[&site.shop, &issuer.server]);
    send_through(&mut site, &proxy.url, PASSWORD);
    // Only the proxy knows this name, and takes it for the shop.
    let by_name = format!("shop.test:{}", site.shop.address().port());
    site.edit_source(json!({"url": format!("http://{by_name}"), "auth": issuer.for_client()}));
    site.cli("--agent trusted call shop_start_till").exits(0);

    let targets = [issuer.server.address().to_string(), by_name];
    assert_eq!(*proxy.asked.lock(), targets.map(|target| format!("CONNECT {target}")));
    let request = site.shop.only_delivery();
    assert_eq!((&*request.line, request.header("proxy-authorization")), ("POST /till/start", None));
    assert_eq!((site.shop.connections(), issuer.server.connections()), (1, 1));
}

#[test]
fn tls_runs_from_end_to_end_inside_the_tunnel() {
    let mut site = Authority::new("Ours").site(&TLS13, None);
    let proxy = Proxy::to(&[&site.shop]);
    send_through(&mut site, &proxy.url, PASSWORD);
    site.cli("--agent trusted call shop_start_till").exits(0);
    site.write("ca.pem", &Authority::new("Theirs").pem());
    let call = site.cli("--json --agent trusted call shop_stop_till").exits(1).json();
    assert_eq!(call["delivery"], "not_sent");
    assert_eq!((proxy.asked.lock().len(), site.shop.count()), (2, 1));
}

#[test]
fn a_proxy_that_refuses_or_is_down_is_not_sent_and_is_never_bypassed() {
    let (mut site, down) = (Site::new(), Upstream::down());
    let (willing, unwilling) = (Proxy::to(&[&site.shop]), Proxy::to(&[]));
    for (url, password, words) in [
        (&willing.url, "wrong-password", "407"),
        (&unwilling.url, PASSWORD, "403"),
        (&down.url(), PASSWORD, "proxy"),
    ] {
        send_through(&mut site, url, password);
        let gate = site.serve();
        let call = gate.client("trusted").call(REFUND, refund(7));
        let call = call.is("failed", "not_sent").saying(words);
        assert!(!format!("{call:?}{}", gate.stop().screen()).contains(password));
    }
    assert_eq!(site.shop.connections(), 0);
}

#[test]
fn a_proxy_is_not_asked_for_an_address_that_the_guard_refuses() {
    let mut site = Site::with(json!({"sources": {"shop": {"url": null}}}));
    let proxy = Proxy::to(&[&site.shop]);
    send_through(&mut site, &proxy.url, PASSWORD);
    let servers = format!("servers: [{{url: 'http://localhost:{}'}}]", site.shop.address().port());
    site.write("shop.yaml", &(site.read("shop.yaml") + &servers));
    let call = site.cli("--json --agent trusted call shop_start_till").exits(1).json();
    assert_eq!([&call["delivery"], &call["error"]["code"]], ["not_sent", "address_refused"]);
    assert_eq!(*proxy.asked.lock(), [""; 0]);
}
