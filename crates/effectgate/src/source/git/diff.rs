//! How two trees differ.

use std::collections::BTreeMap;
use std::str::Utf8Chunk;

use effectgate_core::text::unified_diff;
use gix_hash::ObjectId;
use gix_object::bstr::BString;
use gix_object::tree::EntryMode;
use gix_object::{Kind, TreeRefIter};
use serde::Serialize;

use super::objects::Objects;

/// The most files that are listed, and the most entries of trees that are compared to find them. A few small trees can
/// name billions of files.
const MAX_FILES: usize = 1000;
const MAX_ENTRIES: usize = 1_000_000;

/// A path is cut at this many bytes.
const MAX_PATH: usize = 4096;

/// The largest file that has a diff.
const MAX_DIFFED: usize = 1 << 20;

/// The files that differ.
#[derive(Default, Serialize)]
pub(super) struct Changes {
    files: Vec<Change>,
    /// There may be others, which are too many or whose trees could not be had.
    has_more_files: bool,
}

#[derive(Serialize)]
struct Change {
    path: String,
    status: &'static str,
    /// What the file becomes, if it was something else or is new and no plain file.
    #[serde(skip_serializing_if = "Option::is_none")]
    becomes: Option<&'static str>,
    /// None if the file is not text, is too large, or could not be had.
    #[serde(skip_serializing_if = "Option::is_none")]
    diff: Option<Vec<String>>,
    #[serde(skip)]
    sides: Sides,
}

/// One name's entry in the old tree and in the new.
type Sides = [Option<(EntryMode, ObjectId)>; 2];

impl Changes {
    /// What differs between two trees, still without diffs. It blocks.
    pub(super) fn between(objects: &mut Objects, old: Option<ObjectId>, new: ObjectId) -> Self {
        let (mut changes, mut compared) = (Self::default(), 0);
        let mut folders = vec![(String::new(), [old, Some(new)])];
        while let Some((folder, trees)) = folders.pop() {
            let Some(entries) = entries(objects, trees) else {
                changes.has_more_files = true;
                continue;
            };
            compared += entries.len() + 1;
            for (name, sides) in entries.into_iter().filter(|(_, [old, new])| old != new) {
                let path = format!("{folder}{name}");
                let is_over = changes.files.len() == MAX_FILES || folders.len() == 10 * MAX_FILES;
                if is_over || compared > MAX_ENTRIES || path.len() > MAX_PATH || objects.is_late() {
                    return Self { has_more_files: true, ..changes }.sorted();
                }
                let trees =
                    sides.map(|side| side.filter(|(mode, _)| mode.is_tree()).map(|(_, id)| id));
                if trees != [None, None] {
                    folders.push((format!("{path}/"), trees));
                }
                changes.files.extend(Change::of(
                    path,
                    sides.map(|side| side.filter(|(mode, _)| mode.is_no_tree())),
                ));
            }
        }
        changes.sorted()
    }

    /// The contents that `objects` lacks, of the old files and of the new.
    pub(super) fn missing(&self, objects: &Objects) -> [Vec<ObjectId>; 2] {
        [0, 1].map(|side| {
            let files = self
                .files
                .iter()
                .filter_map(|it| it.sides[side])
                .filter(|(mode, _)| !mode.is_commit());
            files.map(|(_, id)| id).filter(|id| !objects.has(id)).collect()
        })
    }

    /// Gives each file its diff, while `room` has the bytes for it. It blocks.
    pub(super) fn add_diffs(&mut self, objects: &mut Objects, room: &mut usize) {
        let mut diff = |sides: Sides| {
            (*room > 0 && !objects.is_late()).then_some(())?;
            let [old, new] = sides.map(|side| text(objects, side));
            let diff = unified_diff(&old?, &new?);
            *room = room.checked_sub(diff.iter().map(|line| line.len() + 1).sum())?;
            Some(diff)
        };
        self.files.iter_mut().for_each(|change| change.diff = diff(change.sides));
    }

    fn sorted(mut self) -> Self {
        self.files.sort_by(|a, b| a.path.cmp(&b.path));
        self
    }
}

impl Change {
    fn of(path: String, sides: Sides) -> Option<Self> {
        let status = match sides {
            [None, None] => return None,
            [None, _] => "added",
            [_, None] => "deleted",
            _ => "modified",
        };
        let [old, new] = sides.map(|side| side.map(|(mode, _)| kind_of(mode)));
        let becomes = new.filter(|new| *new != old.unwrap_or("file"));
        Some(Self { path, status, becomes, diff: None, sides })
    }
}

fn kind_of(mode: EntryMode) -> &'static str {
    match mode {
        _ if mode.is_commit() => "submodule",
        _ if mode.is_link() => "link",
        _ if mode.is_executable() => "executable",
        _ => "file",
    }
}

/// The entries of two trees, by name. None if one is not here, or has a name twice and so could show another file than a
/// checkout would write.
fn entries(
    objects: &mut Objects,
    trees: [Option<ObjectId>; 2],
) -> Option<BTreeMap<BString, Sides>> {
    let mut entries = BTreeMap::<_, Sides>::new();
    for (side, id) in trees.iter().enumerate() {
        let Some(id) = id.filter(|id| !id.is_empty_tree()) else { continue };
        let tree = objects.get(&id, Kind::Tree)?;
        for entry in TreeRefIter::from_bytes(&tree, objects.hash) {
            let entry = entry.ok()?;
            let place = &mut entries.entry(entry.filename.to_owned()).or_default()[side];
            place.replace((entry.mode, entry.oid.to_owned())).is_none().then_some(())?;
        }
    }
    Some(entries)
}

fn text(objects: &mut Objects, side: Option<(EntryMode, ObjectId)>) -> Option<String> {
    match side {
        None => Some(String::new()),
        Some((mode, id)) if mode.is_commit() => Some(format!("Subproject commit {id}\n")),
        Some((_, id)) => {
            let contents = objects
                .get(&id, Kind::Blob)
                .filter(|it| it.len() <= MAX_DIFFED && !it.contains(&0));
            // Git takes it for text, and one stray byte must not hide a script from its approver.
            let chunk =
                |it: Utf8Chunk<'_>| format!("{}{}", it.valid(), it.invalid().escape_ascii());
            Some(contents?.utf8_chunks().map(chunk).collect())
        }
    }
}
