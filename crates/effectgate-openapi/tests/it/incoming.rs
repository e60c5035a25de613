//! A client's path, query and headers, read back as arguments.

use super::*;

fn search() -> Operation {
    let range = json!({"anyOf": [
        {"type": "object", "properties": {"gte": typed("integer")}}, typed("integer"),
    ]});
    let parameters = json!([
        {"name": "q", "in": "query", "schema": typed("string")},
        {"name": "all", "in": "query", "schema": typed("boolean")},
        {"name": "ids", "in": "query", "schema": list_of(typed("integer"))},
        {"name": "csv", "in": "query", "explode": false, "schema": list_of(typed("integer"))},
        {"name": "with[]", "in": "query", "schema": list_of(typed("string"))},
        {"name": "page[size]", "in": "query", "schema": typed("integer")},
        {"name": "created", "in": "query", "style": "deepObject", "schema": range},
        {"name": "tags", "in": "query", "style": "deepObject", "schema": typed("object")},
        {"name": "json", "in": "query", "content": {"application/json": {}}},
        {"name": "token", "in": "query", "description": "Your API token"},
        {"name": "X-One", "in": "header", "schema": typed("string")},
        {"name": "X-Many", "in": "header", "schema": list_of(typed("string"))},
        {"name": "session", "in": "cookie"},
    ]);
    let document = openapi(json!({
        "servers": [{"url": "https://shop.test?version=2"}],
        "paths": {"/": {"get": {"parameters": parameters}}},
    }));
    read_with(&document, &Options { gate_query: vec!["key".into()], ..options() })
        .operations
        .remove(0)
}

fn asked(query: &str) -> Result<Value, String> {
    receive(&search(), &format!("/?{query}"), &[], b"")
}

#[test]
fn every_style_is_read_as_it_is_written() {
    let values = [
        (typed("string"), json!("blue")),
        (list_of(typed("string")), json!(["blue"])),
        (list_of(typed("string")), json!(["blue", "black"])),
        (json!({"additionalProperties": typed("integer")}), json!({"R": 100, "G": 200})),
    ];
    let styles = "path:matrix path:label path:simple header:simple query:form \
        query:spaceDelimited query:pipeDelimited query:deepObject";
    for (place, style) in styles.split(' ').filter_map(|it| it.split_once(':')) {
        for ((schema, value), explode) in values.iter().flat_map(|it| [(it, false), (it, true)]) {
            let parameter = json!({"name": "c", "in": place, "style": style, "explode": explode, "schema": schema});
            let operation = get(if place == "path" { "/{c}" } else { "/" }, json!([parameter]));
            let arguments = json!({"c": value});
            assert_eq!(there_and_back(&operation, &arguments), Some(Ok(arguments)), "{parameter}");
        }
    }
}

#[test]
fn every_collection_format_is_read_however_it_is_escaped() {
    for (format, text) in [
        ("csv", "a,b"),
        ("ssv", "a+b"),
        ("tsv", "a%09b"),
        ("pipes", "a|b"),
        ("pipes", "a%7cb"),
        ("multi", "a&c=b"),
    ] {
        let parameter =
            json!({"name": "c", "in": "query", "type": "array", "collectionFormat": format});
        let operation =
            first(&swagger(json!({"paths": {"/": {"get": {"parameters": [parameter]}}}})));
        assert_eq!(
            receive(&operation, &format!("/?c={text}"), &[], b""),
            Ok(json!({"c": ["a", "b"]}))
        );
    }
}

#[test]
fn a_query_is_read_as_clients_write_it() {
    for (query, expected) in [
        ("", json!({})),
        ("q=a+b%2B&&all=True", json!({"q": "a b+", "all": true})),
        ("q=False&all=false", json!({"q": "False", "all": false})),
        ("q", json!({"q": ""})),
        ("ids=1", json!({"ids": [1]})),
        ("ids=1&ids=2", json!({"ids": [1, 2]})),
        ("ids[]=1&ids%5B%5D=2", json!({"ids": [1, 2]})),
        ("ids[1]=2&ids[0]=1", json!({"ids": [1, 2]})),
        ("csv=1%2C2&csv=3,4", json!({"csv": [1, 2, 3, 4]})),
        ("csv=", json!({"csv": []})),
        ("csv[]=1", json!({"csv": [1]})),
        ("with[]=a", json!({"with": ["a"]})),
        ("with=a", json!({"with": ["a"]})),
        ("with[0]=a", json!({"with": ["a"]})),
        ("page[size]=5", json!({"page_size": 5})),
        ("created=5", json!({"created": 5})),
        ("created[gte]=5", json!({"created": {"gte": 5}})),
        ("tags[0]=a&tags[1]=b", json!({"tags": {"0": "a", "1": "b"}})),
        ("json=%225%22", json!({"json": "5"})),
        ("KEY=secret&token=%FF&version=2", json!({})),
    ] {
        assert_eq!(asked(query), Ok(expected), "{query}");
    }
}

#[test]
fn what_has_no_place_is_refused_rather_than_dropped() {
    for (query, start) in [
        ("idz=1", "idz: not a query parameter of this operation; did you mean `ids`?"),
        ("version=3", "version: not a query parameter"),
        ("q=a&q=a", "q: takes one value"),
        ("q[]=a", "q: takes one value"),
        ("created=1&created[gte]=2", "created: is given in two ways"),
        ("created[gte]=1&created[gte]=2", "created.gte: takes one value"),
        ("ids[]=1&ids[0]=2", "ids: is given in two ways"),
        ("ids[999999999]=1", "ids: is a list"),
        ("ids[0]=1&ids[00]=2", "ids: is a list"),
        ("tags[a=1", "tags: has square brackets"),
        ("tags[a][][b]=1", "tags.a: has `[]` before"),
        ("q=%FF", "q: is not UTF-8"),
        ("%FF=1", "arguments: the query is not UTF-8"),
        (r#"json={"a":1,"a":2}"#, "json.a: duplicate key"),
        (&"ids=1&".repeat(10_001), "arguments: the query has more than 10000"),
    ] {
        assert_refused(asked(query), start);
    }
}

#[test]
fn nesting_stops_where_that_of_json_does() {
    let nested = |depth| asked(&format!("tags{}=1", "[a]".repeat(depth)));
    assert!(nested(63).is_ok());
    assert!(nested(64).is_err() && nested(100_000).is_err());
}

#[test]
fn a_spread_object_is_not_taken_in_brackets_that_would_be_lost() {
    let schema = json!({"properties": {"gt": typed("integer")}, "additionalProperties": false});
    let operation = get("/", json!([{"name": "at", "in": "query", "schema": schema}]));
    assert_eq!(receive(&operation, "/?gt=1", &[], b""), Ok(json!({"at": {"gt": 1}})));
    assert_refused(receive(&operation, "/?at[gt]=1", &[], b""), "at: the description has");
    assert_refused(receive(&operation, "/?lt=1", &[], b""), "lt: not a query parameter");
}

#[test]
fn a_querystring_is_the_whole_query() {
    let schema = json!({"properties": {"n": list_of(typed("integer")), "s": typed("string")}});
    for media_type in ["application/x-www-form-urlencoded", "application/json"] {
        let content = json!({media_type: {"schema": schema}});
        let operation = get("/", json!([{"name": "all", "in": "querystring", "content": content}]));
        let arguments = json!({"all": {"n": [1], "s": "a &+b"}});
        assert_eq!(there_and_back(&operation, &arguments), Some(Ok(arguments)));
    }
}

#[test]
fn only_declared_headers_are_read() {
    let sent = |headers| receive(&search(), "/", headers, b"");
    let headers = [
        ("x-one", "a, %62"),
        ("x-many", "a, b"),
        ("x-many", "c"),
        ("x-other", "1"),
        ("authorization", "Bearer secret"),
        ("cookie", "session=1"),
    ];
    assert_eq!(sent(&headers), Ok(json!({"X-One": "a, %62", "X-Many": ["a", "b", "c"]})));
    assert_refused(sent(&[("x-one", "a"), ("x-one", "b")]), "X-One: takes one value");
}

#[test]
fn an_extra_header_is_offered_and_renames_nothing() {
    let parameters = json!([{"name": "$mode", "in": "query"}, {"name": "X-Own", "in": "header"}]);
    let document = openapi(json!({"paths": {"/": {"get": {"parameters": parameters}}}}));
    let extra = ["Shop-Version", "shop-version", "x-own", "mode", "Authorization", "a b"];
    let options = Options { extra_headers: extra.map(String::from).into(), ..options() };
    let operation = read_with(&document, &options).operations.remove(0);
    assert_eq!(argument_names(&operation), ["mode", "X-Own", "Shop-Version", "header_mode"]);
    assert_eq!(operation.aliases().collect::<Vec<_>>(), [("$mode", "mode")]);

    let arguments = receive(&operation, "/", &[("shop-version", "1; a=b")], b"").unwrap();
    assert_eq!(call(&operation, arguments).unwrap().header("shop-version"), Some("1; a=b"));
}
