//! What a schema says about one value, gathered across `$ref` and `allOf`.

use std::collections::VecDeque;
use std::ptr;

use indexmap::IndexSet;
use serde_json::{Map, Value};

use super::types::Types;

/// The most schemas that are gathered for one value.
const MAX_PARTS: usize = 256;

/// The most alternatives that are looked at to tell a type.
const MAX_ALTERNATIVES: usize = 128;

/// The schemas that all apply to one value.
#[derive(Clone)]
pub(super) struct Shape<'s> {
    pub(super) root: &'s Value,
    /// The schemas that the shape was gathered from.
    pub(super) sources: Vec<&'s Value>,
    /// The `sources`, and all the schemas that they take in. The outermost come first.
    pub(super) parts: Vec<&'s Value>,
    /// The choices that are still open.
    pub(super) choices: Vec<Choice<'s>>,
    /// Something was left out, so it may accept more than its sources do.
    pub(super) is_loose: bool,
}

/// An `anyOf` or a `oneOf`.
#[derive(Clone)]
pub(super) struct Choice<'s> {
    pub(super) is_exclusive: bool,
    pub(super) alternatives: Vec<&'s Value>,
}

/// A shape's identity. Shapes that hold the same schemas share it, which is how a cycle shows.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Identity(Vec<*const Value>);

impl<'s> Shape<'s> {
    pub(super) fn of(root: &'s Value) -> Self {
        Self { root, sources: vec![], parts: vec![], choices: vec![], is_loose: false }.and([root])
    }

    /// The shape of another value in the same document, to which all of `schemas` apply.
    pub(super) fn other(&self, schemas: impl IntoIterator<Item = &'s Value>) -> Self {
        Self { sources: vec![], parts: vec![], choices: vec![], is_loose: false, root: self.root }
            .and(schemas)
    }

    /// This shape, with `schemas` applying too.
    pub(super) fn and(mut self, schemas: impl IntoIterator<Item = &'s Value>) -> Self {
        let mut waiting = VecDeque::from_iter(schemas);
        self.sources.extend(&waiting);
        while let Some(schema) = waiting.pop_front() {
            if self.parts.len() == MAX_PARTS {
                self.is_loose = true;
                break;
            }
            if self.parts.iter().any(|part| ptr::eq(*part, schema)) {
                continue;
            }
            self.parts.push(schema);
            if let Some(reference) = schema.get("$ref") {
                let target = resolve(self.root, reference);
                self.is_loose |= target.is_none();
                waiting.extend(target);
            }
            waiting.extend(list(&schema["allOf"]));
            for (keyword, is_exclusive) in [("anyOf", false), ("oneOf", true)] {
                if let alternatives @ [_, ..] = list(&schema[keyword]) {
                    let alternatives = alternatives.iter().collect();
                    self.choices.push(Choice { is_exclusive, alternatives });
                }
            }
        }
        self
    }

    /// Each part's value for `keyword`.
    pub(super) fn all(&self, keyword: &str) -> impl Iterator<Item = &'s Value> {
        self.parts.iter().filter_map(move |part| part.get(keyword))
    }

    pub(super) fn first(&self, keyword: &str) -> Option<&'s Value> {
        self.all(keyword).next()
    }

    pub(super) fn has(&self, keyword: &str) -> bool {
        self.first(keyword).is_some()
    }

    /// Whether one of the shape's parts is the schema `false`.
    pub(super) fn is_forbidden(&self) -> bool {
        self.parts.iter().any(|part| *part == false)
    }

    /// The types that the shape's parts state.
    pub(super) fn types(&self) -> Types {
        self.all("type").map(Types::stated).fold(Types::ANY, Types::and)
    }

    /// The types that the shape's parts state, or else those that its alternatives do.
    pub(super) fn possible_types(&self) -> Types {
        let (mut types, mut waiting) = (Types::NONE, vec![self.clone()]);
        for _ in 0..MAX_ALTERNATIVES {
            let Some(shape) = waiting.pop() else { return types };
            match shape.types() {
                Types::ANY if shape.choices.is_empty() => break,
                Types::ANY => waiting.extend(shape.alternatives().take(MAX_ALTERNATIVES)),
                stated => types = types.or(stated),
            }
        }
        Types::ANY
    }

    /// The names of the declared members.
    pub(super) fn names(&self) -> IndexSet<&'s str> {
        let declared = self.all("properties").filter_map(Value::as_object);
        declared.flat_map(Map::keys).map(String::as_str).collect()
    }

    pub(super) fn required(&self) -> IndexSet<&'s str> {
        self.all("required").flat_map(list).filter_map(Value::as_str).collect()
    }

    /// The schemas that are declared for the member `name`.
    pub(super) fn declarations(&self, name: &str) -> impl Iterator<Item = &'s Value> {
        self.all("properties").filter_map(move |declared| declared.get(name))
    }

    /// The shape of the member `name`, declared or not.
    pub(super) fn member(&self, name: &str) -> Self {
        self.other(self.parts.iter().filter_map(|part| {
            part["properties"].get(name).or_else(|| for_undeclared_members(part))
        }))
    }

    /// The shape of a member that no part declares.
    pub(super) fn undeclared_member(&self) -> Self {
        self.other(self.parts.iter().copied().filter_map(for_undeclared_members))
    }

    /// The shape of the item at `index`.
    pub(super) fn item(&self, index: usize) -> Self {
        let schema = |part: &&'s Value| part["prefixItems"].get(index).or(part.get("items"));
        self.other(self.parts.iter().filter_map(schema))
    }

    /// The shape of the items that follow any `prefixItems`.
    pub(super) fn items(&self) -> Self {
        self.item(usize::MAX)
    }

    /// The alternatives of all the shape's choices, each by itself.
    pub(super) fn alternatives(&self) -> impl Iterator<Item = Self> {
        let schemas = self.choices.iter().flat_map(|choice| &choice.alternatives);
        schemas.map(|schema| self.alternative(schema))
    }

    /// One of the shape's alternatives, by itself.
    pub(super) fn alternative(&self, schema: &'s Value) -> Self {
        let mut shape = self.other([schema]);
        // A subtype often takes in the base that lists it, and would so offer the choice again.
        let offered = shape.choices.len();
        shape.choices.retain(|choice| self.choices.iter().all(|own| own.id() != choice.id()));
        shape.is_loose |= shape.choices.len() < offered;
        shape
    }

    pub(super) fn identity(&self) -> Identity {
        let holders = ["properties", "additionalProperties", "items", "prefixItems"];
        let held = holders.iter().flat_map(|keyword| self.all(keyword)).map(ptr::from_ref);
        Identity(held.chain(self.choices.iter().filter_map(Choice::id)).collect())
    }
}

impl Identity {
    /// Whether the shape says nothing of what it holds, and so cannot lead back to itself.
    pub(super) fn is_blank(&self) -> bool {
        self.0.is_empty()
    }
}

impl Choice<'_> {
    fn id(&self) -> Option<*const Value> {
        self.alternatives.first().copied().map(ptr::from_ref)
    }
}

/// What a `$ref` points to.
pub(super) fn resolve<'s>(root: &'s Value, reference: &Value) -> Option<&'s Value> {
    root.pointer(reference.as_str()?.strip_prefix('#')?)
}

/// The items of an array; none for anything else.
pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Beside `patternProperties`, what applies depends on the name, so nothing is assumed.
fn for_undeclared_members(part: &Value) -> Option<&Value> {
    part.get("additionalProperties").filter(|_| part.get("patternProperties").is_none())
}
