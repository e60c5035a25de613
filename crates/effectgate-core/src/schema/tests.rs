use serde_json::json;

use super::*;

fn refund() -> InputSchema {
    InputSchema::new(json!({
        "type": "object",
        "additionalProperties": false,
        "required": ["body"],
        "properties": {"dry_run": {"type": "boolean"}, "body": {"$ref": "#/$defs/Refund"}},
        "$defs": {"Refund": {"allOf": [
            {"type": "object", "required": ["amount"], "properties": {"amount": {"type": "integer"}}},
            {"properties": {
                "note": {"type": "string"},
                "tier": {"enum": ["gold", null]},
                "lines": {"type": "array", "items": {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/Refund"}]}},
                "extra": {"anyOf": [{"type": "integer"}, {}]},
            }},
        ]}},
    }))
}

fn faults(arguments: Value) -> Vec<String> {
    refund().accept(arguments).unwrap_err().iter().map(Fault::to_string).collect()
}

#[test]
fn strings_become_the_type_that_the_schema_wants() {
    let sent = json!({"dry_run": "true", "body": {"amount": "700", "lines": [{"amount": 7.0}]}});
    let accepted = refund().accept(sent).unwrap().to_string();
    assert_eq!(accepted, r#"{"dry_run":true,"body":{"amount":700,"lines":[{"amount":7}]}}"#);
}

#[test]
fn a_string_that_no_alternative_takes_becomes_the_type_that_one_does() {
    let accepted = |other: Value, sent: &str| {
        let schema = InputSchema::new(json!({
            "properties": {"n": {
                "type": ["string", "integer"],
                "anyOf": [{"type": "integer"}, {"$ref": "#/$defs/Other"}],
            }},
            "$defs": {"Other": other},
        }));
        schema.accept(json!({"n": sent})).ok().map(|it| it["n"].clone())
    };
    for unset in [json!({"type": "string", "enum": [""]}), json!({"const": ""})] {
        assert_eq!(accepted(unset.clone(), "500"), Some(json!(500)));
        assert_eq!(accepted(unset.clone(), ""), Some(json!("")));
        assert_eq!(accepted(unset, r#""""#), None);
    }
    assert_eq!(accepted(json!({"type": "string", "maxLength": 0}), "5"), Some(json!(5)));
    assert_eq!(accepted(json!({"enum": ["500"]}), "500"), Some(json!("500")));
    assert_eq!(accepted(json!({"type": "string"}), "500"), Some(json!("500")));
}

#[test]
fn json_text_is_parsed_once_and_only_where_a_string_is_forbidden() {
    let body = json!({"amount": 1, "note": r#"{"a": 1}"#, "extra": "5"});
    assert_eq!(refund().accept(json!({"body": body.to_string()})).unwrap(), json!({"body": body}));
    let twice = json!(body.to_string()).to_string();
    assert!(faults(json!({"body": twice}))[0].ends_with(r#"is not of type "object""#));
}

#[test]
fn a_duplicate_key_inside_json_text_is_named() {
    let faults = faults(json!({"body": r#"{"amount": 1, "amount": 2}"#}));
    assert_eq!(faults, ["body: amount: duplicate key; give it once"]);
}

#[test]
fn an_integer_that_has_been_through_a_double_is_refused() {
    assert!(faults(json!({"body": {"amount": 9007199254740992.0}}))[0].contains("lost digits"));
}

#[test]
fn null_stays_null_and_absent_stays_absent() {
    for body in [json!({"amount": 1, "tier": null}), json!({"amount": 1})] {
        assert_eq!(refund().accept(json!({"body": body})).unwrap()["body"], body);
    }
}

#[test]
fn unknown_and_missing_arguments_are_named_with_the_nearest() {
    assert_eq!(
        faults(json!({"dryrun": true, "body": {"amout": 1}})),
        [
            "dryrun: unknown argument; did you mean `dry_run`?",
            "body.amout: unknown argument; did you mean `amount`?",
            "body.amount: required, but missing",
        ]
    );
}

#[test]
fn an_open_object_takes_new_names_but_no_respelling_of_a_declared_one() {
    assert!(refund().accept(json!({"body": {"amount": 1, "colour": "red"}})).is_ok());
    assert_eq!(
        faults(json!({"body": {"amount": 1, "Amount": 900000}})),
        ["body.Amount: unknown argument; did you mean `amount`?"]
    );
}

#[test]
fn a_fault_inside_an_alternative_has_its_own_path() {
    let faults = faults(json!({"body": {"amount": 1, "lines": [null, {"amount": "many"}]}}));
    assert_eq!(faults, [r#"body.lines[1].amount: "many" is not of type "integer""#]);
}

#[test]
fn a_fixed_argument_is_set_hidden_and_refused_from_the_agent() {
    let fixed = || {
        refund()
            .with_fixed(vec![Fixed { path: vec!["body".into(), "amount".into()], value: json!(5) }])
    };
    let accepted = fixed().accept(json!({"body": r#"{"note": "n"}"#})).unwrap();
    assert_eq!(accepted, json!({"body": {"note": "n", "amount": 5}}));
    assert_eq!(fixed().accept(fixed().without_fixed(accepted.clone())).unwrap(), accepted);
    assert_eq!(fixed().accept(json!({"body": {"amount": 9}})).unwrap_err()[0].path, "body.amount");

    // The same definition, used further down, still has it.
    let advertised = fixed().into_advertised();
    assert!(!advertised["properties"].to_string().contains("amount"));
    let advertised = InputSchema::new(advertised);
    assert!(advertised.accept(json!({"body": {}})).is_ok());
    assert!(advertised.accept(json!({"body": {"lines": [{}]}})).is_err());
}

#[test]
fn an_open_body_is_no_way_round_a_fixed_argument() {
    let fixed = [vec!["dry_run"], vec!["body", "channel"]].map(|path| Fixed {
        path: path.into_iter().map(String::from).collect(),
        value: json!(true),
    });
    let accepts = |name: &str| {
        refund().guarding(&fixed).accept(json!({"body": {"amount": 1, name: "x"}})).is_ok()
    };
    assert_eq!(
        ["colour", "dry_run", "Channel", "channel[]"].map(accepts),
        [true, false, false, false]
    );
}

#[test]
fn faults_stay_short_however_much_is_wrong() {
    let lines = vec![json!({"amount": "x".repeat(5000)}); 100];
    let faults = faults(json!({"body": {"amount": 1, "lines": lines}}));
    assert_eq!(faults.len(), MAX_FAULTS);
    assert!(faults.iter().all(|fault| fault.len() < 200));
}

#[test]
fn a_schema_that_reaches_outside_itself_refuses_every_call() {
    let schema = InputSchema::new(json!({"$ref": "file:///schema.json"}));
    assert!(schema.check().is_err());
    assert!(schema.accept(json!({})).is_err());
}

/// An and/or/not filter, in which three alternatives look at the same member.
fn filter() -> InputSchema {
    let group = |op| {
        let of = json!({"type": "array", "items": {"$ref": "#"}});
        json!({"required": ["op", "of"], "properties": {"op": {"const": op}, "of": of}})
    };
    let leaf = json!({"required": ["field"], "properties": {"field": {"type": "string"}}});
    InputSchema::new(json!({"oneOf": [group("and"), group("or"), group("not"), leaf]}))
}

#[test]
fn a_fault_is_found_at_the_bottom_of_a_deep_filter() {
    for depth in [1, 5, 12, 30] {
        let nested = |leaf| (0..depth).fold(leaf, |inner, _| json!({"op": "or", "of": [inner]}));
        assert!(filter().accept(nested(json!({"field": "name"}))).is_ok());
        let faults = filter().accept(nested(json!({"field": 7}))).unwrap_err();
        assert_eq!(faults[0].message, r#"7 is not of type "string""#, "{depth}: {faults:?}");
        assert!(faults[0].path.starts_with("of[0]."));
    }
}

#[test]
fn a_long_list_is_explained_by_the_alternative_that_was_meant() {
    let list = |kind| json!({"items": {"type": kind}});
    let schema = InputSchema::new(json!({"anyOf": [list("string"), list("integer")]}));
    let items = (0..50_000).map(Value::from).chain([json!(0.5)]).collect();
    assert_eq!(
        schema.accept(items).unwrap_err(),
        [Fault::new("[50000]", r#"0.5 is not of type "integer""#)]
    );
}

#[test]
fn unique_items_are_equal_as_json_schema_says() {
    let is_unique = |items| InputSchema::new(json!({"uniqueItems": true})).accept(items).is_ok();
    assert!(is_unique(json!([[[], [1]], [[1], []], 9007199254740993_i64, 9007199254740992_i64])));
    assert!(!is_unique(json!([{"a": 1, "b": 0}, 2, {"b": -0.0, "a": 1.0}])));
}

#[test]
fn references_that_multiply_at_one_place_are_stopped() {
    let twice = |n: u32| {
        let next = json!({"$ref": format!("#/$defs/{}", n + 1)});
        (n.to_string(), json!({"allOf": [next, next]}))
    };
    let mut definitions = Value::from_iter((0..40).map(twice));
    definitions["40"] = json!({"type": "string"});
    let schema = InputSchema::new(json!({"$ref": "#/$defs/0", "$defs": definitions}));
    assert!(schema.accept(json!("a")).is_ok());
    assert!(schema.accept(json!({})).unwrap_err()[0].message.contains("too many steps"));
}

#[test]
fn valid_arguments_are_refused_if_their_check_is_not_finished() {
    let faults = cost::within(3, || refund().validate(&json!({"body": {"amount": 1}}))).value;
    assert_eq!(faults, Err(vec![Fault::too_costly()]));
}

#[test]
fn a_long_chain_of_references_does_not_overflow_the_stack() {
    let link =
        |n: u32| (n.to_string(), json!({"$ref": format!("#/$defs/{}", n + 1), "minItems": 0}));
    let mut definitions = Value::from_iter((0..2000).map(link));
    definitions["2000"] = json!({"items": {"$ref": "#/$defs/0"}});
    let schema = InputSchema::new(json!({"$ref": "#/$defs/0", "$defs": definitions}));
    let deep = (0..60).fold(json!([]), |inner, _| json!([inner]));
    assert_eq!(schema.accept(deep), Err(vec![Fault::too_costly()]));
}

#[test]
fn the_deepest_filter_is_accepted_or_explained() {
    let not = json!({"required": ["not"], "properties": {"not": {"$ref": "#"}}, "type": "object"});
    let schema = InputSchema::new(json!({"anyOf": [not, not, not, {"type": "string"}]}));
    let nested = |leaf| (0..60).fold(leaf, |inner, _| json!({"not": inner}));
    assert!(schema.accept(nested(json!("name"))).is_ok());
    let faults = schema.accept(nested(json!(7))).unwrap_err();
    assert!(faults[0].message.starts_with("7 is not of type"), "{faults:?}");
}
