//! The fields of a form, and their URL encoding.

use std::collections::HashMap;
use std::slice;

use effectgate_core::http::is_json;
use effectgate_core::schema::Fault;
use serde_json::{Map, Value};

use super::file::File;
use crate::document::{Node, Version};
use crate::growth;
use crate::parameter::Location;
use crate::style::{Style, Unwritable};

/// What a description says about sending the fields of a form.
#[derive(Default)]
pub(crate) struct Fields {
    pub(super) encodings: HashMap<String, Encoding>,
    /// The fields that restate the credential.
    pub(super) withheld: Vec<String>,
    /// A field with no encoding is spread over `a[b]` and `a[]`, and not sent as JSON or repeated.
    pub(super) brackets: bool,
}

/// How one field is sent.
pub(super) enum Encoding {
    /// As a query parameter of this style would be.
    Styled(Style),
    /// As this media type, once for each item of an array.
    Typed(String),
}

impl Fields {
    /// The fields of an OpenAPI 3 media type object.
    pub(crate) fn read(version: Version, media: Node<'_>) -> Self {
        let encodings = media.get("encoding").members().filter_map(|(name, it)| {
            let has_style =
                ["style", "explode", "allowReserved"].iter().any(|key| it.find(key).is_some());
            let encoding = if has_style {
                Encoding::Styled(Style::read(version, Location::Query, it))
            } else {
                Encoding::Typed(it.get("contentType").as_str()?.to_owned())
            };
            Some((name.to_owned(), encoding))
        });
        Self { encodings: encodings.collect(), ..Self::default() }
    }

    /// The `name=value&...` text for the argument of this name.
    pub(crate) fn urlencode(&self, argument: &str, value: &Value) -> Result<String, Fault> {
        let pairs = self.members(argument, value)?.into_iter().map(|(name, member)| {
            self.pairs(name, member).map_err(|why| fault(argument, name, why))
        });
        Ok(pairs.collect::<Result<Vec<_>, _>>()?.join("&"))
    }

    /// The fields to send, by name: arguments that differ only in order give the same bytes.
    pub(super) fn members<'v>(
        &self,
        argument: &str,
        value: &'v Value,
    ) -> Result<Vec<(&'v String, &'v Value)>, Fault> {
        let object = value.as_object().ok_or_else(|| Fault::new(argument, "must be an object"))?;
        for (name, member) in object {
            if self.is_withheld(name) {
                return Err(fault(argument, name, "the gate sends the credential; leave it out"));
            }
            if stem(name) != name && object.contains_key(stem(name)) {
                let why =
                    format!("many servers would read this as `{}`, which is given too", stem(name));
                return Err(fault(argument, name, why));
            }
            if let Some(key) = self.impostor(name, member, object) {
                let why = format!("cannot have a member `{key}`, which is another field");
                return Err(fault(argument, name, why));
            }
        }
        let mut members: Vec<_> = object.iter().collect();
        members.sort_unstable_by_key(|(name, _)| *name);
        Ok(members)
    }

    /// A member of an exploded object that would pose as the credential, or as a field that policy
    /// has judged.
    fn impostor<'v>(
        &self,
        name: &str,
        value: &'v Value,
        form: &Map<String, Value>,
    ) -> Option<&'v String> {
        let Encoding::Styled(style) = self.encodings.get(name)? else { return None };
        let is_other = |key: &str| key != name && form.contains_key(key);
        style.spread_names(value).find(|key| self.is_withheld(key) || is_other(stem(key)))
    }

    fn is_withheld(&self, name: &str) -> bool {
        self.withheld.iter().any(|withheld| withheld.eq_ignore_ascii_case(stem(name)))
    }

    fn pairs(&self, name: &str, value: &Value) -> Result<String, Unwritable> {
        let as_json = match self.encodings.get(name) {
            Some(Encoding::Styled(style)) => return style.write(name, value),
            Some(Encoding::Typed(media_type)) => is_json(media_type),
            None if self.brackets => {
                let leaves = leaves(name.to_owned(), value)?;
                let pairs = leaves.iter().map(|(name, leaf)| Style::FORM.write(name, leaf));
                return Ok(pairs.collect::<Result<Vec<_>, _>>()?.join("&"));
            }
            None => false,
        };
        if as_json {
            return Style::FORM.of_json().write(name, value);
        }
        let pairs = occurrences(value)?.iter().map(|item| match item {
            Value::Array(_) | Value::Object(_) => Style::FORM.of_json().write(name, item),
            _ => Style::FORM.write(name, item),
        });
        Ok(pairs.collect::<Result<Vec<_>, _>>()?.join("&"))
    }
}

/// The values that a field is sent with: each item of an array, or else the one.
pub(super) fn occurrences(value: &Value) -> Result<&[Value], Unwritable> {
    match value {
        Value::Array(items) if items.is_empty() => Err(Unwritable::Empty),
        Value::Array(items) => Ok(items),
        _ => Ok(slice::from_ref(value)),
    }
}

/// Each scalar and file in `value`, under its name in brackets.
pub(super) fn leaves(name: String, value: &Value) -> Result<Vec<(String, &Value)>, Unwritable> {
    growth::add(name.len())?;
    let mut inner: Vec<_> = match value {
        Value::Array(items) => items.iter().map(|item| ("", item)).collect(),
        Value::Object(members) if !File::is_one(value) => {
            if members.keys().any(|key| key.is_empty() || key.contains(['[', ']'])) {
                return Err(Unwritable::MemberName);
            }
            members.iter().map(|(key, member)| (key.as_str(), member)).collect()
        }
        _ => return Ok(vec![(name, value)]),
    };
    if inner.is_empty() {
        return Err(Unwritable::Empty);
    }
    inner.sort_by_key(|(key, _)| *key);
    let inner = inner.into_iter().map(|(key, it)| leaves(format!("{name}[{key}]"), it));
    Ok(inner.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
}

pub(super) fn fault(argument: &str, field: &str, why: impl ToString) -> Fault {
    Fault::new(format_args!("{argument}.{field}"), why.to_string())
}

/// The `a` of `a[b]`, which is the field that many servers take it for.
pub(crate) fn stem(name: &str) -> &str {
    name.split('[').next().unwrap_or_default()
}
