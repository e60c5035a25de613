//! Forms, multipart, text and files.

use super::*;

const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data";

fn taking(content: Value) -> Operation {
    first(&openapi(json!({
        "paths": {"/": {"post": {"requestBody": {"content": content}}}},
        "components": {"schemas": {"Blob": {"type": "string", "format": "binary"}}},
    })))
}

fn send(operation: &Operation, body: Value) -> Result<HttpRequest, String> {
    call(operation, json!({"body": body}))
}

fn text(operation: &Operation, body: Value) -> String {
    String::from_utf8(send(operation, body).unwrap().body).unwrap()
}

fn boundary(request: &HttpRequest) -> &str {
    request.header("content-type").unwrap().strip_prefix("multipart/form-data; boundary=").unwrap()
}

#[test]
fn a_form_follows_its_encoding_and_refuses_what_it_cannot_say() {
    let operation = taking(json!({FORM: {"encoding": {
        "deep": {"style": "deepObject"}, "list": {"explode": false}, "spread": {"explode": true},
    }}}));
    for (body, expected) in [
        (json!({"b": "x&y", "a": [1, 2]}), "a=1&a=2&b=x%26y"),
        (json!({"deep": [{"n": {"gt": 9}}]}), "deep%5B0%5D%5Bn%5D%5Bgt%5D=9"),
        (json!({"list": ["a,b", "c"]}), "list=a%2Cb,c"),
        (json!({"plain": {"a": 1}}), "plain=%7B%22a%22%3A1%7D"),
    ] {
        assert_eq!(text(&operation, body), expected);
    }
    for body in [json!({"a": null}), json!({"a": []}), json!({"a": 1, "spread": {"a": 2}})] {
        assert!(send(&operation, body).unwrap_err().starts_with("body."));
    }
}

#[test]
fn multipart_is_byte_exact_and_the_same_each_time() {
    let operation = taking(json!({MULTIPART: {
        "schema": {"properties": {"scans": {"type": "array", "items": component("Blob")}}},
        "encoding": {"scans": {"contentType": "image/png, image/gif"}},
    }}));
    let scans = json!([
        {"base64": "AP8NCg==", "filename": "a\".png"},
        {"base64": "", "media_type": "image/gif"},
    ]);
    let request = send(&operation, json!({"scans": scans, "meta": {"a": 1}, "n": 2})).unwrap();
    let start = format!("--{}\r\nContent-Disposition: form-data; name=", boundary(&request));
    let before = format!(
        "{start}\"meta\"\r\nContent-Type: application/json\r\n\r\n{{\"a\":1}}\r\n\
         {start}\"n\"\r\n\r\n2\r\n\
         {start}\"scans\"; filename=\"a%22.png\"\r\nContent-Type: image/png\r\n\r\n"
    );
    let after = format!(
        "\r\n{start}\"scans\"; filename=\"scans\"\r\nContent-Type: image/gif\r\n\r\n\r\n--{}--\r\n",
        boundary(&request)
    );
    assert_eq!(request.body, [before.as_bytes(), b"\0\xff\r\n", after.as_bytes()].concat());
    assert_eq!(send(&operation, json!({"n": 2, "meta": {"a": 1}, "scans": scans})), Ok(request));
}

#[test]
fn a_file_cannot_add_a_header_to_its_part() {
    let operation =
        taking(json!({MULTIPART: {"schema": {"properties": {"f": component("Blob")}}}}));
    for (key, value) in [
        ("filename", "a\r\nX: y"),
        ("filename", "a\\"),
        ("media_type", "a/b\nX: y"),
        ("base64", "!"),
    ] {
        let file = merged(json!({"base64": ""}), json!({key: value}));
        assert!(send(&operation, json!({"f": file})).unwrap_err().starts_with("body.f: "));
    }
}

#[test]
fn multipart_is_chosen_only_to_carry_files() {
    let media_type = |property: Value, body| {
        let media = json!({"schema": {"properties": {"p": property, "n": {}}}});
        let operation = taking(json!({MULTIPART: media, FORM: media, "application/json": media}));
        send(&operation, body).unwrap().header("content-type").unwrap().to_owned()
    };
    assert_eq!(media_type(json!({}), json!({"p": 1})), "application/json");
    assert_eq!(media_type(component("Blob"), json!({"n": 1})), "application/json");
    assert!(media_type(component("Blob"), json!({"p": {"base64": ""}})).starts_with(MULTIPART));
}

#[test]
fn text_is_a_string_and_anything_else_a_file() {
    let xml = taking(json!({"application/xml": {"schema": {"type": "object"}}}));
    assert_eq!(text(&xml, json!("<a/>")), "<a/>");

    let image = taking(json!({"image/png": {}, "image/gif": {}}));
    let request = send(&image, json!({"base64": "AP8"})).unwrap();
    assert_eq!(
        (request.header("content-type"), &*request.body),
        (Some("image/png"), &[0, 255][..])
    );
    let typed = |media_type| send(&image, json!({"base64": "", "media_type": media_type}));
    assert_eq!(typed("image/gif").unwrap().header("content-type"), Some("image/gif"));
    assert!(typed("text/html").unwrap_err().contains("image/png, image/gif"));
}

#[test]
fn swagger_form_data_is_the_body() {
    let with = |field: Value| {
        let token = json!({"name": "token", "in": "formData", "description": "An API token"});
        first(&swagger(json!({"paths": {"/": {"post": {"parameters": [token, field]}}}})))
    };
    let tags =
        with(json!({"name": "t", "in": "formData", "type": "array", "collectionFormat": "pipes"}));
    assert_eq!(text(&tags, json!({"t": ["a", "b"]})), "t=a%7Cb");
    assert!(send(&tags, json!({"token": "x"})).is_err());

    let upload = with(json!({"name": "f", "in": "formData", "type": "file", "required": true}));
    assert!(call(&upload, json!({})).is_err());
    assert!(text(&upload, json!({"f": {"base64": "aGk="}})).contains("\r\n\r\nhi\r\n"));
}

#[test]
fn a_form_never_asks_for_the_credential() {
    let token = json!({"description": "Your auth token"});
    let form = |properties| {
        taking(json!({FORM: {"schema": {"required": ["token"], "properties": properties}}}))
    };
    let operation = form(json!({"token": token, "note": {}}));
    assert!(!operation.input_schema().to_string().contains("token"));
    assert!(send(&operation, json!({"token": "x"})).unwrap_err().contains("credential"));
    assert!(argument_names(&form(json!({"token": token}))).is_empty());
}

#[test]
fn a_form_that_can_hold_nothing_is_no_argument() {
    let body = json!({"content": {FORM: {"schema": {"type": "object", "properties": {}}}}});
    let operation = first(&openapi(json!({"paths": {"/": {"get": {"requestBody": body}}}})));
    assert!(argument_names(&operation).is_empty());
}

#[test]
fn a_bracketed_name_cannot_pose_as_a_field_that_is_given() {
    let operation = taking(json!({FORM: {}}));
    assert!(
        send(&operation, json!({"amount": 1, "amount[]": 999}))
            .unwrap_err()
            .starts_with("body.amount[]:")
    );
    assert_eq!(text(&operation, json!({"a[x]": 1, "a[y]": 2})), "a%5Bx%5D=1&a%5By%5D=2");
}

#[test]
fn leftovers_from_swagger_and_web_frameworks_are_read_as_they_were_meant() {
    let operation = first(&openapi(json!({"paths": {"/users/:id": {"post": {
        "parameters": [
            {"name": "id", "in": "path"},
            {"name": "ids", "in": "query", "collectionFormat": "csv"},
            {"name": "old", "in": "formData"},
        ],
        "requestBody": {"content": {"json": {"schema": {"additionalProperties": false, "required": ["gone"], "properties": {"a": {}}}}}},
    }}}})));
    let request = call(&operation, json!({"id": 5, "ids": [1, 2], "body": {"a": 1}})).unwrap();
    assert_eq!(request.url, "https://shop.test/users/5?ids=1,2");
    assert_eq!(
        (request.header("content-type"), &request.body[..]),
        (Some("application/json"), &br#"{"a":1}"#[..])
    );
}
