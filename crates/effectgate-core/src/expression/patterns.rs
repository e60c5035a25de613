//! Regular expressions for `matches`, within the limit on [steps](crate::cost).
//!
//! A pattern that the operator wrote is compiled once. One that the expression computes may be an
//! agent's, so it pays for the worst that compiling and matching can take.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use cel::ExecutionError;
use cel::common::ast::{Expr, IdedExpr, LiteralValue};
use regex::{Regex, RegexBuilder};

use super::children;
use super::metered::pay;

/// The engine does not say how large a compiled pattern is. So one is tried under each of these
/// limits in turn, in bytes, and is priced by the first that it keeps to.
const SIZES: [usize; 5] = [1 << 11, 1 << 13, 1 << 16, 1 << 19, 10 << 20];

/// The steps of parsing one byte of a pattern: `\w` stands for 700 ranges, and ignoring case visits
/// each character of a range.
const PARSE_STEPS: usize = 1000;
const FOLDING_PARSE_STEPS: usize = 100_000;

thread_local! {
    static EVALUATION: RefCell<Option<Evaluation>> = const { RefCell::new(None) };
}

/// The strings that are written in an expression, each compiled if it is used as a pattern.
#[derive(Debug, Default)]
pub(super) struct Literals(HashMap<String, OnceLock<Option<Regex>>>);

impl Literals {
    pub(super) fn of(tree: &IdedExpr) -> Self {
        let (mut literals, mut waiting) = (Self::default(), vec![tree]);
        while let Some(node) = waiting.pop() {
            if let Expr::Literal(LiteralValue::String(text)) = &node.expr {
                literals.0.insert(text.inner().to_owned(), OnceLock::new());
            }
            waiting.extend(children(node));
        }
        literals
    }
}

/// The patterns of one evaluation.
struct Evaluation {
    literals: Arc<Literals>,
    /// Each with the one of [`SIZES`] that it keeps to; none if it does not compile.
    computed: HashMap<String, Option<(Regex, usize)>>,
}

/// Runs `evaluate` for an expression that has these `literals`.
pub(super) fn with<T>(literals: &Arc<Literals>, evaluate: impl FnOnce() -> T) -> T {
    EVALUATION.set(Some(Evaluation { literals: Arc::clone(literals), computed: HashMap::new() }));
    let result = evaluate();
    EVALUATION.set(None);
    result
}

pub(super) fn is_match(text: &str, pattern: &str) -> Result<bool, ExecutionError> {
    let invalid = || ExecutionError::function_error("matches", "not a valid pattern");
    pay(8 + text.len() / 2 + pattern.len() / 4)?;
    EVALUATION.with_borrow_mut(|evaluation| {
        let Evaluation { literals, computed } = evaluation.as_mut().ok_or_else(invalid)?;
        if let Some(compiled) = literals.0.get(pattern) {
            let regex = compiled.get_or_init(|| Regex::new(pattern).ok());
            return Ok(regex.as_ref().ok_or_else(invalid)?.is_match(text));
        }
        if !computed.contains_key(pattern) {
            computed.insert(pattern.to_owned(), compile(pattern)?);
        }
        let (regex, size) = computed[pattern].as_ref().ok_or_else(invalid)?;
        // At worst, every state of the pattern is followed for each byte.
        pay(text.len().saturating_mul(size / 128))?;
        Ok(regex.is_match(text))
    })
}

fn compile(pattern: &str) -> Result<Option<(Regex, usize)>, ExecutionError> {
    let may_fold = pattern.split("(?").skip(1).any(|group| {
        group.chars().take_while(|flag| !matches!(flag, ':' | ')' | '<')).any(|flag| flag == 'i')
    });
    let parsing = if may_fold { FOLDING_PARSE_STEPS } else { PARSE_STEPS };
    for size in SIZES {
        pay(pattern.len().saturating_mul(parsing).saturating_add(size))?;
        match RegexBuilder::new(pattern).size_limit(size).build() {
            Ok(regex) => return Ok(Some((regex, size))),
            Err(regex::Error::CompiledTooBig(_)) => {}
            Err(_) => break,
        }
    }
    Ok(None)
}
