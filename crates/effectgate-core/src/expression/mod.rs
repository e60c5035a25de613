//! The operator's CEL expressions.

mod convert;
mod instrument;
mod metered;
mod patterns;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread;

use cel::common::ast::{EntryExpr, Expr, IdedExpr};
use cel::{Context, Env, ExecutionError, extensions};
use jiff::Timestamp;
use regex::Regex;
use serde_json::Value;

use self::convert::{Rounded, from_cel, to_cel};
use self::patterns::Literals;
use crate::cost;
use crate::json::{self, long};
use crate::text::{clip, suggest};

/// The most [steps](crate::cost) of one evaluation.
pub const MAX_STEPS: usize = 40_000_000;

/// The longest expression, in bytes.
const MAX_LENGTH: usize = 4096;

/// The deepest nesting of brackets, and the longest chain of operators. Parsing and evaluating both
/// recurse.
const MAX_NESTING: u16 = 32;

/// Unoptimised, the generated parser takes some 200 kB of stack for each level of nesting, and the
/// interpreter 40 kB.
const LARGE_STACK: usize = 32 << 20;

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
    for extension in [extensions::strings, extensions::lists, extensions::math, metered::extension]
    {
        // Only declaring a name twice fails, and a test uses each extension.
        let _ = environment.add_extension(extension);
    }
    Arc::new(environment)
});

/// A variable that an expression may use.
#[derive(Clone, Copy, Debug)]
pub struct Variable {
    /// The variable's name.
    pub name: &'static str,
    /// All the variable's fields; empty if they are not known beforehand.
    pub fields: &'static [&'static str],
}

/// A compiled expression.
#[derive(Clone, Debug)]
pub struct Expression {
    source: Arc<str>,
    tree: Arc<IdedExpr>,
    /// The tree that is run, which counts its steps.
    metered: Arc<IdedExpr>,
    /// Counting has made `metered` too deep for an ordinary thread's stack.
    is_deep: bool,
    literals: Arc<Literals>,
}

impl Expression {
    /// Compiles `source`, and checks that it names only these variables.
    pub fn compile(source: &str, variables: &[Variable]) -> Result<Self, String> {
        if source.len() > MAX_LENGTH {
            return Err(format!(
                "the expression is longer than {MAX_LENGTH} bytes; split it over several rules"
            ));
        }
        let tree = on_large_stack(|| parse(source))??;
        check_names(&tree, variables, &mut Vec::new())?;
        check_numbers(source)?;
        let metered = instrument::metered(&tree);
        Ok(Self {
            source: source.into(),
            is_deep: depth(&metered) > MAX_NESTING.into(),
            metered: Arc::new(metered),
            literals: Arc::new(Literals::of(&tree)),
            tree: Arc::new(tree),
        })
    }

    /// The expression as it was written.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Whether the expression reads `variable.field` anywhere.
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
        match self.run(bindings)? {
            Ok(cel::Value::Null) | Err(ExecutionError::NoSuchKey(_)) => Ok(None),
            Ok(value) => from_cel(&value, &bindings.rounded)
                .map(Some)
                .ok_or_else(|| "it gave a value that JSON cannot hold exactly".to_owned()),
            Err(error) => Err(self.explain(&error)),
        }
    }

    fn evaluate(&self, bindings: &Bindings) -> Result<cel::Value, String> {
        self.run(bindings)?.map_err(|error| self.explain(&error))
    }

    /// Passing the limit is no error of CEL's, which `||`, `&&` and `exists` could absorb.
    fn run(&self, bindings: &Bindings) -> Result<cel::ResolveResult, String> {
        let limit = MAX_STEPS.min(cost::left());
        let resolve = || patterns::with(&self.literals, || bindings.context.resolve(&self.metered));
        if !bindings.is_too_costly() {
            let measured = if self.is_deep {
                let measured = on_large_stack(|| cost::within(limit, resolve))?;
                cost::spend(measured.steps);
                measured
            } else {
                cost::within(limit, resolve)
            };
            if let Some(result) = measured.finished() {
                return Ok(result);
            }
        }
        bindings.is_too_costly.store(true, Ordering::Relaxed);
        Err(format!("it takes more than {} million steps", MAX_STEPS / 1_000_000))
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
pub struct Bindings {
    context: Context<'static, 'static>,
    rounded: Rounded,
    is_too_costly: AtomicBool,
}

impl Default for Bindings {
    fn default() -> Self {
        Self {
            context: Context::with_env(Arc::clone(&ENVIRONMENT)),
            rounded: Rounded::default(),
            is_too_costly: AtomicBool::new(false),
        }
    }
}

impl Bindings {
    /// Binds `name` to a JSON value.
    #[must_use]
    pub fn with(mut self, name: &str, value: &Value) -> Self {
        if long::is_in(value) {
            self.rounded.add(value);
        }
        self.context.add_variable_as_val(name, to_cel(value));
        self
    }

    /// Whether an expression has passed [`MAX_STEPS`] on these values. Any further one then fails at
    /// once, so that many rules or grants do not multiply the cost.
    pub fn is_too_costly(&self) -> bool {
        self.is_too_costly.load(Ordering::Relaxed)
    }

    /// Binds `name` to a time.
    #[must_use]
    pub(crate) fn with_time(mut self, name: &str, time: Timestamp) -> Self {
        if let Some(time) = chrono::DateTime::from_timestamp_micros(time.as_microsecond()) {
            self.context.add_variable_from_value(name, cel::Value::Timestamp(time.fixed_offset()));
        }
        self
    }
}

fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, String> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(LARGE_STACK).spawn_scoped(scope, work);
        thread.map_err(|why| why.to_string())?.join().map_err(|_| "not valid CEL".to_owned())
    })
}

fn parse(source: &str) -> Result<IdedExpr, String> {
    let parsed = ENVIRONMENT.parser().max_recursion_depth(MAX_NESTING).parse(source);
    parsed.map_err(|errors| match errors.errors.first() {
        Some(it) => format!("not valid CEL, at character {}: {}", it.pos.1, clip(&it.msg, 120)),
        None => "not valid CEL".to_owned(),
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
    let Some(rounded) = doubles.find(|it| !json::is_kept(it.as_str())) else { return Ok(()) };
    let rounded = clip(rounded.as_str(), 40);
    Err(format!("`{rounded}` would not keep its digits; round it to 15 significant digits"))
}

/// Catches at load what would otherwise deny every call (`arg.amount`) or, worse, never match
/// (`agent == "support"`).
fn check_names<'e>(
    node: &'e IdedExpr,
    variables: &[Variable],
    local: &mut Vec<&'e str>,
) -> Result<(), String> {
    let record = |name: &str| {
        let mut records = variables.iter().filter(|it| !it.fields.is_empty());
        records.find(|it| it.name == name && !local.contains(&name))
    };
    match &node.expr {
        Expr::Ident(name) if let Some(Variable { fields, .. }) = record(name) => {
            let fields = fields.join(&format!("`, `{name}."));
            Err(format!("`{name}` needs a field: `{name}.{fields}`"))
        }
        Expr::Ident(name) => {
            let names = || variables.iter().map(|variable| variable.name);
            let mut known = names().chain(BUILT_IN.iter().chain(local.iter()).copied());
            if known.any(|known| known == name) {
                return Ok(());
            }
            Err(format!("unknown variable `{name}`; {}", suggest(name, names())))
        }
        Expr::Select(select)
            if let Expr::Ident(name) = &select.operand.expr
                && let Some(Variable { fields, .. }) = record(name) =>
        {
            let field = select.field.as_str();
            if fields.contains(&field) {
                return Ok(());
            }
            Err(format!("`{name}` has no `{field}`; {}", suggest(field, fields.iter().copied())))
        }
        Expr::Comprehension(each) => {
            check_names(&each.iter_range, variables, local)?;
            let outer = local.len();
            let bound = [&each.iter_var, &each.accu_var].into_iter().chain(&each.iter_var2);
            local.extend(bound.map(String::as_str));
            for part in [&each.accu_init, &each.loop_cond, &each.loop_step, &each.result] {
                check_names(part, variables, local)?;
            }
            local.truncate(outer);
            Ok(())
        }
        _ => children(node).into_iter().try_for_each(|child| check_names(child, variables, local)),
    }
}

fn reads(node: &IdedExpr, variable: &str, field: &str) -> bool {
    let is_variable = |node: &IdedExpr| matches!(&node.expr, Expr::Ident(name) if name == variable);
    matches!(&node.expr, Expr::Select(it) if it.field == field && is_variable(&it.operand))
        || children(node).into_iter().any(|child| reads(child, variable, field))
}

fn depth(node: &IdedExpr) -> usize {
    1 + children(node).into_iter().map(depth).max().unwrap_or(0)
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
mod tests;
