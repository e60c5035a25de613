//! Each argument reaches its own place, and no further.

use super::*;

#[test]
fn a_path_value_is_escaped_once_and_cannot_leave_its_segment() {
    let operation = get("/files/{id}/tags", json!([{"name": "id", "in": "path"}]));
    for (id, escaped) in
        [("x/y", "x%2Fy"), ("x?z=1#", "x%3Fz%3D1%23"), ("%2e", "%252e"), ("é\\", "%C3%A9%5C")]
    {
        assert_eq!(target(&operation, json!({"id": id})), format!("/files/{escaped}/tags"));
    }
    for id in [json!("."), json!(".."), json!(""), json!(null), json!([]), json!([".."])] {
        assert!(
            call(&operation, json!({"id": id})).unwrap_err().starts_with("id: cannot be empty")
        );
    }
}

#[test]
fn a_segment_that_comes_out_as_dots_is_refused() {
    let operation =
        get("/a/{id}", json!([{"name": "id", "in": "path", "style": "label", "explode": true}]));
    assert!(call(&operation, json!({"id": ["", ""]})).is_err());
}

#[test]
fn a_header_value_cannot_hold_another_header() {
    let operation = get("/", json!([{"name": "X-Note", "in": "header"}]));
    for note in ["a\r\nb: c", "a\n", "\0", "a\u{85}", " a"] {
        assert!(call(&operation, json!({"X-Note": note})).unwrap_err().starts_with("X-Note: "));
    }
    let request = call(&operation, json!({"X-Note": "a, b/c"})).unwrap();
    assert_eq!(request.headers, [("x-note".to_owned(), "a, b/c".to_owned())]);
}

#[test]
fn a_shared_name_is_qualified_by_its_place() {
    let operation = get(
        "/{name}",
        json!([
            {"name": "name", "in": "path"},
            {"name": "name", "in": "query"},
            {"name": "body", "in": "query"},
            {"name": "query_body", "in": "query"},
        ]),
    );
    let arguments = json!({"query_body": 4, "query_body_": 3, "query_name": 2, "path_name": 1});
    assert_eq!(target(&operation, arguments), "/1?name=2&body=3&query_body=4");
}

#[test]
fn an_operation_overrides_the_parameters_of_its_path() {
    let operation = first(&openapi(json!({"paths": {"/": {
        "parameters": [{"name": "X-A", "in": "header", "required": true}, {"name": "b", "in": "query"}],
        "get": {"parameters": [{"name": "x-a", "in": "header"}]},
    }}})));
    assert_eq!(argument_names(&operation), ["x-a", "b"]);
    assert_eq!(target(&operation, json!({})), "/");
}

#[test]
fn integers_keep_their_digits_and_null_is_sent_only_in_a_body() {
    let operation = first(&openapi(json!({"paths": {"/{id}": {"patch": {
        "parameters": [{"name": "id", "in": "path"}, {"name": "v", "in": "query"}],
        "requestBody": {"content": {"application/merge-patch+json": {"schema": {
            "properties": {"size": {"default": 1}},
        }}}},
    }}}})));
    let id = 9007199254740993_u64;
    let request =
        call(&operation, json!({"id": id, "v": null, "body": {"id": id, "tier": null}})).unwrap();
    assert_eq!((&*request.method, &*request.url), ("PATCH", "https://shop.test/9007199254740993"));
    assert_eq!(request.header("content-type"), Some("application/merge-patch+json"));
    assert_eq!(request.body, br#"{"id":9007199254740993,"tier":null}"#);

    let bare = call(&operation, json!({"id": 1})).unwrap();
    assert!(bare.body.is_empty() && bare.headers.is_empty());
}

#[test]
fn a_described_path_loses_its_fragment_and_keeps_its_query() {
    let query = |name| json!({"name": name, "in": "query"});
    assert_eq!(target(&get("/#Action=List", json!([])), json!({})), "/");
    let operation = get("/a b/{id}.json?beta=true&q={q}#x", json!([query("beta"), query("q")]));
    assert_eq!(argument_names(&operation), ["q", "id"]);
    assert_eq!(target(&operation, json!({"id": "7", "q": "x"})), "/a%20b/7.json?beta=true&q=x");
}

#[test]
fn what_the_gate_or_the_transport_owns_is_never_an_argument() {
    let required = |place, name| json!({"name": name, "in": place, "required": true});
    let document = openapi(json!({
        "paths": {"/": {"get": {"parameters": [
            required("header", "Authorization"), required("header", "HOST"),
            required("header", "x-key"), required("cookie", "session"),
            required("header", "idempotency-key"), required("query", "sig"),
            required("query", "token"), required("query", "x-key"),
        ]}}},
        "components": {"securitySchemes": {
            "key": {"type": "apiKey", "in": "header", "name": "X-Key"},
            "session": {"type": "apiKey", "in": "cookie", "name": "session"},
            "oauth": {"type": "oauth2"},
        }},
    }));
    let options = Options {
        gate_headers: vec!["Idempotency-Key".to_owned()],
        gate_query: vec!["sig".to_owned()],
        ..options()
    };
    assert_eq!(argument_names(&read_with(&document, &options).operations[0]), ["x-key"]);
}

#[test]
fn a_token_that_is_no_credential_stays_an_argument() {
    let token = |about| get("/", json!([{"name": "token", "in": "query", "description": about}]));
    assert_eq!(argument_names(&token("Where the last page ended")), ["token"]);
    assert!(argument_names(&token("Your authentication token")).is_empty());
}

#[test]
fn an_exploded_object_cannot_pose_as_another_parameter() {
    let parameters = json!([{"name": "filter", "in": "query"}, {"name": "limit", "in": "query"}]);
    let document = openapi(json!({"paths": {"/?mode=safe": {"get": {"parameters": parameters}}}}));
    let options = Options { gate_query: vec!["key".to_owned()], ..options() };
    let operation = &read_with(&document, &options).operations[0];
    for member in ["limit", "Limit[]", "key", "mode"] {
        let fault = call(operation, json!({"filter": {member: 1}})).unwrap_err();
        assert!(fault.contains("another parameter"), "{fault}");
    }
    assert_eq!(target(operation, json!({"filter": {"size": 1}})), "/?mode=safe&size=1");
}

#[test]
fn json_is_asked_for_only_where_a_success_offers_it() {
    let accept = |responses| {
        let operation = first(&openapi(json!({"paths": {"/": {"get": {"responses": responses}}}})));
        call(&operation, json!({})).unwrap().header("accept").map(str::to_owned)
    };
    let json = json!({"content": {"text/xml": {}, "application/json": {}}});
    assert_eq!(accept(json!({"200": json})).unwrap(), "application/json");
    assert_eq!(accept(json!({"200": {"content": {"application/pdf": {}}}, "404": json})), None);
}

#[test]
fn a_swagger_body_parameter_is_the_body() {
    let operation = first(&swagger(json!({
        "produces": ["application/json"],
        "paths": {"/": {"post": {"parameters": [{"$ref": "#/parameters/pet"}]}}},
        "parameters": {"pet": {"name": "pet", "in": "body", "schema": {"$ref": "#/definitions/Pet"}}},
        "definitions": {"Pet": {"properties": {"age": {"type": "integer"}}}},
    })));
    let request = call(&operation, json!({"body": {"age": "3"}})).unwrap();
    assert_eq!(request.body, br#"{"age":3}"#);
    assert_eq!(request.header("content-type"), Some("application/json"));
    assert_eq!(request.header("accept"), Some("application/json"));
}

#[test]
fn a_name_that_providers_refuse_has_a_safe_spelling() {
    let long = "n".repeat(70);
    let names = ["$filter", "page[size]", "top", "$top", "at<", "at>", "$body", "名", &long];
    let reading = |names: &[&str]| {
        get("/", names.iter().map(|name| json!({"name": name, "in": "query"})).collect())
    };
    let operation = reading(&names);
    let mut arguments = argument_names(&operation);
    assert_eq!(arguments[..3], ["filter", "page_size", "top"]);
    assert_eq!(arguments.len(), names.len());
    assert!(arguments.iter().all(|it| it.len() <= 64 && it.is_ascii() && it != "body"));
    assert_eq!(operation.aliases().next(), Some(("$filter", "filter")));
    assert_eq!(target(&operation, json!({"page_size": 5})), "/?page%5Bsize%5D=5");

    arguments.reverse();
    assert_eq!(argument_names(&reading(&Vec::from_iter(names.into_iter().rev()))), arguments);
}

#[test]
fn cookies_share_one_header_and_cannot_hold_another() {
    let operation = get(
        "/",
        json!([{"name": "a", "in": "cookie"}, {"name": "b", "in": "cookie", "style": "cookie"}]),
    );
    let request = call(&operation, json!({"a": "x; y", "b": "1%2="})).unwrap();
    assert_eq!(request.header("cookie"), Some("a=x%3B%20y; b=1%2="));
    assert!(call(&operation, json!({"b": "x;c=1"})).is_err());
    assert!(call(&operation, json!({"a": {"b": 1}})).unwrap_err().contains("another parameter"));
}

#[test]
fn a_querystring_is_the_whole_query() {
    let query = |offer: &str| {
        let parameter = json!({"name": "q", "in": "querystring", "content": {offer: {}}});
        target(&get("/", json!([parameter])), json!({"q": {"a": [1, 2]}}))
    };
    assert_eq!(query("application/x-www-form-urlencoded"), "/?a=1&a=2");
    assert_eq!(query("application/json"), "/?%7B%22a%22%3A%5B1%2C2%5D%7D");
}

#[test]
fn a_forms_fields_can_be_spelt_with_brackets() {
    let form = json!({"application/x-www-form-urlencoded": {"schema": {"type": "object"}}});
    let document = openapi(json!({"paths": {"/": {"post": {"requestBody": {"content": form}}}}}));
    let options = Options { form_brackets: true, ..options() };
    let operation = &read_with(&document, &options).operations[0];
    let request = call(operation, json!({"body": {"a": {"c": [2, 1], "b": "&"}}})).unwrap();
    assert_eq!(
        String::from_utf8_lossy(&request.body),
        "a%5Bb%5D=%26&a%5Bc%5D%5B%5D=2&a%5Bc%5D%5B%5D=1"
    );
    let fault = call(operation, json!({"body": {"a": {"b][c": 1}}})).unwrap_err();
    assert!(fault.contains("square bracket"), "{fault}");
}
