//! Looking the operator's paths up in a reply whose members the caller has renamed.
//!
//! A GraphQL client may ask for `token` as `a`, and for the same field again as `b`. No one JSON value can have both
//! under their own name. So the reply is laid out as several views, each with at most one member for each field, which
//! together have every member.

use indexmap::IndexMap;
use serde_json::{Map, Value};
use serde_json_path::PathElement;

/// What a caller has asked for: each member's key, with the field that it stands for. Lists have no level of their own.
#[derive(Clone, Debug, Default)]
pub struct Aliases(IndexMap<(String, String), Aliases>);

/// One view: for each field's name, the key of the member that stands for it. If it is empty, a value stays whole.
#[derive(Clone, Debug, Default)]
pub(super) struct View(IndexMap<String, (String, View)>);

impl Aliases {
    /// Notes that the member `key` is the field `name`, and gives what is within that member.
    pub fn member(&mut self, key: &str, name: &str) -> &mut Self {
        self.0.entry((name.to_owned(), key.to_owned())).or_default()
    }

    /// Whether any member has another key than its field's name.
    pub fn renames_any(&self) -> bool {
        self.0.iter().any(|((name, key), within)| name != key || within.renames_any())
    }

    /// The first view has every field that is not repeated.
    pub(super) fn views(&self) -> Vec<View> {
        let (mut views, mut taken) = (vec![View::default()], IndexMap::<&str, usize>::new());
        for ((name, key), within) in &self.0 {
            let next = taken.entry(name).or_default();
            for inner in within.views() {
                views.resize_with(views.len().max(*next + 1), View::default);
                views[*next].0.insert(name.clone(), (key.clone(), inner));
                *next += 1;
            }
        }
        views
    }
}

impl View {
    /// `value` with this view's members, under their fields' names.
    pub(super) fn of(&self, value: &Value) -> Value {
        match value {
            _ if self.0.is_empty() => value.clone(),
            Value::Array(items) => items.iter().map(|item| self.of(item)).collect(),
            Value::Object(members) => {
                let member = |(name, (key, within)): (&String, &(String, Self))| {
                    Some((name.clone(), within.of(members.get(key)?)))
                };
                self.0.iter().filter_map(member).collect::<Map<_, _>>().into()
            }
            _ => value.clone(),
        }
    }

    /// Turns a place in this view into the place in the reply.
    pub(super) fn trace<'a>(&'a self, place: &mut [PathElement<'a>]) {
        let mut view = self;
        for step in place {
            let PathElement::Name(name) = step else { continue };
            let Some((key, within)) = view.0.get(*name) else { return };
            (*name, view) = (key, within);
        }
    }
}
