use std::collections::{BTreeSet, VecDeque};

use effectgate_core::schema::InputSchema;
use serde_json::Map;

use super::*;

/// A view, held to the promises that every view makes.
fn view(schema: &Value, part: Option<&str>, budget: usize) -> Value {
    let view = compact(schema, part, budget).unwrap();
    let text = view.to_string();
    assert!(text.len() <= budget, "{} bytes: {text}", text.len());
    assert!(!text.contains("$ref") && !text.contains("$defs"), "{text}");
    InputSchema::new(view.clone()).check().unwrap();
    view
}

fn with_body(body: Value, definitions: Value) -> Value {
    json!({"type": "object", "properties": {"body": body}, "$defs": definitions})
}

fn object(members: impl IntoIterator<Item = (String, Value)>) -> Value {
    json!({"type": "object", "properties": Map::from_iter(members)})
}

fn wide(count: usize) -> Value {
    let member = json!({"type": "string", "description": "Some words about it. ".repeat(10)});
    object((0..count).map(|n| (format!("member_{n}"), member.clone())))
}

/// The text of all the views that an agent gets by opening each part that it is told of.
fn explore(schema: &Value, budget: usize) -> String {
    let (mut all, mut seen) = (String::new(), BTreeSet::new());
    let mut waiting = VecDeque::from([String::new()]);
    while let Some(part) = waiting.pop_front() {
        let text = view(schema, Some(&part), budget).to_string();
        let named = text.split(r#"part \""#).skip(1).filter_map(|rest| rest.split('\\').next());
        waiting.extend(named.map(str::to_owned).filter(|part| seen.insert(part.clone())));
        all += &text;
    }
    all
}

#[test]
fn a_small_schema_comes_out_whole() {
    let schema = json!({
        "type": "object",
        "properties": {
            "note": {"type": "string", "title": "Note", "description": "Why.", "maxLength": 9},
            "id": {"oneOf": [{"const": "me"}, {"type": "integer"}], "not": {"const": 0}},
            "tags": {"type": "array", "items": {"enum": ["a", "b"]}, "default": ["a"]},
        },
        "required": ["id"],
        "additionalProperties": false,
    });
    assert_eq!(view(&schema, None, 5000), schema);
}

#[test]
fn references_are_inlined_and_all_of_is_merged() {
    let more = json!({"properties": {"id": {"minimum": 1}, "name": {}}, "required": ["name"]});
    let base = json!({"type": "object", "properties": {"id": {"type": "integer"}}});
    let schema = with_body(json!({"allOf": [{"$ref": "#/$defs/B"}, more]}), json!({"B": base}));
    let members = json!({"id": {"type": "integer", "minimum": 1}, "name": {}});
    let merged = json!({"type": "object", "properties": members, "required": ["name"]});
    assert_eq!(view(&schema, None, 5000)["properties"]["body"], merged);
}

#[test]
fn descriptions_are_clipped_before_anything_is_folded() {
    let body = &view(&with_body(wide(20), json!({})), None, 3500)["properties"]["body"];
    assert!(body["properties"]["member_19"]["description"].as_str().unwrap().ends_with('…'));
}

#[test]
fn an_optional_part_folds_before_a_required_one_and_says_how_to_open_it() {
    let lines = json!({"type": "array", "items": wide(40)});
    let body = json!({"properties": {"lines": lines, "payer": wide(3)}, "required": ["payer"]});
    let schema = with_body(body, json!({}));
    let members = &view(&schema, None, 1200)["properties"]["body"]["properties"];
    let note = r#"(folded; describe with part "body.lines")"#;
    assert_eq!(members["lines"], json!({"type": "array", "description": note}));
    assert_eq!(members["payer"]["properties"]["member_2"]["type"], "string");
    assert_eq!(view(&schema, Some("body.lines"), 20_000), lines);
}

#[test]
fn one_large_part_does_not_fold_its_small_neighbour() {
    let schema = with_body(json!({"properties": {"large": wide(99), "small": wide(1)}}), json!({}));
    let members = &view(&schema, None, 1000)["properties"]["body"]["properties"];
    assert_eq!(members["small"], wide(1));
}

#[test]
fn a_part_passes_through_arrays_alternatives_and_dotted_names() {
    let line = json!({"properties": {"odata.price": {"type": "number"}}});
    let lines = json!({"anyOf": [{"type": "null"}, {"items": {"$ref": "#/$defs/Line"}}]});
    let schema = with_body(json!({"properties": {"lines": lines}}), json!({"Line": line}));
    assert_eq!(view(&schema, Some("body.lines.odata.price"), 500), json!({"type": "number"}));
    assert_eq!(
        compact(&schema, Some("body.line"), 500).unwrap_err(),
        "there is no part `body.line`; did you mean `lines`?"
    );
}

#[test]
fn every_member_value_and_alternative_can_be_reached() {
    let values: Vec<_> = (0..900).map(|n| format!("value_{n}")).collect();
    let kinds: Vec<_> = (0..9).map(|n| object([(format!("kind_{n}"), wide(30))])).collect();
    let body = json!({"properties": {
        "many": {"type": "array", "items": wide(3000)},
        "listed": {"anyOf": [{"enum": values}, {"type": "null"}]},
        "either": {"oneOf": kinds},
        "map": {"additionalProperties": object([("inside".to_owned(), wide(200))])},
    }});
    let all = explore(&with_body(body, json!({})), 2000);
    let words: BTreeSet<_> = all.split(|it: char| !it.is_alphanumeric() && it != '_').collect();
    for (stem, count) in [("member", 3000), ("value", 900), ("kind", 9)] {
        (0..count).for_each(|n| assert!(words.contains(&*format!("{stem}_{n}")), "{stem}_{n}"));
    }
    assert!(words.contains("inside"));
}

#[test]
fn no_budget_makes_a_view_refuse_what_the_schema_accepts() {
    let tagged = |tag| json!({"properties": {"deep": {"properties": {"tag": {"const": tag}}}}});
    let mut body = wide(60);
    body["additionalProperties"] = false.into();
    body["properties"]["either"] = json!({"oneOf": [tagged(1), tagged(2)], "not": tagged(3)});
    body["properties"]["listed"] = json!({"enum": Vec::from_iter(0..300)});
    body["properties"]["last"] = json!({"type": "string"});
    body["properties"]["next"] = json!({"$ref": "#/$defs/Body"});
    let schema = with_body(json!({"$ref": "#/$defs/Body"}), json!({"Body": body}));
    let inner = json!({"last": "x", "either": {"deep": {"tag": 2}}, "listed": 299});
    for arguments in [json!({"body": inner}), json!({"body": {"next": inner}})] {
        InputSchema::new(schema.clone()).accept(arguments.clone()).unwrap();
        for budget in (1..70).map(|n| 2 + 4 * n * n) {
            InputSchema::new(view(&schema, None, budget)).accept(arguments.clone()).unwrap();
        }
    }
}

#[test]
fn cycles_and_doubling_schemas_cost_little() {
    for keyword in ["properties", "anyOf", "allOf"] {
        let level = |n: usize| {
            let next = json!({"$ref": format!("#/$defs/{}", (n + 1) % 100)});
            let both = match keyword {
                "properties" => json!({"a": next, "b": next}),
                _ => json!([next, next]),
            };
            (n.to_string(), json!({keyword: both}))
        };
        let schema = with_body(json!({"$ref": "#/$defs/0"}), (0..100).map(level).collect());
        assert!(view(&schema, None, 16_000)["properties"]["body"].is_object());
        assert!(compact(&schema, Some("body.c"), 16_000).is_err());
    }
}
