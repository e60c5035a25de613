//! Choosing which members an example gives an object.

use indexmap::IndexSet;
use serde_json::{Map, Value};

use super::pattern::matching;
use crate::revision::describe::BODY;
use crate::revision::describe::shape::{Shape, list};

/// The required members, and those that they bring with them.
pub(super) fn required<'s>(shape: &Shape<'s>) -> IndexSet<&'s str> {
    let mut names = shape.required();
    let mut next = 0;
    while let Some(&name) = names.get_index(next) {
        let dependents = shape.all("dependentRequired").flat_map(|by_name| list(&by_name[name]));
        names.extend(dependents.filter_map(Value::as_str));
        next += 1;
    }
    names
}

/// Names to add to `members`: declared ones, the most ordinary first, or else made-up ones.
pub(super) fn spare_names(
    shape: &Shape<'_>,
    members: &Map<String, Value>,
    fewest: usize,
    object_name: &str,
) -> Vec<String> {
    let mut declared = Vec::from_iter(shape.names());
    declared.retain(|name| !members.contains_key(*name));
    declared.sort_by_cached_key(|name| {
        let member = shape.member(name);
        let is_unwanted =
            member.all("readOnly").chain(member.all("deprecated")).any(|it| it == true);
        let types = member.possible_types();
        (is_unwanted, types.includes("object") || types.includes("array"))
    });
    let mut names: Vec<_> = declared.into_iter().map(str::to_owned).collect();

    // A body that declares nothing most likely takes nothing.
    let is_map = shape.all("additionalProperties").any(Value::is_object);
    if is_map || object_name != BODY || shape.has("minProperties") {
        let naming = shape.other(shape.all("propertyNames"));
        let patterns = shape.all("patternProperties").filter_map(Value::as_object);
        let pattern = patterns.flat_map(Map::keys).next().map(String::as_str);
        let pattern = pattern.or_else(|| naming.first("pattern")?.as_str());
        names.extend((0..fewest).filter_map(|n| match (naming.first("enum"), pattern) {
            (Some(listed), _) => listed.get(n)?.as_str().map(str::to_owned),
            (None, Some(pattern)) => matching(pattern, 1, n),
            (None, None) => Some(format!("key{}", n + 1)),
        }));
    }
    names
}
