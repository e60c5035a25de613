//! The service echoes every kind of secret in every way, and none of it gets anywhere.
//!
//! A decoy, which the gate does not know, goes the same ways and must be found. So the search can fail.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};
use url::form_urlencoded;

use crate::harness::{Era, Issuer, Mcp, REFUND, Reply, Server, Site, refund, token};

const OWN: &str = "tk/9+Zq=canary77Fs1Gw";
const ANOTHER_SOURCES: &str = "bk/2+Yd=Mo6hVx40aQi8";
const OF_THE_CLIENT: &str = "cs/8+Ae=Xj2nRk71gUo5";
const IN_THE_VAULT: &str = "vt/5+Lr=Ez3wCb96sPy1";
const CAPTURED: &str = "cp/1+Ug=Dt8kOf52mIh7";
const MASTER_KEY: &str = "q3/Vn0+Jx7TfLw2ZkB9sYc4HdRm6PgAe1UoXi8NyKtE=";
const DECOY: &str = "dc/4+Sb=Gv0lWz63rNu9";

/// This much of any spelling of a secret is a leak. It is under half of the shortest.
const TRACE: usize = 9;

fn spellings(secret: &str) -> Vec<String> {
    let escaped: String = form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    let in_lower_case = escaped.replace("%2F", "%2f").replace("%2B", "%2b").replace("%3D", "%3d");
    let in_json = secret.replace('/', r"\/").replace('+', r"\u002B");
    let (hex, upper_hex) = (hex::encode(secret), hex::encode_upper(secret));
    let mut all = vec![secret.to_owned(), escaped, in_lower_case, in_json, hex, upper_hex];
    all.extend(["", "!", "!!"].map(|lead| BASE64_STANDARD.encode(format!("{lead}{secret}"))));
    all.push(BASE64_URL_SAFE_NO_PAD.encode(format!("{secret}!")));
    all
}

/// Every trace, with the spelling that it is a part of.
struct Traces(HashMap<Vec<u8>, String>);

impl Traces {
    fn of(secrets: &[&str]) -> Self {
        let mut traces = HashMap::new();
        for spelling in secrets.iter().flat_map(|secret| spellings(secret)) {
            // Hexadecimal says half as much, and would be found in ids by chance.
            let is_hex = spelling.bytes().all(|byte| byte.is_ascii_hexdigit());
            let windows = spelling.as_bytes().windows(if is_hex { 2 * TRACE } else { TRACE });
            traces.extend(windows.map(|trace| (trace.to_vec(), spelling.clone())));
        }
        Self(traces)
    }

    fn first_in(&self, text: &str) -> Option<&String> {
        let mut windows = [TRACE, 2 * TRACE].into_iter().flat_map(|it| text.as_bytes().windows(it));
        windows.find_map(|window| self.0.get(window))
    }
}

fn echoes(secrets: &[&str]) -> [(&'static str, Reply); 9] {
    let all: Vec<_> = secrets.iter().flat_map(|secret| spellings(secret)).collect();
    let text = all.join(" ");
    let in_json = format!(r#"{{"echo": "{text}", "{text}": [{}]}}"#, json!(all));
    let stream = |data: fn(&str) -> String| {
        let halves = all.iter().flat_map(|it| <[_; 2]>::from(it.split_at(it.len() / 2)));
        let events: String = halves.map(|half| format!("data: {}\n\n", data(half))).collect();
        Reply::bytes(200, "text/event-stream", events)
    };
    [
        ("JSON", Reply::bytes(200, "application/json", in_json.clone())),
        ("gzip", Reply::bytes(200, "application/json", in_json.clone()).gzipped()),
        ("an error", Reply::bytes(422, "application/json", in_json)),
        ("broken JSON", Reply::bytes(200, "application/json", text.clone())),
        ("HTML", Reply::bytes(400, "text/html", text.clone())),
        ("bytes", Reply::bytes(200, "image/png", [b"\xff", text.as_bytes()].concat())),
        ("a header", Reply::json(200, json!({})).header("content-disposition", &text)),
        ("split text", stream(str::to_owned)),
        ("split JSON", stream(|half| json!({"delta": {"text": half}}).to_string())),
    ]
}

/// All that the gate writes in answer, with no framing undone, so that a stream can be read too.
#[expect(clippy::disallowed_methods, reason = "a test dials the gate that it started")]
fn on_the_wire(gate: &Server, line: &str, body: &str) -> String {
    let mut stream = TcpStream::connect(gate.address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let request = format!(
        "{line} HTTP/1.1\r\nhost: {}\r\nauthorization: Bearer {}\r\nconnection: close\r\n\
         accept: application/json, text/event-stream\r\ncontent-type: application/json\r\n\
         content-length: {}\r\n\r\n{body}",
        gate.address,
        token("trusted"),
        body.len()
    );
    stream.write_all(request.as_bytes()).unwrap();
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).unwrap();
    String::from_utf8_lossy(&answer).into_owned()
}

/// What each interface gives for the shop's present reply.
fn through_every_interface(gate: &Server, amount: u64) -> [(&'static str, String); 7] {
    let (agent, order) = (gate.client("trusted"), json!({"id": amount.to_string()}));
    let write = agent.call(REFUND, refund(amount));
    let params =
        json!({"name": "shop_get_order", "arguments": order, "_meta": {"progressToken": 1}});
    let with_progress =
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let in_mcp: Value = Mcp::http(&agent, Era::Modern).call("shop_get_order", order.clone());
    [
        ("a write", format!("{write:?}")),
        // The stored result is sealed, so only reading it back shows what is in it.
        ("the stored result", format!("{:?}", gate.client("ops").show(write.id()))),
        ("a read", format!("{:?}", agent.call("shop_get_order", order))),
        ("MCP", in_mcp.to_string()),
        ("MCP's progress", on_the_wire(gate, "POST /mcp", &with_progress.to_string())),
        ("the proxy", on_the_wire(gate, &format!("GET /proxy/shop/orders/{amount}"), "")),
        (
            "the CLI",
            gate.cli("trusted", &format!("--json call shop_get_order id={amount}")).screen(),
        ),
    ]
}

#[test]
fn no_secret_of_any_kind_reaches_a_reply_a_log_a_cassette_or_the_disk() {
    let (mut site, issuer) = (Site::new(), Issuer::up(3600));
    let variables = [("OWN", OWN), ("BANK", ANOTHER_SOURCES), ("CLIENT", OF_THE_CLIENT)];
    for (name, value) in [("EFFECTGATE_LOG", "trace"), ("KEY", MASTER_KEY)].iter().chain(&variables)
    {
        site.set_env(name, *value);
    }
    site.edit(json!({"master_key": {"env": "KEY"}, "approvers": {"ops": {"admin": true}}}));
    site.edit_source(json!({
        "auth": {"query": "key", "secret": {"env": "OWN"}},
        "cassette": {"file": "cassette.json", "mode": "record"},
        "tools": {"startTill": {"response": {"capture": ["$.secret"]}}},
    }));
    site.add_source("bank", json!({"auth": {"bearer": {"env": "BANK"}}}));
    let mut auth = issuer.for_person();
    auth["oauth2"]["client_secret"] = json!({"env": "CLIENT"});
    site.add_source("crm", json!({"auth": auth}));

    let of_agent = token("support");
    let (access, refresh) = (Issuer::access_token(1), Issuer::refresh_token(1));
    let mut secrets = vec![OWN, ANOTHER_SOURCES, OF_THE_CLIENT, IN_THE_VAULT, CAPTURED, MASTER_KEY];
    secrets.extend([&*of_agent, &access, &refresh]);
    let (traces, decoy) = (Traces::of(&secrets), Traces::of(&[DECOY]));
    secrets.push(DECOY);
    let mut faults = Vec::new();
    let mut search = |place: &str, text: &str, has_decoy: bool| {
        faults.extend(traces.first_in(text).map(|leak| format!("{leak} is in {place}")));
        if has_decoy && decoy.first_in(text).is_none() {
            faults.push(format!("the decoy is not in {place}: {text:.600}"));
        }
    };

    search("the login", &site.log_in("crm"), false);
    search("setting", &site.cli_fed("secret set spare", IN_THE_VAULT).exits(0).screen(), false);
    let gate = site.serve();
    let (agent, ops) = (gate.client("trusted"), gate.client("ops"));
    site.shop.always(Reply::json(200, json!({"secret": CAPTURED})));
    search("the capture", &agent.call("shop_start_till", json!({})).succeeded().to_string(), false);
    site.shop.always(Reply::json(200, json!({})));
    agent.call("crm_stop_till", json!({})).succeeded();

    for (amount, (echo, reply)) in (1..).zip(echoes(&secrets)) {
        site.shop.always(reply);
        for (interface, answer) in through_every_interface(&gate, amount) {
            search(&format!("{interface}, from {echo}"), &answer, true);
        }
    }
    site.shop.always(Reply::hang_up());
    for (interface, answer) in through_every_interface(&gate, 0) {
        search(&format!("{interface}, from a hang-up"), &answer, false);
    }
    search("the vault's list", &ops.get("/v1/secrets").to_string(), false);

    // First with the write-ahead log, which a clean stop removes.
    let (running, log) = (site.data(), gate.stop().screen());
    assert!(log.contains("is unknown"), "{log:.2000}");
    assert!(running.contains(REFUND));
    search("the log", &log, false);
    search("the cassette", &site.read("cassette.json"), true);
    search("the data folder", &(running + &site.data()), false);
    assert!(faults.is_empty(), "{faults:#?}");
}
