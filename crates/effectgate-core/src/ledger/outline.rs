//! What the database keeps of the active configuration, so that a change can be told by name.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::tool::display_as_serialized;

/// The names in one revision of the configuration. Of values it has only digests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outline(pub Vec<OutlineEntry>);

/// One source, agent, approver, issuer or rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutlineEntry {
    /// Whether the entry is a source, an agent, an approver, an issuer or a rule.
    pub kind: EntryKind,
    /// The entry's name or, if it has none, its number in its list.
    pub name: String,
    /// Whether `name` is such a number, which changes when another entry is put before it.
    pub is_numbered: bool,
    /// The digest of each of its settings.
    pub keys: BTreeMap<String, Digest>,
    /// The digest of each of a source's tools.
    pub tools: BTreeMap<String, Digest>,
}

/// The kinds of things that a configuration names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryKind {
    /// An entry of `sources`.
    Source,
    /// One of a source's tools.
    Tool,
    /// An entry of `agents`.
    Agent,
    /// An entry of `approvers`.
    Approver,
    /// An entry of `agent_issuers`.
    Issuer,
    /// An entry of `policy`.
    Rule,
}

/// One difference between two outlines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Edit {
    /// What has happened to the entry.
    pub change: EditKind,
    /// The entry's kind.
    pub kind: EntryKind,
    /// The entry's name.
    pub name: String,
    /// The settings that differ, in an entry that has changed.
    pub keys: Vec<String>,
}

/// What can happen to an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EditKind {
    /// Only the later outline has the entry.
    Added,
    /// Both outlines have the entry, with different settings.
    Changed,
    /// Only the earlier outline has the entry.
    Removed,
    /// The later outline has the entry, and there is no earlier outline to compare with.
    Has,
}

display_as_serialized!(EntryKind);
display_as_serialized!(EditKind);

impl Outline {
    /// How this outline differs from an `earlier` one. A source that comes or goes stands for its tools.
    pub fn edits_since(&self, earlier: &Self) -> Vec<Edit> {
        let mut by_name: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for old in earlier.without(self).into_iter().rev() {
            by_name.entry((old.kind, &old.name)).or_default().push(old);
        }
        let mut edits = Vec::new();
        for new in self.without(earlier) {
            match by_name.get_mut(&(new.kind, &new.name)).and_then(Vec::pop) {
                Some(old) => edits.extend(new.edits_since(old)),
                None => edits.push(new.edit(EditKind::Added)),
            }
        }
        edits.extend(by_name.values().flatten().map(|old| old.edit(EditKind::Removed)));
        edits.sort_by_key(|edit| edit.kind);
        edits
    }

    /// Every entry, for when there is nothing to compare with.
    pub fn contents(&self) -> Vec<Edit> {
        self.0.iter().map(|entry| entry.edit(EditKind::Has)).collect()
    }

    /// The entries that `other` does not have as they are here. A rule that has only moved is the same rule.
    fn without<'a>(&'a self, other: &'a Self) -> Vec<&'a OutlineEntry> {
        let mut theirs: HashMap<_, usize> = HashMap::new();
        other.0.iter().for_each(|entry| *theirs.entry(entry.identity()).or_default() += 1);
        let is_unmatched = |entry: &&'a OutlineEntry| {
            let left = theirs.get_mut(&entry.identity()).filter(|left| **left > 0);
            left.map(|left| *left -= 1).is_none()
        };
        self.0.iter().filter(is_unmatched).collect()
    }
}

type Digests = BTreeMap<String, Digest>;

impl OutlineEntry {
    fn identity(&self) -> (EntryKind, Option<&str>, &Digests, &Digests) {
        (self.kind, (!self.is_numbered).then_some(&self.name), &self.keys, &self.tools)
    }

    fn edit(&self, change: EditKind) -> Edit {
        Edit { change, kind: self.kind, name: self.name.clone(), keys: Vec::new() }
    }

    fn edits_since(&self, old: &Self) -> Vec<Edit> {
        let keys: Vec<_> = differences(&old.keys, &self.keys).map(|(key, _)| key).collect();
        let own = (!keys.is_empty()).then(|| Edit { keys, ..self.edit(EditKind::Changed) });
        let of_tool =
            |(name, change)| Edit { change, kind: EntryKind::Tool, name, keys: Vec::new() };
        own.into_iter().chain(differences(&old.tools, &self.tools).map(of_tool)).collect()
    }
}

fn differences<'a>(old: &'a Digests, new: &'a Digests) -> impl Iterator<Item = (String, EditKind)> {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    names.into_iter().filter_map(move |name| {
        let change = match (old.get(name), new.get(name)) {
            (None, _) => EditKind::Added,
            (_, None) => EditKind::Removed,
            (before, after) if before != after => EditKind::Changed,
            _ => return None,
        };
        Some((name.clone(), change))
    })
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { change, kind, name, keys } = self;
        write!(f, "{change} {kind} {name}")?;
        if keys.is_empty() { Ok(()) } else { write!(f, " ({})", keys.join(", ")) }
    }
}
