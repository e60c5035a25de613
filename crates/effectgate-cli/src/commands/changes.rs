//! How a guarded project differs from its accepted copy, in words.
//!
//! Every name stays on its own line, and every line of a diff has its mark, so neither can forge another.

use effectgate::internal::text::{clip, visible};
use effectgate::internal::{ChangedFile, ChangedTool, Changes, Downloads};

use crate::render::counted;

/// How much of a description's diff, or of a list, is shown, in lines and in characters to a line. The
/// configuration's own lines are never cut.
const MAX_LINES: usize = 60;
const MAX_LINE_LENGTH: usize = 200;

/// What has changed. Unless `is_full`, long diffs and lists are cut short.
pub(super) fn words(
    Changes { diff, moved_from, data, files, tools }: &Changes,
    is_full: bool,
) -> String {
    let mut text = String::new();
    if !diff.is_empty() {
        text += &format!("The file has changed:\n{}\n", excerpt(diff.split_terminator('\n'), true));
    }
    if let Some(file) = moved_from {
        text += &format!("This file takes the place of {}.\n\n", visible(file));
    }
    if let Some(data) = data {
        text += &format!("Its data folder becomes {}.\n\n", visible(data));
    }
    for ChangedFile { name, role, change, diff, .. } in files {
        let change =
            if *change == "changed" { "has changed".into() } else { format!("is {change}") };
        text += &format!("{} {change}. It is {}.\n", visible(name), visible(role));
        text += &excerpt(diff.split_terminator('\n'), is_full);
    }
    if !files.is_empty() {
        text += "\n";
    }
    if !tools.is_empty() {
        let line = |ChangedTool { name, change, method, url, effect, level }: &ChangedTool| {
            format!("{change} {name} ({effect}; level {level}): {method} {url}")
        };
        text += &format!("What the tools send:\n{}\n", excerpt(tools.iter().map(line), is_full));
    }
    text
}

/// What has changed so far, and the URLs that must be fetched to show the rest.
pub(super) fn downloads(Downloads { changes, urls, .. }: &Downloads, is_full: bool) -> String {
    let urls = urls.iter().map(|(source, url)| format!("{source}: {url}"));
    format!(
        "{}To show the rest, the gate must fetch these, and whatever they refer to:\n{}",
        words(changes, is_full),
        excerpt(urls, is_full)
    )
}

/// `lines`, indented. If any are cut short or left out, a last line says how to see them.
fn excerpt(mut lines: impl Iterator<Item = impl AsRef<str>>, is_full: bool) -> String {
    let (mut text, mut clipped) = (String::new(), 0);
    for line in lines.by_ref().take(if is_full { usize::MAX } else { MAX_LINES }) {
        let line = line.as_ref();
        let is_long = !is_full && line.chars().nth(MAX_LINE_LENGTH).is_some();
        let shown = if is_long { clip(line, MAX_LINE_LENGTH).to_string() } else { line.to_owned() };
        clipped += usize::from(is_long);
        text += &format!("  {}\n", visible(&shown));
    }
    if let cut @ 1.. = clipped + lines.count() {
        let cut = counted(cut, "line");
        text += &format!(
            "  ({cut} cut short or left out; `effectgate activate --full` shows everything)\n"
        );
    }
    text
}
