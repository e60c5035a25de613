//! Matching a schema's patterns within a bounded cost.
//!
//! Most patterns take linear time. One with look-around or a back-reference needs backtracking,
//! which a chosen value can make exponential, so all such matches of one call share a [`MatchBudget`].
//! The budget counts steps and not time, so that the same arguments always get the same answer.

use std::sync::OnceLock;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, PatternOptions, Validator};
use serde_json::{Value, json};

use super::dialect;
use crate::cost;
use crate::text::clip;

/// The longest text that is matched by backtracking, in bytes.
const MAX_TEXT: usize = 16 << 10;

/// The most times that one match may backtrack.
pub(super) const MAX_BACKTRACKS: usize = 1 << 18;

/// The engine does not say how often it backtracked. So a match is tried under each of these limits
/// in turn, and pays for the whole of each.
const LIMITS: [usize; 4] = [1 << 6, 1 << 10, 1 << 14, MAX_BACKTRACKS];

/// The steps that all backtracking for one call may take.
const MAX_STEPS: usize = 1 << 29;

/// The steps that one backtrack costs, however short the text.
const MIN_STEPS: usize = 64;

/// The steps that are left for one call's arguments.
pub(super) struct MatchBudget(usize);

impl Default for MatchBudget {
    fn default() -> Self {
        Self(MAX_STEPS)
    }
}

impl MatchBudget {
    /// Pays for the worst case, in which the engine reads all of the text at each position and
    /// after each backtrack.
    fn spend(&mut self, backtracks: usize, length: usize) -> Option<()> {
        let steps = (backtracks + length).saturating_mul(length.max(MIN_STEPS));
        self.0 = self.0.checked_sub(steps)?;
        // The worst case is far from the usual one, so the call's own limit is charged less.
        cost::spend(steps / MIN_STEPS).then_some(())
    }
}

/// A regular expression of a schema, compiled when it is first used.
pub(super) struct Pattern {
    source: String,
    engine: OnceLock<Option<Compiled>>,
}

/// Each engine is the validator's own, which reads a pattern as ECMAScript does.
struct Compiled {
    /// The spelling of the pattern that compiles.
    spelling: String,
    matcher: Matcher,
}

enum Matcher {
    Linear(Validator),
    /// One for each of [`LIMITS`].
    Backtracking(Box<[OnceLock<Option<Validator>>; LIMITS.len()]>),
}

impl Pattern {
    pub(super) fn new(source: &str) -> Self {
        Self { source: source.to_owned(), engine: OnceLock::new() }
    }

    pub(super) fn source(&self) -> &str {
        &self.source
    }

    /// The spelling that an engine compiles; none if no engine can.
    pub(super) fn spelling(&self) -> Option<&str> {
        self.engine().map(|engine| engine.spelling.as_str())
    }

    pub(super) fn backtracks(&self) -> bool {
        self.engine().is_some_and(|engine| matches!(engine.matcher, Matcher::Backtracking(_)))
    }

    /// Whether `value` fits, as any value but a string does. The error says why that is not known.
    pub(super) fn accepts(&self, value: &Value, budget: &mut MatchBudget) -> Result<bool, String> {
        let Some(text) = value.as_str() else { return Ok(true) };
        let Compiled { spelling, matcher } = self.engine().ok_or_else(|| self.why_unusable())?;
        let tries = match matcher {
            Matcher::Linear(validator) => return Ok(validator.is_valid(value)),
            Matcher::Backtracking(tries) => tries,
        };
        let shown = || clip(&self.source, 200);
        if text.len() > MAX_TEXT {
            let most = MAX_TEXT >> 10;
            return Err(format!(
                "only {most} KiB can be checked against the pattern `{}`; send a shorter value",
                shown()
            ));
        }
        for (limit, validator) in LIMITS.into_iter().zip(tries.iter()) {
            let validator = validator.get_or_init(|| backtracking(spelling, limit));
            let (Some(validator), Some(())) = (validator, budget.spend(limit, text.len())) else {
                break;
            };
            match validator.validate(value).as_ref().map_err(|error| error.kind()) {
                Ok(()) => return Ok(true),
                Err(ValidationErrorKind::BacktrackLimitExceeded { .. }) => {}
                Err(_) => return Ok(false),
            }
        }
        Err(format!(
            "it takes too many steps to check against the pattern `{}`; send shorter or fewer values",
            shown()
        ))
    }

    pub(super) fn why_unusable(&self) -> String {
        format!(
            "it cannot be checked, since the pattern `{}` does not compile; leave it out, or have the operator correct the tool's schema",
            clip(&self.source, 200)
        )
    }

    fn engine(&self) -> Option<&Compiled> {
        let compile = || {
            let mut spellings = vec![self.source.clone(), dialect::respelled(&self.source)];
            spellings.dedup();
            let linear = spellings.iter().find_map(|spelling| {
                let matcher = Matcher::Linear(linear(spelling)?);
                Some(Compiled { spelling: spelling.clone(), matcher })
            });
            linear.or_else(|| {
                spellings.push(dialect::counted(&self.source));
                spellings.into_iter().find_map(|spelling| {
                    let mut tries: [OnceLock<_>; LIMITS.len()] = Default::default();
                    tries[0] = Some(backtracking(&spelling, LIMITS[0])?).into();
                    Some(Compiled { spelling, matcher: Matcher::Backtracking(Box::new(tries)) })
                })
            })
        };
        self.engine.get_or_init(compile).as_ref()
    }
}

/// Whether the linear-time engine compiles `pattern` just as it is written.
pub fn is_plain_pattern(pattern: &str) -> bool {
    linear(pattern).is_some()
}

fn linear(pattern: &str) -> Option<Validator> {
    compile(pattern, PatternOptions::regex())
}

fn backtracking(pattern: &str, limit: usize) -> Option<Validator> {
    compile(pattern, PatternOptions::fancy_regex().backtrack_limit(limit))
}

fn compile<E>(pattern: &str, engine: PatternOptions<E>) -> Option<Validator> {
    let options = jsonschema::options().with_draft(Draft::Draft202012).offline();
    options.with_pattern_options(engine).build(&json!({"pattern": pattern})).ok()
}
