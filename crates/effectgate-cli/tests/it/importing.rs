//! Where a description may come from, what it may refer to, and the requests that it gives.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::harness::{Era, REFUND, Reply, Site, Upstream, description, refund};

/// Bytes that do not survive being taken for text, and the same in base64.
const BYTES: [u8; 4] = [0x00, 0xFF, 0x0D, 0x0A];
const BASE64: &str = "AP8NCg==";

const AMOUNT: &str = "{type: object, required: [amount], properties: {amount: {type: integer}}}";

fn post(id: &str, media_type: &str, schema: Value) -> Value {
    let body = json!({"required": true, "content": {media_type: {"schema": schema}}});
    json!({"post": {"operationId": id, "requestBody": body}})
}

/// A description in which the body of `createRefund` is at `reference`, and `ping` needs nothing.
fn referring_to(reference: &str) -> String {
    let refunds = post("createRefund", "application/json", json!({"$ref": reference}));
    description(json!({"/ping": {"get": {"operationId": "ping"}}, "/refunds": refunds})).to_string()
}

/// Asserts that of [`referring_to`], only the refund is skipped, for a reason that holds `words`.
#[track_caller]
fn skips_the_refund(site: &Site, words: &str) {
    let list = site.cli("--json tools").exits(0).json();
    let [tools, skipped] = ["tools", "skipped"].map(|key| list[key].as_array().unwrap());
    assert_eq!((tools.len(), skipped.len()), (1, 1), "{list}");
    assert_eq!([&tools[0]["name"], &skipped[0]["path"]], ["shop_ping", "/refunds"]);
    assert!(skipped[0]["reason"].as_str().unwrap().contains(words), "{list}");
}

/// Asserts that the refund is a tool, and that [`AMOUNT`] is its body's schema.
#[track_caller]
fn takes_an_amount(site: &Site) {
    let call =
        |amount| site.cli(&format!("--json --agent trusted call {REFUND} body.amount={amount}"));
    assert_eq!(call("seven").exits(1).json()["error"]["code"], "invalid_arguments");
    call("7").exits(0);
    assert_eq!(site.shop.deliveries().last().unwrap().json(), json!({"amount": 7}));
}

#[track_caller]
fn refuses_to_start(site: &Site, words: &str) {
    let run = site.cli("tools").exits(2);
    assert!(run.stderr.contains("shop.yaml") && run.stderr.contains(words), "{run:#?}");
}

#[test]
fn a_gzipped_description_gives_the_same_tools_whatever_its_name() {
    let mut site = Site::new();
    let plain = site.cli("--json tools").exits(0).json();
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(site.read("shop.yaml").as_bytes()).unwrap();
    let packed = encoder.finish().unwrap();
    for name in ["shop.yaml.gz", "packed.json"] {
        fs::write(site.path(name), &packed).unwrap();
        site.edit_source(json!({"openapi": name}));
        assert_eq!(site.cli("--json tools").exits(0).json(), plain);
    }
    takes_an_amount(&site);
}

#[test]
fn a_relative_server_is_resolved_against_the_descriptions_url() {
    let mut site = Site::new();
    let published = site.read("shop.yaml") + "servers: [{url: ../v2}]\n";
    site.shop.script(move |request| match request.line.as_str() {
        "GET /api/docs/shop.yaml" => Reply::bytes(200, "application/yaml", published.clone()),
        _ => Reply::json(200, json!({})),
    });
    let location = format!("{}/api/docs/shop.yaml", site.shop.url());
    site.edit_source(json!({"openapi": location, "url": null}));
    site.cli("--agent trusted call shop_get_order id=o1").exits(0);
    assert_eq!(site.shop.deliveries().last().unwrap().line, "GET /api/v2/orders/o1");
}

#[test]
fn an_outage_of_the_descriptions_server_stops_neither_the_gate_nor_a_held_call() {
    let (mut site, publisher) = (Site::new(), Upstream::up());
    site.edit_source(json!({"openapi": format!("{}/shop.yaml", publisher.url())}));
    publisher.always(Reply::hang_up());
    let run = site.cli("tools").exits(2);
    assert!(run.stderr.contains("cannot be fetched"), "{run:#?}");

    publisher.always(Reply::bytes(200, "application/yaml", site.read("shop.yaml")));
    let held = site.serve().client("support").call(REFUND, refund(7)).held();
    for outage in [Reply::hang_up(), Reply::bytes(503, "text/html", "<h1>Back soon</h1>")] {
        publisher.always(outage);
        let gate = site.serve();
        gate.client("support").show(held.id()).held();
        assert!(gate.stop().stderr.contains("last copy"));
    }
    site.cli(&format!("approve {} --yes", held.id())).exits(0);
    assert_eq!(site.shop.delivered_calls(), [held.id()]);
}

#[test]
fn a_reference_is_relative_to_the_file_that_holds_it() {
    let site = Site::new();
    site.write("shop.yaml", &referring_to("parts/bodies.yaml#/Refund"));
    site.write("parts/bodies.yaml", "Refund: {$ref: ../schemas/amount.yaml}");
    site.write("schemas/amount.yaml", AMOUNT);
    takes_an_amount(&site);

    fs::remove_file(site.path("schemas/amount.yaml")).unwrap();
    skips_the_refund(&site, "amount.yaml");
}

#[test]
fn a_change_in_a_referenced_file_cancels_a_held_call() {
    let site = Site::new();
    site.write("shop.yaml", &referring_to("amount.yaml"));
    site.write("amount.yaml", AMOUNT);
    let gate = site.serve();
    let held = gate.client("support").call(REFUND, refund(7)).held();
    site.write("amount.yaml", &AMOUNT.replace("integer", "number"));
    gate.process.signal("HUP");
    gate.client("ops").await_state(held.id(), "cancelled").saying("schema");
    assert_eq!(site.shop.connections(), 0);
}

#[test]
fn a_reference_outside_the_folder_skips_its_operation_unless_the_root_holds_it() {
    let mut site = Site::with(json!({"sources": {"shop": {"openapi": "api/shop.json"}}}));
    // Its folder's name begins like the description's own.
    let outside = site.path("api-private/amount.yaml");
    site.write("api-private/amount.yaml", AMOUNT);
    fs::create_dir(site.path("api")).unwrap();
    symlink(&outside, site.path("api/link.yaml")).unwrap();
    symlink("../api-private", site.path("api/linked")).unwrap();

    let (path, url) = (outside.display().to_string(), format!("file://{}", outside.display()));
    let relative = ["../api-private/amount.yaml", "%2E%2E/api-private/amount.yaml"];
    for reference in relative.into_iter().chain([&path, &url, "link.yaml", "linked/amount.yaml"]) {
        site.write("api/shop.json", &referring_to(reference));
        site.edit_source(json!({"references": null}));
        skips_the_refund(&site, "references: {root:");
        site.edit_source(json!({"references": {"root": "."}}));
        site.cli("activate").exits(0);
        takes_an_amount(&site);
    }
}

#[test]
fn a_description_from_a_url_cannot_refer_to_a_local_file() {
    let (mut site, publisher) = (Site::new(), Upstream::up());
    site.write("amount.yaml", AMOUNT);
    let published = referring_to(&format!("file://{}", site.path("amount.yaml").display()));
    publisher.always(Reply::bytes(200, "application/json", published));
    site.edit_source(json!({"openapi": publisher.url(), "references": {"remote": true}}));
    skips_the_refund(&site, "amount.yaml");
}

#[test]
fn a_remote_reference_is_fetched_only_by_opt_in_and_through_the_guard() {
    let (mut site, publisher) = (Site::new(), Upstream::up());
    publisher.always(Reply::bytes(200, "application/yaml", AMOUNT));
    site.write("shop.yaml", &referring_to(&format!("{}/amount.yaml", publisher.url())));
    site.set_env("KEY", "the-shops-own-key");
    site.edit_source(json!({"allow_private": true, "auth": {"bearer": {"env": "KEY"}}}));
    skips_the_refund(&site, "references: {remote: true}");
    site.edit_source(json!({"allow_private": null, "references": {"remote": true}}));
    skips_the_refund(&site, "private address");
    assert_eq!(publisher.connections(), 0);

    site.edit_source(json!({"allow_private": true}));
    takes_an_amount(&site);
    let fetch = &publisher.deliveries()[0];
    assert_eq!((fetch.line.as_str(), fetch.header("authorization")), ("GET /amount.yaml", None));
}

#[test]
fn a_file_that_is_no_description_says_so() {
    let site = Site::new();
    for other in ["<html><body>Sign in</body></html>", r#"{"name": "a-package"}"#, AMOUNT] {
        site.write("shop.yaml", other);
        refuses_to_start(&site, "not an OpenAPI description");
    }
}

#[test]
fn a_file_over_the_size_limit_is_refused() {
    let site = Site::new();
    File::create(site.path("shop.yaml")).unwrap().set_len((128 << 20) + 1).unwrap();
    refuses_to_start(&site, "128 MiB");
}

#[test]
fn an_alias_bomb_is_refused_in_plain_words() {
    let site = Site::new();
    let tenfold =
        |n: usize| format!("x-{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 10].join(", "));
    let bomb: String = (1..=12).map(tenfold).collect();
    site.write(
        "shop.yaml",
        &format!("openapi: 3.0.3\nx-0: &a0 [boom]\n{bomb}paths: {{/a: *a12}}\n"),
    );
    refuses_to_start(&site, "alias");
}

#[test]
fn servers_are_joined_as_the_description_says_until_a_url_replaces_them() {
    let mut site = Site::with(json!({"sources": {"shop": {"url": null}}}));
    let server = |url| json!([{"url": url}]);
    let mut api = description(json!({
        "/a": {"get": {"operationId": "a"}},
        "/b": {
            "servers": server("http://127.0.0.1:2/path/"),
            "get": {"operationId": "b"},
            "put": {"operationId": "c", "servers": server("http://127.0.0.1:3/own")},
        },
    }));
    let variables =
        json!({"port": {"default": "1"}, "zone": {"default": "eu", "enum": ["eu", "us"]}});
    api["servers"] = json!([{"url": "http://127.0.0.1:{port}/{zone}/v1", "variables": variables}]);
    site.write("shop.yaml", &api.to_string());

    for (source, expected) in [
        (json!({}), ["1/eu/v1/a", "2/path/b", "3/own/b"]),
        (json!({"server_variables": {"zone": "us"}}), ["1/us/v1/a", "2/path/b", "3/own/b"]),
        (
            json!({"server_variables": null, "url": "http://127.0.0.1:4/x/"}),
            ["4/x/a", "4/x/b", "4/x/b"],
        ),
    ] {
        site.edit_source(source);
        let urls = ["a", "b", "c"].map(|tool| {
            let preview = site.cli(&format!("--json --agent trusted preview shop_{tool}"));
            preview.exits(0).json()["request"]["url"].take()
        });
        assert_eq!(urls, expected.map(|rest| format!("http://127.0.0.1:{rest}")));
    }
}

#[test]
fn a_second_origin_gets_the_credential_only_if_the_operator_names_it() {
    let (mut site, uploads) = (Site::new(), Upstream::up());
    let mut api = description(json!({
        "/a": {"get": {"operationId": "abroad", "servers": [{"url": uploads.url()}]}},
        "/b": {"get": {"operationId": "home"}},
    }));
    api["servers"] = json!([{"url": site.shop.url()}]);
    site.write("shop.yaml", &api.to_string());
    site.set_env("KEY", "the-shops-own-key");
    site.edit_source(
        json!({"url": null, "allow_private": true, "auth": {"bearer": {"env": "KEY"}}}),
    );
    site.cli("--agent trusted call shop_home").exits(0);
    site.cli("--agent trusted call shop_abroad").exits(0);
    site.edit_source(json!({"credential_origins": [uploads.url()]}));
    site.cli("activate").exits(0);
    site.cli("--agent trusted call shop_abroad").exits(0);

    let requests = [site.shop.deliveries(), uploads.deliveries()].concat();
    let keys: Vec<_> = requests.iter().map(|request| request.header("authorization")).collect();
    assert_eq!(keys, [Some("Bearer the-shops-own-key"), None, Some("Bearer the-shops-own-key")]);
}

#[test]
fn a_multipart_upload_is_byte_exact_and_has_one_digest_whatever_its_boundary() {
    let site = Site::new();
    let form =
        json!({"type": "object", "properties": {"file": {"type": "string", "format": "binary"}}});
    site.describe(json!({"/files": post("upload", "multipart/form-data", form)}));
    let upload = |base64| {
        let file = json!({"base64": base64, "filename": "a.png", "media_type": "image/png"});
        site.serve().client("support").call("shop_upload", json!({"body": {"file": file}})).held()
    };
    // Each is proposed to a process of its own.
    let [other, first] = ["AP8NCw==", BASE64].map(upload);
    site.cli(&format!("cancel {}", first.id()));
    let again = upload(BASE64);
    assert_ne!(again.id(), first.id());
    assert_eq!(again.text("/approval/digest"), first.text("/approval/digest"));
    assert_ne!(again.text("/approval/digest"), other.text("/approval/digest"));
    site.cli(&format!("approve {} --yes", again.id())).exits(0);

    let request = site.shop.only_delivery();
    let media_type = request.header("content-type").unwrap();
    let boundary = media_type.strip_prefix("multipart/form-data; boundary=").unwrap();
    let head = format!(
        "--{boundary}\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.png\"\r\n\
         Content-Type: image/png\r\n\r\n"
    );
    let tail = format!("\r\n--{boundary}--\r\n");
    assert!(
        request.bytes == [head.as_bytes(), &BYTES, tail.as_bytes()].concat(),
        "{:?}",
        request.body
    );
}

#[test]
fn a_binary_body_is_byte_exact_both_ways() {
    let site = Site::new();
    let file = json!({"type": "string", "format": "binary"});
    site.describe(json!({"/print": post("print", "application/octet-stream", file)}));
    site.shop.always(Reply::bytes(200, "application/pdf", BYTES));
    let gate = site.serve();
    let agent = gate.client("trusted");
    let call = agent.call("shop_print", json!({"body": {"base64": BASE64}})).succeeded();

    assert_eq!(site.shop.only_delivery().bytes, BYTES);
    let pdf = json!({"base64": BASE64, "media_type": "application/pdf"});
    assert_eq!([&call["result"]["body"], &agent.show(call.id())["result"]["body"]], [&pdf; 2]);
}

#[test]
fn a_name_that_providers_refuse_is_advertised_safely_and_accepted_both_ways() {
    let site = Site::new();
    let filter = json!({"name": "$filter", "in": "query", "schema": {"type": "string"}});
    site.describe(json!({"/mail": {"post": {"operationId": "purge", "parameters": [filter]}}}));
    let listing = site.mcp("trusted", Era::Modern).request("tools/list", json!({}));
    let properties =
        listing["result"]["tools"][0]["inputSchema"]["properties"].as_object().unwrap();
    let safe = properties.keys().next().unwrap();
    assert!(safe.chars().all(|it| it.is_ascii_alphanumeric() || it == '_'), "{safe}");

    let gate = site.serve();
    let agent = gate.client("trusted");
    let first = agent.call("shop_purge", json!({"$filter": "old"})).succeeded();
    agent.call("shop_purge", json!({safe: "old"})).replays(&first);
    agent.call("shop_purge", json!({safe: "a", "$filter": "b"})).refused(422, "invalid_arguments");
    assert_eq!(site.shop.only_delivery().line.replace("%24", "$"), "POST /mail?$filter=old");
}
