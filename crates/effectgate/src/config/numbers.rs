//! Refusing the YAML numbers that would reach a service with other digits than were written.

use std::fmt;

use effectgate_core::json::is_kept;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

/// A YAML value, with the place of each number in it.
pub(super) enum Node {
    /// A number, as it would be sent.
    Number(String),
    Items(Vec<Spanned<Node>>),
    Members(Vec<(String, Spanned<Node>)>),
    Other,
}

/// The line of the first such number in `node`, which was read from `text`, and what to do about it.
pub(super) fn first_changed<'n>(
    node: &'n Spanned<Node>,
    keys: &mut Vec<&'n str>,
    text: &str,
) -> Option<(u64, String)> {
    match &node.value {
        Node::Number(read) => {
            let span = node.defined.span();
            let start = span.byte_offset()? as usize;
            let written = text.get(start..start + span.byte_len()? as usize)?;
            let fix = fix(keys, written.trim(), read)?;
            // The number is not quoted, since it may be a secret.
            let key = keys.last()?;
            let message =
                format!("`{key}` is read as a number, and would not keep its digits; {fix}");
            Some((node.referenced.line(), message))
        }
        Node::Items(items) => items.iter().find_map(|item| first_changed(item, keys, text)),
        Node::Members(members) => members.iter().find_map(|(key, member)| {
            keys.push(key);
            let changed = first_changed(member, keys, text);
            keys.pop();
            changed
        }),
        Node::Other => None,
    }
}

/// What to write instead, if the number under these `keys` is changed by being read. Any other key
/// takes text, which is read as it is written, or a plain count.
fn fix(keys: &[&str], written: &str, read: &str) -> Option<&'static str> {
    let is_sent_as_text = matches!(keys, [.., "mcp", "env", _] | [.., "username"]);
    let is_a_value = keys.contains(&"fixed")
        || keys.contains(&"arguments")
        || keys.ends_with(&["budget", "max"]);
    let bare = written.trim_start_matches('+').replace('_', "");
    let is_code = matches!(bare.as_bytes(), [b'0', b'0'..=b'9', ..]);
    let is_float = read.parse::<i128>().is_err();
    if (is_sent_as_text && written != read) || (is_a_value && is_code) {
        Some("put it in quotes")
    } else if is_a_value && is_float && !is_kept(&bare) {
        Some("round it to 15 significant digits, or put it in quotes if it is text")
    } else {
        None
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Other)
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Other)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Node, E> {
        Ok(Node::Other)
    }

    fn visit_str<E>(self, _: &str) -> Result<Node, E> {
        Ok(Node::Other)
    }

    fn visit_i64<E>(self, number: i64) -> Result<Node, E> {
        Ok(Node::Number(number.to_string()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Node, E> {
        Ok(Node::Number(number.to_string()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Node, E> {
        Ok(Node::Number(serde_json::Value::from(number).to_string()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let items = std::iter::from_fn(|| access.next_element().transpose());
        items.collect::<Result<_, _>>().map(Node::Items)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let members = std::iter::from_fn(|| access.next_entry().transpose());
        members.collect::<Result<_, _>>().map(Node::Members)
    }
}
