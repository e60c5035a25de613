//! Giving arguments the types that their schema asks for, and catching misspelt names.

use serde_json::{Map, Value};

use super::outline::Outline;
use super::{Fault, MAX_FAULTS};
use crate::json::{self, JsonError, MAX_DEPTH, Path};
use crate::text::suggest;

/// Mends `arguments` in place, and returns the faults that a validator would miss or word poorly.
pub(super) fn normalise(schema: &Value, arguments: &mut Value) -> Vec<Fault> {
    let mut walk = Walk { faults: Vec::new() };
    walk.visit(&Outline::of(schema), arguments, &Path::Root, 0);
    walk.faults
}

struct Walk {
    faults: Vec<Fault>,
}

impl Walk {
    fn visit(&mut self, outline: &Outline<'_>, value: &mut Value, path: &Path<'_>, depth: usize) {
        if outline.is_empty() || depth > MAX_DEPTH || self.faults.len() >= MAX_FAULTS {
            return;
        }
        if let Some(typed) = self.retyped(outline, value, path) {
            *value = typed;
        }
        match value {
            Value::Array(items) => {
                let outline = outline.item();
                for (index, item) in items.iter_mut().enumerate() {
                    self.visit(&outline, item, &Path::Index(path, index), depth + 1);
                }
            }
            Value::Object(members) => {
                let unknown = members.keys().filter(|key| is_unknown(outline, members, key));
                self.faults.extend(unknown.take(MAX_FAULTS).map(|key| {
                    let message = format!("unknown argument; {}", suggest(key, outline.names()));
                    Fault::new(Path::Key(path, key), message)
                }));
                for (key, member) in members {
                    self.visit(&outline.member(key), member, &Path::Key(path, key), depth + 1);
                }
            }
            _ => {}
        }
    }

    /// The value that was meant, where the schema has no place for the one that was sent.
    fn retyped(&mut self, outline: &Outline<'_>, value: &Value, path: &Path<'_>) -> Option<Value> {
        let meant = match value {
            // A place may take some strings and not this one, as when `""` unsets a number.
            _ if outline.expects(value) && (!value.is_string() || outline.allows(value)) => {
                return None;
            }
            Value::Number(_) => value.clone(),
            Value::String(text) => match json::parse(text.as_bytes()) {
                Ok(Value::String(_)) => return None,
                Ok(parsed) => parsed,
                Err(JsonError::Ambiguous { path: inner, problem })
                    if outline.expects(&kind_of(text)) =>
                {
                    let colon = if inner.is_empty() { "" } else { ": " };
                    self.faults.push(Fault::new(path, format!("{inner}{colon}{problem}")));
                    return None;
                }
                Err(_) => return None,
            },
            _ => return None,
        };
        if outline.expects(&meant) {
            return Some(meant);
        }
        let number = meant.as_number().filter(|_| outline.expects(&0.into()))?;
        let integer = json::as_integer(number);
        if integer.is_none() && number.as_f64().is_some_and(|float| float.fract() == 0.0) {
            self.faults.push(Fault::new(
                path,
                "written so, it has lost digits; write the integer without `.` or `e`",
            ));
        }
        integer.map(Value::Number)
    }
}

/// A value of the type that the JSON `text` has, given that it is an object, an array or a number.
fn kind_of(text: &str) -> Value {
    match text.trim_start().chars().next() {
        Some('{') => Map::new().into(),
        Some('[') => Value::Array(Vec::new()),
        _ => 0.into(),
    }
}

/// Whether `key` has no place in its object.
///
/// Most descriptions leave their objects open without meaning to, so a near miss of a declared name
/// is refused there too. The upstream would drop it in silence or, worse, read `Amount` as the
/// `amount` that policy has just judged.
fn is_unknown(outline: &Outline<'_>, members: &Map<String, Value>, key: &str) -> bool {
    if outline.declares(key) {
        return false;
    }
    // Upper case first, so that `ſ` and `K` fold as they do in case-blind JSON decoders.
    let fold = |name: &str| name.to_uppercase().to_lowercase().replace(['_', '-'], "");
    let folded = fold(key);
    let is_twin = |name: &str| fold(name) == folded;
    let is_slip = |name: &str| {
        name.len() > 3
            && name.len().abs_diff(key.len()) <= 1
            && !members.contains_key(name)
            && strsim::osa_distance(name, key) == 1
    };
    match outline.takes_other_members() {
        Some(false) => true,
        Some(true) => outline.names().any(is_twin),
        None => outline.names().any(|name| is_twin(name) || is_slip(name)),
    }
}
