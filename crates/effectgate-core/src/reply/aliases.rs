//! Looking the operator's paths up in a reply whose members the caller has renamed.
//!
//! A GraphQL client may ask for `token` as `a`, and for the same field again as `b`. No one JSON value can have both
//! under their own name. So the reply is laid out as several views, each with at most one member for each field, which
//! together have every member.

use indexmap::IndexMap;
use serde_json::Value;
use serde_json_path::PathElement;

/// What a caller has asked for: each member's key, with the field that it stands for. Lists have no level of their own.
#[derive(Clone, Debug, Default)]
pub struct Aliases(IndexMap<(String, String), Aliases>);

/// One view: for each field's name, the key of the member that stands for it. If it is empty, a value stays whole.
#[derive(Clone, Debug, Default)]
pub(super) struct View<'a>(IndexMap<&'a str, (&'a str, View<'a>)>);

impl Aliases {
    /// Notes that the member `key` is the field `name`, and gives what is within that member.
    pub fn member(&mut self, key: &str, name: &str) -> &mut Self {
        self.0.entry((name.to_owned(), key.to_owned())).or_default()
    }

    /// Whether any member has another key than its field's name.
    pub fn renames_any(&self) -> bool {
        self.0.iter().any(|((name, key), within)| name != key || within.renames_any())
    }

    /// `reply` with each field under its own name. Of a field that is there under several keys, it has the first.
    pub fn plain(&self, reply: &Value) -> Value {
        let mut unlimited = usize::MAX;
        self.views().first().and_then(|view| view.of(reply, 0, &mut unlimited)).unwrap_or_default()
    }

    /// The first view has every field that is not repeated.
    pub(super) fn views(&self) -> Vec<View<'_>> {
        let (mut views, mut taken) = (vec![View::default()], IndexMap::<&str, usize>::new());
        for ((name, key), within) in &self.0 {
            let next = taken.entry(name).or_default();
            for inner in within.views() {
                views.resize_with(views.len().max(*next + 1), View::default);
                views[*next].0.insert(name, (key, inner));
                *next += 1;
            }
        }
        views
    }
}

impl View<'_> {
    /// `value` with this view's members, under their fields' names. None if that would take more steps than are `left`.
    ///
    /// A value costs more the longer its `path` is, in bytes, since whatever is found there is noted by that path.
    pub(super) fn of(&self, value: &Value, path: usize, left: &mut usize) -> Option<Value> {
        *left = left.checked_sub(1 + path / 64)?;
        match value {
            _ if self.0.is_empty() => Some(value.clone()),
            Value::Array(items) => items.iter().map(|item| self.of(item, path, left)).collect(),
            Value::Object(members) => {
                *left = left.checked_sub(self.0.len() / 16)?;
                let present = self.0.iter().filter_map(|(name, (key, within))| {
                    Some((name, within, members.get_key_value(*key)?))
                });
                present
                    .map(|(name, within, (key, member))| {
                        Some((*name, within.of(member, path + key.len(), left)?))
                    })
                    .collect()
            }
            _ => Some(value.clone()),
        }
    }

    /// Turns a place in this view into the place in the reply.
    pub(super) fn trace<'a>(&'a self, place: &mut [PathElement<'a>]) {
        let mut view = self;
        for step in place {
            let PathElement::Name(name) = step else { continue };
            let Some((key, within)) = view.0.get(*name) else { return };
            (*name, view) = (*key, within);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::reply::policy::Captured;
    use crate::reply::{ResponsePolicy, parse_path};

    fn suppress(path: &str, aliases: Aliases, mut body: Value) -> Result<Value, String> {
        let policy =
            ResponsePolicy { suppress: vec![parse_path(path)?], ..ResponsePolicy::default() };
        policy
            .apply(&mut body, &[aliases], &mut Captured::new(None), &mut Default::default())
            .map(|()| body)
    }

    #[test]
    fn a_path_finds_a_field_under_each_of_its_keys_at_every_level() {
        let mut aliases = Aliases::default();
        for outer in ["a", "b"] {
            for (key, name) in [("x", "token"), ("y", "token"), ("z", "name")] {
                aliases.member(outer, "keys").member(key, name);
            }
        }
        let with = |token: &str| json!([{"x": token, "y": token, "z": "kept"}]);
        let filtered =
            suppress("$.keys[*].token", aliases, json!({"a": with("1"), "b": with("2")}));
        let hidden = with(crate::secret::REDACTED);
        assert_eq!(filtered, Ok(json!({"a": hidden, "b": hidden})));
    }

    #[test]
    fn aliases_that_would_multiply_a_long_list_withhold_the_reply() {
        let mut aliases = Aliases::default();
        for number in 0..1000 {
            aliases.member("keys", "keys").member(&format!("a{number}"), "token");
        }
        let refusal = suppress("$..token", aliases, json!({"keys": vec![Value::Null; 5000]}));
        assert!(refusal.unwrap_err().contains("too many aliases"));
    }
}
