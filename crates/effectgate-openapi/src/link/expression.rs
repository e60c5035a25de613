//! Runtime expressions, such as `$response.body#/id`.

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use crate::Operation;
use crate::body::BODY;
use crate::parameter::Location;
use crate::style::spell;

/// A call and its response.
pub(crate) struct Exchange<'e> {
    pub(crate) operation: &'e Operation,
    pub(crate) arguments: &'e Value,
    pub(crate) status: u16,
    pub(crate) headers: &'e Map<String, Value>,
    pub(crate) body: &'e Value,
}

impl Exchange<'_> {
    /// `value` with its expressions filled in. A member that cannot be evaluated is left out.
    pub(super) fn evaluate(&self, value: &Value) -> Option<Value> {
        match value {
            Value::String(text) if is_expression(text) => self.expression(text),
            Value::String(text) => self.embedded(text).map(Value::from),
            Value::Array(items) => items.iter().map(|item| self.evaluate(item)).collect(),
            Value::Object(members) => {
                let evaluated = members.iter().filter_map(|(k, it)| Some((k, self.evaluate(it)?)));
                Some(evaluated.collect())
            }
            _ => Some(value.clone()),
        }
    }

    /// Text with each `{$...}` filled in.
    fn embedded(&self, mut rest: &str) -> Option<String> {
        let mut text = String::new();
        while let Some(start) = rest.find("{$")
            && let Some((expression, after)) = rest[start + 1..].split_once('}')
        {
            text += &rest[..start];
            text += &spell(&self.expression(expression)?).ok()?;
            rest = after;
        }
        Some(text + rest)
    }

    fn expression(&self, expression: &str) -> Option<Value> {
        let (source, pointer) = expression.split_once('#').unwrap_or((expression, ""));
        let whole = match source.splitn(3, '.').collect::<Vec<_>>()[..] {
            ["$url"] => return Some(self.operation.request(self.arguments).ok()?.url.into()),
            ["$method"] => return Some(self.operation.method().into()),
            ["$statusCode"] => return Some(self.status.into()),
            ["$request", "body"] => self.arguments.get(BODY)?,
            ["$request", place, name] => {
                let parameter =
                    self.operation.blueprint.parameter(Some(Location::named(place)?), name);
                self.arguments.get(&parameter?.argument)?
            }
            ["$response", "body"] => self.body,
            ["$response", "header", name] => self.headers.get(&name.to_ascii_lowercase())?,
            _ => return None,
        };
        let decoded = || whole.pointer(&percent_decode_str(pointer).decode_utf8_lossy());
        whole.pointer(pointer).or_else(decoded).cloned()
    }
}

/// Whether `text` is meant as an expression, as `$5` is not.
fn is_expression(text: &str) -> bool {
    matches!(text, "$url" | "$method" | "$statusCode")
        || text.starts_with("$request.")
        || text.starts_with("$response.")
}
