//! Text that people write and read.

use similar::TextDiff;
use std::borrow::Cow;
use std::fmt::Write;
use std::time::Duration;

use encoding_rs::UTF_8;
use unicode_general_category::{GeneralCategory, get_general_category};

/// The bytes are not text.
#[derive(Debug, thiserror::Error)]
#[error("it is not UTF-8 text, nor UTF-16 with a byte order mark; save it as UTF-8")]
pub struct NotText;

/// Decodes a file as editors save it: UTF-8, or UTF-16 with a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (text, _, malformed) = UTF_8.decode(bytes);
    if malformed || text.contains('\0') { Err(NotText) } else { Ok(text) }
}

/// What a chat window or a web page has left in YAML or JSON that will not parse: the line, and the
/// fix. Parsers trip over these some way after them, and blame something else.
pub fn pasting_accident(text: &str) -> Option<(u64, &'static str)> {
    text.lines().zip(1..).find_map(|(line, number)| {
        let what = if line.starts_with("```") {
            "there is a Markdown fence; remove it"
        } else if line.trim_start_matches(' ').starts_with('\u{a0}') || line.contains(":\u{a0}") {
            "there is a no-break space; type a plain one"
        } else {
            return None;
        };
        Some((number, what))
    })
}

/// Writes every character that is invisible, or that moves the cursor or the reading direction, as
/// `\uXXXX`. Applied to a line of JSON, it gives JSON of the same value.
pub fn visible(text: &str) -> Cow<'_, str> {
    if !text.contains(is_invisible) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_invisible(character) {
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(shown, "\\u{unit:04x}");
            }
        } else {
            shown.push(character);
        }
    }
    Cow::Owned(shown)
}

fn is_invisible(character: char) -> bool {
    use GeneralCategory::*;
    match character {
        ' '..='~' => false,
        // Fillers, joiners and variation selectors: letters and marks by category, yet blank.
        '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{2800}' | '\u{3164}'
        | '\u{ffa0}' => true,
        '\u{180b}'..='\u{180f}' | '\u{fe00}'..='\u{fe0f}' | '\u{e0100}'..='\u{e01ef}' => true,
        _ => matches!(
            get_general_category(character),
            Control
                | Format
                | LineSeparator
                | ParagraphSeparator
                | PrivateUse
                | SpaceSeparator
                | Unassigned
        ),
    }
}

/// At most `limit` characters of `text`, and an ellipsis if there were more.
pub fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    match text.char_indices().nth(limit) {
        Some((end, _)) => Cow::Owned(format!("{}…", &text[..end])),
        None => Cow::Borrowed(text),
    }
}

/// The known name that `name` is most likely a slip for, if any comes close.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = clip(name, 128).to_lowercase();
    let likeness = |other: &str| strsim::jaro_winkler(&name, &other.to_lowercase());
    let scored = known.into_iter().map(|other| (likeness(other), other));
    let close = scored.filter(|(likeness, _)| *likeness >= 0.7);
    close.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, other)| other)
}

/// What to write in place of the unknown `name`: the nearest known name, or else the first few.
pub fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 12;
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(name, known.iter().copied()) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if known.is_empty() => "there are none".to_owned(),
        None if known.len() > LISTED => format!("use one of `{}`, …", known[..LISTED].join("`, `")),
        None => format!("use one of `{}`", known.join("`, `")),
    }
}

/// After this long on one file, a longer diff will do.
const DIFF_PATIENCE: Duration = Duration::from_millis(50);

/// The lines of the hunks that turn `old` into `new`.
///
/// Only a line feed ends a line. Otherwise added text could pass for the end of an unchanged one.
pub fn unified_diff(old: &str, new: &str) -> Vec<String> {
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(DIFF_PATIENCE).diff_slices(&old, &new);
    let mut lines = Vec::new();
    for hunk in diff.unified_diff().iter_hunks() {
        lines.push(hunk.header().to_string());
        for change in hunk.iter_changes() {
            let whole = change.value().strip_suffix('\n');
            lines.push(format!("{}{}", change.tag(), whole.unwrap_or(change.value())));
            lines.extend(whole.is_none().then(|| "\\ No newline at end of file".to_owned()));
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_direction_marks_become_visible() {
        assert_eq!(visible("a\u{1b}[2J\u{202e}b\u{200b}\n"), r"a\u001b[2J\u202eb\u200b\u000a");
        assert_eq!(visible("<b>größe 日本</b>"), "<b>größe 日本</b>");
    }

    #[test]
    fn visible_json_is_the_same_json() {
        let value = serde_json::json!("tag \u{e0041} \u{9b}");
        let shown = visible(&value.to_string()).into_owned();
        assert!(shown.is_ascii());
        assert_eq!(serde_json::from_str::<serde_json::Value>(&shown).unwrap(), value);
    }

    #[test]
    fn files_decode_by_their_byte_order_mark() {
        assert_eq!(decode(b"\xef\xbb\xbfa").unwrap(), "a");
        assert_eq!(decode(b"\xff\xfea\0b\0").unwrap(), "ab");
        assert!(decode(b"caf\xe9").is_err() && decode(b"a\0b\0").is_err());
    }

    #[test]
    fn suggestions_name_the_nearest_or_list_the_choices() {
        assert_eq!(suggest("Amout", ["order", "amount"]), "did you mean `amount`?");
        assert_eq!(suggest("zzz", ["order", "amount"]), "use one of `order`, `amount`");
    }
}
