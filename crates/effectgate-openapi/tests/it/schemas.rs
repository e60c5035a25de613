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

/// Whether `pattern` takes each of these texts.
fn matched<const N: usize>(pattern: &str, texts: [&str; N]) -> [bool; N] {
    accepted(&posting(json!({"pattern": pattern}), json!({})), texts.map(Value::from))
}

/// Why `body` is refused.
#[track_caller]
fn refusal(document: &Value, body: Value) -> String {
    let schema = InputSchema::new(first(document).input_schema());
    schema.accept(json!({"body": body})).unwrap_err()[0].to_string()
}

#[test]
fn look_around_is_enforced_wherever_it_stands() {
    let no_x = json!({"pattern": "^(?!x)"});
    let schema = json!({"properties": {
        "pattern": {"pattern": "^a"},
        "plain": no_x,
        "negated": {"not": no_x},
        "either": {"oneOf": [no_x, {"pattern": "^x"}]},
        "map": {"patternProperties": {"^(?!x)": {}}, "additionalProperties": false},
        "names": {"propertyNames": no_x},
    }});
    let document = posting(schema, json!({}));
    let good = json!({"pattern": "a", "plain": "a", "negated": "x", "either": "x", "map": {"a": 1}, "names": {"a": 1}});
    assert_eq!(accepted(&document, [good]), [true]);
    let bad = [
        json!({"pattern": "b"}),
        json!({"plain": "x"}),
        json!({"negated": "a"}),
        json!({"map": {"x": 1}}),
        json!({"names": {"x": 1}}),
    ];
    assert_eq!(accepted(&document, bad), [false; 5]);
}

#[test]
fn patterns_mean_what_they_do_in_a_browser_or_in_java() {
    for (pattern, good, bad) in [
        (r"^(\w)\1$", "aa", "ab"),
        (r"^[a-z.]+(?<!\.)$", "a.b", "a."),
        (r"^(?=.*\d)(?=.*[A-Z]).{4,}$", "abC1", "abc1"),
        (r"^(?!a)\d$", "1", "١"),
        (r"^[\w-.]+$", "a-b.c", "a/b"),
        (r"^(?!x)[.-\w]+$", "a-b.c", "x"),
        (r"^{[a-z]{,2}}$", "{ab}", "{abc}"),
        (r"^a[^]b\Z", "a\nb", "ab"),
        (r"^\p{Print}[\p{XDigit}_]$", "~f", "\nf"),
        (r"^[a\uD800\uDC00-\uDBFF\uDFFF]\é$", "😀é", "bé"),
        (r"^id:[\p{L}\p{N}]{2,4096}$", "id:é1", "id:é"),
    ] {
        assert_eq!(matched(pattern, [good, bad]), [true, false], "{pattern}");
    }
}

#[test]
fn what_cannot_be_checked_is_refused_even_where_a_mismatch_would_pass() {
    let (costly, evil) = (r"^(a|a(?=a))+\1b$", "a".repeat(60));
    let schema = json!({"properties": {
        "costly": {"not": {"pattern": costly}},
        "broken": {"if": {"pattern": "(a"}, "then": false},
        "keys": {"patternProperties": {costly: false}},
        "broken_keys": {"not": {"patternProperties": {"(a": false}, "required": ["b"]}},
    }});
    let document = posting(schema, json!({}));
    assert_eq!(accepted(&document, [json!({"costly": "c", "keys": {"c": 1}})]), [true]);
    for (body, words) in [
        (json!({"costly": evil}), "body.costly: it takes too many steps"),
        (json!({"costly": "c".repeat(20_000)}), "body.costly: only 16 KiB"),
        (json!({"keys": {&evil: 1}}), "too many steps"),
        (json!({"broken": "c"}), "body.broken: it cannot be checked"),
        (json!({"broken_keys": {"c": 1}}), "body.broken_keys: it cannot be checked"),
    ] {
        let why = refusal(&document, body);
        assert!(why.contains(words), "{why}");
    }
}

#[test]
fn all_backtracking_of_one_call_shares_one_budget() {
    let document = posting(json!({"items": {"pattern": "^(?!x)"}}), json!({}));
    let list = |count| Value::from(vec!["a".repeat(4096); count]);
    assert_eq!(accepted(&document, [list(30)]), [true]);
    assert!(refusal(&document, list(40)).starts_with("body[31]: it takes too many steps"));
    assert_eq!(matched("^a+$", [&"a".repeat(1 << 20)]), [true]);
}

#[test]
fn older_dependencies_and_recursive_references_are_enforced() {
    let filter = json!({
        "$recursiveAnchor": true,
        "type": "object",
        "dependencies": {"from": ["to"], "to": {"properties": {"to": {"type": "integer"}}}},
        "properties": {"inner": {"$recursiveRef": "#"}, "far": {"$dynamicRef": "#elsewhere"}},
    });
    let document = posting(component("Filter"), json!({"Filter": filter}));
    let bodies = [
        json!({"inner": {"from": 1, "to": 2}}),
        json!({"from": 1}),
        json!({"inner": {"to": []}}),
        json!({"far": 1}),
    ];
    assert_eq!(accepted(&document, bodies), [true, false, false, false]);
}

#[test]
fn a_tools_identity_leaves_out_what_can_only_refuse() {
    let identity = |schema| {
        let document = posting(component("It"), json!({"It": schema}));
        effectgate_openapi::schema_identity(first(&document).input_schema())
    };
    let strict = json!({"dependencies": {"a": ["b"]}, "properties": {
        "a": {"pattern": "^a"}, "b": {"pattern": "^(?!b)"}, "c": {"$recursiveRef": "#"},
    }});
    let loose = json!({"properties": {"a": {"pattern": "^a"}, "b": {}, "c": {}}});
    assert_eq!(identity(strict)["$defs"]["It"], loose);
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
    for document in [forking(40), chain(5000, |next| json!({"allOf": [next]}))] {
        assert!(refusal(&document, json!(1)).contains("refers to too many others"));
    }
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
    assert!(refusal(&posting(schema, json!({})), json!(1)).contains("nested too deep"));
}
