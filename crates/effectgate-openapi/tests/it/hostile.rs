//! Hostile arguments for schemas and rules, from a fixed seed. Whatever they are, the memory that
//! they cause to be allocated stays in proportion to the limit on steps.
//!
//! The limit here is far below the gate's, so that many cases reach it and the tests are quick.

use std::path::Path;
use std::process::Command;

use effectgate_core::cost;
use effectgate_core::expression::{Bindings, Expression};
use effectgate_core::reply::ARGUMENT_VARIABLES;
use effectgate_core::schema::MAX_STEPS;
use proptest::prelude::Rng;
use proptest::test_runner::{TestRng, TestRunner};

use super::*;
use crate::allocations;

const STEPS: usize = 500_000;

/// Runs `work` under the limit, asserts that its memory kept to that, and says whether it was stopped.
#[track_caller]
fn is_stopped(case: &str, work: impl FnOnce()) -> bool {
    let (measured, usage) = allocations::measure(|| cost::within(STEPS, work));
    assert!(usage.peak < 16 * STEPS && usage.total < 200 * STEPS, "{case}: {usage:?}");
    measured.is_over
}

struct Dice(TestRng);

impl Dice {
    fn seeded() -> Self {
        Self(TestRunner::new(seeded()).new_rng())
    }

    fn below(&mut self, bound: usize) -> usize {
        self.0.next_u32() as usize % bound
    }

    fn pick<'a, T>(&mut self, options: &'a [T]) -> &'a T {
        &options[self.below(options.len())]
    }

    fn leaf(&mut self) -> Value {
        self.pick(&[json!(7), json!("7"), json!("a"), json!(null), json!([[]]), json!({"": 0})])
            .clone()
    }

    /// A value that follows `schema` down as far as `depth`, and is likely wrong at the bottom. Its
    /// first list has `width` items.
    fn value(&mut self, root: &Value, schema: &Value, depth: usize, width: usize) -> Value {
        let parts = ["oneOf", "anyOf", "allOf"].iter().find_map(|it| schema[it].as_array());
        if depth == 0 {
            self.leaf()
        } else if let Some(reference) = schema["$ref"].as_str() {
            self.value(root, root.pointer(&reference[1..]).unwrap(), depth - 1, width)
        } else if let Some(items) = schema.get("items") {
            vec![self.value(root, items, depth - 1, 1); width].into()
        } else if let Some(members) = schema["properties"].as_object() {
            let nested = Vec::from_iter(members.iter().filter(|(_, it)| nests(it)));
            let required = schema["required"].as_array().into_iter().flatten();
            let mut object =
                Value::from_iter(required.filter_map(Value::as_str).map(|name| {
                    (name, self.value(root, members.get(name).unwrap_or_default(), 1, 1))
                }));
            if !nested.is_empty() {
                let (name, member) = *self.pick(&nested);
                object[name] = self.value(root, member, depth - 1, width);
            }
            object
        } else if let Some(parts) = parts.filter(|it| !it.is_empty()) {
            let nested = Vec::from_iter(parts.iter().filter(|it| nests(it)));
            let part = if nested.is_empty() { self.pick(parts) } else { *self.pick(&nested) };
            self.value(root, part, depth, width)
        } else if let Some(member) = schema.get("additionalProperties") {
            json!({"k".repeat(width): self.value(root, member, depth - 1, width)})
        } else {
            let stated = schema.get("const").or(schema["enum"].get(0));
            stated.cloned().unwrap_or_else(|| self.leaf())
        }
    }
}

fn nests(schema: &Value) -> bool {
    let keywords =
        ["$ref", "items", "properties", "additionalProperties", "oneOf", "anyOf", "allOf"];
    keywords.iter().any(|it| schema.get(it).is_some_and(|it| !it.is_boolean()))
}

fn corpus(file: &str) -> Vec<Operation> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/corpus").join(file);
    let text = Command::new("gzip").arg("-dc").arg(path).output().unwrap().stdout;
    import(&text, &options()).unwrap().operations
}

/// How many of some hostile arguments for `document` are stopped.
fn attack(dice: &mut Dice, name: &str, document: Value, cases: usize) -> usize {
    let schema = InputSchema::new(document.clone());
    schema.check().unwrap();
    let is_stopped = |case: &usize| {
        let (depth, width) = (*dice.pick(&[6, 20, 60]), *dice.pick(&[1, 1, 30, 1000]));
        let arguments = dice.value(&document, &document, depth, width);
        // Patterns are compiled on first use, which is not the arguments' cost.
        cost::within(STEPS, || drop(schema.accept(arguments.clone())));
        is_stopped(&format!("{name}, case {case}"), || drop(schema.accept(arguments)))
    };
    (0..cases).filter(is_stopped).count()
}

#[test]
#[ignore = "needs ../shared"]
fn no_arguments_for_the_corpus_s_most_intricate_schemas_pass_the_limit() {
    let (dice, mut stopped) = (&mut Dice::seeded(), 0);
    for file in ["openai.yaml.gz", "discord.json.gz", "jira.json.gz", "kubernetes.json.gz"] {
        let mut schemas: Vec<_> = corpus(file).iter().map(Operation::input_schema).collect();
        schemas.sort_by_cached_key(|schema| {
            let text = schema.to_string();
            let definitions = schema["$defs"].as_object().into_iter().flatten();
            let recursive = definitions
                .filter(|(name, it)| it.to_string().contains(&format!("\"#/$defs/{name}\"")));
            100 * recursive.count() + text.matches("Of\":[").count()
        });
        for (rank, schema) in schemas.into_iter().rev().take(4).enumerate() {
            stopped += attack(dice, &format!("{file}, schema {rank}"), schema, 25);
        }
    }
    assert!(stopped > 0, "no case was hostile enough to reach the limit");
}

#[test]
#[ignore = "needs ../shared"]
fn the_limit_has_room_for_a_conversation_of_100_000_items() {
    let operations = corpus("openai.yaml.gz");
    let text = "Look up the order. ".repeat(20);
    let items = [
        json!({"role": "user", "content": [{"type": "input_text", "text": text}]}),
        json!({"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}),
        json!({"type": "function_call_output", "call_id": "c", "output": text}),
        json!({"role": "assistant", "content": text}),
    ];
    let input = Value::from_iter(items.into_iter().cycle().take(1000));
    let mut arguments = json!({"body": {"model": "gpt-5", "input": input}});
    let create = operations.iter().find(|it| it.name() == "shop_create_response").unwrap();
    let schema = InputSchema::new(create.input_schema());

    let accepted = cost::within(MAX_STEPS / 100, || schema.accept(arguments.clone()));
    accepted.value.unwrap();
    arguments["body"]["input"][996]["content"][0]["text"] = json!([]);
    let refused = cost::within(MAX_STEPS / 10, || schema.accept(arguments));
    assert_eq!(refused.value.unwrap_err()[0].path, "body.input[996].content[0].text");
}

#[test]
fn no_arguments_for_recursive_combinators_pass_the_limit() {
    let list = json!({"properties": {"of": {"items": {"$ref": "#"}}}, "type": "object"});
    let (dice, mut stopped) = (&mut Dice::seeded(), 0);
    for (number, mut schema) in [
        json!({"oneOf": [list, list, list]}),
        json!({"anyOf": [list, list, list]}),
        json!({"allOf": [list, list, list]}),
        json!({"allOf": [list], "not": {"not": list}, "if": list, "then": list, "else": list}),
        json!({"anyOf": [list, list], "unevaluatedProperties": false}),
        json!({"anyOf": [{"items": {"$ref": "#"}}, {"contains": {"$ref": "#"}}], "unevaluatedItems": false}),
        json!({"additionalProperties": {"anyOf": [{"$ref": "#"}, {"$ref": "#"}]}}),
        json!({"items": {"$ref": "#"}, "contains": {"$ref": "#"}, "uniqueItems": true}),
    ]
    .into_iter()
    .enumerate()
    {
        schema["type"] = json!(["object", "array"]);
        stopped += attack(dice, &format!("schema {number}"), schema, 12);
    }
    assert!(stopped > 10, "only {stopped} cases were hostile enough to reach the limit");
}

#[test]
fn no_arguments_for_rules_with_loops_pass_the_limit() {
    let bodies = [
        "args.list.exists(y, x == y)",
        "args.list.all(y, args.list.all(z, z != y || true))",
        "x in args.list",
        "args in args.list",
        "x == args.list",
        "x < args.list",
        "x + args.list",
        "args.list[0.5]",
        "args.list + [x]",
        "[args, args]",
        "{'a': args.list}",
        "args.?list[0]",
        "[args.?list].map(o, args.list.map(y, o[0]))",
        "args.list.distinct()",
        "args.list.sortBy(y, 1)",
        "[args.list].flatten()",
        "args.text + args.text",
        "args.text.split('')",
        "args.text.replace('', args.text)",
        "args.list.map(y, '').join(args.text)",
        "args.text.indexOf(args.text.substring(1) + 'b')",
        "'%s'.format([args])",
        "lists.range(size(args.text) * 9)",
        "args.text.matches('(' + args.text + '){99}')",
    ];
    let (dice, mut stopped) = (&mut Dice::seeded(), 0);
    for body in bodies {
        for form in ["args.list.map(x, $)", "args.list.all(x, dyn($) == null || true)"] {
            let source = form.replace('$', body);
            let rule = Expression::compile(&source, ARGUMENT_VARIABLES).unwrap();
            for count in [1 + dice.below(30), 2000 + dice.below(2000)] {
                let list: Value = (0..count).map(|_| dice.leaf()).collect();
                let text = "a".repeat(*dice.pick(&[10, 3000, 100_000]));
                let args = Bindings::default().with("args", &json!({"list": list, "text": text}));
                stopped += usize::from(is_stopped(&source, || drop(rule.holds(&args))));
            }
        }
    }
    assert!(stopped > 30, "only {stopped} cases were hostile enough to reach the limit");
}
