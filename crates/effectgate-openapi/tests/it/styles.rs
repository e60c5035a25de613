//! The specification's table of styles, and what lies beyond it.

use super::*;

/// What `value` becomes in a parameter called `color` with these fields.
fn written(version: fn(Value) -> Value, fields: Value, value: &Value) -> Result<String, String> {
    let parameter = merged(json!({"name": "color"}), fields);
    let path = if parameter["in"] == "path" { "/{color}" } else { "/" };
    let document = version(json!({"paths": {path: {"get": {"parameters": [parameter]}}}}));
    let request = call(&first(&document), json!({"color": value}))?;
    let target = request.url["https://shop.test/".len()..].trim_start_matches('?');
    Ok(request.header("color").unwrap_or(target).to_owned())
}

fn styled(place: &str, style: &str, explode: bool, value: &Value) -> Result<String, String> {
    written(openapi, json!({"in": place, "style": style, "explode": explode}), value)
}

#[test]
fn every_style_follows_the_table() {
    const TABLE: &str = "
        path   matrix         false ;color=blue ;color=blue,black       ;color=R,100,G,200
        path   matrix         true  ;color=blue ;color=blue;color=black ;R=100;G=200
        path   label          false .blue       .blue,black             .R,100,G,200
        path   label          true  .blue       .blue.black             .R=100.G=200
        path   simple         false blue        blue,black              R,100,G,200
        path   simple         true  blue        blue,black              R=100,G=200
        header simple         false blue        blue,black              R,100,G,200
        header simple         true  blue        blue,black              R=100,G=200
        query  form           false color=blue  color=blue,black        color=R,100,G,200
        query  form           true  color=blue  color=blue&color=black  R=100&G=200
        query  spaceDelimited false color=blue  color=blue%20black      color=R%20100%20G%20200
        query  pipeDelimited  false color=blue  color=blue%7Cblack      color=R%7C100%7CG%7C200
        query  deepObject     true  color=blue  color%5B0%5D=blue&color%5B1%5D=black color%5BR%5D=100&color%5BG%5D=200";
    let values = [json!("blue"), json!(["blue", "black"]), json!({"R": 100, "G": 200})];
    for row in TABLE.trim().lines() {
        let cells: Vec<_> = row.split_whitespace().collect();
        for (value, expected) in values.iter().zip(&cells[3..]) {
            let text = styled(cells[0], cells[1], cells[2] == "true", value);
            assert_eq!(text.as_deref(), Ok(*expected), "{row}");
        }
    }
}

#[test]
fn only_form_explodes_unless_told() {
    let list = json!(["a", "b"]);
    let unsaid = |fields| written(openapi, fields, &list).unwrap();
    assert_eq!(unsaid(json!({"in": "query"})), "color=a&color=b");
    assert_eq!(unsaid(json!({"in": "query", "style": "pipeDelimited"})), "color=a%7Cb");
    assert_eq!(unsaid(json!({"in": "path", "style": "label"})), ".a,b");
}

#[test]
fn every_collection_format_has_its_delimiter() {
    for (place, format, expected) in [
        ("query", None, "color=a,b"),
        ("query", Some("csv"), "color=a,b"),
        ("query", Some("ssv"), "color=a%20b"),
        ("query", Some("tsv"), "color=a%09b"),
        ("query", Some("pipes"), "color=a%7Cb"),
        ("query", Some("multi"), "color=a&color=b"),
        ("path", Some("pipes"), "a%7Cb"),
        ("header", Some("ssv"), "a b"),
    ] {
        let fields = json!({"in": place, "type": "array", "collectionFormat": format});
        assert_eq!(written(swagger, fields, &json!(["a", "b"])).unwrap(), expected);
    }
}

#[test]
fn a_delimiter_inside_an_item_is_escaped_or_else_refused() {
    assert_eq!(styled("query", "form", false, &json!(["a,b", "c"])).unwrap(), "color=a%2Cb,c");
    for (place, style, item) in [
        ("query", "spaceDelimited", "a b"),
        ("query", "pipeDelimited", "a|b"),
        ("header", "", "a,b"),
    ] {
        assert!(styled(place, style, false, &json!([item])).unwrap_err().contains("separates"));
    }
}

#[test]
fn a_deep_object_nests() {
    let value = json!({"age": {"gt": 90}, "tags": [{"is": "a&b"}]});
    assert_eq!(
        styled("query", "deepObject", true, &value).unwrap(),
        "color%5Bage%5D%5Bgt%5D=90&color%5Btags%5D%5B0%5D%5Bis%5D=a%26b"
    );
}

#[test]
fn what_cannot_be_encoded_is_refused_rather_than_dropped() {
    for (style, value) in [
        ("form", json!([[1]])),
        ("form", json!({"a": {"b": 1}})),
        ("form", json!([1, null])),
        ("form", json!([])),
        ("deepObject", json!({"a": 1, "b": {}})),
        ("deepObject", json!({"a": null})),
        ("deepObject", json!({"a][b": 1})),
    ] {
        assert!(
            styled("query", style, true, &value).unwrap_err().starts_with("color: "),
            "{value}"
        );
    }
    assert_eq!(styled("query", "form", false, &json!([])).unwrap(), "color=");
    assert_eq!(styled("query", "form", true, &json!("")).unwrap(), "color=");
}

#[test]
fn json_content_is_sent_as_json_text() {
    let json_in = |place| json!({"in": place, "content": {"application/json": {}}});
    let value = json!({"a": [1]});
    assert_eq!(
        written(openapi, json_in("query"), &value).unwrap(),
        "color=%7B%22a%22%3A%5B1%5D%7D"
    );
    assert_eq!(written(openapi, json_in("header"), &value).unwrap(), r#"{"a":[1]}"#);
}

#[test]
fn allowing_reserved_characters_does_not_let_a_value_end_itself() {
    let fields = json!({"in": "query", "allowReserved": true});
    let text = written(openapi, fields, &json!("a/b:c&d#e+%41")).unwrap();
    assert_eq!(text, "color=a/b:c%26d%23e%2B%2541");
}
