//! A parsed file, held in two blocks of memory.
//!
//! Most of a description is never read, yet a `$ref` may point into any of it. As `Value`s it would
//! take a million small allocations, among which those that outlive the import would pin the whole
//! heap. Two large blocks are quick to fill, and go back to the system when they are dropped.

use std::fmt;
use std::ops::Range;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use url::Url;

use super::{MAX_BYTES, Node};

/// The most scalars, arrays and objects in one file.
pub(super) const MAX_NODES: usize = 10_000_000;

#[derive(Default)]
pub(super) struct Tree {
    /// Where the file is, if that is known.
    pub(super) location: Option<Url>,
    root: TreeValue,
    /// The children of each array and object, side by side.
    children: Vec<Child>,
    /// Every key and string.
    text: String,
}

#[derive(Clone, Copy, Default)]
pub(super) enum TreeValue {
    #[default]
    Null,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    String(Span),
    Array(Span),
    Object(Span),
}

#[derive(Clone, Copy)]
pub(super) struct Child {
    pub(super) key: Span,
    pub(super) slot: TreeValue,
    /// In an object's `n`th child, the position of the child whose key sorts `n`th.
    by_key: u32,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    start: u32,
    end: u32,
}

impl Tree {
    pub(super) fn root(&self) -> Node<'_> {
        Node { tree: self, slot: &self.root }
    }

    pub(super) fn size_in_bytes(&self) -> usize {
        self.text.len() + size_of_val(self.children.as_slice())
    }

    pub(super) fn text(&self, span: Span) -> &str {
        &self.text[span.range()]
    }

    pub(super) fn children(&self, span: Span) -> &[Child] {
        &self.children[span.range()]
    }

    pub(super) fn member(&self, object: Span, key: &str) -> Option<&TreeValue> {
        let members = self.children(object);
        let sorted = |child: &Child| &members[child.by_key as usize];
        let rank = members.binary_search_by_key(&key, |it| self.text(sorted(it).key)).ok()?;
        Some(&sorted(&members[rank]).slot)
    }
}

impl Span {
    /// The limits on a file keep every position within 32 bits.
    fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut builder = Builder::default();
        builder.tree.root = deserializer.deserialize_any(&mut builder)?;
        Ok(builder.tree)
    }
}

#[derive(Default)]
struct Builder {
    tree: Tree,
    /// The children so far of every array and object that is still open.
    open: Vec<Child>,
    order: Vec<u32>,
}

impl Builder {
    fn store<E: Error>(&mut self, text: &str) -> Result<Span, E> {
        let start = self.tree.text.len();
        if start + text.len() > MAX_BYTES {
            return Err(E::custom("its aliases repeat too much text"));
        }
        self.tree.text.push_str(text);
        Ok(Span::new(start, self.tree.text.len()))
    }

    fn push<E: Error>(&mut self, key: Span, slot: TreeValue) -> Result<(), E> {
        if self.tree.children.len() + self.open.len() >= MAX_NODES {
            return Err(E::custom(format_args!("it holds more than {MAX_NODES} values")));
        }
        self.open.push(Child { key, slot, by_key: 0 });
        Ok(())
    }

    /// Moves the open children, from `first` on, into the tree.
    fn close(&mut self, first: usize) -> Span {
        let start = self.tree.children.len();
        self.tree.children.extend(self.open.drain(first..));
        Span::new(start, self.tree.children.len())
    }

    /// Indexes the open members, from `first` on, by key. Of those with one key, the last is kept.
    fn index(&mut self, first: usize) {
        let Self { tree, open, order } = self;
        let count = open.len() - first;
        let key = |position: &u32| tree.text(open[first + *position as usize].key);
        order.clear();
        order.extend((0..count as u32).rev());
        order.sort_by_key(key);
        order.dedup_by_key(|position| key(position));
        if order.len() < count {
            order.sort_unstable();
            let kept: Vec<_> = order.iter().map(|at| open[first + *at as usize]).collect();
            open.splice(first.., kept);
            return self.index(first);
        }
        for (child, position) in open[first..].iter_mut().zip(&*order) {
            child.by_key = *position;
        }
    }
}

impl<'de> DeserializeSeed<'de> for &mut Builder {
    type Value = TreeValue;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<TreeValue, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Builder {
    type Value = TreeValue;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<TreeValue, E> {
        Ok(TreeValue::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<TreeValue, E> {
        Ok(TreeValue::Bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<TreeValue, E> {
        Ok(TreeValue::Signed(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<TreeValue, E> {
        Ok(TreeValue::Unsigned(number))
    }

    // An integer beyond 64 bits becomes a double, as it does in JSON.
    fn visit_i128<E>(self, number: i128) -> Result<TreeValue, E> {
        Ok(TreeValue::Float(number as f64))
    }

    fn visit_u128<E>(self, number: u128) -> Result<TreeValue, E> {
        Ok(TreeValue::Float(number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<TreeValue, E> {
        Ok(TreeValue::Float(number))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<TreeValue, E> {
        self.store(text).map(TreeValue::String)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<TreeValue, A::Error> {
        let first = self.open.len();
        while let Some(slot) = sequence.next_element_seed(&mut *self)? {
            self.push(Span::default(), slot)?;
        }
        Ok(TreeValue::Array(self.close(first)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut mapping: A) -> Result<TreeValue, A::Error> {
        let first = self.open.len();
        while let Some(key) = mapping.next_key::<String>()? {
            let key = self.store(&key)?;
            let slot = mapping.next_value_seed(&mut *self)?;
            self.push(key, slot)?;
        }
        self.index(first);
        Ok(TreeValue::Object(self.close(first)))
    }
}
