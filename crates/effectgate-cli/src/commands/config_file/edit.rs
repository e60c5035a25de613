//! Changing the text of a configuration, and leaving every other byte of it as it was.
//!
//! YAML has too many styles to be sure of an edit, so each is parsed, and kept only if it means what it should.

use std::ops::Range;

use serde_json::{Map, Value, json};

use super::outline::{Mapping, Member};

/// A range of the text, and what takes its place.
type Splice = (Range<usize>, String);

/// `text` with more `sources`, which are given as a block mapping. None if that cannot be done.
pub(in crate::commands) fn add_sources(text: &str, added: &str) -> Option<String> {
    let (mut wanted, members) = (parse(text)?, parse(added)?);
    let sources = wanted.get_mut("sources")?;
    for (name, source) in &members {
        sources.get(name).is_none().then(|| sources[name] = source.clone())?;
    }

    let root = Mapping::of_document(text)?;
    let Member { key, value, mapping, .. } = root.member("sources")?;
    let filled = mapping.as_ref().filter(|it| !it.members.is_empty());
    let splices = match filled {
        Some(sources) if sources.is_flow => vec![in_flow(text, sources, &members)?],
        Some(sources) => {
            let first = sources.members.first()?.key.start;
            let block = shifted(added, column(text, first));
            let end = end_of_block(text, value.end, column(text, key.start));
            // A last member that ends in blank or `#` lines of its own leaves only the place before the first.
            let before = line_start(text, first);
            vec![(end..end, after_line(text, end, &format!("\n{block}"))), (before..before, block)]
        }
        None if root.is_flow => vec![(value.clone(), Value::from(members).to_string())],
        None => {
            let (colon, end) =
                (colon_after(text, key.end)?, line_end(text, value.end.max(key.end)));
            let rest = text.get(value.end.max(colon)..end)?;
            let block = shifted(added, column(text, key.start) + 2);
            vec![(colon..end, format!("{rest}\n{}", block.trim_end_matches('\n')))]
        }
    };
    first_that_means(text, splices, &wanted)
}

/// `text` with `data` set to `folder`. None if that cannot be done.
pub(in crate::commands) fn set_data(text: &str, folder: &str) -> Option<String> {
    let mut wanted = parse(text)?;
    wanted.insert("data".into(), folder.into());
    let (root, quoted) = (Mapping::of_document(text)?, json!(folder).to_string());
    let splices = match root.member("data") {
        Some(Member { key, value, .. }) => {
            let colon = colon_after(text, key.end)?;
            vec![
                (value.clone(), quoted.clone()),
                (colon..value.end.max(colon), format!(" {quoted}")),
            ]
        }
        None if root.is_flow => {
            vec![in_flow(text, &root, &Map::from_iter([("data".into(), folder.into())]))?]
        }
        None => {
            let last = root.members.last()?;
            let indent = column(text, last.key.start);
            let line = shifted(&format!("data: {quoted}"), indent);
            let end = end_of_block(text, last.value.end.max(last.key.end), indent);
            let before = line_start(text, last.key.start);
            vec![(end..end, after_line(text, end, &line)), (before..before, line)]
        }
    };
    first_that_means(text, splices, &wanted)
}

/// The mapping that `text` is, read as the gate reads it.
pub(in crate::commands) fn parse(text: &str) -> Option<Map<String, Value>> {
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_with_options(text, options).ok()
}

fn first_that_means(
    text: &str,
    splices: Vec<Splice>,
    wanted: &Map<String, Value>,
) -> Option<String> {
    let ending = match text.find(['\r', '\n']).and_then(|at| text.get(at..)) {
        Some(rest) if rest.starts_with("\r\n") => "\r\n",
        Some(rest) if rest.starts_with('\r') => "\r",
        _ => "\n",
    };
    splices.into_iter().find_map(|(range, new)| {
        let edited = [text.get(..range.start)?, &new.replace('\n', ending), text.get(range.end..)?];
        Some(edited.concat()).filter(|edited| parse(edited).as_ref() == Some(wanted))
    })
}

/// Adds `members` to a mapping in braces, as JSON, since the whole file may be JSON.
fn in_flow(text: &str, mapping: &Mapping, members: &Map<String, Value>) -> Option<Splice> {
    let last = mapping.members.last()?;
    let (indent, end) = (column(text, last.key.start), last.value.end);
    let has_own_line =
        text.get(line_start(text, last.key.start)..last.key.start)?.trim().is_empty();
    let member = |(key, value): (&String, &Value)| match has_own_line {
        true => format!(",\n{}", shifted(&format!("{}: {value:#}", json!(key)), indent).trim_end()),
        false => format!(", {}: {value}", json!(key)),
    };
    Some((end..end, members.iter().map(member).collect()))
}

/// The start of the line after a block whose content ends at `end`, and whose key is in `key_column`. Comments
/// that are indented under the key belong to the block.
fn end_of_block(text: &str, end: usize, key_column: usize) -> usize {
    let mut at = next_line(text, text[..end].trim_end().len());
    let mut after = at;
    while at < text.len() {
        let line = &text[at..line_end(text, at)];
        let indent = line.len() - line.trim_start().len();
        at = next_line(text, at);
        match line.trim_start().chars().next() {
            None => {}
            Some('#') if indent > key_column => after = at,
            Some(_) => break,
        }
    }
    after
}

/// `lines` to insert at `at`, which may be the end of a last line that has no ending.
fn after_line(text: &str, at: usize, lines: &str) -> String {
    if line_start(text, at) == at { lines.to_owned() } else { format!("\n{lines}") }
}

fn shifted(lines: &str, columns: usize) -> String {
    let indent = |line: &str| if line.is_empty() { 0 } else { columns };
    lines.lines().map(|line| format!("{}{line}\n", " ".repeat(indent(line)))).collect()
}

fn colon_after(text: &str, key_end: usize) -> Option<usize> {
    Some(key_end + text.get(key_end..)?.find(':')? + 1)
}

fn column(text: &str, at: usize) -> usize {
    at - line_start(text, at)
}

fn line_start(text: &str, at: usize) -> usize {
    text[..at].rfind(['\r', '\n']).map_or(0, |ending| ending + 1)
}

fn line_end(text: &str, at: usize) -> usize {
    text[at..].find(['\r', '\n']).map_or(text.len(), |length| at + length)
}

fn next_line(text: &str, at: usize) -> usize {
    let end = line_end(text, at);
    text.len().min(end + if text[end..].starts_with("\r\n") { 2 } else { 1 })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDED: &str = "b:\n  # why\n  x: 1\n";

    #[test]
    fn sources_are_added_in_the_files_own_style() {
        for (before, after) in [
            (
                "sources:\n    a: {}  # é\n    # off\n\n# agents\nagents:\n",
                "sources:\n    a: {}  # é\n    # off\n\n    b:\n      # why\n      x: 1\n\n# agents\nagents:\n",
            ),
            (
                "sources:\r\n a:\r\n  k: v",
                "sources:\r\n a:\r\n  k: v\r\n\r\n b:\r\n   # why\r\n   x: 1\r\n",
            ),
            ("sources:  # none\nv: 1\n", "sources:  # none\n  b:\n    # why\n    x: 1\nv: 1\n"),
            ("---\nsources: {} # c\n...\n", "---\nsources: # c\n  b:\n    # why\n    x: 1\n...\n"),
            ("sources: ~", "sources:\n  b:\n    # why\n    x: 1"),
            ("sources: {a: {k: v}, } # c\n", "sources: {a: {k: v}, \"b\": {\"x\":1}, } # c\n"),
            (r#"{"sources":{}}"#, r#"{"sources":{"b":{"x":1}}}"#),
            (
                "{\n \"sources\": {\n  \"a\": [1]\n }\n}",
                "{\n \"sources\": {\n  \"a\": [1],\n  \"b\": {\n    \"x\": 1\n  }\n }\n}",
            ),
            (
                "sources:\n  a: |+\n    t\n\n\nv: 1\n",
                "sources:\n  b:\n    # why\n    x: 1\n  a: |+\n    t\n\n\nv: 1\n",
            ),
        ] {
            assert_eq!(add_sources(before, ADDED).as_deref(), Some(after), "{before}");
        }
    }

    #[test]
    fn an_edit_that_would_change_anything_else_is_not_made() {
        for text in
            ["sources: &s {a: 1}\nother: *s\n", "<<: {sources: {a: 1}}\n", "sources: {b: 1}"]
        {
            assert_eq!(add_sources(text, ADDED), None, "{text}");
        }
    }

    #[test]
    fn data_is_replaced_or_added() {
        for (before, after) in [
            ("data: 'old'  # c\nv: 1\n", "data: \"~/d\"  # c\nv: 1\n"),
            ("data:\nv: 1\n", "data: \"~/d\"\nv: 1\n"),
            ("v:\n  - a\n# end\n", "v:\n  - a\ndata: \"~/d\"\n# end\n"),
            ("v:", "v:\ndata: \"~/d\"\n"),
            (r#"{"v": 1}"#, r#"{"v": 1, "data": "~/d"}"#),
        ] {
            assert_eq!(set_data(before, "~/d").as_deref(), Some(after), "{before}");
        }
    }
}
