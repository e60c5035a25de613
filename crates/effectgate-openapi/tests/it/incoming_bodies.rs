//! A client's body, read back as the argument.

use super::*;

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data";

fn taking(method: &str, required: bool, content: Value) -> Operation {
    let body = json!({"required": required, "content": content});
    first(&openapi(json!({"paths": {"/": {method: {"requestBody": body}}}})))
}

fn sent(operation: &Operation, media_type: &str, body: impl AsRef<[u8]>) -> Result<Value, String> {
    let arguments = receive(operation, "/", &[("content-type", media_type)], body.as_ref())?;
    Ok(arguments["body"].clone())
}

/// A form in the manner of Stripe's, where `""` unsets a field.
pub(super) fn order() -> Value {
    let unsettable = |schema| json!({"anyOf": [schema, {"type": "string", "enum": [""]}]});
    let item =
        json!({"type": "object", "properties": {"price": typed("string"), "n": typed("integer")}});
    let deep = json!({"style": "deepObject", "explode": true});
    json!({FORM: {
        "schema": {"type": "object", "properties": {
            "at": unsettable(typed("integer")),
            "paid": unsettable(typed("boolean")),
            "expand": unsettable(list_of(typed("string"))),
            "metadata": unsettable(json!({"type": "object", "additionalProperties": typed("string")})),
            "items": list_of(item.clone()),
            "plain": list_of(item),
            "note": typed("string"),
            "token": {"description": "Your auth token"},
        }},
        "encoding": {"expand": deep, "metadata": deep, "items": deep},
    }})
}

pub(super) fn upload() -> Value {
    let file = json!({"type": "string", "format": "binary"});
    json!({MULTIPART: {"schema": {"properties": {
        "file": file,
        "more": list_of(file),
        "note": typed("string"),
        "tags": list_of(typed("string")),
        "after": {"type": "object", "properties": {"days": typed("integer")}},
    }}}})
}

/// A body with the boundary `B`, of parts that each start with the parameters of their disposition.
fn parts(operation: &Operation, parts: &[&str]) -> Result<Value, String> {
    let parts = parts.iter().map(|it| format!("--B\r\ncontent-disposition: form-data; {it}\r\n"));
    sent(operation, "multipart/form-data; boundary=\"B\"", parts.collect::<String>() + "--B--\r\n")
}

#[test]
fn json_is_read_strictly_and_never_relabelled_as_another_kind() {
    let operation = taking("post", false, json!({"application/merge-patch+json": {}}));
    assert_eq!(sent(&operation, "application/json; charset=UTF-8", "[1]"), Ok(json!([1])));
    assert_refused(sent(&operation, JSON, r#"{"a":1,"a":2}"#), "body.a: duplicate key");
    assert_refused(sent(&operation, JSON, "{"), "body: not valid JSON");
    assert_refused(sent(&operation, JSON, b"\"\xff\""), "body: is not UTF-8");
    for other in ["application/json-patch+json", FORM] {
        assert_refused(sent(&operation, other, "[]"), "body: cannot be read as");
    }
    let zipped = receive(&operation, "/", &[("content-encoding", "gzip")], b"1");
    assert_refused(zipped, "body: is compressed");
}

#[test]
fn a_form_nests_in_brackets() {
    let operation = taking("post", false, order());
    for (form, expected) in [
        ("at=500&paid=True&note=a+b", json!({"at": 500, "paid": true, "note": "a b"})),
        ("at=&expand=&metadata=", json!({"at": "", "expand": "", "metadata": ""})),
        ("expand=a", json!({"expand": ["a"]})),
        ("expand[]=a&expand%5B%5D=b", json!({"expand": ["a", "b"]})),
        ("metadata[0]=7&expand[0]=7", json!({"metadata": {"0": "7"}, "expand": ["7"]})),
        (
            "items[0][price]=p&items[1][n]=2&items[0][n]=1",
            json!({"items": [{"price": "p", "n": 1}, {"n": 2}]}),
        ),
        (r#"plain={"n":1}"#, json!({"plain": [{"n": 1}]})),
        (r#"plain=[{"n":1}]"#, json!({"plain": [{"n": 1}]})),
        ("token=secret&x[y]=1", json!({"x[y]": "1"})),
    ] {
        assert_eq!(sent(&operation, FORM, form), Ok(expected), "{form}");
    }
    assert_refused(sent(&operation, FORM, "at=1&at=2"), "body.at: takes one value");
    assert_refused(sent(&operation, FORM, "x=1&x[y]=2"), "body.x: is given in two ways");
    assert_refused(sent(&operation, JSON, "{}"), "body: cannot be read as `application/json`");
}

#[test]
fn an_empty_body_is_no_argument_unless_one_is_required() {
    assert_eq!(receive(&taking("post", false, order()), "/", &[], b""), Ok(json!({})));
    for (content, expected) in [
        (order(), json!({})),
        (json!({"text/plain": {}}), json!("")),
        (json!({"image/png": {}}), json!({"base64": ""})),
    ] {
        assert_eq!(sent(&taking("post", true, content), "", ""), Ok(expected));
    }
    assert_refused(sent(&taking("post", true, json!({JSON: {}})), JSON, ""), "body: required");
}

#[test]
fn an_operation_without_a_body_takes_only_the_credential() {
    let schema = json!({"properties": {"token": {"description": "Your auth token"}}});
    let field = json!({"name": "token", "in": "formData", "description": "Your auth token"});
    for operation in [
        taking("post", true, json!({FORM: {"schema": schema}})),
        first(&swagger(json!({"paths": {"/": {"post": {"parameters": [field]}}}}))),
    ] {
        assert_eq!(sent(&operation, FORM, "token=secret"), Ok(Value::Null));
        assert_refused(sent(&operation, FORM, "token=secret&a=1"), "body: this operation takes no");
        assert_refused(sent(&operation, JSON, "{}"), "body: this operation takes no");
    }
}

#[test]
fn the_form_of_a_delete_may_come_in_its_query() {
    let asked = |method, target| receive(&taking(method, false, order()), target, &[], b"");
    let body = json!({"paid": true, "expand": ["a"]});
    assert_eq!(asked("delete", "/?paid=true&expand[0]=a"), Ok(json!({"body": body})));
    assert_refused(asked("delete", "/?x=1"), "x: not a query parameter");
    assert_refused(asked("post", "/?paid=true"), "paid: not a query parameter");
}

#[test]
fn parts_become_files_and_fields() {
    let operation = taking("post", true, upload());
    let body = parts(
        &operation,
        &[
            "name=file; filename=\"a;%22\\\".txt\"\r\nContent-Type: text/plain\r\n\r\nhi\r\n--Bx",
            "name=\"more[]\"; filename*=utf-8''%C3%A9\r\n\r\n",
            "name=\"note\"\r\n\r\na+%20",
            "name=\"tags\"\r\n\r\nx",
            "name=\"after[days]\"\r\n\r\n3",
        ],
    );
    let expected = json!({
        "file": {"base64": "aGkNCi0tQng=", "filename": "a;\"\".txt", "media_type": "text/plain"},
        "more": [{"base64": "", "filename": "é"}],
        "note": "a+%20",
        "tags": ["x"],
        "after": {"days": 3},
    });
    assert_eq!(body, Ok(expected));
    let blob = "name=after; filename=blob\r\nContent-Type: application/json\r\n\r\n{\"days\":3}";
    assert_eq!(parts(&operation, &[blob]), Ok(json!({"after": {"days": 3}})));
    assert_eq!(sent(&operation, FORM, "note=a"), Ok(json!({"note": "a"})));
}

#[test]
fn parts_that_could_be_read_in_two_ways_are_refused() {
    let operation = taking("post", true, upload());
    let file = "name=file; filename=a\r\n\r\n1";
    for (sent, start) in [
        (&[file, file][..], "body.file: takes one value"),
        (&["name=note; name=file\r\n\r\n1"], "body: a part's headers"),
        (&["filename=a\r\n\r\n1"], "body: a part has no name"),
        (
            &["name=note\r\nContent-Transfer-Encoding: base64\r\n\r\nMQ=="],
            "body: a part is compressed",
        ),
        (&["name=note\r\n\r\n1\r\n--B--"], "body: its parts do not end"),
    ] {
        assert_refused(parts(&operation, sent), start);
    }
    assert_refused(sent(&operation, MULTIPART, "--B--"), "body: its `content-type` has no");
    assert_refused(
        sent(&operation, "multipart/form-data; boundary=B", "--B\r\n"),
        "body: its parts",
    );
}

#[test]
fn text_is_a_string_and_anything_else_a_file() {
    let xml = taking("put", false, json!({"application/xml": {}}));
    assert_eq!(sent(&xml, "text/xml; charset=ISO-8859-1", "<a/>"), Ok(json!("<a/>")));
    assert_refused(sent(&xml, "text/xml; charset=ISO-8859-1", "é"), "body: is not UTF-8");
    assert_refused(sent(&xml, JSON, "{}"), "body: cannot be read as");

    let image = taking("put", false, json!({"image/*": {}}));
    let file = json!({"base64": "AP8=", "media_type": "image/gif"});
    assert_eq!(sent(&image, "image/gif", [0, 255]), Ok(file));
}
