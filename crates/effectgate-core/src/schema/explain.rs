//! A validator's errors, in words that a model can act on.

use std::cmp::Reverse;

use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::paths::LocationSegment;
use jsonschema::{ValidationError, Validator};
use serde_json::Value;

use super::metered::{self, Metered, MeteredValue};
use super::{Fault, MAX_FAULTS, SHOWN_CHARACTERS};
use crate::text::clip;

/// What is wrong with `arguments`, which are invalid. There is always something.
pub(super) fn faults(validator: &Validator<Metered>, arguments: &Value) -> Vec<Fault> {
    let traversal =
        metered::traversal(|| Vec::from_iter(validator.iter_errors(MeteredValue::root(arguments))));
    let mut faults = Vec::new();
    for error in Causes::of_all(&traversal.value.unwrap_or_default()).errors {
        explain(error, arguments, &mut faults);
    }
    if traversal.is_over || faults.is_empty() {
        let message = "they do not fit the tool's schema, and finding every fault takes too many steps; check the rest against the schema too";
        faults.push(Fault::new("", message));
    }
    faults
}

/// The beginning of `value`, as JSON.
pub(super) fn quoted(value: &Value) -> String {
    clip(&value.to_string(), SHOWN_CHARACTERS).into_owned()
}

/// The errors that are worth reporting, of some errors and the alternatives within them.
struct Causes<'e> {
    errors: Vec<&'e ValidationError<'e>>,
    /// The validator had steps left for all that they were chosen from.
    is_complete: bool,
}

impl<'e> Causes<'e> {
    fn of_all(errors: &'e [ValidationError<'e>]) -> Self {
        let each: Vec<_> = errors.iter().map(Self::of).collect();
        // Only a lack of steps leaves an invalid value with no error.
        let is_complete = !each.is_empty() && each.iter().all(|it| it.is_complete);
        let mut errors: Vec<_> = each.into_iter().flat_map(|it| it.errors).collect();
        if !is_complete {
            errors.sort_by_cached_key(|error| Reverse(depth(error)));
        }
        errors.truncate(MAX_FAULTS);
        Self { errors, is_complete }
    }

    fn of(error: &'e ValidationError<'e>) -> Self {
        let context = match error.kind() {
            Kind::AnyOf { context } | Kind::OneOfNotValid { context } => context.as_slice(),
            _ => &[],
        };
        let alternatives: Vec<_> = context.iter().map(|it| (it, Self::of_all(it))).collect();
        if metered::is_late(error.instance())
            || alternatives.iter().any(|(_, causes)| !causes.is_complete)
        {
            // It is not known which alternative was meant, so what they say of this level may be
            // beside the point. The fault that lies deepest is the one that cost the steps.
            let mut errors: Vec<_> = alternatives.into_iter().flat_map(|it| it.1.errors).collect();
            let deepest = errors.iter().map(|it| depth(it)).max();
            errors.retain(|it| Some(depth(it)) == deepest);
            errors.truncate(MAX_FAULTS);
            return Self { errors, is_complete: false };
        }
        // The alternative that was meant is likely the one of the right type with the least wrong,
        // and then the one that fits furthest in.
        let meant = alternatives.into_iter().min_by_key(|(errors, causes)| {
            let wrong_type = errors.iter().any(|inner| {
                matches!(inner.kind(), Kind::Type { .. })
                    && inner.instance_path() == error.instance_path()
            });
            (wrong_type, errors.len(), Reverse(causes.errors.iter().map(|it| depth(it)).max()))
        });
        meant.map_or(Self { errors: vec![error], is_complete: true }, |(_, causes)| causes)
    }
}

fn depth(error: &ValidationError<'_>) -> usize {
    error.instance_path().as_str().matches('/').count()
}

fn explain(error: &ValidationError<'_>, arguments: &Value, faults: &mut Vec<Fault>) {
    let segments = error.instance_path().segments();
    let path = segments.fold(String::new(), |path, segment| match segment {
        LocationSegment::Property(key) => member(&path, &key),
        LocationSegment::Index(index) => format!("{path}[{index}]"),
    });
    match error.kind() {
        Kind::Required { property } => {
            let path = member(&path, property.as_str().unwrap_or_default());
            faults.push(Fault::new(path, "required, but missing"));
        }
        Kind::AdditionalProperties { unexpected } | Kind::UnevaluatedProperties { unexpected } => {
            let unknown = |key: &String| Fault::new(member(&path, key), "unknown argument");
            faults.extend(unexpected.iter().take(MAX_FAULTS).map(unknown));
        }
        Kind::Enum { options } => {
            faults.push(Fault::new(path, format!("must be one of {options}")))
        }
        _ => {
            // The error has only a stand-in for the value.
            let value = arguments.pointer(error.instance_path().as_str());
            let value = quoted(value.unwrap_or(error.instance()));
            faults.push(Fault::new(path, error.masked_with(value).to_string()));
        }
    }
}

fn member(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}
