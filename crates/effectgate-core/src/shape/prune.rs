//! The last resort for a value that is too large: cutting it down from the inside.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::size;

/// What marks the end of a text that was cut.
const ELLIPSIS: &str = "…";

/// Less room than this for a member would show nothing of use.
const MIN_SHARE: usize = 48;

/// Makes `value` fit `budget`, or the few bytes that it takes when empty. It says whether it had to.
pub(super) fn prune(value: &mut Value, budget: usize) -> bool {
    if size(value) <= budget {
        return false;
    }
    let mut room = budget.saturating_sub(2);
    match value {
        Value::String(text) => {
            *text =
                format!("{}{ELLIPSIS}", fitting_prefix(text, budget.saturating_sub(ELLIPSIS.len())))
        }
        Value::Array(items) => {
            let fits = |item: &&Value| {
                room.checked_sub(size(item) + 1).inspect(|left| room = *left).is_some()
            };
            match items.iter().take_while(fits).count() {
                0 if room >= MIN_SHARE => {
                    items.truncate(1);
                    if let Some(first) = items.first_mut() {
                        prune(first, room);
                    }
                }
                count => items.truncate(count),
            }
        }
        Value::Object(members) => share_out(members, room),
        _ => {}
    }
    true
}

/// Small members, such as ids and names, stay whole. The large ones share what is left.
fn share_out(members: &mut Map<String, Value>, mut room: usize) {
    let mut by_size: Vec<_> = members.iter_mut().collect();
    by_size.sort_by_cached_key(|(key, member)| key.len() + size(member));
    let (mut dropped, count) = (HashSet::new(), by_size.len());
    for (done, (key, member)) in by_size.into_iter().enumerate() {
        let frame = size(key) + 2;
        prune(member, (room / (count - done)).saturating_sub(frame).max(MIN_SHARE));
        match room.checked_sub(frame + size(member)) {
            Some(left) => room = left,
            None => drop(dropped.insert(key.clone())),
        }
    }
    members.retain(|key, _| !dropped.contains(key));
}

/// The longest start of `text` that takes at most `budget` bytes as a JSON string.
pub(super) fn fitting_prefix(text: &str, budget: usize) -> &str {
    let mut used = 2;
    let overflows = |(_, character): &(usize, char)| {
        used += size(character) - 2;
        used > budget
    };
    text.char_indices().find(overflows).map_or(text, |(end, _)| &text[..end])
}
