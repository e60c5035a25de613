//! Arguments that the gate sets, and that an agent neither sees nor may give.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::Fault;
use super::outline::Outline;

/// A value for one place in the arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fixed {
    /// The names that lead there, such as `body` and `channel`.
    pub path: Vec<String>,
    /// The value.
    pub value: Value,
}

impl Fixed {
    /// Whether `schema` has such an argument.
    pub fn is_declared_by(&self, schema: &Value) -> bool {
        let found = self.path.iter().try_fold(Outline::of(schema), |outline, key| {
            outline.declares(key).then(|| outline.member(key))
        });
        found.is_some()
    }

    /// Refuses what an agent gave here, in any letter case.
    pub(super) fn refuse(&self, arguments: &Value) -> Option<Fault> {
        let is_given = self.path.iter().try_fold(arguments, |within, name| {
            let is_named =
                |key: &str| key.split('[').next().is_some_and(|it| it.eq_ignore_ascii_case(name));
            within.as_object()?.iter().find(|(key, _)| is_named(key)).map(|(_, member)| member)
        });
        is_given.map(|_| Fault::new(self.path.join("."), "unknown argument; leave it out"))
    }

    /// Puts the value in its place, which must be free.
    pub fn insert(&self, arguments: &mut Value) -> Result<(), Fault> {
        let Some((last, parents)) = self.path.split_last() else { return Ok(()) };
        let misfit = || Fault::new(parents.join("."), "must be an object");
        let mut members = arguments.as_object_mut().ok_or_else(misfit)?;
        for key in parents {
            let inner = members.entry(key).or_insert(Map::new().into());
            members = inner.as_object_mut().ok_or_else(misfit)?;
        }
        match members.insert(last.clone(), self.value.clone()) {
            Some(_) => Err(Fault::new(self.path.join("."), "unknown argument; leave it out")),
            None => Ok(()),
        }
    }

    /// Takes whatever is in its place out of `arguments`.
    pub fn remove(&self, arguments: &mut Value) {
        let Some((last, parents)) = self.path.split_last() else { return };
        let parent = parents.iter().try_fold(arguments, |within, key| within.get_mut(key));
        if let Some(Value::Object(members)) = parent {
            members.shift_remove(last);
        }
    }

    /// Takes the argument out of `schema`, whose references are those of `root`.
    pub(super) fn hide(&self, schema: &mut Value, root: &Value) {
        hide(schema, &self.path, root, &mut HashSet::new());
    }
}

/// A definition may serve other places too, so the one on the way is copied in, and the copy changed.
fn hide(schema: &mut Value, path: &[String], root: &Value, copied: &mut HashSet<(String, usize)>) {
    let (Some(keywords), Some((key, rest))) = (schema.as_object_mut(), path.split_first()) else {
        return;
    };
    if let Some(pointer) = super::outline::local_reference(keywords)
        && let Some(target) = root.pointer(pointer)
        && Outline::within(root, target).declares(key)
        && copied.insert((pointer.to_owned(), path.len()))
        && let Value::Array(all) = keywords.entry("allOf").or_insert(Value::Array(Vec::new()))
    {
        all.push(target.clone());
        keywords.shift_remove("$ref");
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("allOf" | "anyOf" | "oneOf", Value::Array(parts)) => {
                parts.iter_mut().for_each(|part| hide(part, path, root, copied))
            }
            ("required", Value::Array(names)) if rest.is_empty() => {
                names.retain(|name| name != key)
            }
            ("properties", Value::Object(members)) if rest.is_empty() => {
                drop(members.shift_remove(key))
            }
            ("properties", Value::Object(members)) => {
                members.get_mut(key).into_iter().for_each(|it| hide(it, rest, root, copied))
            }
            _ => {}
        }
    }
}
