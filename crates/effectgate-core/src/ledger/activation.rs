//! Which revision of the configuration is the active one.

use std::sync::Arc;

use jiff::Timestamp;

use super::{AuditAction, AuditEntry, Command, Edit, Need, Outline, Rows};
use crate::digest::Digest;

/// Makes a revision the active one, and logs who did that and what it changes.
#[derive(Clone, Debug)]
pub struct Activate {
    /// The revision.
    pub revision: Digest,
    /// The revision's outline.
    pub outline: Arc<Outline>,
    /// Which active revision may be replaced.
    pub replaces: Replaces,
    /// The occasion, and the user of the machine, in the audit log's words.
    pub how: String,
}

/// The active revisions that an activation may replace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replaces {
    /// Whichever is active.
    Any,
    /// Only this revision or, with `None`, only a database that has no active revision.
    Only(Option<Digest>),
}

impl Activate {
    /// Activates a revision that names nothing, whichever is active.
    pub fn new(revision: Digest) -> Self {
        Self { revision, outline: Arc::default(), replaces: Replaces::Any, how: String::new() }
    }
}

impl Replaces {
    /// Whether the `active` revision may be replaced.
    pub fn allows(self, active: Option<Digest>) -> bool {
        self == Self::Any || self == Self::Only(active)
    }
}

impl Command for Activate {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        vec![Need::Outline]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) {
        let Some(comparison) = Comparison::of(self.revision, &self.outline, rows) else {
            // Format 1 kept only the digest. Nothing changes now, but the next change can be told.
            if !rows.settings().has_outline {
                rows.put_outline(&self.outline);
            }
            return;
        };
        if !self.replaces.allows(comparison.active) {
            return;
        }
        rows.put_outline(&self.outline);
        rows.change_settings(|it| (it.revision, it.reviewed) = (Some(self.revision), false));
        let why = format!("{}: {}", self.how, comparison.lines().join("; "));
        // No one tenant's admin may read the names of all tenants' agents.
        rows.log(AuditEntry::of_tenant(AuditAction::Activated, "*", "operator", Some(&why), now));
    }
}

/// Compares a revision with the active one, and changes nothing. It replies none if they are the same.
#[derive(Clone, Debug)]
pub struct Compare {
    /// The revision.
    pub revision: Digest,
    /// The revision's outline.
    pub outline: Arc<Outline>,
}

impl Command for Compare {
    type Reply = Option<Comparison>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Outline]
    }

    fn decide(&self, rows: &mut Rows, _: Timestamp) -> Self::Reply {
        Comparison::of(self.revision, &self.outline, rows)
    }
}

/// How a revision differs from the active one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comparison {
    /// The active revision; none in a new database.
    pub active: Option<Digest>,
    /// Whether the database has the active revision's names. Otherwise `edits` lists what the new one has.
    pub has_outline: bool,
    /// The differences.
    pub edits: Vec<Edit>,
}

impl Comparison {
    fn of(revision: Digest, outline: &Outline, rows: &Rows) -> Option<Self> {
        let (active, earlier) = (rows.settings().revision, rows.outline());
        (active != Some(revision)).then(|| Self {
            active,
            has_outline: earlier.is_some(),
            edits: earlier.map_or_else(|| outline.contents(), |it| outline.edits_since(it)),
        })
    }

    /// The differences in words. There is at least one line.
    pub fn lines(&self) -> Vec<String> {
        let preface = match (self.active, self.has_outline) {
            (None, _) => Some("the first configuration of this database"),
            (_, false) => Some(
                "what differs is not known, since the earlier configuration was stored without its names",
            ),
            _ if self.edits.is_empty() => {
                Some("only the order of entries, or how an empty one is written, differs")
            }
            _ => None,
        };
        let edits = self.edits.iter().map(Edit::to_string);
        preface.map(str::to_owned).into_iter().chain(edits).collect()
    }
}

/// Notes that every unsent call has been checked against a revision.
#[derive(Clone, Debug)]
pub struct Reviewed(pub Digest);

impl Command for Reviewed {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        vec![Need::DbSettings]
    }

    fn decide(&self, rows: &mut Rows, _: Timestamp) {
        if rows.settings().revision == Some(self.0) {
            rows.change_settings(|settings| settings.reviewed = true);
        }
    }
}
