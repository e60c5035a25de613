//! A validator's errors, in words that a model can act on.

use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::paths::LocationSegment;
use jsonschema::{ValidationError, Validator};
use serde_json::Value;

use super::{Fault, MAX_FAULTS};
use crate::text::clip;

pub(super) fn faults(validator: &Validator, arguments: &Value) -> Vec<Fault> {
    let mut faults = Vec::new();
    for error in validator.iter_errors(arguments).take(MAX_FAULTS) {
        explain(&error, &mut faults);
    }
    faults
}

fn explain(error: &ValidationError<'_>, faults: &mut Vec<Fault>) {
    let path =
        error.instance_path().segments().fold(String::new(), |path, segment| match segment {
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
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } if !context.is_empty() => {
            // The alternative that was meant is likely the one of the right type with the least wrong.
            let distance = |errors: &&Vec<ValidationError<'_>>| {
                let wrong_type = errors.iter().any(|inner| {
                    matches!(inner.kind(), Kind::Type { .. })
                        && inner.instance_path() == error.instance_path()
                });
                (wrong_type, errors.len())
            };
            for inner in context.iter().min_by_key(distance).into_iter().flatten().take(MAX_FAULTS)
            {
                explain(inner, faults);
            }
        }
        _ => {
            let value = clip(&error.instance().to_string(), 60).into_owned();
            faults.push(Fault::new(path, error.masked_with(value).to_string()));
        }
    }
}

fn member(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}
