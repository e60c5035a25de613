use effectgate_core::schema::InputSchema;
use serde_json::{Map, json};

use super::*;

/// The example for a required argument of this schema, confirmed by the validator.
fn value_with(argument: Value, definitions: Value) -> Option<Value> {
    let schema = json!({"properties": {"it": argument}, "required": ["it"], "$defs": definitions});
    let arguments = example(&schema)?;
    Some(InputSchema::new(schema).accept(arguments).unwrap()["it"].take())
}

fn value(argument: Value) -> Value {
    value_with(argument.clone(), json!({})).unwrap_or_else(|| panic!("none for {argument}"))
}

#[test]
fn an_example_has_the_required_arguments_and_the_body() {
    let body = json!({"properties": {"id": {"readOnly": true}, "name": {"type": "string"}}});
    let members = json!({"id": {"type": "integer"}, "page": {"type": "integer"}, "body": body});
    let schema = json!({"type": "object", "properties": members, "required": ["id"]});
    assert_eq!(example(&schema).unwrap(), json!({"id": 1, "body": {"name": "example"}}));
    assert_eq!(example(&json!({})).unwrap(), json!({}));
}

#[test]
fn the_schemas_own_values_are_used_where_they_are_valid_and_can_be_sent() {
    assert_eq!(value(json!({"type": "integer", "default": 30})), 30);
    assert_eq!(value(json!({"type": "integer", "default": "30"})), 1);
    assert_eq!(value(json!({"type": "string", "examples": ["..", " a", "main"]})), "main");
    assert_eq!(value(json!({"enum": [null, "", "open"]})), "open");
    assert_eq!(value(json!({"anyOf": [{"type": "null"}, {"const": 7}]})), 7);
}

#[test]
fn numbers_keep_their_bounds() {
    assert_eq!(value(json!({"type": "integer", "exclusiveMinimum": 10, "multipleOf": 5})), 15);
    assert_eq!(value(json!({"type": "integer", "maximum": -3})), -3);
    assert_eq!(value(json!({"exclusiveMinimum": 0, "exclusiveMaximum": 1})), 0.5);
    assert_eq!(value(json!({"type": "integer", "minimum": u64::MAX})), u64::MAX);
}

#[test]
fn strings_keep_their_format_length_and_pattern() {
    assert_eq!(value(json!({"format": "date"})), "2030-01-31");
    assert_eq!(value(json!({"maxLength": 2})), "ex");
    assert_eq!(value(json!({"pattern": r"^(AC|SK)[0-9a-f]{4}-\d+$"})), "ACaaaa-1");
    assert_eq!(value(json!({"pattern": "^[A-Z]+!$", "minLength": 5})), "AAAA!");
    let file = json!({"properties": {"base64": {"type": "string"}}, "required": ["base64"]});
    assert_eq!(value(file), json!({"base64": "ZXhhbXBsZQo="}));
}

#[test]
fn arrays_and_objects_are_filled_as_far_as_they_must_be() {
    assert_eq!(value(json!({"type": "array"})), json!(["example"]));
    assert_eq!(value(json!({"type": "object"})), json!({"key1": "example"}));
    let unique = json!({"items": {"type": "integer"}, "minItems": 3, "uniqueItems": true});
    assert_eq!(value(unique), json!([1, 2, 3]));
    let map = json!({"additionalProperties": {"type": "boolean"}, "minProperties": 2});
    assert_eq!(value(map), json!({"key1": true, "key2": true}));
}

#[test]
fn exactly_one_alternative_of_a_one_of_matches() {
    let closed = |name: &str| {
        let members = json!({"id": {"type": "integer"}, name: {"type": "boolean"}});
        json!({"properties": members, "required": ["id"], "additionalProperties": false})
    };
    assert_eq!(value(json!({"oneOf": [closed("a"), closed("b")]})), json!({"id": 1, "a": true}));
}

#[test]
fn a_cycle_is_left_where_the_schema_allows_and_gives_nothing_where_it_does_not() {
    let node = json!({"$ref": "#/$defs/Node"});
    let around = |next| json!({"Node": {"properties": {"next": next}, "required": ["next"]}});
    let tree = around(json!({"items": node}));
    assert_eq!(value_with(node.clone(), tree).unwrap(), json!({"next": []}));
    assert_eq!(value_with(node.clone(), around(node)), None);
}

#[test]
fn what_could_only_be_huge_is_given_up_on() {
    let level = |n: usize| {
        let next = json!({"$ref": format!("#/$defs/{}", n + 1)});
        (n.to_string(), json!({"properties": {"a": next, "b": next}, "required": ["a", "b"]}))
    };
    let mut doubling: Map<_, _> = (0..40).map(level).collect();
    doubling.insert("40".to_owned(), json!({}));
    assert_eq!(value_with(json!({"$ref": "#/$defs/0"}), doubling.into()), None);
    for (kind, keyword) in
        [("array", "minItems"), ("string", "minLength"), ("object", "minProperties")]
    {
        assert_eq!(value_with(json!({"type": kind, keyword: u64::MAX}), json!({})), None);
    }
}
