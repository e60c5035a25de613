//! Reading a parsed file without regard to its faults.

use std::ptr;

use serde_json::{Number, Value};

use super::tree::{Span, Tree, TreeValue};

/// A value in one of a description's files.
///
/// Whatever is missing or misshapen reads as null or as empty, so readers take what makes sense and
/// pass over the rest.
#[derive(Clone, Copy)]
pub(crate) struct Node<'d> {
    pub(super) tree: &'d Tree,
    pub(super) slot: &'d TreeValue,
}

/// Tells one place from another, however references spell them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(usize);

impl<'d> Node<'d> {
    pub(crate) fn id(self) -> NodeId {
        NodeId(ptr::from_ref(self.slot).addr())
    }

    /// The member of this name, or null.
    pub(crate) fn get(self, key: &str) -> Self {
        self.find(key).unwrap_or(self.at(&TreeValue::Null))
    }

    /// The member of this name, if there is one.
    pub(crate) fn find(self, key: &str) -> Option<Self> {
        let TreeValue::Object(members) = *self.slot else { return None };
        self.tree.member(members, key).map(|slot| self.at(slot))
    }

    /// The node's `$ref`, if it has one that is a string.
    pub(crate) fn reference(self) -> Option<Self> {
        self.find("$ref").filter(|it| it.as_str().is_some())
    }

    pub(crate) fn items(self) -> impl Iterator<Item = Self> + Clone {
        let span = if let TreeValue::Array(span) = *self.slot { span } else { Span::default() };
        self.tree.children(span).iter().map(move |child| self.at(&child.slot))
    }

    pub(crate) fn members(self) -> impl Iterator<Item = (&'d str, Self)> + Clone {
        let span = if let TreeValue::Object(span) = *self.slot { span } else { Span::default() };
        self.tree.children(span).iter().map(move |it| (self.tree.text(it.key), self.at(&it.slot)))
    }

    /// What a JSON pointer leads to.
    pub(super) fn pointer(self, pointer: &str) -> Option<Self> {
        // `#components/...` lacks a slash, and can mean nothing else.
        let steps = pointer.strip_prefix('/').unwrap_or(pointer);
        steps.split_terminator('/').try_fold(self, |node, step| match *node.slot {
            TreeValue::Array(items) => {
                let item = self.tree.children(items).get(step.parse::<usize>().ok()?)?;
                Some(self.at(&item.slot))
            }
            _ => node.find(&step.replace("~1", "/").replace("~0", "~")),
        })
    }

    pub(crate) fn is_null(self) -> bool {
        matches!(self.slot, TreeValue::Null)
    }

    pub(crate) fn is_array(self) -> bool {
        matches!(self.slot, TreeValue::Array(_))
    }

    pub(crate) fn is_object(self) -> bool {
        matches!(self.slot, TreeValue::Object(_))
    }

    /// Whether it has neither items nor members.
    pub(crate) fn is_empty(self) -> bool {
        self.items().next().is_none() && self.members().next().is_none()
    }

    pub(crate) fn as_bool(self) -> Option<bool> {
        if let TreeValue::Bool(flag) = *self.slot { Some(flag) } else { None }
    }

    pub(crate) fn as_str(self) -> Option<&'d str> {
        if let TreeValue::String(span) = *self.slot { Some(self.tree.text(span)) } else { None }
    }

    /// A string without the space around it; empty for anything else.
    pub(crate) fn text(self) -> &'d str {
        self.as_str().unwrap_or_default().trim()
    }

    /// A string, or a number or boolean that stands where a string was meant.
    pub(crate) fn scalar(self) -> Option<String> {
        match *self.slot {
            TreeValue::Null | TreeValue::Array(_) | TreeValue::Object(_) => None,
            TreeValue::String(span) => Some(self.tree.text(span).to_owned()),
            _ => Some(self.to_value().to_string()),
        }
    }

    /// A boolean, quoted or not.
    pub(crate) fn flag(self) -> Option<bool> {
        self.as_bool().or_else(|| self.text().parse().ok())
    }

    /// Whether it is true, quoted or not.
    pub(crate) fn is_set(self) -> bool {
        self.flag() == Some(true)
    }

    /// A number, quoted or not.
    pub(crate) fn number(self) -> Option<Number> {
        self.scalar()?.trim().parse().ok()
    }

    pub(crate) fn to_value(self) -> Value {
        match *self.slot {
            TreeValue::Null => Value::Null,
            TreeValue::Bool(flag) => flag.into(),
            TreeValue::Unsigned(number) => number.into(),
            TreeValue::Signed(number) => number.into(),
            TreeValue::Float(number) => number.into(),
            TreeValue::String(span) => self.tree.text(span).into(),
            TreeValue::Array(_) => self.items().map(Self::to_value).collect(),
            TreeValue::Object(_) => self.members().map(|(key, it)| (key, it.to_value())).collect(),
        }
    }

    /// Roughly the bytes that a copy of it takes.
    pub(super) fn weight(self) -> usize {
        const NODE_BYTES: usize = 32;
        NODE_BYTES
            + self.as_str().map_or(0, str::len)
            + self.items().map(Self::weight).sum::<usize>()
            + self.members().map(|(key, member)| key.len() + member.weight()).sum::<usize>()
    }

    fn at(self, slot: &'d TreeValue) -> Self {
        Self { slot, ..self }
    }
}
