//! Keeping only the `fields` that were asked for.

use serde_json::Value;

use crate::text::{clip, suggest};

/// The most fields; any more are left out, and the note says so.
const MAX_FIELDS: usize = 256;

/// What is left of a field's path, and which field it is.
type Wanted<'a> = (&'a str, usize);

/// Cuts `body` down to `fields`. It gives a note if any of them matched nothing.
pub(super) fn project(body: &mut Value, fields: &[String]) -> Option<String> {
    if !body.is_object() && !body.is_array() {
        return Some("The body is not JSON with fields, so `fields` was ignored.".to_owned());
    }
    let members = body.as_object().or_else(|| body.get(0)?.as_object());
    let names = members.into_iter().flat_map(|members| members.keys()).take(100);
    let names: Vec<String> = names.map(|name| clip(name, 30).into_owned()).collect();

    let paths: Vec<String> = fields.iter().take(MAX_FIELDS).map(|field| dotted(field)).collect();
    let mut matched = vec![false; fields.len()];
    keep(body, &paths.iter().map(String::as_str).zip(0..).collect::<Vec<_>>(), &mut matched);

    let mut missed = fields.iter().zip(matched).filter(|(_, matched)| !matched);
    let first = clip(missed.next()?.0, 60);
    let others = match missed.count() {
        0 => String::new(),
        count => format!(" or {count} more of `fields`"),
    };
    Some(format!(
        "Nothing matches `{first}`{others}; paths start at the body, and may all pick only the same item of a list: {}",
        suggest(&first, names.iter().map(String::as_str))
    ))
}

/// Models also write `$.items[*].id` and `items[3].id`.
fn dotted(field: &str) -> String {
    let field = field.trim().strip_prefix("$.").unwrap_or(field.trim());
    let without_wildcards = field.replace("[*]", "").replace("[]", "");
    without_wildcards.replace('[', ".").replace(']', "").trim_start_matches('.').to_owned()
}

/// Keeps what is wanted of `value`, and says whether that is anything at all.
fn keep(value: &mut Value, wanted: &[Wanted<'_>], matched: &mut [bool]) -> bool {
    let is_whole = wanted.iter().any(|(path, _)| path.is_empty());
    // Where there is nothing, a path cannot be told to be wrong.
    if is_whole || value.is_null() || value.as_array().is_some_and(Vec::is_empty) {
        wanted.iter().for_each(|(_, field)| matched[*field] = true);
        return true;
    }
    match value {
        Value::Object(members) => {
            members.retain(|key, member| {
                let within = step(wanted, key);
                !within.is_empty() && keep(member, &within, matched)
            });
            true
        }
        Value::Array(items) => {
            if let Some(index) = picked(wanted).filter(|index| *index < items.len()) {
                *value = items.swap_remove(index);
                return keep(value, &step(wanted, &index.to_string()), matched);
            }
            for item in items {
                // Items keep their places, so that offsets mean the same with any fields.
                if !keep(item, wanted, matched) {
                    *item = Value::Null;
                }
            }
            true
        }
        _ => false,
    }
}

/// The paths that go on below `key`, which may itself hold dots.
fn step<'a>(wanted: &[Wanted<'a>], key: &str) -> Vec<Wanted<'a>> {
    let below = |path: &'a str| match path.strip_prefix(key)? {
        "" => Some(""),
        rest => rest.strip_prefix('.'),
    };
    wanted.iter().filter_map(|(path, field)| Some((below(path)?, *field))).collect()
}

/// The index of the list item that all the paths pick, if they agree on one.
fn picked(wanted: &[Wanted<'_>]) -> Option<usize> {
    let mut indices = wanted.iter().map(|(path, _)| path.split('.').next()?.parse::<usize>().ok());
    let first = indices.next()??;
    indices.all(|index| index == Some(first)).then_some(first)
}
