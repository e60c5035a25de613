//! Long numbers: those in a reply that a [`Value`] cannot hold, such as `90071992547409.93`.
//!
//! Inside the gate, and in its store, such a number is marked: `{"$number": "90071992547409.93"}`.
//! That passes unharmed through whatever moves values about, and is [restored](restore) to a number
//! in the text that leaves. A writer that forgets to restore it shows the mark, never other digits.
//! [`parse`](super::parse) refuses a mark that was written by anyone else.
//!
//! `serde_json`'s `arbitrary_precision` would hold these numbers too, but Cargo would turn it on for
//! every program that embeds the gate, where it breaks `flatten` and untagged enums.

use std::borrow::Cow;
use std::ops::Range;

use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::is_kept;

const KEY: &str = "$number";
const QUOTED_KEY: &str = "\"$number\"";

/// The digits of `value`, if it is a marked number.
pub fn digits(value: &Value) -> Option<&str> {
    let members = value.as_object().filter(|members| members.len() == 1)?;
    let (key, member) = members.iter().next()?;
    member.as_str().filter(|text| key == KEY && is_long(text))
}

/// JSON text with each long number marked, which any parser then reads without loss.
pub fn mark(json: &[u8]) -> Cow<'_, [u8]> {
    let (mut marked, mut copied) = (Vec::new(), 0);
    for place in numbers(json) {
        if let Some(text) = str::from_utf8(&json[place.clone()]).ok().filter(|it| is_long(it)) {
            marked.extend_from_slice(&json[copied..place.start]);
            marked.extend_from_slice(format!("{{{QUOTED_KEY}:\"{text}\"}}").as_bytes());
            copied = place.end;
        }
    }
    if copied == 0 {
        return json.into();
    }
    marked.extend_from_slice(&json[copied..]);
    marked.into()
}

/// JSON text, compact or indented, with each marked number written as a number.
pub fn restore(json: &str) -> Cow<'_, str> {
    if !json.contains('$') {
        return json.into();
    }
    let (mut restored, mut copied) = (String::new(), 0);
    // In a string every quote has a backslash before it, so this finds nothing in strings.
    for (at, _) in json.match_indices(QUOTED_KEY) {
        let mark = || {
            let before = json.get(copied..at)?.trim_end().strip_suffix('{')?;
            let value = json[at + QUOTED_KEY.len()..].strip_prefix(':')?.trim_start();
            let (text, after) = value.strip_prefix('"')?.split_once('"')?;
            let after = after.trim_start().strip_prefix('}')?;
            is_long(text).then_some((before, text, after))
        };
        if let Some((before, text, after)) = mark() {
            restored.extend([before, text]);
            copied = json.len() - after.len();
        }
    }
    if copied == 0 { json.into() } else { (restored + &json[copied..]).into() }
}

/// `value` as JSON text, with each marked number written as a number.
pub fn to_string(value: &impl Serialize) -> String {
    // Writing fails only for a map whose keys are not text, and the gate has none.
    let json = serde_json::to_string(value).unwrap_or_default();
    match restore(&json) {
        Cow::Owned(restored) => restored,
        Cow::Borrowed(_) => json,
    }
}

/// `value` with the nearest double for each marked number, for comparing and not for passing on.
pub fn rounded(value: &Value) -> Cow<'_, Value> {
    if !is_in(value) {
        return Cow::Borrowed(value);
    }
    Cow::Owned(match value {
        _ if let Some(text) = digits(value) => text.parse::<f64>().ok().into(),
        Value::Array(items) => items.iter().map(|item| rounded(item).into_owned()).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, member)| (key, rounded(member).into_owned())).collect()
        }
        _ => value.clone(),
    })
}

/// Whether `value` has a marked number anywhere.
pub(crate) fn is_in(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(is_in),
        Value::Object(members) => digits(value).is_some() || members.values().any(is_in),
        _ => false,
    }
}

fn is_long(text: &str) -> bool {
    text.starts_with(|first: char| first == '-' || first.is_ascii_digit())
        && text.ends_with(|last: char| last.is_ascii_digit())
        && !is_kept(text)
        && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Where the numbers of a JSON text are.
fn numbers(json: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let (mut at, mut in_string) = (0, false);
    std::iter::from_fn(move || {
        loop {
            let start = at;
            at += 1;
            match json.get(start)? {
                b'"' => in_string = !in_string,
                b'\\' => at += 1,
                b'-' | b'0'..=b'9' if !in_string => {
                    let is_part =
                        |byte: &&u8| matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-');
                    at += json[at..].iter().take_while(is_part).count();
                    return Some(start..at);
                }
                _ => {}
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::{parse, parse_reply};

    #[test]
    fn a_reply_is_written_with_the_digits_that_it_came_with() {
        let text = r#"{"id":18446744073709551616,"id_str":"18446744073709551616","all":[0.5,-1.123456789012345678e-3],"text":"\\\" 90071992547409.93 {\"$number\":\"1e-400\"}"}"#;
        let value = parse_reply(text.as_bytes()).unwrap();
        assert_eq!(digits(&value["id"]), Some("18446744073709551616"));
        assert_eq!(to_string(&value), text);
        assert!(restore(&format!("{value:#}")).contains("\"id\": 18446744073709551616,\n"));
        assert_eq!(rounded(&value)["all"][1], -1.1234567890123456e-3);
    }

    #[test]
    fn only_the_gate_can_mark_a_number() {
        let forged = br#"[{"$number": "90071992547409.93"}]"#;
        assert!(parse(forged).is_err() && parse_reply(forged).is_err());
        for text in
            [r#"{"$number":"5"}"#, r#"{"$number":"1e-400,2"}"#, r#"{"$number":"1e-400","a":1}"#]
        {
            assert_eq!(to_string(&parse(text.as_bytes()).unwrap()), text);
        }
    }
}
