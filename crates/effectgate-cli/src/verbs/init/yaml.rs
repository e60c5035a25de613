//! Writing YAML that a person will read and edit.

use effectgate_core::text::visible;
use serde_json::Value;

/// A collection that would make a longer line gets a line for each member.
const WIDTH: usize = 100;

/// `key: value`, as whole lines.
pub(super) fn entry(key: &str, value: &Value) -> String {
    let key = scalar(key);
    let line = format!("{key}: {}\n", flow(value));
    let members: String = match value {
        _ if line.len() <= WIDTH => return line,
        Value::Object(members) => members.iter().map(|(key, value)| entry(key, value)).collect(),
        Value::Array(items) => items.iter().map(|item| format!("- {}\n", flow(item))).collect(),
        _ => return line,
    };
    format!("{key}:\n{}", crate::render::indented(&members))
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
        let read: Value = serde_saphyr::from_str(&entry("*", &value)).unwrap();
        assert_eq!(read, json!({"*": value}));
    }
}
