//! Whatever is hidden anywhere in a reply is hidden everywhere in it, in any declared charset and
//! across any interleaving of a stream.

mod known;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::{Answer, REFUND, Reply, Server, Site, on_both_databases, refund};

on_both_databases!(a_suppressed_string_is_removed_from_the_whole_reply);

const KEY: &str = "sk-live-4f9Qz7Lm2Xw8";
const CLIENT_SECRET: &str = "pi_3Nq_secret_Zk81/xYw";
const ORDER: &str = "/proxy/shop/orders/7";

fn with_key() -> Site {
    let mut site = Site::new();
    site.set_env("SHOP_KEY", KEY);
    site.edit_source(json!({"auth": {"bearer": {"env": "SHOP_KEY"}}}));
    site
}

fn suppress(site: &mut Site, paths: &[&str]) {
    let tool = json!({"response": {"suppress": paths}});
    site.edit_source(json!({"tools": {"createRefund": tool, "getOrder": tool}}));
}

fn read(gate: &Server) -> Answer {
    gate.client("trusted").call("shop_get_order", json!({"id": "o1"})).succeeded()
}

fn events(data: impl IntoIterator<Item = Value>) -> Reply {
    Reply::events(&data.into_iter().map(|it| format!("data: {it}\n\n")).collect::<String>())
}

/// The data of each event that a proxy client gets.
fn streamed(gate: &Server) -> Vec<Value> {
    let events = gate.client("trusted").begin("GET", ORDER, "").unwrap().events();
    events.map(|it| serde_json::from_str(it.strip_prefix("data: ").unwrap()).unwrap()).collect()
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

fn a_suppressed_string_is_removed_from_the_whole_reply(mut site: Site) {
    suppress(&mut site, &["$..client_secret", "$.card"]);
    site.edit_source(json!({"cassette": {"file": "shop.json", "mode": "record"}}));
    let url = format!("https://pay.test/3ds?secret={}", CLIENT_SECRET.replace('/', "%2F"));
    let card = json!({"checks": [{"print": "Xt5EWLLDS7FJjR1c"}], "country": "US", "live": "true", "as": "json"});
    let body = json!({"client_secret": CLIENT_SECRET, "card": card, "next": {"url": url},
        CLIENT_SECRET: 1, "note": "saw Xt5EWLLDS7FJjR1c", "country": "US", "live": "true"});
    let gate = site.serve();
    for (amount, status) in [(1, 200), (2, 402)] {
        site.shop.always(Reply::json(status, body.clone()).header("location", &url));
        let agent = gate.client("trusted");
        let stored = agent.show(agent.call(REFUND, refund(amount)).id());
        let url = "https://pay.test/3ds?secret=[redacted]";
        let clean = json!({"client_secret": "[redacted]", "card": "[redacted]", "next": {"url": url},
            "[redacted]": 1, "note": "saw [redacted]", "country": "US", "live": "true"});
        assert_eq!(stored["result"]["body"], clean);
        assert_eq!(stored["result"]["headers"]["location"], url);

        let proxied = agent.get(ORDER);
        assert_eq!((proxied.status, &*proxied), (status, &clean));
        let headers = ["location", "content-type"].map(|name| proxied.message.header(name));
        assert_eq!(headers, [Some(url), Some("application/json")]);
    }
    gate.stop();
    let cassette = site.read("shop.json");
    assert!(cassette.contains("pay.test") && !cassette.contains("Zk81"), "{cassette}");
}

#[test]
fn a_suppressed_string_is_removed_from_a_streams_head_its_later_events_and_all_that_is_stored() {
    let mut site = Site::new();
    suppress(&mut site, &["$.client_secret"]);
    let (start, end) = CLIENT_SECRET.split_at(2);
    let halves = [json!({"t": start}), json!({"t": end})];
    let data = [json!({"client_secret": CLIENT_SECRET}), json!({"url": CLIENT_SECRET})];
    let all = data.iter().chain(&halves).cloned();
    site.shop.always(events(all).header("location", CLIENT_SECRET));
    let gate = site.serve();
    let live = gate.client("trusted").begin("GET", ORDER, "").unwrap().events();
    assert_eq!(live.head.header("location"), None);
    let live: Vec<_> = live.collect();
    assert!(live.len() == 4 && !live.concat().contains("Zk81"), "{live:?}");

    let early = [json!({"early": CLIENT_SECRET})].into_iter().chain(halves).chain(data);
    site.shop.always(events(early).header("location", CLIENT_SECRET));
    let result = &read(&gate)["result"];
    assert!(result["stream"]["events"] == 5 && !result.to_string().contains("Zk81"), "{result}");
}

#[test]
fn no_client_can_join_a_credential_from_interleaved_substreams() {
    type Event = fn(usize, &str) -> Value;
    let shapes: [(Event, &str); 6] = [
        (
            |n, it| json!({"choices": [{"index": n, "delta": {"content": it}}]}),
            "/choices/0/delta/content",
        ),
        (
            |n, it| json!({"choices": [{"index": 0, "delta": {"tool_calls": [{"index": n, "function": {"arguments": it}}]}}]}),
            "/choices/0/delta/tool_calls/0/function/arguments",
        ),
        (
            |n, it| json!({"item_id": "m", "output_index": 0, "content_index": n, "delta": it}),
            "/delta",
        ),
        (
            |n, it| json!({"type": "content_block_delta", "index": n, "delta": {"text": it}}),
            "/delta/text",
        ),
        (
            |n, it| json!({"candidates": [{"content": {"parts": [{"text": it}]}, "index": n}]}),
            "/candidates/0/content/parts/0/text",
        ),
        (
            |n, it| json!({"choices": [{"index": n, "logprobs": {"content": [{"token": it}]}}]}),
            "/choices/0/logprobs/content/0/token",
        ),
    ];
    let site = with_key();
    let gate = site.serve();
    for (event, place) in shapes {
        let pieces = ["It is sk-l", "ive-4f", "9Qz7L", "m2Xw8."];
        site.shop.always(events(pieces.iter().flat_map(|it| [event(0, it), event(1, "la ")])));
        let passed = streamed(&gate);
        let joined = |substream: usize| -> String {
            let own = passed.iter().skip(substream).step_by(2);
            own.map(|it| it.pointer(place).unwrap().as_str().unwrap()).collect()
        };
        assert_eq!([joined(0), joined(1)], ["It is [redacted].", "la la la la "], "{place}");
    }
}

#[test]
fn a_stream_does_not_tell_a_right_guess_at_the_credential_from_a_wrong_one() {
    let mut site = with_key();
    site.edit_source(json!({"max_response_bytes": 32_768}));
    let gate = site.serve();
    let fate = |guess: &str| {
        // These overflow what can be held back.
        let pings = vec![json!({}); 260];
        site.shop.always(events([json!({"t": guess})].into_iter().chain(pings)));
        streamed(&gate).swap_remove(0)
    };
    assert_eq!(fate("sk-live-4f9"), fate("sk-live-4f0"));
    assert_eq!(fate("sk-live-4f9"), json!({"t": "[redacted]"}));
    assert_eq!(fate("sk-test-4f9"), json!({"t": "sk-test-4f9"}));
}

#[test]
fn text_that_only_begins_as_the_credential_does_outlasts_thousands_of_events() {
    let site = with_key();
    let pings = vec![json!({"n": 1}); 3000];
    let all: Vec<_> = [json!({"title": "a desk-l"})].into_iter().chain(pings).collect();
    site.shop.always(events(all.clone()));
    assert_eq!(streamed(&site.serve()), all);
}

#[test]
fn a_stream_of_json_lines_or_in_one_array_does_not_spell_the_credential() {
    let site = with_key();
    let gate = site.serve();
    let (split, clean) = (["is sk-l", "ive-4f9", "Qz7Lm2Xw8."], ["is ", "", "[redacted]."]);
    for (media_type, before, after) in [
        ("application/x-ndjson", "", "\n"),
        ("application/json", "", "\r\n"),
        ("text/plain", "", "\n"),
        ("application/json-seq", "\u{1e}", "\n"),
    ] {
        let lines = |pieces: [&str; 3]| {
            let lines = pieces.map(|it| format!("{before}{}{after}", json!({"response": it})));
            lines.join("{ \"load\": 1.50 }\n\nnot JSON\n")
        };
        site.shop.always(Reply::bytes(200, media_type, lines(split)));
        assert_eq!(read(&gate)["result"]["body"], lines(clean), "{media_type}");
    }
    let chunks = |pieces: [&str; 3]| {
        let [a, b, c] =
            pieces.map(|it| json!({"candidates": [{"content": {"parts": [{"text": it}]}}]}));
        json!([{"usageMetadata": {}}, a, b, c])
    };
    site.shop.always(Reply::json(200, chunks(split)));
    assert_eq!(read(&gate)["result"]["body"], chunks(clean));
}

#[test]
fn json_lines_in_another_charset_do_not_spell_the_credential() {
    let site = with_key();
    let gate = site.serve();
    let lines = |pieces: [&str; 3]| pieces.map(|it| format!("{}\n", json!({"t": it}))).concat();
    let split = lines(["café sk-l", "ive-4f9", "Qz7Lm2Xw8."]);
    let latin: Vec<_> = split.chars().map(|it| u8::try_from(it).unwrap()).collect();
    let wide = split.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (charset, body) in [("iso-8859-1", latin), ("utf-16le", wide)] {
        let media_type = format!("application/x-ndjson; charset={charset}");
        site.shop.always(Reply::bytes(200, &media_type, body));
        let passed = gate.client("trusted").get(ORDER).message.bytes;
        assert_eq!(passed, lines(["café ", "", "[redacted]."]).as_bytes(), "{charset}");
    }
}

#[test]
fn json_lines_that_do_not_look_like_text_do_not_spell_the_credential() {
    let site = with_key();
    let gate = site.serve();
    for (label, last) in [("", "\0"), ("; charset=utf-16", "")] {
        let lines =
            |pieces: [&str; 3]| pieces.map(|it| format!("{}\n", json!({"t": it}))).concat() + last;
        let body = lines(["is sk-l", "ive-4f9", "Qz7Lm2Xw8."]);
        site.shop.always(Reply::bytes(200, &format!("application/x-ndjson{label}"), body));
        let passed = gate.client("trusted").get(ORDER).message.bytes;
        assert_eq!(String::from_utf8_lossy(&passed), lines(["is ", "", "[redacted]."]), "{label}");
    }
}

#[test]
fn a_long_export_loses_a_split_credential_and_nothing_else() {
    let site = with_key();
    let gate = site.serve();
    let row = |id| json!({"item_id": format!("i{id}"), "a": "shoes", "b": "desks", "c": "pcs"});
    let rows: String = (0..25_000).map(|id| format!("{}\n", row(id))).collect();
    let lines = |[first, last]: [&str; 2], between: &str| {
        let [first, last] = [first, last].map(|it| json!({"item_id": "x", "a": it}));
        format!("{{\"title\":\"a desk-l\"}}\n{first}\n{between}{last}\n")
    };
    for between in [rows, "{\"n\":1}\n".repeat(70_000)] {
        let body = lines([&KEY[..9], &KEY[9..]], &between);
        site.shop.always(Reply::bytes(200, "application/x-ndjson", body));
        let passed = gate.client("trusted").get(ORDER).message.bytes;
        assert!(passed == lines(["", "[redacted]"], &between).as_bytes());
    }
}

#[test]
fn a_whole_reply_does_not_spell_the_credential_in_its_tokens() {
    let token = |text: &str| json!({"token": text, "bytes": text.as_bytes()});
    let listed = |pieces: [&str; 4]| {
        let tokens = pieces.map(|it| json!({"token": it, "bytes": it.as_bytes(), "top_logprobs": [token("!"), token(it)]}));
        json!({"choices": [{"index": 0, "logprobs": {"content": tokens}}]})
    };
    let site = with_key();
    site.shop.always(Reply::json(200, listed(["is", " sk", "-live-4f9", "Qz7Lm2Xw8"])));
    assert_eq!(read(&site.serve())["result"]["body"], listed(["is", " ", "", "[redacted]"]));
}

#[test]
fn text_is_decoded_by_its_charset_before_it_is_filtered() {
    let site = with_key();
    let gate = site.serve();
    let text = format!("größe {KEY}");
    for (charset, bytes) in [
        ("; charset=utf-16le", utf16(&text, u16::to_le_bytes)),
        (";Charset=\"UTF-16BE\"", utf16(&text, u16::to_be_bytes)),
        ("; charset=utf-16", utf16(&format!("\u{feff}{text}"), u16::to_be_bytes)),
        ("; charset=iso-8859-1", [b"gr\xf6\xdfe ", KEY.as_bytes()].concat()),
    ] {
        site.shop.always(Reply::bytes(200, &format!("text/plain{charset}"), bytes));
        assert_eq!(read(&gate)["result"]["body"], "größe [redacted]", "{charset}");
        let proxied = gate.client("trusted").get(ORDER).message;
        assert_eq!(proxied.header("content-type"), Some("text/plain; charset=utf-8"));
        assert_eq!(proxied.bytes, "größe [redacted]".as_bytes());
    }

    let json = json!({"echo": text}).to_string();
    let clean = json!({"echo": "größe [redacted]"});
    site.shop.always(Reply::bytes(
        200,
        "application/json; charset=utf-16le",
        utf16(&json, u16::to_le_bytes),
    ));
    assert_eq!(read(&gate)["result"]["body"], clean);
    let stream = utf16(&format!("data: {json}\n\n"), u16::to_be_bytes);
    site.shop.always(Reply::bytes(200, "text/event-stream; charset=utf-16be", stream));
    assert_eq!(streamed(&gate), [clean]);
}

#[test]
fn utf_8_is_read_as_that_under_a_sloppy_or_a_wrong_label() {
    let site = with_key();
    let gate = site.serve();
    let (json, clean) = (json!({"t": format!("größe {KEY}")}), json!({"t": "größe [redacted]"}));
    for label in ["utf8mb4", "None", "latin-1", "cp932", "ISO-8859-1", "utf-8; charset=us-ascii"] {
        let reply = |essence: &str, body: String| {
            site.shop.always(Reply::bytes(200, &format!("{essence}; charset={label}"), body));
        };
        reply("application/json", json.to_string());
        assert_eq!(read(&gate)["result"]["body"], clean, "{label}");
        reply("text/plain", json.to_string());
        assert_eq!(read(&gate)["result"]["body"], clean.to_string(), "{label}");
        reply("text/event-stream", format!("data: {json}\n\n"));
        assert_eq!(streamed(&gate), std::slice::from_ref(&clean), "{label}");
    }
}

#[test]
fn text_in_an_undeclared_charset_loses_its_secrets_and_no_other_byte() {
    let mut site = with_key();
    site.edit_source(json!({"tools": {"getOrder": {"response": {"patterns": [r"pw=\w+"]}}}}));
    let gate = site.serve();
    let body = [b"gr\xf6\xdfe;", KEY.as_bytes(), b";pw=h\xe4nsel;\xe9"].concat();
    for media_type in ["text/csv", "text/csv; charset=utf-8", "application/xml"] {
        site.shop.always(Reply::bytes(200, media_type, body.clone()));
        let passed = gate.client("trusted").get(ORDER).message.bytes;
        assert_eq!(passed, b"gr\xf6\xdfe;[redacted];[redacted];\xe9", "{media_type}");
    }
}

#[test]
fn a_stray_byte_neither_hides_a_match_nor_makes_one() {
    let mut site = with_key();
    let patterns = [r"\bghp_\w{8}\b", "[a-z]{32}"];
    site.edit_source(json!({"tools": {"getOrder": {"response": {"patterns": patterns}}}}));
    let gate = site.serve();
    for (before, after) in [(0xa0, b'\n'), (0x93, 0x94), (0xe4, 0xe4)] {
        let around = |text: &str| [&[0xff; 40][..], &[before], text.as_bytes(), &[after]].concat();
        site.shop.always(Reply::bytes(200, "text/plain", around("ghp_a1b2c3d4")));
        assert_eq!(gate.client("trusted").get(ORDER).message.bytes, around("[redacted]"));
    }
}

#[test]
fn utf_16_hides_no_credential_under_a_wrong_label_or_none() {
    let site = with_key();
    let gate = site.serve();
    for media_type in ["application/octet-stream", "text/plain; charset=utf-16"] {
        site.shop.always(Reply::bytes(
            200,
            media_type,
            utf16(&format!("is {KEY}"), u16::to_be_bytes),
        ));
        let mut bytes = BASE64_STANDARD.decode(read(&gate).text("/result/body/base64")).unwrap();
        bytes.retain(|byte| *byte != 0);
        assert_eq!(bytes, b"is [redacted]", "{media_type}");
    }
}

#[test]
fn a_body_in_a_charset_that_cannot_be_read_is_withheld_and_the_write_still_succeeds() {
    let site = with_key();
    let gate = site.serve();
    let wide: Vec<_> = KEY.bytes().flat_map(|byte| [byte, 0, 0, 0]).collect();
    let types = [
        "text/plain; charset=utf-32",
        "application/json; charset=utf-7",
        "text/event-stream; charset=ibm037",
    ];
    for (amount, media_type) in (1..).zip(types) {
        site.shop.always(Reply::bytes(200, media_type, wide.clone()));
        let call = gate.client("trusted").call(REFUND, refund(amount)).succeeded();
        assert_eq!(
            [&call["result"]["body"], &call["result"]["truncated"]],
            [&Value::Null, &json!(true)]
        );
        assert!(call.text("/result/note").contains("charset"), "{call:?}");
    }
    assert_eq!(site.shop.count(), 3);
}

#[test]
fn an_mcp_servers_prose_and_files_repeat_nothing_that_is_hidden() {
    let blob = BASE64_STANDARD.encode(utf16(&format!("{KEY} {CLIENT_SECRET}"), u16::to_le_bytes));
    let result = |prose: &str, blob: &str, charset: &str, hidden: Value| {
        let file = json!({"uri": "a:b", "mimeType": format!("text/plain; charset={charset}"), "blob": blob});
        json!({"content": [{"type": "text", "text": prose}, {"type": "resource", "resource": file}],
            "structuredContent": {"login": hidden}})
    };
    let login = json!({"type": "text", "secret": CLIENT_SECRET});
    let given = result(&format!("Use {CLIENT_SECRET}."), &blob, "utf-16le", login);
    let mut site = with_key();
    site.shop.script(move |request| {
        let asked = if request.body.is_empty() { Value::Null } else { request.json() };
        let result = match asked["method"].as_str() {
            Some("initialize") => {
                json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                "serverInfo": {"name": "desk", "version": "1"}})
            }
            Some("tools/list") => {
                json!({"tools": [{"name": "open", "inputSchema": {"type": "object"}}]})
            }
            Some("tools/call") => given.clone(),
            Some("notifications/initialized") => return Reply::bytes(202, "text/plain", ""),
            _ => return Reply::bytes(405, "text/plain", ""),
        };
        Reply::json(200, json!({"jsonrpc": "2.0", "id": asked["id"], "result": result}))
    });
    let open = json!({"level": "safe", "response": {"suppress": ["$.structuredContent.login"]}});
    site.edit(
        json!({"sources": {"desk": {"mcp": {"url": site.shop.url()}, "tools": {"open": open}}},
        "policy": [{"decision": "allow"}]}),
    );
    let call = site.serve().client("trusted").call("desk_open", json!({})).succeeded();
    let blob = BASE64_STANDARD.encode("[redacted] [redacted]");
    assert_eq!(
        call["result"]["body"],
        result("Use [redacted].", &blob, "utf-8", json!("[redacted]"))
    );
}
