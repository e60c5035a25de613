//! A compiled schema that refuses whatever it cannot check.
//!
//! A keyword can only answer yes or no, and under `not` or `if` a cautious no would let a value in.
//! So a keyword that cannot tell makes a note, and any note refuses the arguments.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, mem, ptr};

use jsonschema::{Draft, Keyword, PatternOptions, ValidationError};
use serde_json::{Map, Value};

use super::metered::{self, Metered, MeteredValue};
use super::pattern::{MAX_BACKTRACKS, MatchBudget, Pattern};
use super::{Fault, MAX_FAULTS, SHOWN_CHARACTERS, explain};
use crate::cost;
use crate::json::{self, Path};
use crate::text::clip;

/// The keyword that stands for constraints which the gate cannot check. Its value says why, and
/// any argument that it applies to is refused.
pub const UNCHECKABLE: &str = "x-uncheckable";

thread_local! {
    /// The validator hands a keyword nothing but the value.
    static TRAVERSAL: RefCell<Traversal> = RefCell::default();
}

/// What the keywords share during one pass over the arguments.
#[derive(Default)]
struct Traversal {
    budget: MatchBudget,
    /// The address of each value that could not be checked, with the reason.
    unchecked: Vec<(usize, String)>,
}

impl Traversal {
    /// What `work` gives, and a fault for each of the `arguments` that it could not check.
    fn over<T>(arguments: &Value, work: impl FnOnce() -> T) -> (T, Vec<Fault>) {
        TRAVERSAL.take();
        let outcome = work();
        let fault = |(address, why): (usize, String)| {
            let is_there = |value: &Value| ptr::from_ref(value).addr() == address;
            let found = json::find(arguments, &Path::Root, &is_there);
            Fault::new(found.map(|(path, _)| path).unwrap_or_default(), why)
        };
        (outcome, TRAVERSAL.take().unchecked.into_iter().map(fault).collect())
    }

    fn note(&mut self, value: &Value, why: String) {
        let address = ptr::from_ref(value).addr();
        if self.unchecked.len() < MAX_FAULTS && self.unchecked.iter().all(|it| it.0 != address) {
            self.unchecked.push((address, why));
        }
    }
}

pub(super) struct Validator {
    schema: jsonschema::Validator<Metered>,
    /// The patterns of `patternProperties` that backtrack.
    key_patterns: Vec<Pattern>,
}

impl Validator {
    pub(super) fn compile(document: &Value) -> Result<Self, String> {
        let (mut document, mut key_patterns) = (document.clone(), Vec::new());
        each_schema(&mut document, &mut |schema| respell_keys(schema, &mut key_patterns));

        let known = Mutex::new(HashMap::<String, Arc<Pattern>>::new());
        let options = jsonschema::options_for::<Metered>()
            .with_draft(Draft::Draft202012)
            .offline()
            .should_validate_formats(false)
            .with_keyword("pattern", move |_, source, _| {
                let source = source.as_str().unwrap_or_default();
                let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
                let pattern =
                    known.entry(source.to_owned()).or_insert_with(|| Pattern::new(source).into());
                Ok(Box::new(Matches(Arc::clone(pattern))))
            })
            .with_keyword(UNCHECKABLE, |_, why, _| {
                Ok(Box::new(Uncheckable(why.as_str().unwrap_or_default().to_owned())))
            });
        let options = if key_patterns.is_empty() {
            options.with_pattern_options(PatternOptions::regex())
        } else {
            let engine = PatternOptions::fancy_regex().backtrack_limit(MAX_BACKTRACKS);
            options.with_pattern_options(engine)
        };
        let schema = options.build(&document).map_err(|error| {
            format!("{} at `{}`", clip(&error.to_string(), 200), error.instance_path())
        })?;
        Ok(Self { schema, key_patterns })
    }

    /// What is wrong with `arguments`; nothing if they are known to be valid.
    pub(super) fn faults(&self, arguments: &Value) -> Vec<Fault> {
        if let Err(fault) = self.try_keys(arguments, &Path::Root, &mut MatchBudget::default()) {
            return vec![fault];
        }
        let check = || metered::traversal(|| self.schema.is_valid(MeteredValue::root(arguments)));
        let (verdict, mut faults) = Traversal::over(arguments, check);
        let Some(is_valid) = verdict.finished().flatten() else { return vec![Fault::too_costly()] };
        if !is_valid {
            let (wrong, unchecked) =
                Traversal::over(arguments, || explain::faults(&self.schema, arguments));
            faults.extend(wrong.into_iter().chain(unchecked));
        }
        faults
    }

    /// The validator matches keys by itself, outside any budget. So every key is first shown to be
    /// cheap to match.
    fn try_keys(
        &self,
        value: &Value,
        path: &Path<'_>,
        budget: &mut MatchBudget,
    ) -> Result<(), Fault> {
        match value {
            _ if self.key_patterns.is_empty() => Ok(()),
            Value::Array(items) => (items.iter().enumerate())
                .try_for_each(|(at, item)| self.try_keys(item, &Path::Index(path, at), budget)),
            Value::Object(members) => members.iter().try_for_each(|(key, member)| {
                let (path, key) = (&Path::Key(path, key), Value::from(key.as_str()));
                for pattern in &self.key_patterns {
                    pattern.accepts(&key, budget).map_err(|why| Fault::new(path, why))?;
                }
                self.try_keys(member, path, budget)
            }),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Validator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Validator").finish_non_exhaustive()
    }
}

/// The first of the patterns in `document` that does not compile.
pub(super) fn unusable_pattern(document: &Value) -> Option<String> {
    let mut sources = Vec::new();
    each_schema(&mut document.clone(), &mut |schema| {
        let of_keys = schema.get("patternProperties").and_then(Value::as_object);
        sources.extend(schema.get("pattern").and_then(Value::as_str).map(str::to_owned));
        sources.extend(of_keys.into_iter().flat_map(Map::keys).cloned());
    });
    sources.into_iter().find(|source| Pattern::new(source).spelling().is_none())
}

/// Gives the patterns of `patternProperties` a spelling that compiles, and collects those that
/// backtrack. If one has no such spelling, nothing can be said of any member.
fn respell_keys(schema: &mut Map<String, Value>, backtracking: &mut Vec<Pattern>) {
    let Some(Value::Object(by_pattern)) = schema.get_mut("patternProperties") else { return };
    for (source, member) in mem::take(by_pattern) {
        let pattern = Pattern::new(&source);
        let Some(spelling) = pattern.spelling() else {
            schema.retain(|keyword, _| matches!(keyword.as_str(), "$defs" | "definitions"));
            schema.insert(UNCHECKABLE.to_owned(), pattern.why_unusable().into());
            return;
        };
        by_pattern.insert(spelling.to_owned(), member);
        if pattern.backtracks() && backtracking.iter().all(|known| known.source() != source) {
            backtracking.push(pattern);
        }
    }
}

/// Hands `visit` the keywords of `schema`, and then those of each schema within it.
fn each_schema(schema: &mut Value, visit: &mut impl FnMut(&mut Map<String, Value>)) {
    match schema {
        Value::Array(schemas) => schemas.iter_mut().for_each(|it| each_schema(it, visit)),
        Value::Object(keywords) => {
            visit(keywords);
            for (keyword, value) in keywords {
                match (keyword.as_str(), value) {
                    ("const" | "enum" | "default" | "example" | "examples", _) => {}
                    (
                        "properties" | "patternProperties" | "dependentSchemas" | "dependencies"
                        | "$defs" | "definitions",
                        Value::Object(named),
                    ) => named.values_mut().for_each(|it| each_schema(it, visit)),
                    (_, value) => each_schema(value, visit),
                }
            }
        }
        _ => {}
    }
}

/// The keyword `pattern`.
struct Matches(Arc<Pattern>);

impl<'i> Keyword<'i, Metered> for Matches {
    fn validate(&self, place: MeteredValue<'i, Value>) -> Result<(), ValidationError<'i>> {
        if self.is_valid(place.clone()) {
            return Ok(());
        }
        let beginning = clip(place.value.as_str().unwrap_or_default(), SHOWN_CHARACTERS);
        let (value, pattern) = (explain::quoted(&beginning.into()), self.0.source());
        Err(ValidationError::custom(format!("{value} does not match \"{pattern}\"")))
    }

    fn is_valid(&self, MeteredValue { value, .. }: MeteredValue<'i, Value>) -> bool {
        if !cost::spend(4 + value.as_str().map_or(0, str::len) / 4) {
            return true;
        }
        TRAVERSAL.with_borrow_mut(|traversal| {
            self.0.accepts(value, &mut traversal.budget).unwrap_or_else(|why| {
                traversal.note(value, why);
                true
            })
        })
    }
}

/// The keyword [`UNCHECKABLE`].
struct Uncheckable(String);

impl<'i> Keyword<'i, Metered> for Uncheckable {
    fn validate(&self, place: MeteredValue<'i, Value>) -> Result<(), ValidationError<'i>> {
        self.is_valid(place);
        Ok(())
    }

    fn is_valid(&self, MeteredValue { value, .. }: MeteredValue<'i, Value>) -> bool {
        TRAVERSAL.with_borrow_mut(|traversal| traversal.note(value, self.0.clone()));
        true
    }
}
