//! What is kept track of while a view is written: the room that is left, and what was lost.

use serde_json::{Map, Value};

use super::detail::Detail;
use super::part::join;
use crate::revision::describe::shape::{Identity, Shape};

/// Each method gives `None` once the view is sure to be too large. That is what bounds the work.
pub(super) struct Writer {
    pub(super) detail: Detail,
    /// No fewer than the bytes that are left.
    bytes_left: usize,
    /// How often the view has become looser than the schema.
    pub(super) losses: usize,
    /// The shapes around the one that is being written.
    pub(super) open: Vec<Identity>,
}

/// Where a subschema stands in the view.
pub(super) struct Place {
    pub(super) path: String,
    /// Counts against [`Detail::reach`].
    pub(super) steps: usize,
    pub(super) nesting: usize,
    pub(super) skip: usize,
}

/// One subschema in the making.
#[derive(Default)]
pub(super) struct Node {
    pub(super) keywords: Map<String, Value>,
    /// What was left out, and how to see it.
    pub(super) notes: Vec<String>,
}

impl Writer {
    pub(super) fn new(detail: Detail, budget: usize) -> Self {
        Self { detail, bytes_left: budget, losses: 0, open: Vec::new() }
    }

    /// The outermost value of `keyword`. Any other that differs from it is a loss.
    pub(super) fn outermost<'s>(&mut self, shape: &Shape<'s>, keyword: &str) -> Option<&'s Value> {
        let mut values = shape.all(keyword);
        let first = values.next()?;
        self.losses += values.filter(|other| *other != first).count();
        Some(first)
    }

    /// Says where a list goes on, of which `shown` out of the `remaining` are in this view.
    pub(super) fn count_rest(
        &mut self,
        node: &mut Node,
        place: &Place,
        shown: usize,
        remaining: usize,
    ) -> Option<()> {
        self.losses += 1;
        if shown == remaining {
            return Some(());
        }
        let next = join(&place.path, &format!("@{}", place.skip + shown));
        self.leave_out(node, &format!("{} more", remaining - shown), &next)
    }

    pub(super) fn leave_out(&mut self, node: &mut Node, what: &str, part: &str) -> Option<()> {
        self.losses += 1;
        self.note(node, format!("({what}; describe with part \"{part}\")"))
    }

    pub(super) fn note(&mut self, node: &mut Node, note: String) -> Option<()> {
        self.spend(note.len())?;
        node.notes.push(note);
        Some(())
    }

    pub(super) fn put(&mut self, node: &mut Node, keyword: &str, value: Value) -> Option<()> {
        self.spend(keyword.len() + size(&value))?;
        node.keywords.insert(keyword.to_owned(), value);
        Some(())
    }

    pub(super) fn spend(&mut self, bytes: usize) -> Option<()> {
        self.bytes_left = self.bytes_left.checked_sub(bytes)?;
        Some(())
    }
}

impl Place {
    pub(super) fn is_root(&self) -> bool {
        self.nesting == 0 && self.path.is_empty()
    }

    pub(super) fn is_alternative(&self) -> bool {
        self.path.rsplit('.').next().is_some_and(|step| step.starts_with('#'))
    }

    pub(super) fn inner(&self, step: Option<&str>, steps: usize) -> Self {
        let path = step.map_or_else(|| self.path.clone(), |step| join(&self.path, step));
        Self { path, steps: self.steps + steps, nesting: self.nesting + 1, skip: 0 }
    }
}

/// The bytes of compact JSON.
pub(super) fn size(value: &Value) -> usize {
    value.to_string().len()
}
