//! Writing YAML that a person will read and edit.

use effectgate::internal::text::visible;
use serde_json::Value;

use crate::render::indented;

/// A collection that would make a longer line gets a line for each member.
const WIDTH: usize = 100;

/// `key: value`, as whole lines.
pub(super) fn entry(key: &str, value: &Value) -> String {
    let key = scalar(key);
    let line = format!("{key}: {}\n", flow(value));
    let members: String = match value {
        Value::String(text) if is_block(text) => return format!("{key}: |-\n{}", indented(text)),
        _ if line.len() <= WIDTH => return line,
        Value::Object(members) => members.iter().map(|(key, value)| entry(key, value)).collect(),
        Value::Array(items) => items.iter().map(|item| format!("- {}\n", flow(item))).collect(),
        _ => return line,
    };
    format!("{key}:\n{}", indented(&members))
}

/// Writes `value` under each of `keys`. A value with a text of several lines is written once, and referred to.
pub(super) fn entries(keys: &[String], value: &Value) -> String {
    let has_block = value.as_object().into_iter().flat_map(|it| it.values());
    let has_block = has_block.filter_map(Value::as_str).any(is_block);
    match (keys, value) {
        ([first, others @ ..], Value::Object(members)) if has_block && !others.is_empty() => {
            let anchor = first.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
            let members: String = members.iter().map(|(key, value)| entry(key, value)).collect();
            let mut text = format!("{}: &{anchor}\n{}", scalar(first), indented(&members));
            text.extend(others.iter().map(|key| format!("{}: *{anchor}\n", scalar(key))));
            text
        }
        _ => keys.iter().map(|key| entry(key, value)).collect(),
    }
}

/// Whether `text` has several lines, which a block would keep exactly.
fn is_block(text: &str) -> bool {
    text.contains('\n')
        && text.trim() == text
        && text.chars().all(|it| matches!(it, ' '..='~' | '\n'))
}

/// `text` as whole lines of comment.
pub(super) fn comment(text: &str) -> String {
    text.lines().map(|line| format!("# {}\n", visible(line))).collect()
}

/// Any text as a scalar, which it cannot break out of.
pub(super) fn quoted(text: &str) -> String {
    visible(&Value::from(text).to_string()).into_owned()
}

fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", "))
        }
        Value::Object(members) => {
            let member = |(key, value): (&String, _)| format!("{}: {}", scalar(key), flow(value));
            format!("{{{}}}", members.iter().map(member).collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

/// Without quotes only where no reader of YAML could take it for anything but this text.
pub(super) fn scalar(text: &str) -> String {
    const KEYWORDS: [&str; 9] = ["false", "n", "no", "null", "off", "on", "true", "y", "yes"];
    let is_plain = text.starts_with(|it: char| it.is_ascii_alphabetic() || it == '$')
        && text.chars().all(|it| it.is_ascii_alphanumeric() || "$./_-".contains(it))
        && !KEYWORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_plain { text.to_owned() } else { quoted(text) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_written_reads_back_the_same() {
        let texts = ["*", "$..a[*]", "a: b", "a #b", "off", "5m", "", "a\nb", "\u{1b}[2J\u{2028}"];
        let value = json!({"short": {"a": 1}, "GET /{a}": {"long": [texts, texts], "b": true}});
        let value = json!({"block": "a: b\n  # c\n\nd", "rest": value});
        let read: Value = serde_saphyr::from_str(&entry("*", &value)).unwrap();
        assert_eq!(read, json!({"*": value}));
    }
}
