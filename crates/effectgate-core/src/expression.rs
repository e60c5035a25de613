//! The operator's CEL expressions.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};
use std::thread;

use cel::common::ast::{EntryExpr, Expr, IdedExpr};
use cel::objects::{Key, Map};
use cel::{Context, Env, ExecutionError, extensions};
use jiff::Timestamp;
use regex::Regex;
use serde_json::Value;

use crate::json::{self, long};
use crate::text::{clip, suggest};

/// The longest expression, in bytes.
const MAX_LENGTH: usize = 4096;

/// The deepest nesting of brackets, and the longest chain of operators. Parsing and evaluating both
/// recurse.
const MAX_NESTING: u16 = 32;

/// Unoptimised, the generated parser takes some 200 kB of stack for each level of nesting.
const PARSER_STACK: usize = 32 << 20;

/// Names that CEL defines itself: types, and the namespaces of its extensions.
const BUILT_IN: &[&str] = &[
    "bool",
    "bytes",
    "double",
    "google",
    "int",
    "list",
    "lists",
    "map",
    "math",
    "null_type",
    "optional",
    "string",
    "strings",
    "type",
    "uint",
];

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    for extension in [extensions::strings, extensions::lists, extensions::math] {
        // Only declaring a name twice fails, and a test uses each extension.
        let _ = environment.add_extension(extension);
    }
    Arc::new(environment)
});

/// A variable that an expression may use.
#[derive(Clone, Copy, Debug)]
pub struct Variable {
    /// Its name.
    pub name: &'static str,
    /// All its fields; empty if they are not known beforehand.
    pub fields: &'static [&'static str],
}

/// A compiled expression.
#[derive(Clone, Debug)]
pub struct Expression {
    source: Arc<str>,
    tree: Arc<IdedExpr>,
}

impl Expression {
    /// Compiles `source`, and checks that it names only these variables.
    pub fn compile(source: &str, variables: &[Variable]) -> Result<Self, String> {
        if source.len() > MAX_LENGTH {
            return Err(format!(
                "the expression is longer than {MAX_LENGTH} bytes; split it over several rules"
            ));
        }
        let tree = thread::scope(|scope| {
            let parser = thread::Builder::new()
                .stack_size(PARSER_STACK)
                .spawn_scoped(scope, || parse(source));
            parser
                .map_err(|why| why.to_string())?
                .join()
                .unwrap_or_else(|_| Err("not valid CEL".to_owned()))
        })?;
        check_names(&tree, variables, &mut Vec::new())?;
        check_numbers(source)?;
        Ok(Self { source: source.into(), tree: Arc::new(tree) })
    }

    /// The expression as it was written.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Whether it reads `variable.field` anywhere.
    pub fn reads(&self, variable: &str, field: &str) -> bool {
        reads(&self.tree, variable, field)
    }

    /// Evaluates a condition.
    pub fn holds(&self, bindings: &Bindings) -> Result<bool, String> {
        match self.evaluate(bindings)? {
            cel::Value::Bool(holds) => Ok(holds),
            other => Err(format!("it gave a value of type {}, not true or false", other.type_of())),
        }
    }

    /// Evaluates an expression that gives text.
    pub fn text(&self, bindings: &Bindings) -> Result<String, String> {
        match self.evaluate(bindings)? {
            cel::Value::String(text) => Ok(text.to_string()),
            other => Err(format!("it gave a value of type {}, not a string", other.type_of())),
        }
    }

    /// Evaluates an expression that gives JSON. It gives none for null, and where it reads something
    /// that is absent.
    pub fn json(&self, bindings: &Bindings) -> Result<Option<Value>, String> {
        match bindings.0.resolve(&self.tree) {
            Ok(cel::Value::Null) | Err(ExecutionError::NoSuchKey(_)) => Ok(None),
            Ok(value) => from_cel(&value, &bindings.1)
                .map(Some)
                .ok_or_else(|| "it gave a value that JSON cannot hold exactly".to_owned()),
            Err(error) => Err(self.explain(&error)),
        }
    }

    fn evaluate(&self, bindings: &Bindings) -> Result<cel::Value, String> {
        bindings.0.resolve(&self.tree).map_err(|error| self.explain(&error))
    }

    /// Values must stay out of logs and audit entries, and most errors quote them.
    fn explain(&self, error: &ExecutionError) -> String {
        match error {
            ExecutionError::NoSuchKey(key) if self.source.contains(key.as_str()) => {
                format!("there is no `{}`; test for it with has()", clip(key, 40))
            }
            ExecutionError::NoSuchKey(_) => {
                "a key that it computed is missing; test for it with `in`".to_owned()
            }
            ExecutionError::NoSuchOverload(_) | ExecutionError::UndeclaredReference(_) => {
                error.to_string()
            }
            _ => "an operator or function could not take its values".to_owned(),
        }
    }
}

/// The values of an expression's variables.
pub struct Bindings(Context<'static, 'static>, Rounded);

impl Default for Bindings {
    fn default() -> Self {
        Self(Context::with_env(Arc::clone(&ENVIRONMENT)), Rounded::default())
    }
}

impl Bindings {
    /// Binds `name` to a JSON value.
    #[must_use]
    pub fn with(mut self, name: &str, value: &Value) -> Self {
        if long::is_in(value) {
            self.1.add(value);
        }
        self.0.add_variable_from_value(name, to_cel(value));
        self
    }

    /// Binds `name` to a time.
    #[must_use]
    pub(crate) fn with_time(mut self, name: &str, time: Timestamp) -> Self {
        if let Some(time) = chrono::DateTime::from_timestamp_micros(time.as_microsecond()) {
            self.0.add_variable_from_value(name, cel::Value::Timestamp(time.fixed_offset()));
        }
        self
    }
}

fn parse(source: &str) -> Result<IdedExpr, String> {
    ENVIRONMENT.parser().max_recursion_depth(MAX_NESTING).parse(source).map_err(|errors| {
        match errors.errors.first() {
            Some(first) => {
                format!("not valid CEL, at character {}: {}", first.pos.1, clip(&first.msg, 120))
            }
            None => "not valid CEL".to_owned(),
        }
    })
}

/// A literal that is rounded would make a rule compare with another number than it shows.
fn check_numbers(source: &str) -> Result<(), String> {
    // Strings, comments and names are matched only to pass over the digits in them.
    static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let raw = r#"[rR](?:"""(?s:.)*?"""|'{3}(?s:.)*?'{3}|"[^"]*"|'[^']*')"#;
        let long = r#""""(?s:\\.|.)*?"""|'{3}(?s:\\.|.)*?'{3}"#;
        let short = r#""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"#;
        let double = r"[0-9]*\.[0-9]+(?:[eE][+-]?[0-9]+)?|[0-9]+[eE][+-]?[0-9]+";
        Regex::new(&format!(r"{raw}|{long}|{short}|//.*|({double})|[0-9A-Za-z_]+")).ok()
    });
    let mut doubles =
        TOKEN.iter().flat_map(|it| it.captures_iter(source)).filter_map(|it| it.get(1));
    match doubles.find(|it| !json::is_kept(it.as_str())) {
        Some(double) => Err(format!(
            "`{}` would not keep its digits; round it to 15 significant digits",
            clip(double.as_str(), 40)
        )),
        None => Ok(()),
    }
}

/// What each double in a reply with [`long`] numbers was written as, by its bits. An expression
/// compares such a number as a double, and passes it on as it was written. It is none where
/// different numbers have the same double.
#[derive(Default)]
struct Rounded(HashMap<u64, Option<Value>>);

impl Rounded {
    fn add(&mut self, value: &Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(members) if long::digits(value).is_none() => {
                members.values().for_each(|member| self.add(member))
            }
            _ if let cel::Value::Float(double) = to_cel(value) => {
                let known = self.0.entry(double.to_bits()).or_insert_with(|| Some(value.clone()));
                known.take_if(|known| known != value);
            }
            _ => {}
        }
    }
}

/// Unlike the crate's own conversion this prefers `int` to `uint`, so that `args.n + 1` works.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => cel::Value::Bool(*flag),
        // An integer beyond 64 bits is an id, which must not equal its neighbours.
        _ if let Some(digits) = long::digits(value) => match digits.parse() {
            Ok(double) if digits.contains(['.', 'e', 'E']) => cel::Value::Float(double),
            _ => cel::Value::String(Arc::new(digits.to_owned())),
        },
        Value::Number(number) => None
            .or_else(|| number.as_i64().map(cel::Value::Int))
            .or_else(|| number.as_u64().map(cel::Value::UInt))
            .unwrap_or_else(|| cel::Value::Float(number.as_f64().unwrap_or(f64::NAN))),
        Value::String(text) => cel::Value::String(Arc::new(text.clone())),
        Value::Array(items) => cel::Value::List(Arc::new(items.iter().map(to_cel).collect())),
        Value::Object(members) => {
            let entry =
                |(key, value): (&String, _)| (Key::String(Arc::new(key.clone())), to_cel(value));
            cel::Value::Map(Map {
                map: Arc::new(members.iter().map(entry).collect::<HashMap<_, _>>()),
            })
        }
    }
}

fn from_cel(value: &cel::Value, rounded: &Rounded) -> Option<Value> {
    let from_cel = |value| from_cel(value, rounded);
    Some(match value {
        cel::Value::Null => Value::Null,
        cel::Value::Bool(flag) => (*flag).into(),
        cel::Value::Int(number) => (*number).into(),
        cel::Value::UInt(number) => (*number).into(),
        cel::Value::Float(number) if let Some(written) = rounded.0.get(&number.to_bits()) => {
            written.clone()?
        }
        cel::Value::Float(number) => serde_json::Number::from_f64(*number)?.into(),
        cel::Value::String(text) => text.as_str().into(),
        cel::Value::Timestamp(time) => {
            Timestamp::from_microsecond(time.timestamp_micros()).ok()?.to_string().into()
        }
        cel::Value::List(items) => items.iter().map(from_cel).collect::<Option<_>>()?,
        cel::Value::Map(Map { map }) => {
            let members =
                map.iter().map(|(key, member)| Some((key.to_string(), from_cel(member)?)));
            members.collect::<Option<BTreeMap<_, _>>>()?.into_iter().collect()
        }
        _ => return None,
    })
}

/// Catches at load what would otherwise deny every call (`arg.amount`) or, worse, never match
/// (`agent == "support"`).
fn check_names<'e>(
    node: &'e IdedExpr,
    variables: &[Variable],
    local: &mut Vec<&'e str>,
) -> Result<(), String> {
    let record = |name: &str| {
        variables
            .iter()
            .find(|it| it.name == name && !it.fields.is_empty() && !local.contains(&name))
    };
    let rest: Vec<&IdedExpr> = match &node.expr {
        Expr::Ident(name) => {
            if let Some(Variable { name, fields }) = record(name) {
                return Err(format!(
                    "`{name}` needs a field: `{name}.{}`",
                    fields.join(&format!("`, `{name}."))
                ));
            }
            let names = || variables.iter().map(|variable| variable.name);
            if !names()
                .chain(BUILT_IN.iter().chain(local.iter()).copied())
                .any(|known| known == name)
            {
                return Err(format!("unknown variable `{name}`; {}", suggest(name, names())));
            }
            Vec::new()
        }
        Expr::Select(select) => {
            if let Expr::Ident(name) = &select.operand.expr
                && let Some(Variable { fields, .. }) = record(name)
            {
                let field = select.field.as_str();
                if !fields.contains(&field) {
                    return Err(format!(
                        "`{name}` has no `{field}`; {}",
                        suggest(field, fields.iter().copied())
                    ));
                }
                return Ok(());
            }
            vec![&select.operand]
        }
        Expr::Comprehension(each) => {
            check_names(&each.iter_range, variables, local)?;
            let outer = local.len();
            local.extend(
                [&each.iter_var, &each.accu_var]
                    .into_iter()
                    .chain(&each.iter_var2)
                    .map(String::as_str),
            );
            for part in [&each.accu_init, &each.loop_cond, &each.loop_step, &each.result] {
                check_names(part, variables, local)?;
            }
            local.truncate(outer);
            Vec::new()
        }
        _ => children(node),
    };
    rest.into_iter().try_for_each(|child| check_names(child, variables, local))
}

fn reads(node: &IdedExpr, variable: &str, field: &str) -> bool {
    let is_variable = |node: &IdedExpr| matches!(&node.expr, Expr::Ident(name) if name == variable);
    matches!(&node.expr, Expr::Select(it) if it.field == field && is_variable(&it.operand))
        || children(node).into_iter().any(|child| reads(child, variable, field))
}

fn children(node: &IdedExpr) -> Vec<&IdedExpr> {
    match &node.expr {
        Expr::Select(select) => vec![&select.operand],
        Expr::Comprehension(each) => {
            vec![&each.iter_range, &each.accu_init, &each.loop_cond, &each.loop_step, &each.result]
        }
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => (map.entries.iter())
            .flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                EntryExpr::StructField(field) => vec![&field.value],
            })
            .collect(),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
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
            (
                "args.n == 9007199254740993 && args.n != 9007199254740992",
                json!(9007199254740993_i64),
            ),
        ] {
            assert_eq!(holds(source, json!({"n": n})), Ok(true), "{source}");
        }
    }

    #[test]
    fn macros_and_extensions_are_there() {
        let source = "args.all(s, s.lowerAscii() == 'a') && args.distinct().size() == 2 && math.abs(-1) == 1";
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
}
