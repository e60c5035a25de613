//! Taking one page of a body's bulk.
//!
//! The bulk is found from the body alone, so that every page of one result is a page of the same thing.

use serde_json::{Map, Value};

use super::prune::{fitting_prefix, prune};
use super::{Shape, size};
use crate::call::ResultPage;
use crate::json::long;
use crate::text::clip;

/// How deep in a body its bulk is looked for.
const MAX_DEPTH: usize = 8;

#[derive(Default)]
pub(super) struct Cut {
    pub(super) page: Option<ResultPage>,
    /// Something was left out that no further page holds.
    pub(super) pruned: bool,
}

pub(super) fn cut(body: &mut Value, shape: &Shape, budget: usize) -> Cut {
    let too_big = budget != usize::MAX && size(body) > budget;
    let main_list = || {
        let list = longest_list(body, MAX_DEPTH).map(|(_, path)| path);
        list.or_else(|| body.is_string().then(Vec::new))
    };
    let path = match too_big {
        true => Some(bulk(body)),
        false => main_list().filter(|_| shape.offset > 0 || shape.limit.is_some()),
    };
    let Some(path) = path else { return Cut::default() };

    let whole = place(body, &path).take();
    let mut pruned = too_big && prune(body, budget / 2);
    let budget = budget.saturating_sub(size(body) + size(&path) + 2 * path.len());
    let (offset, limit) = (shape.offset, shape.limit.unwrap_or(usize::MAX));
    let (part, count, total) = match whole {
        Value::String(text) => {
            let wanted: String = text.chars().skip(offset).take(limit).collect();
            let part = fitting_prefix(&wanted, budget.max(8));
            (part.into(), part.chars().count(), text.chars().count())
        }
        Value::Array(items) => {
            let total = items.len();
            let wanted = items.into_iter().skip(offset).take(limit);
            let part = fill(wanted.map(|item| (None, item)), budget, &mut pruned);
            let count = part.len();
            (part.into_iter().map(|(_, item)| item).collect(), count, total)
        }
        Value::Object(members) => {
            let total = members.len();
            let wanted = members.into_iter().skip(offset).take(limit);
            let part = fill(wanted.map(|(key, member)| (Some(key), member)), budget, &mut pruned);
            let count = part.len();
            let members = part.into_iter().map(|(key, member)| (key.unwrap_or_default(), member));
            (members.collect(), count, total)
        }
        scalar => (scalar, 1, 1),
    };
    *place(body, &path) = part;

    let next_offset = offset.checked_add(count).filter(|next| *next < total);
    let path = clip(&path.join("."), 100).into_owned();
    Cut { page: Some(ResultPage { path, offset, count, total, next_offset }), pruned }
}

/// As many whole elements as fit. If not even one does, it is cut down, so that paging always moves on.
fn fill(
    elements: impl Iterator<Item = (Option<String>, Value)>,
    mut budget: usize,
    pruned: &mut bool,
) -> Vec<(Option<String>, Value)> {
    let frame = |key: &Option<String>| key.as_ref().map_or(1, |key| size(key) + 2);
    let mut part = Vec::new();
    for (key, mut element) in elements {
        match budget.checked_sub(frame(&key) + size(&element)) {
            Some(left) => budget = left,
            None if part.is_empty() => {
                let key = key.map(|key| clip(&key, 32).into_owned());
                prune(&mut element, budget.saturating_sub(frame(&key)));
                *pruned = true;
                return vec![(key, element)];
            }
            None => break,
        }
        part.push((key, element));
    }
    part
}

/// The size and path of the largest array that objects alone lead to.
fn longest_list(value: &Value, depth: usize) -> Option<(usize, Vec<String>)> {
    match value {
        Value::Array(_) => Some((size(value), Vec::new())),
        Value::Object(members) if depth > 0 => {
            let lists = members
                .iter()
                .filter_map(|(key, member)| Some((longest_list(member, depth - 1)?, key)));
            let ((size, path), key) = lists.max_by_key(|((size, _), _)| *size)?;
            Some((size, [vec![key.clone()], path].concat()))
        }
        _ => None,
    }
}

/// What makes a body too large: its largest list, if that is a good part of it.
fn bulk(body: &Value) -> Vec<String> {
    let list = longest_list(body, MAX_DEPTH).filter(|(weight, _)| weight * 3 > size(body));
    list.map_or_else(|| heaviest(body), |(_, path)| path)
}

/// The path along which each member is most of its object. It ends at a list, a text, or an object
/// whose weight is spread.
fn heaviest(mut value: &Value) -> Vec<String> {
    let mut path = Vec::new();
    while path.len() < MAX_DEPTH
        && long::digits(value).is_none()
        && let Some((key, member)) =
            value.as_object().and_then(|members| members.iter().max_by_key(|(_, it)| size(it)))
        && size(member) * 2 > size(value)
        && key.len() <= 32
    {
        path.push(key.clone());
        value = member;
    }
    path
}

/// The value at `path`, which is made again if pruning has removed it.
fn place<'v>(body: &'v mut Value, path: &[String]) -> &'v mut Value {
    path.iter().fold(body, |within, key| {
        if !within.is_object() {
            *within = Map::new().into();
        }
        &mut within[key]
    })
}
