//! What holds for validation and expressions, whatever the arguments: counting steps changes no
//! answer, and work that passes its limit gives none.

use std::sync::{Arc, LazyLock};

use cel::{Context, Env, extensions};
use serde_json::{Map, Value, json};

use crate::cost;
use crate::expression::{Bindings, Expression, Variable};
use crate::schema::{Fault, InputSchema};
use crate::secret::sample::Draw;

/// Far below the real limits, so that many cases pass it, and quickly.
const LIMITS: [usize; 4] = [30, 1000, 30_000, 300_000];

const KEYS: &str = "a|b|c";

pub(crate) fn validation_stops_at_its_limit_or_agrees_with_the_plain_validator(bytes: &[u8]) {
    let draw = &mut Draw(bytes);
    let limit = draw.pick(&LIMITS);
    let definitions = json!({"A": schema(draw, 3, false), "B": schema(draw, 3, false)});
    let document = json!({"$ref": "#/$defs/A", "$defs": definitions});
    let mut arguments = value(draw, 3);
    for _ in 0..draw.pick(&[0, 0, 3, 25]) {
        arguments = if draw.one_in(2) { json!([arguments]) } else { json!({"a": arguments}) };
    }

    let ours = InputSchema::new(document.clone());
    let verdict = cost::within(limit, || ours.validate(&arguments));
    match &verdict.value {
        Ok(()) => assert!(!verdict.is_over, "{arguments} passed unchecked for {document}"),
        Err(faults) if faults == &[Fault::too_costly()] => return assert!(verdict.is_over),
        Err(faults) => assert!((1..=10).contains(&faults.len()), "{faults:?}"),
    }
    let plain = jsonschema::draft202012::new(&document).unwrap();
    assert_eq!(verdict.value.is_ok(), plain.is_valid(&arguments), "{arguments} for {document}");

    let accepted = cost::within(limit, || ours.accept(arguments));
    assert!(accepted.value.ok().is_none_or(|it| !accepted.is_over && plain.is_valid(&it)));
}

pub(crate) fn an_expression_stops_at_its_limit_or_agrees_with_the_plain_interpreter(bytes: &[u8]) {
    static PLAIN: LazyLock<Arc<Env>> = LazyLock::new(|| {
        let mut environment = Env::stdlib();
        for extension in [extensions::strings, extensions::lists, extensions::math] {
            environment.add_extension(extension).unwrap();
        }
        Arc::new(environment)
    });
    let draw = &mut Draw(bytes);
    let limit = draw.pick(&LIMITS);
    let source =
        format!("[args.any].map(x, {})", term(draw, "BLSV".as_bytes()[bytes.len() % 4], 3));
    let list: Value = (0..draw.pick(&[0, 2, 5, 40])).map(|_| value(draw, 1)).collect();
    let text = draw.words("a|b|,|é|(|.*", 12);
    let args =
        json!({"list": list, "text": text, "map": {"a": value(draw, 2)}, "any": value(draw, 2)});

    let expression = Expression::compile(&source, &[Variable { name: "args", fields: &[] }]);
    let (expression, bindings) = (expression.unwrap(), Bindings::default().with("args", &args));
    let ours = cost::within(limit, || expression.json(&bindings));
    assert_eq!(ours.is_over, bindings.is_too_costly());
    if ours.is_over {
        return assert!(ours.value.is_err(), "{source} got past its limit on {args}");
    }
    let mut context = Context::with_env(Arc::clone(&PLAIN));
    context.add_variable_from_value("args", plain(&args));
    let expected = context.resolve(&PLAIN.parser().parse(&source).unwrap());
    assert_eq!(ours.value.ok().flatten().as_ref().map(plain), expected.ok(), "{source} on {args}");
}

fn value(draw: &mut Draw<'_>, depth: usize) -> Value {
    match draw.below(if depth == 0 { 2 } else { 4 }) {
        0 => draw.pick(&[json!(0), json!(1), json!(1.0), json!(-0.0), json!(0.5), json!(2)]),
        1 => draw.pick(&[json!("a"), json!("b"), json!("1"), json!(""), json!(true), json!(null)]),
        2 => (0..draw.below(4)).map(|_| value(draw, depth - 1)).collect(),
        _ => (0..draw.below(4)).map(|_| (draw.word(KEYS), value(draw, depth - 1))).collect(),
    }
}

/// A schema that refers to itself only for a value `is_inside` its own, as JSON Schema demands.
fn schema(draw: &mut Draw<'_>, depth: usize, is_inside: bool) -> Value {
    if is_inside && !draw.one_in(3) {
        return json!({"$ref": draw.word("#/$defs/A|#/$defs/B")});
    }
    let mut keywords = Map::new();
    for _ in 0..=draw.below(3) {
        let keyword = match depth > 0 && !draw.one_in(4) {
            true => draw.word(
                "oneOf|anyOf|allOf|not|if|then|else|properties|additionalProperties|items|contains|unevaluatedProperties|unevaluatedItems",
            ),
            false => draw.word("type|required|enum|const|uniqueItems|pattern|maxLength|minItems"),
        };
        let stated = match keyword {
            "type" => draw.word("object|array|string|integer").into(),
            "required" => json!([draw.word(KEYS)]),
            "enum" => json!([value(draw, 1), "b", 2]),
            "const" => value(draw, 1),
            "uniqueItems" => true.into(),
            "pattern" => "^a".into(),
            "maxLength" | "minItems" => draw.below(3).into(),
            "oneOf" | "anyOf" | "allOf" => {
                (0..=draw.below(3)).map(|_| schema(draw, depth - 1, is_inside)).collect()
            }
            "not" | "if" | "then" | "else" => schema(draw, depth - 1, is_inside),
            "properties" => json!({draw.word(KEYS): schema(draw, depth - 1, true)}),
            _ if draw.one_in(4) => false.into(),
            _ => schema(draw, depth - 1, true),
        };
        keywords.insert(keyword.to_owned(), stated);
    }
    keywords.into()
}

/// An expression that is meant to give a `B`oolean, a `L`ist, a `S`tring or any `V`alue. In each
/// form, `$` and such a letter stand for another.
fn term(draw: &mut Draw<'_>, kind: u8, depth: usize) -> String {
    let (leaves, forms) = match kind {
        b'B' => (
            "true;false;has(args.map.a);x == 1",
            "$L.all(x, $B);$L.exists(x, $B);$L.exists_one(x, $B);args.map.all(x, $B);($B || $B);($B && $B);!($B);($V == $V);($V != $V);($V in $L);($V in args.map);($V < $V);$S.matches($S);matches($S, '^a');$S.contains($S);$S.startsWith($S);(type($V) == list)",
        ),
        b'L' => (
            "args.list;[1, 'a', 1.0];lists.range(3)",
            "$L.map(x, $V);$L.filter(x, $B);$L.map(x, $B, $V);$L.distinct();($L + $L);[$V, $V];$S.split($S);$L.flatten();$L.sort();$L.sortBy(x, $V);$L.slice(0, 1);$L.reverse();[?args.map.?a]",
        ),
        b'S' => (
            "args.text;'a';''",
            "($S + $S);$S.replace($S, $S);$L.join($S);$S.lowerAscii();string($V);'%s'.format([$S]);strings.quote($S)",
        ),
        _ => (
            "x;args.any;args.map;1;0.5",
            "$B;$L;$S;$L[$V];args.map[$V];{'k': $V};size($V);($B ? $V : $V);$S.indexOf($S);$L[?$V].orValue($V);args.?map.a.b.orValue($V);args.?any.optMap(x, $V).value();math.greatest(1, size($L))",
        ),
    };
    let choices = if depth == 0 || draw.below(5) == 0 { leaves } else { forms };
    let mut parts = draw.pick(&Vec::from_iter(choices.split(';'))).split('$');
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |text, part| {
        let (kind, rest) = part.split_at(1);
        // Brackets keep `1.x` and `x == 1 == 1` apart.
        format!("{text}({}){rest}", term(draw, kind.as_bytes()[0], depth - 1))
    })
}

fn plain(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => match number.as_i64() {
            Some(int) => int.into(),
            None => number.as_f64().unwrap().into(),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).into(),
        Value::Object(members) => {
            let members = members.iter().map(|(key, member)| (key.clone(), plain(member)));
            members.collect::<std::collections::HashMap<_, _>>().into()
        }
    }
}
