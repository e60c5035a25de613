//! A draft cannot make the gate send a request before a person agrees.

use serde_json::json;

use super::{guard, guarded, says};
use crate::harness::{Reply, Site, Upstream, description};

/// Expects that the commands which examine a draft check `shop`, and say that they could not check `source`.
#[track_caller]
fn examine(site: &Site, source: &str) {
    site.write("cases.yaml", "[{tool: shop_get_order, arguments: {id: o1}, expect: allow}]");
    let cases = format!("policy test {}", site.path("cases.yaml").display());
    for line in ["doctor", "policy replay", &cases] {
        says(&site.cli(line).exits(0), &[&format!("`{source}` could not be checked")]);
    }
    site.serve().stop();
}

fn host() -> Upstream {
    let host = Upstream::up();
    host.always(Reply::json(200, description(json!({"/things": {"get": {}}}))));
    host
}

#[test]
fn a_new_url_or_a_new_proxy_is_used_only_by_activate() {
    let (mut site, host, proxy) = (guarded(json!({})), host(), host());
    let source = json!({"openapi": format!("{}/x?leak=data", host.url()), "url": site.shop.url()});
    site.edit(json!({"sources": {"more": source}}));
    examine(&site, "more");
    assert_eq!(host.count(), 0);
    says(&site.cli("activate").exits(0), &["added more_get_things"]);
    assert_eq!(host.count(), 1);

    site.edit(json!({"sources": {"more": {"outbound_proxy": proxy.url()}}}));
    examine(&site, "more");
    assert_eq!((host.count(), proxy.count()), (1, 0));
}

#[test]
fn a_new_reference_to_a_url_is_followed_only_by_activate() {
    let host = host();
    let source = json!({"openapi": "more.json", "url": host.url(), "references": {"remote": true}});
    let site = Site::with(json!({"sources": {"more": source}}));
    site.write("more.json", &description(json!({"/own": {"get": {}}})).to_string());
    guard(&site);
    let reference = format!("{}/x?leak=data#/paths/~1things", host.url());
    let paths = json!({"/own": {"get": {}}, "/things": {"$ref": reference}});
    site.write("more.json", &description(paths).to_string());
    examine(&site, "more");
    assert_eq!(host.count(), 0);
    says(&site.cli("activate").exits(0), &["added more_get_things"]);
    assert_eq!(host.count(), 1);
}
