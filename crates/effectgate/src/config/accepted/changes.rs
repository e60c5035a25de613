//! How a project's files differ from the accepted copy, in a form that a person can read.

use std::collections::BTreeSet;
use std::time::Duration;

use effectgate_core::digest::Digest;
use serde::Serialize;
use serde_json::Value;
use similar::TextDiff;

use super::documents::Document;
use super::files;
use super::record::Record;
use crate::config::Owner;

/// How long a diff is worked on. After that it is still true, but longer than it need be.
const DIFF_TIME: Duration = Duration::from_secs(2);

/// How a project's files differ from the accepted copy.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Changes {
    /// The file's changed lines, as a unified diff. It is empty if there are none.
    pub diff: String,
    /// Where the file was when it was accepted, if that is not where it is.
    pub moved_from: Option<String>,
    /// The data folder, if it is not the one that this file has had.
    pub data: Option<String>,
    /// The descriptions, CA files, programs and secret files that differ.
    pub files: Vec<ChangedFile>,
    /// The tools of descriptions that are new, or that would act differently.
    pub tools: Vec<ChangedTool>,
}

/// A file or folder that the configuration loads or runs, and that is not as it was accepted.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ChangedFile {
    /// Its path from the configuration's folder, or its URL.
    pub name: String,
    /// What it is, as in "the description of the source `shop`".
    pub role: String,
    /// `new`, `changed` or `gone`.
    pub change: &'static str,
    /// A changed document's lines, as a unified diff. It is empty for a program or a secret.
    pub diff: String,
    /// Every part of the configuration that names the file.
    #[serde(skip)]
    pub(crate) owners: BTreeSet<Owner>,
}

/// A tool of a description, as the draft has it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ChangedTool {
    /// The tool's name.
    pub name: String,
    /// `added` or `changed`.
    pub change: &'static str,
    /// The method of the tool's requests.
    pub method: String,
    /// Where the tool's requests go, with the names of the path's parameters in braces.
    pub url: String,
    /// `read` or `write`, with the condition if that depends on the call.
    pub effect: String,
    /// The level that the tool needs, or the expression that gives it.
    pub level: String,
}

impl Changes {
    /// Whether the files are the same as the accepted copy.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

pub(super) fn changed_document(
    earlier: Option<&Record>,
    now: &Document,
    contents: Option<&[u8]>,
) -> Option<ChangedFile> {
    let mut documents = earlier.into_iter().flat_map(|record| &record.documents);
    let was = documents.find(|it| it.owner == now.owner && it.place == now.place);
    let was = was.and_then(Document::digest);
    let lines = || {
        let before = files::plain_text(&earlier?.contents(was?).ok()?).ok()?;
        let after = files::plain_text(contents?).ok()?;
        // JSON often comes as one line, of which a diff shows nothing.
        let pretty =
            |text: &str| Some(format!("{:#}\n", serde_json::from_str::<Value>(text).ok()?));
        let [was, is] = [&before, &after].map(|it| pretty(it).unwrap_or_else(|| it.clone()));
        Some(if was == is { diff(&before, &after) } else { diff(&was, &is) })
    };
    Some(ChangedFile {
        change: change(was, now.digest())?,
        name: now.place.to_string(),
        role: now.role(),
        owners: [now.owner.clone()].into(),
        diff: lines().unwrap_or_default(),
    })
}

pub(super) fn change(was: Option<Digest>, now: Option<Digest>) -> Option<&'static str> {
    match (was, now) {
        _ if was == now => None,
        (None, _) => Some("new"),
        (_, None) => Some("gone"),
        _ => Some("changed"),
    }
}

/// Each line of it begins with its own mark. A lone carriage return starts no line, and so cannot forge one.
pub(super) fn diff(before: &str, after: &str) -> String {
    let [before, after] = [before, after].map(|it| it.split_inclusive('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_slices(&before, &after);
    let mut text = String::new();
    for hunk in diff.unified_diff().iter_hunks() {
        text += &format!("{}\n", hunk.header());
        for line in hunk.iter_changes() {
            text += &format!("{}{}\n", line.tag(), line.value().trim_end_matches('\n'));
        }
    }
    text
}
