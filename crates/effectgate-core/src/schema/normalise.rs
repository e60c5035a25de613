//! Giving arguments the types that their schema asks for, and catching misspelt names.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::outline::Outline;
use super::{Fault, MAX_FAULTS};
use crate::cost;
use crate::json::{self, Allowance, JsonError, MAX_DEPTH, Path};
use crate::text::suggest;

/// Mends `arguments` in place, and returns the faults that a validator would miss or word poorly.
pub(super) fn normalise(schema: &Value, arguments: &mut Value) -> Vec<Fault> {
    let mut walk = Normaliser { faults: Vec::new(), allowance: Allowance::beside(arguments) };
    walk.visit(&mut OutlineCache::new(Outline::of(schema)), arguments, &Path::Root, 0);
    walk.faults
}

/// An outline, and those within it that were needed so far. The items of a list share them.
struct OutlineCache<'s> {
    outline: Outline<'s>,
    item: Option<Box<Self>>,
    declared: BTreeMap<String, Self>,
    undeclared: Option<Box<Self>>,
}

impl<'s> OutlineCache<'s> {
    fn new(outline: Outline<'s>) -> Self {
        Self { outline, item: None, declared: BTreeMap::new(), undeclared: None }
    }

    fn item(&mut self) -> &mut Self {
        self.item.get_or_insert_with(|| Self::new(self.outline.item()).into())
    }

    fn declares(&self, key: &str) -> bool {
        self.declared.contains_key(key) || self.outline.declares(key)
    }

    fn member(&mut self, key: &str) -> &mut Self {
        let is_declared = self.declares(key);
        let gather = || {
            // It is kept, so it costs memory too.
            cost::spend(100);
            Self::new(self.outline.member(key))
        };
        match is_declared {
            true => self.declared.entry(key.to_owned()).or_insert_with(gather),
            false => self.undeclared.get_or_insert_with(|| gather().into()),
        }
    }
}

struct Normaliser {
    faults: Vec<Fault>,
    /// How many values may still be read from JSON text in strings.
    allowance: Allowance,
}

impl Normaliser {
    fn visit(
        &mut self,
        place: &mut OutlineCache<'_>,
        value: &mut Value,
        path: &Path<'_>,
        depth: usize,
    ) {
        if place.outline.is_empty() || depth > MAX_DEPTH {
            return;
        }
        if let Some(typed) = self.retyped(&place.outline, value, path) {
            *value = typed;
        }
        match value {
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    if self.is_done() {
                        return;
                    }
                    self.visit(place.item(), item, &Path::Index(path, index), depth + 1);
                }
            }
            Value::Object(members) => {
                let unknown = (members.keys())
                    .take_while(|_| !cost::is_over())
                    .filter(|key| !place.declares(key) && is_unknown(&place.outline, members, key));
                self.faults.extend(unknown.take(MAX_FAULTS).map(|key| {
                    let message =
                        format!("unknown argument; {}", suggest(key, place.outline.names()));
                    Fault::new(Path::Key(path, key), message)
                }));
                for (key, member) in members {
                    if self.is_done() {
                        return;
                    }
                    self.visit(place.member(key), member, &Path::Key(path, key), depth + 1);
                }
            }
            _ => {}
        }
    }

    fn is_done(&self) -> bool {
        self.faults.len() >= MAX_FAULTS || cost::is_over()
    }

    /// The value that was meant, where the schema has no place for the one that was sent.
    fn retyped(&mut self, outline: &Outline<'_>, value: &Value, path: &Path<'_>) -> Option<Value> {
        let meant = match value {
            Value::String(text) if is_prose(text) => return None,
            Value::Null | Value::Bool(_) | Value::Array(_) | Value::Object(_) => return None,
            // A place may take some strings and not this one, as when `""` unsets a number.
            _ if outline.expects(value) && (!value.is_string() || outline.allows(value)) => {
                return None;
            }
            Value::Number(_) => value.clone(),
            Value::String(text) => match self.parse(text) {
                Ok(Value::String(_)) => return None,
                Ok(parsed) => parsed,
                Err(JsonError::Ambiguous { path: inner, problem })
                    if outline.expects(&kind_of(text)) =>
                {
                    let colon = if inner.is_empty() { "" } else { ": " };
                    self.faults.push(Fault::new(path, format!("{inner}{colon}{problem}")));
                    return None;
                }
                Err(why @ JsonError::TooMany(_)) if outline.expects(&kind_of(text)) => {
                    self.faults.push(Fault::new(path, format!("the arguments come to {why}")));
                    return None;
                }
                Err(_) => return None,
            },
        };
        if outline.expects(&meant) {
            return Some(meant);
        }
        let number = meant.as_number().filter(|_| outline.expects(&0.into()))?;
        let integer = json::as_integer(number);
        if integer.is_none() && number.as_f64().is_some_and(|float| float.fract() == 0.0) {
            let message = "written so, it has lost digits; write the integer without `.` or `e`";
            self.faults.push(Fault::new(path, message));
        }
        integer.map(Value::Number)
    }

    /// The JSON in a string, which has been counted as one value already.
    fn parse(&self, text: &str) -> Result<Value, JsonError> {
        self.allowance.spend(json::count(text.as_bytes()).saturating_sub(1))?;
        json::parse(text.as_bytes())
    }
}

/// Whether `text` is plainly not JSON, as most strings are.
fn is_prose(text: &str) -> bool {
    text.starts_with(char::is_alphabetic) && !matches!(text.trim_end(), "true" | "false" | "null")
}

/// A value of the type that the JSON `text` has, given that it is an object, an array or a number.
fn kind_of(text: &str) -> Value {
    match text.trim_start().chars().next() {
        Some('{') => Map::new().into(),
        Some('[') => Value::Array(Vec::new()),
        _ => 0.into(),
    }
}

/// Whether `key`, which is not declared, has no place in its object.
///
/// Most descriptions leave their objects open without meaning to, so a near miss of a declared name
/// is refused there too. The upstream would drop it in silence or, worse, read `Amount` as the
/// `amount` that policy has just judged.
fn is_unknown(outline: &Outline<'_>, members: &Map<String, Value>, key: &str) -> bool {
    let folded = LazyCell::new(|| fold(key).collect::<String>());
    let is_respelling = |name: &str| cost::spend(3) && fold(name).eq(folded.chars());
    let is_slip = |name: &str| {
        name.len() > 3
            && name.len().abs_diff(key.len()) <= 1
            && !members.contains_key(name)
            && cost::spend(name.len() * key.len() / 4)
            && strsim::osa_distance(name, key) == 1
    };
    match outline.takes_other_members() {
        Some(false) => true,
        Some(true) => outline.names().any(is_respelling),
        None => outline.names().any(|name| is_respelling(name) || is_slip(name)),
    }
}

/// `name` without its case and its separators. Upper case comes first, so that `ſ` and `K` fold as
/// they do in case-blind JSON decoders.
fn fold(name: &str) -> impl Iterator<Item = char> {
    let letters = name.chars().filter(|it| !matches!(it, '_' | '-'));
    letters.flat_map(char::to_uppercase).flat_map(char::to_lowercase)
}
