use serde_json::json;

use super::*;

const VARIABLES: &[Variable] = &[
    Variable { name: "args", fields: &[] },
    Variable { name: "agent", fields: &["name", "level"] },
];

fn holds(source: &str, args: Value) -> Result<bool, String> {
    Expression::compile(source, VARIABLES)?.holds(&Bindings::default().with("args", &args))
}

#[test]
fn json_numbers_compare_by_value_and_exactly() {
    for (source, n) in [
        ("args.n > 5000 && args.n + 1 == 5002", json!(5001)),
        ("args.n > 5000 && args.n < 5001", json!(5000.5)),
        ("args.n <= 5000.5", json!(5000)),
        ("args.n == 5000", json!(5000.0)),
        ("args.n > 5000", json!(u64::MAX)),
        ("args.n == 9007199254740993 && args.n != 9007199254740992", json!(9007199254740993_i64)),
    ] {
        assert_eq!(holds(source, json!({"n": n})), Ok(true), "{source}");
    }
}

#[test]
fn macros_and_extensions_are_there() {
    let source =
        "args.all(s, s.lowerAscii() == 'a') && args.distinct().size() == 2 && math.abs(-1) == 1";
    assert_eq!(holds(source, json!(["A", "a", "A"])), Ok(true));
}

#[test]
fn a_missing_field_or_another_type_is_an_error_that_quotes_no_value() {
    assert!(holds("args.n > 1", json!({})).unwrap_err().contains("has()"));
    assert!(holds("args.n", json!({"n": 1})).is_err());
    for source in [
        "args.n > 1",
        "{'a': true}[args.n]",
        "args[args.n]",
        "int(args.n) > 1",
        "args.n.a",
        "[true][args.n]",
        "!args.n",
        "'a'.matches(args.n + '(')",
    ] {
        let why = holds(source, json!({"n": "private"})).unwrap_err();
        assert!(!why.contains("private"), "{source}: {why}");
    }
}

#[test]
fn wrong_names_are_caught_at_load() {
    let refusal = |source: &str| Expression::compile(source, VARIABLES).unwrap_err();
    assert_eq!(refusal("arg.n > 1"), "unknown variable `arg`; did you mean `args`?");
    assert_eq!(refusal("agent.nmae == 'a'"), "`agent` has no `nmae`; did you mean `name`?");
    assert_eq!(refusal("agent == 'a'"), "`agent` needs a field: `agent.name`, `agent.level`");
    assert!(refusal("args.n >").starts_with("not valid CEL"));
}

#[test]
fn nesting_is_bounded() {
    for source in [
        "(".repeat(2000) + &")".repeat(2000),
        "1+".repeat(2000) + "1",
        "args".to_owned() + &".a".repeat(2000),
    ] {
        assert!(holds(&source, json!({})).unwrap_err().starts_with("not valid CEL"));
    }
    assert_eq!(holds(&("!(".repeat(28) + "true" + &")".repeat(28)), json!({})), Ok(true));
    assert_eq!(holds(&("false || ".repeat(400) + "true"), json!({})), Ok(true));
}

fn long_arguments(count: usize) -> Value {
    json!({
        "ids": Vec::from_iter(0..count),
        "names": Vec::from_iter((0..count).map(|n| format!("name-{n}"))),
        "items": Vec::from_iter((0..count).map(|n| json!({"type": "message", "n": n}))),
        "by_name": Value::from_iter((0..count).map(|n| (format!("name-{n}"), n))),
        "text": "ab".repeat(count * 10),
    })
}

#[test]
fn linear_rules_take_linear_steps_and_have_room_for_100_000_items() {
    let steps = |source, count| {
        let measured = cost::within(usize::MAX, || holds(source, long_arguments(count)));
        assert_eq!(measured.value, Ok(true), "{source}");
        measured.steps
    };
    for source in [
        "args.ids.all(n, n >= 0 && n < args.ids.size())",
        "args.items.all(i, i.type in ['message', 'reasoning'] && !has(i.tools))",
        "args.items.filter(i, i.n % 2 == 0).size() > 0",
        "args.items.map(i, i.n).distinct().size() == size(args.items)",
        "args.names.distinct() == args.names",
        "args.names.all(s, s in args.by_name && args.by_name[s] >= 0)",
        "args.names.all(s, s.matches('^name-\\\\d+$') && !args.text.startsWith(s))",
        "args.ids.all(n, args.names[n].lowerAscii() != args.text && n != args.ids)",
        "args.by_name.exists_one(key, key == 'name-7')",
        "args.names.sort().join(',').split(',').size() > 1",
        "args.?items.orValue([]).all(i, i.?tools.orValue([]).all(t, t.type != 'mcp'))",
    ] {
        let (few, many) = (steps(source, 100), steps(source, 1000));
        assert!(many < few * 12 && many * 100 < MAX_STEPS, "{source}: {few}, then {many}");
    }
}

#[test]
fn nothing_absorbs_a_passed_limit() {
    let costly = "args.ids.all(a, args.ids.exists_one(b, a == b))";
    for form in
        ["$ || true", "!($ && false)", "[1, 2].exists(n, n == 2 || $)", "has({'a': $}.a) || true"]
    {
        let source = form.replace('$', costly);
        assert_eq!(holds(&source, long_arguments(10)), Ok(true));
        let stopped = cost::within(10_000, || holds(&source, long_arguments(100)));
        assert_eq!(stopped.value.unwrap_err(), "it takes more than 40 million steps", "{source}");
    }
}

#[test]
fn the_longest_chains_fit_on_a_thread_s_stack() {
    let args = json!({"n": 1, "s": "a"});
    assert_eq!(holds(&("args.n + ".repeat(28) + "1 == 29"), args.clone()), Ok(true));
    let replaced = "args.s".to_owned() + &".replace('a', 'a')".repeat(28) + " == 'a'";
    assert_eq!(holds(&replaced, args), Ok(true));
}
