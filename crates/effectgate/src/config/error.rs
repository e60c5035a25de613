//! Why a gate cannot start.

use std::path::Path;

use effectgate_core::text::{clip, pasting_accident, suggest};
use serde_saphyr::Error as Yaml;

/// The gate cannot open: its configuration is wrong, or its database cannot be used.
///
/// The message names the file and line where there are any, the cause, and the fix.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);

impl SetupError {
    pub(crate) fn new(message: impl ToString) -> Self {
        Self(message.to_string())
    }

    pub(super) fn in_file(path: Option<&Path>, line: Option<u64>, message: String) -> Self {
        let file = path.unwrap_or("configuration".as_ref()).display();
        match line.filter(|line| *line > 0) {
            Some(line) => Self(format!("{file}:{line}: {message}")),
            None => Self(format!("{file}: {message}")),
        }
    }

    pub(super) fn from_yaml(path: Option<&Path>, text: &str, error: &Yaml) -> Self {
        if let Some((line, accident)) = pasting_accident(text) {
            return Self::in_file(path, Some(line), accident.into());
        }
        let message = match error.original_error() {
            Yaml::SerdeUnknownField { field, expected, .. } => {
                let fix = suggest(field, expected.iter().copied());
                format!("unknown key `{}`; {fix}", clip(field, 60))
            }
            Yaml::SerdeUnknownVariant { variant, expected, .. } => {
                let fix = suggest(variant, expected.iter().copied());
                format!("unknown value `{}`; {fix}", clip(variant, 60))
            }
            Yaml::SerdeMissingField { field, .. } => format!("`{field}` is missing; add it"),
            Yaml::DuplicateMappingKey { key: Some(key), .. } => {
                format!("`{}` is given twice; keep one", clip(key, 60))
            }
            Yaml::Unexpected { expected: "sequence start", .. } => {
                "this must be a list; write it as `[a, b]`".into()
            }
            Yaml::Unexpected { expected: "mapping start", .. } => {
                "this must be `key: value` pairs; check the indentation".into()
            }
            Yaml::InvalidScalar { ty, .. } if ty.starts_with('u') => {
                "this must be a whole number; write it in digits, without quotes".into()
            }
            Yaml::InvalidBooleanStrict { .. } => "this must be `true` or `false`".into(),
            other => {
                let text = other.render_with_formatter(&serde_saphyr::UserMessageFormatter);
                let cause = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause);
                // Our own messages come with their fix.
                let has_fix = matches!(other, Yaml::Message { .. });
                if has_fix { cause.to_owned() } else { format!("{cause}; correct the YAML there") }
            }
        };
        Self::in_file(path, error.location().map(|location| location.line()), message)
    }
}
