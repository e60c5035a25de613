//! Where requests go, and how they are authenticated.

use effectgate_openapi::Scheme;

use super::*;

fn urls(description: &Description) -> Vec<String> {
    let url = |operation| call(operation, json!({})).map_or_else(|fault| fault, |it| it.url);
    description.operations.iter().map(url).collect()
}

fn layered() -> Value {
    openapi(json!({
        "servers": [{"url": "https://{region}.shop.test:{port}/v1/", "variables": {
            "region": {"default": "eu"}, "port": {"default": 8443},
        }}],
        "paths": {
            "/a": {"get": {}},
            "/b": {
                "servers": [{"url": "https://files.test"}],
                "get": {"servers": []},
                "put": {"servers": [{"url": "/v2"}]},
            },
        },
    }))
}

#[test]
fn the_nearest_server_wins() {
    assert_eq!(
        urls(&read(&layered())),
        [
            "https://eu.shop.test:8443/v1/a",
            "https://files.test/b",
            "https://eu.shop.test:8443/v2/b"
        ]
    );
}

#[test]
fn the_operators_url_replaces_every_server_and_its_base_path() {
    let url = "http://mock.test/x".parse().ok();
    let description = read_with(&layered(), &Options { url: url.clone(), ..options() });
    assert_eq!(
        urls(&description),
        ["a", "b", "b"].map(|path| format!("http://mock.test/x/{path}"))
    );
    assert_eq!((description.server, &*description.base_path), (url, "/v1"));
}

#[test]
fn without_an_absolute_server_a_tool_imports_and_asks_for_a_url() {
    let paths = json!({"/a": {"get": {}}});
    for document in [
        openapi(json!({"servers": [{"url": "/v1"}], "paths": paths})),
        openapi(json!({"servers": [{"url": "https://{yours}/v1"}], "paths": paths})),
        swagger(json!({"host": null, "basePath": "/v1", "paths": paths})),
    ] {
        let description = read(&document);
        assert_eq!((&description.server, &*description.base_path), (&None, "/v1"));
        assert!(urls(&description)[0].contains("set `url`"));
    }
}

#[test]
fn a_server_that_is_also_listed_with_tls_gets_it() {
    let servers =
        ["http://a.test/", "https://b.test/", "https://a.test/"].map(|url| json!({"url": url}));
    assert_eq!(
        read(&openapi(json!({"servers": servers}))).server.unwrap().as_str(),
        "https://a.test/"
    );
}

#[test]
fn swagger_prefers_https() {
    let description = read(&swagger(json!({
        "schemes": ["http", "https"],
        "basePath": "/v1",
        "paths": {"/a": {"get": {}, "put": {"schemes": ["http"]}}},
    })));
    assert_eq!(urls(&description), ["https://shop.test/v1/a", "http://shop.test/v1/a"]);
}

#[test]
fn the_scheme_that_is_asked_for_comes_first() {
    let description = read(&openapi(json!({
        "security": [{"key": []}],
        "paths": {"/": {"get": {"security": [{"oauth": []}]}}},
        "components": {"securitySchemes": {
            "basic": {"type": "http", "scheme": "Basic"},
            "bearer": {"type": "http", "scheme": "bearer"},
            "oauth": {"type": "oauth2"},
            "key": {"type": "apiKey", "in": "query", "name": "Key"},
            "tls": {"type": "mutualTLS"},
        }},
    })));
    assert_eq!(description.security, [Scheme::Query("Key".into()), Scheme::Bearer, Scheme::Basic]);
}

#[test]
fn a_served_description_is_the_base_of_its_servers() {
    let location = "http://docs.test:81/api/spec.json".parse().ok();
    let options = Options { location, ..options() };
    let server = |document| read_with(&document, &options).server.unwrap().to_string();
    assert_eq!(server(openapi(json!({"servers": [{"url": "v2"}]}))), "http://docs.test:81/api/v2");
    assert_eq!(server(json!({"openapi": "3.1.0"})), "http://docs.test:81/");
    assert_eq!(server(json!({"swagger": "2.0", "basePath": "/v1"})), "http://docs.test:81/v1");
}

#[test]
fn the_operator_sets_server_variables() {
    let variables = json!({"zone": {"default": "us"}, "v": {"default": "v1"}});
    let servers = json!([{"url": "https://{zone}.shop.test/{v}", "variables": variables}]);
    let options = Options { server_variables: [("zone".into(), "eu".into())].into(), ..options() };
    let server = read_with(&openapi(json!({"servers": servers})), &options).server;
    assert_eq!(server.unwrap().as_str(), "https://eu.shop.test/v1");
}
