//! Building a value for a shape, and backing off where one leads nowhere.

use serde_json::{Map, Value};

use super::check::accepts;
use super::members::{required, spare_names};
use super::number::numbers;
use super::text::strings;
use crate::revision::describe::BODY;
use crate::revision::describe::shape::{Identity, Shape, list};
use crate::revision::describe::types::Types;

/// The most values that are begun in one search.
const MAX_STEPS: usize = 4000;

/// The most candidates that are validated in one search.
const MAX_CHECKS: usize = 400;

/// The most members, items and alternatives that lie within one another.
const MAX_NESTING: usize = 48;

/// The most items or members that an example is made to have.
const MAX_LENGTH: usize = 256;

/// The largest of a schema's own examples and defaults that is used, in bytes.
const MAX_SAMPLE: usize = 200;

/// The most listed values, or optional members, that are tried in one place.
const MAX_TRIES: usize = 16;

/// Whether to validate each value as it is built.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Care {
    Guess,
    Check,
}

pub(super) fn search(shape: &Shape<'_>, care: Care) -> Option<Value> {
    let mut search = Search { care, steps: MAX_STEPS, checks: MAX_CHECKS, open: Vec::new() };
    search.value(shape, Slot { name: "", variant: 0, nesting: 0 })
}

struct Search {
    care: Care,
    steps: usize,
    checks: usize,
    /// The arrays and objects around the value that is being built.
    open: Vec<Identity>,
}

/// The place that a value is for.
#[derive(Clone, Copy)]
struct Slot<'n> {
    name: &'n str,
    /// Tells the items of one array apart.
    variant: usize,
    nesting: usize,
}

impl Search {
    fn value(&mut self, shape: &Shape<'_>, slot: Slot<'_>) -> Option<Value> {
        self.steps = self.steps.checked_sub(1)?;
        if slot.nesting > MAX_NESTING || shape.is_forbidden() {
            return None;
        }
        if let Some(only) = shape.first("const") {
            return self.checked(shape, only.clone());
        }
        let samples = shape.all("examples").flat_map(list).chain(shape.first("default"));
        let samples = samples.filter(|it| is_sendable(it) && it.to_string().len() <= MAX_SAMPLE);
        // A sample of the arguments as a whole may hold more than is required, and one of a file's
        // content may be plain text.
        if slot.variant == 0
            && !self.open.is_empty()
            && slot.name != "base64"
            && let Some(sample) = self.first(shape, samples.cloned())
        {
            return Some(sample);
        }
        if let Some(values) = shape.first("enum").map(list) {
            let (good, poor): (Vec<_>, Vec<_>) = values.iter().partition(|it| is_sendable(it));
            return self.first(shape, good.into_iter().chain(poor).skip(slot.variant).cloned());
        }
        if !shape.choices.is_empty() {
            return self.alternative(shape, slot);
        }
        // The arguments as a whole are an object, whether or not their schema says so.
        let types = if self.open.is_empty() { vec!["object"] } else { likely_types(shape) };
        types.into_iter().find_map(|name| match name {
            "string" => self.first(shape, strings(shape, slot.name, slot.variant)),
            "integer" | "number" => self.first(shape, numbers(shape, slot.variant)),
            "boolean" => self.first(shape, [slot.variant == 0, slot.variant > 0].map(Value::from)),
            "object" => self.within(shape, |search| search.object(shape, slot)),
            "array" => self.within(shape, |search| search.array(shape, slot)),
            _ => self.checked(shape, Value::Null),
        })
    }

    /// Settles the first open choice. The narrowed shape is still validated against all of it, so
    /// a value that matches two alternatives of a `oneOf` is passed over.
    fn alternative(&mut self, shape: &Shape<'_>, slot: Slot<'_>) -> Option<Value> {
        let mut rest = shape.clone();
        let mut poor = None;
        for schema in rest.choices.remove(0).alternatives {
            if self.steps == 0 {
                break;
            }
            match self.value(&rest.clone().and([schema]), slot.inner(slot.name)) {
                Some(value) if is_sendable(&value) => return Some(value),
                value => poor = poor.or(value),
            }
        }
        poor
    }

    /// The smallest value of a shape never holds another of the same, so a cycle is a dead end.
    fn within(
        &mut self,
        shape: &Shape<'_>,
        build: impl FnOnce(&mut Self) -> Option<Value>,
    ) -> Option<Value> {
        let identity = shape.identity();
        if !identity.is_blank() && self.open.contains(&identity) {
            return None;
        }
        self.open.push(identity);
        let value = build(self);
        self.open.pop();
        value
    }

    fn array(&mut self, shape: &Shape<'_>, slot: Slot<'_>) -> Option<Value> {
        let fewest = Some(at_least(shape, "minItems")).filter(|it| *it <= MAX_LENGTH)?;
        let is_unique = shape.all("uniqueItems").any(|flag| flag == true);
        [fewest.max(1), fewest].into_iter().find_map(|length| {
            let items = (0..length).map(|index| {
                let contained = shape.all("contains").filter(|_| index == 0);
                let variant = slot.variant + if is_unique { index } else { 0 };
                let slot = Slot { variant, ..slot.inner(slot.name) };
                self.value(&shape.item(index).and(contained), slot)
            });
            let items = items.collect::<Option<_>>()?;
            self.checked(shape, items)
        })
    }

    fn object(&mut self, shape: &Shape<'_>, slot: Slot<'_>) -> Option<Value> {
        if at_least(shape, "minProperties") > MAX_LENGTH {
            return None;
        }
        let is_root = self.open.len() == 1;
        let mut members = Map::new();
        for name in required(shape) {
            members.insert(name.to_owned(), self.value(&shape.member(name), slot.inner(name))?);
        }
        if is_root
            && !members.contains_key(BODY)
            && shape.names().contains(BODY)
            && let Some(body) = self.value(&shape.member(BODY), slot.inner(BODY))
        {
            members.insert(BODY.to_owned(), body);
        }
        // An empty object shows nothing, and a query or a form has no way to write one.
        let fewest = at_least(shape, "minProperties").max(usize::from(!is_root));
        if members.len() >= fewest
            && let Some(object) = self.checked(shape, members.clone().into())
        {
            return Some(object);
        }

        // One more member may be what sets this alternative apart, or meets a condition.
        let mut grown = members.clone();
        for name in
            spare_names(shape, &members, fewest, slot.name).into_iter().take(fewest + MAX_TRIES)
        {
            let Some(value) = self.value(&shape.member(&name), slot.inner(&name)) else { continue };
            let mut single = members.clone();
            single.insert(name.clone(), value.clone());
            grown.insert(name, value);
            let larger = (grown.len() > single.len()).then(|| grown.clone());
            let candidates = std::iter::once(single).chain(larger).filter(|it| it.len() >= fewest);
            if let Some(object) = self.first(shape, candidates.map(Value::from)) {
                return Some(object);
            }
        }
        self.checked(shape, members.into())
    }

    fn first(
        &mut self,
        shape: &Shape<'_>,
        candidates: impl IntoIterator<Item = Value>,
    ) -> Option<Value> {
        candidates.into_iter().take(MAX_TRIES).find_map(|value| self.checked(shape, value))
    }

    fn checked(&mut self, shape: &Shape<'_>, value: Value) -> Option<Value> {
        if self.care == Care::Guess {
            return Some(value);
        }
        self.checks = self.checks.checked_sub(1)?;
        accepts(shape, &value).then_some(value)
    }
}

impl Slot<'_> {
    fn inner(self, name: &str) -> Slot<'_> {
        Slot { name, variant: self.variant, nesting: self.nesting + 1 }
    }
}

/// The types that `shape` allows, with those first that its other keywords speak of.
fn likely_types(shape: &Shape<'_>) -> Vec<&'static str> {
    let is_hinted = |name| {
        let keywords: &[&str] = match name {
            "object" => &["properties", "required", "additionalProperties", "minProperties"],
            "array" => &["items", "prefixItems", "minItems"],
            "integer" | "number" => &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"],
            _ => &[],
        };
        keywords.iter().any(|keyword| shape.has(keyword))
    };
    let mut names: Vec<_> = shape.types().names().collect();
    names.sort_by_key(|name| !is_hinted(*name));
    // Strictly, `properties` without a type allows a string too, but no author means that.
    if shape.types() == Types::ANY && names.iter().any(|name| is_hinted(name)) {
        names.retain(|name| is_hinted(name));
    }
    names
}

fn at_least(shape: &Shape<'_>, keyword: &str) -> usize {
    let largest = shape.all(keyword).filter_map(Value::as_u64).max().unwrap_or(0);
    usize::try_from(largest).unwrap_or(usize::MAX)
}

/// Whether `value` could stand anywhere in a request: in a path, a header or a form too.
fn is_sendable(value: &Value) -> bool {
    let mut waiting = vec![value];
    while let Some(value) = waiting.pop() {
        match value {
            Value::Bool(_) | Value::Number(_) => {}
            Value::String(text) if is_sendable_text(text) => {}
            Value::Array(items) if !items.is_empty() => waiting.extend(items),
            Value::Object(members) if !members.is_empty() => waiting.extend(members.values()),
            _ => return false,
        }
    }
    true
}

fn is_sendable_text(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && text.trim() == text && !text.contains(char::is_control)
}
