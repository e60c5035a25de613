//! Finding the part of a schema that a dotted path names.
//!
//! A path is made of members' names, and passes through arrays and alternatives. What has no name
//! is reached by three more kinds of step, which views spell out where they are needed:
//!
//! - `*` is any member of a map;
//! - `#2` is the second alternative;
//! - `@40`, at the end, skips that many members, alternatives or values.

use std::collections::HashSet;
use std::ptr;

use effectgate_core::text::{clip, suggest};
use serde_json::Value;

use crate::revision::describe::shape::{Choice, Shape, list};

/// The most steps in a path, and the most wrappers around one value.
const MAX_STEPS: usize = 128;

/// The most arrays and alternatives that one step passes through.
const MAX_PASSED: usize = 4096;

/// The place where a view starts.
pub(super) struct Part<'s> {
    pub(super) shape: Shape<'s>,
    /// Empty for the whole schema.
    pub(super) path: String,
    /// How many members, alternatives or values an earlier view has shown.
    pub(super) skip: usize,
}

impl<'s> Part<'s> {
    pub(super) fn find(schema: &'s Value, path: &str) -> Result<Self, String> {
        let mut part = Self { shape: Shape::of(schema), path: String::new(), skip: 0 };
        let mut rest = path;
        for _ in 0..MAX_STEPS {
            if rest.is_empty() {
                return Ok(part);
            }
            let step = part.advance(rest)?;
            rest = rest.get(step.len() + 1..).unwrap_or_default();
        }
        Err(format!("a part has fewer than {MAX_STEPS} steps"))
    }

    /// Takes the first step of `path`, and returns it.
    fn advance<'p>(&mut self, path: &'p str) -> Result<&'p str, String> {
        let holders = holders(&self.shape);
        let names = || holders.iter().flat_map(Shape::names);
        // A name may have dots of its own, so the longest that fits is the one that was meant.
        let starts_path = |name: &&str| {
            path.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let name = names().filter(starts_path).max_by_key(|name| name.len());
        let step = name.map_or_else(|| path.split('.').next(), |name| path.get(..name.len()));
        let step = step.unwrap_or(path);
        let number = |sign| step.strip_prefix(sign)?.parse::<usize>().ok();

        let found = if name.is_some() {
            Some(declared(&self.shape, &holders, step))
        } else if let Some(skip) = number('@') {
            (self.shape, self.skip) = (unwrapped(&self.shape), skip);
            return Ok(step);
        } else if let Some(index) = number('#').and_then(|number| number.checked_sub(1)) {
            unwrapped(&self.shape).alternatives().nth(index)
        } else if step == "*" {
            holders.iter().map(Shape::undeclared_member).find(|it| !it.parts.is_empty())
        } else {
            None
        };
        self.shape = found.ok_or_else(|| {
            let unknown = join(&self.path, step);
            format!("there is no part `{}`; {}", clip(&unknown, 200), suggest(step, names()))
        })?;
        (self.path, self.skip) = (join(&self.path, step), 0);
        Ok(step)
    }
}

pub(super) fn join(path: &str, step: &str) -> String {
    if path.is_empty() { step.to_owned() } else { format!("{path}.{step}") }
}

/// What `shape` holds, if it is no more than an array of it or a choice between it and plain values.
/// A path needs no step to get there.
pub(super) fn wrapped<'s>(shape: &Shape<'s>) -> Option<Shape<'s>> {
    if shape.has("properties") || shape.has("enum") {
        return None;
    }
    if shape.choices.is_empty() {
        return shape.has("items").then(|| shape.items());
    }
    let is_plain = |it: &Shape<'_>| {
        it.choices.is_empty() && !["properties", "items", "enum"].iter().any(|key| it.has(key))
    };
    let mut others = shape.alternatives().filter(|it| !is_plain(it));
    others.next().filter(|_| others.next().is_none())
}

fn unwrapped<'s>(shape: &Shape<'s>) -> Shape<'s> {
    let layers = std::iter::successors(wrapped(shape), wrapped);
    layers.take(MAX_STEPS).last().unwrap_or_else(|| shape.clone())
}

/// `shape`, and all that its items and alternatives lead to.
fn holders<'s>(shape: &Shape<'s>) -> Vec<Shape<'s>> {
    let (mut found, mut seen) = (vec![shape.clone()], HashSet::new());
    let mut next = 0;
    while let Some(holder) = found.get(next) {
        let alternatives = holder.choices.iter().flat_map(|it| it.alternatives.iter().copied());
        let items = holder.all("items").chain(holder.all("prefixItems").flat_map(list));
        let unseen = alternatives.chain(items).filter(|it| seen.insert(ptr::from_ref(*it)));
        let places_left = MAX_PASSED.saturating_sub(found.len());
        let inner: Vec<_> = unseen.take(places_left).map(|schema| shape.other([schema])).collect();
        found.extend(inner);
        next += 1;
    }
    found
}

/// The member `name` of `shape` itself, or else a choice of what its `holders` declare.
fn declared<'s>(shape: &Shape<'s>, holders: &[Shape<'s>], name: &str) -> Shape<'s> {
    if shape.declarations(name).next().is_some() {
        return shape.member(name);
    }
    let mut seen = HashSet::new();
    let declarations = holders.iter().flat_map(|holder| holder.declarations(name));
    let alternatives: Vec<_> = declarations.filter(|schema| seen.insert(*schema)).collect();
    if let [only] = alternatives[..] {
        return shape.other([only]);
    }
    Shape { choices: vec![Choice { is_exclusive: false, alternatives }], ..shape.other([]) }
}
