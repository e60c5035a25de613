//! Input schemas stand alone, compile, and accept what the API does.

use serde_json::Map;

use super::*;

/// Which of `bodies` the description's one operation accepts.
fn accepted<const N: usize>(document: &Value, bodies: [Value; N]) -> [bool; N] {
    let operation = first(document);
    bodies.map(|body| call(&operation, json!({"body": body})).is_ok())
}

/// Schemas `0` to `length`, each made from a reference to the next, and the last an integer.
fn chain(length: usize, link: impl Fn(Value) -> Value) -> Value {
    let mut schemas: Map<_, _> =
        (0..length).map(|n| (n.to_string(), link(component(n + 1)))).collect();
    schemas.insert(length.to_string(), json!({"type": "integer"}));
    posting(component(0), schemas.into())
}

#[test]
fn a_schema_holds_only_what_it_reaches_under_plain_names() {
    let document = posting(
        component("a~1b%20c"),
        json!({
            "a/b c": {
                "$id": "urn:a", "xml": {}, "example": {}, "x-note": 1,
                "properties": {"example": component("a_b_20c"), "$ref": {"type": "string"}},
            },
            "a_b_20c": {"type": "integer", "minimum": 0, "exclusiveMinimum": true},
            "Unused": {},
        }),
    );
    assert_eq!(
        first(&document).input_schema(),
        json!({
            "type": "object",
            "properties": {"body": {"$ref": "#/$defs/a_1b_20c", "type": "object"}},
            "required": ["body"],
            "additionalProperties": false,
            "$defs": {
                "a_1b_20c": {"properties": {
                    "example": {"$ref": "#/$defs/a_b_20c"}, "$ref": {"type": "string"},
                }},
                "a_b_20c": {"type": "integer", "exclusiveMinimum": 0},
            },
        })
    );
}

#[test]
fn definitions_with_the_same_last_name_stay_apart() {
    let pair = json!({"properties": {"a": component("A/items"), "b": component("B/items")}});
    let schemas = json!({"A": {"items": {"type": "boolean"}}, "B": {"items": {"type": "array"}}});
    let bodies = [json!({"a": true, "b": []}), json!({"b": true})];
    assert_eq!(accepted(&posting(pair, schemas), bodies), [true, false]);
}

#[test]
fn an_argument_has_a_type_wherever_one_can_be_told() {
    for (schema, expected) in [
        (json!({"allOf": [component("Pet"), {"description": "x"}]}), json!("object")),
        (json!({"oneOf": [component("Pet"), {"items": {}}]}), json!(["object", "array"])),
        (json!({"allOf": [{"type": "number"}, {"type": "integer"}]}), json!("integer")),
        (json!({"enum": [1, 2.5]}), json!("number")),
        (json!({"anyOf": [{"type": "string"}, {}]}), json!(null)),
    ] {
        let schema = first(&posting(schema, json!({"Pet": {"type": "object"}}))).input_schema();
        assert_eq!(schema["properties"]["body"]["type"], expected);
    }
}

#[test]
fn nullable_admits_null_and_nothing_else() {
    let tier = json!({"type": "string", "enum": ["gold"]});
    for schema in [tier.clone(), component("Tier"), json!({"oneOf": [component("Tier")]})] {
        for (keyword, admitted) in [("nullable", true), ("x-nullable", true), ("other", false)] {
            let document =
                posting(merged(schema.clone(), json!({keyword: true})), json!({"Tier": tier}));
            let bodies = [json!(null), json!("gold"), json!("tin")];
            assert_eq!(accepted(&document, bodies), [admitted, true, false], "{schema}");
        }
    }
}

#[test]
fn a_read_only_property_is_not_demanded() {
    let document = posting(
        json!({"allOf": [component("Base"), {"required": ["created", "name"]}]}),
        json!({
            "Base": {"required": ["id"], "properties": {"id": component("Id"), "created": {"readOnly": true}}},
            "Id": {"readOnly": true},
        }),
    );
    assert_eq!(accepted(&document, [json!({"name": "a"}), json!({})]), [true, false]);
}

#[test]
fn what_stands_beside_a_reference_constrains_only_since_3_1() {
    let mut document = posting(merged(component("N"), json!({"maximum": 1})), json!({"N": {}}));
    assert_eq!(accepted(&document, [json!(2)]), [true]);
    document["openapi"] = json!("3.1.0");
    assert_eq!(accepted(&document, [json!(2)]), [false]);
}

#[test]
fn malformed_keywords_are_mended_or_dropped() {
    let schema = json!({"required": true, "oneOf": [], "properties": {
        "size": {"type": "Integer", "maximum": "5", "multipleOf": 0, "minLength": -1},
        "code": {"type": "string", "enum": [1, 2]},
        "tags": {"type": "array", "enum": ["a"]},
        "other": {"type": "int", "enum": [], "items": 3, "description": 4},
    }});
    let good = json!({"size": 5, "code": "1", "tags": ["a"], "other": 1});
    let bodies = [good, json!({"size": 6}), json!({"tags": ["b"]})];
    assert_eq!(accepted(&posting(schema, json!({})), bodies), [true, false, false]);
}

#[test]
fn dropping_a_pattern_never_refuses_a_good_value() {
    let unusable = json!({"pattern": "^(?!x)"});
    let schema = json!({"properties": {
        "pattern": {"pattern": "^a"},
        "plain": unusable,
        "negated": {"not": unusable},
        "either": {"oneOf": [unusable, {"pattern": "^x"}]},
        "map": {"patternProperties": {"^(?!x)": {}}, "additionalProperties": false},
    }});
    let good =
        json!({"pattern": "a", "plain": "a", "negated": "x", "either": "x", "map": {"a": 1}});
    assert_eq!(
        accepted(&posting(schema, json!({})), [good, json!({"pattern": "b"})]),
        [true, false]
    );
}

#[test]
fn a_recursive_schema_is_enforced_at_every_level() {
    let node = json!({"type": "object", "properties": {"next": component("Node")}});
    let bodies = [json!({"next": {"next": {}}}), json!({"next": {"next": 1}})];
    assert_eq!(accepted(&posting(component("Node"), json!({"Node": node})), bodies), [true, false]);
}

#[test]
fn schemas_that_include_each_other_still_validate() {
    let schemas = json!({
        "A": {"allOf": [component("B")], "required": ["a"]},
        "B": {"allOf": [component("A")], "required": ["b"]},
    });
    let bodies = [json!({"a": 1, "b": 2}), json!({"a": 1})];
    assert_eq!(accepted(&posting(component("A"), schemas), bodies), [true, false]);
}

#[test]
fn schemas_that_each_use_the_next_twice_stay_small() {
    let document = chain(30, |next| json!({"properties": {"left": next, "right": next}}));
    assert!(first(&document).input_schema().to_string().len() < 5000);
    assert_eq!(accepted(&document, [json!({"left": {}})]), [true]);
}

#[test]
fn references_to_one_value_are_followed_within_bounds() {
    let forking = |length| chain(length, |next| json!({"allOf": [next, next]}));
    assert_eq!(accepted(&forking(8), [json!(1), json!([])]), [true, false]);
    assert_eq!(accepted(&forking(40), [json!(1)]), [true]);
    assert_eq!(accepted(&chain(5000, |next| json!({"allOf": [next]})), [json!(1)]), [true]);
}

#[test]
fn a_parent_may_list_the_children_that_include_it() {
    let child = |n| json!({"allOf": [component("Pet")], "properties": {"kind": {"enum": [n]}}});
    let mut schemas: Map<_, _> = (0..20).map(|n| (n.to_string(), child(n))).collect();
    let children: Value = (0..20).map(component).collect();
    schemas.insert("Pet".to_owned(), json!({"oneOf": children, "required": ["kind"]}));
    let bodies = [json!({"kind": 19}), json!({"kind": 20})];
    assert_eq!(accepted(&posting(component("Pet"), schemas.into()), bodies), [true, false]);
}

#[test]
fn a_long_chain_of_references_does_not_exhaust_the_stack() {
    let document = chain(2000, |next| json!({"type": "object", "properties": {"next": next}}));
    assert_eq!(accepted(&document, [json!({"next": {}}), json!({"next": 1})]), [true, false]);
}

#[test]
fn the_deepest_schema_reads_back() {
    let wrap = |inner| json!({"nullable": true, "allOf": [inner]});
    let schema = (0..55).fold(json!({}), |inner, _| wrap(inner));
    assert_eq!(accepted(&posting(schema, json!({})), [json!(1)]), [true]);
}
