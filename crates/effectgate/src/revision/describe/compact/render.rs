//! Writing one view of a schema, at one level of detail.

use effectgate_core::text::clip;
use serde_json::Value;

use super::detail::{ALL, Detail};
use super::part::Part;
use super::writer::{Node, Place, Writer, size};
use crate::revision::describe::shape::{Shape, list};
use crate::revision::describe::types::Types;

/// The deepest nesting of schemas in a view, which keeps it within what JSON parsers read.
const MAX_NESTING: usize = 24;

/// The length up to which a `default`, `examples` or a title may outlast descriptions.
const SHORT: usize = 40;

/// The bytes up to which an assertion, such as a `pattern`, outlasts descriptions.
const LONG: usize = 200;

/// Assertions that hold no schema and depend on no other keyword.
const ASSERTIONS: [&str; 15] = [
    "const",
    "pattern",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "uniqueItems",
    "minProperties",
    "maxProperties",
    "dependentRequired",
];

/// Annotations that are short, and that bear on what to send.
const MARKS: [&str; 6] =
    ["format", "contentEncoding", "contentMediaType", "deprecated", "readOnly", "writeOnly"];

/// Assertions that a view never shows.
const UNSHOWN: [&str; 7] = [
    "unevaluatedProperties",
    "unevaluatedItems",
    "dependentSchemas",
    "dependencies",
    "minContains",
    "maxContains",
    "$dynamicRef",
];

/// The view of `part`, unless it is larger than `budget`.
pub(super) fn render(part: &Part<'_>, detail: Detail, budget: usize) -> Option<Value> {
    let mut writer = Writer::new(detail, budget);
    let place = Place { path: part.path.clone(), steps: 0, nesting: 0, skip: part.skip };
    let view = writer.schema(&part.shape, &place)?;
    (size(&view) <= budget).then_some(view)
}

impl Writer {
    pub(super) fn schema(&mut self, shape: &Shape<'_>, place: &Place) -> Option<Value> {
        self.spend("{}".len())?;
        if shape.is_forbidden() && !place.is_root() {
            return Some(false.into());
        }
        let is_cycle = self.open.contains(&shape.identity());
        if place.nesting >= MAX_NESTING || is_cycle && has_members(shape) {
            self.folded(shape, place)
        } else if place.steps > self.detail.reach && has_members(shape) {
            let folded = self.folded(shape, place)?;
            Some(self.opened_from_spare(shape, place, size(&folded)).unwrap_or(folded))
        } else {
            self.opened(shape, place)
        }
    }

    fn folded(&mut self, shape: &Shape<'_>, place: &Place) -> Option<Value> {
        let mut node = Node::default();
        self.kind(shape.possible_types(), &mut node)?;
        self.leave_out(&mut node, "folded", &place.path)?;
        self.finish(shape, place, node)
    }

    fn opened(&mut self, shape: &Shape<'_>, place: &Place) -> Option<Value> {
        let mut node = Node::default();
        // Model providers want a plain object, with a type on every argument.
        let types = match place.nesting {
            _ if place.is_root() => Types::named("object"),
            1 => shape.possible_types(),
            _ => shape.types(),
        };
        self.kind(types, &mut node)?;
        self.open.push(shape.identity());
        self.scalars(shape, &mut node)?;
        self.values(shape, place, &mut node)?;
        self.members(shape, place, &mut node)?;
        self.items(shape, place, &mut node)?;
        if !place.is_root() {
            self.choices(shape, place, &mut node)?;
            self.conditions(shape, place, &mut node)?;
        } else if let count @ 1.. = shape.alternatives().count() {
            self.leave_out(&mut node, &format!("{count} alternatives"), "#1")?;
        }
        self.open.pop();
        self.finish(shape, place, node)
    }

    /// One more level of a part that is out of reach, if the spare bytes pay for it.
    fn opened_from_spare(
        &mut self,
        shape: &Shape<'_>,
        place: &Place,
        folded_bytes: usize,
    ) -> Option<Value> {
        let bytes_left = (self.detail.spare > 0).then_some(self.detail.spare + folded_bytes)?;
        let detail = Detail { reach: place.steps, spare: 0, ..self.detail };
        let mut writer = Writer::new(detail, bytes_left);
        writer.open.clone_from(&self.open);
        let opened = writer.opened(shape, place)?;
        self.detail.spare = bytes_left.checked_sub(size(&opened))?;
        Some(opened)
    }

    fn kind(&mut self, types: Types, node: &mut Node) -> Option<()> {
        types.keyword().map_or(Some(()), |types| self.put(node, "type", types))
    }

    fn scalars(&mut self, shape: &Shape<'_>, node: &mut Node) -> Option<()> {
        let is_unshown = UNSHOWN.iter().any(|keyword| shape.has(keyword));
        self.losses += usize::from(shape.is_loose || is_unshown);
        for keyword in MARKS.into_iter().chain(ASSERTIONS) {
            let Some(value) = self.outermost(shape, keyword) else { continue };
            if size(value) <= self.detail.text.max(LONG) {
                self.put(node, keyword, value.clone())?;
            } else {
                self.losses += 1;
            }
        }
        let longest = self.detail.text.max(SHORT);
        for keyword in ["default", "examples"] {
            if let Some(sample) = shape.first(keyword).filter(|it| size(it) <= longest) {
                self.put(node, keyword, sample.clone())?;
            }
        }
        Some(())
    }

    fn values(&mut self, shape: &Shape<'_>, place: &Place, node: &mut Node) -> Option<()> {
        let Some(values) = self.outermost(shape, "enum").map(list) else { return Some(()) };
        if place.skip == 0 && values.len() <= self.detail.values {
            return self.put(node, "enum", values.into());
        }
        // A shorter `enum` would refuse the rest, so the first values move to the description.
        let rest = values.get(place.skip..).unwrap_or_default();
        let shown: Vec<_> = rest.iter().take(self.detail.values).map(Value::to_string).collect();
        self.note(node, format!("Values include {}.", shown.join(", ")))?;
        self.count_rest(node, place, shown.len(), rest.len())
    }

    /// Adds the prose: the schema's own, clipped, and then the notes.
    fn finish(&mut self, shape: &Shape<'_>, place: &Place, mut node: Node) -> Option<Value> {
        let prose = |keyword| shape.first(keyword)?.as_str();
        let text = self.detail.text_at(place.steps);
        let description = prose("description").filter(|_| text > 0);
        // A title seldom adds to a description, but may be all that tells alternatives apart.
        let needs_title = description.is_none() && (text > 0 || place.is_alternative());
        if let Some(title) = prose("title").filter(|_| needs_title || text == ALL) {
            self.put(&mut node, "title", clip(title, text.max(SHORT)).into())?;
        }
        if let Some(description) = description {
            let description = clip(description, text).into_owned();
            self.spend(description.len())?;
            node.notes.insert(0, description);
        }
        if !node.notes.is_empty() {
            node.keywords.insert("description".to_owned(), node.notes.join(" ").into());
        }
        Some(node.keywords.into())
    }
}

/// Whether there is enough inside `shape` for a note to be shorter.
fn has_members(shape: &Shape<'_>) -> bool {
    let is_compound = |shape: &Shape<'_>| {
        let holders = ["items", "prefixItems", "patternProperties"];
        shape.has("properties")
            || !shape.choices.is_empty()
            || shape.all("additionalProperties").any(Value::is_object)
            || holders.iter().any(|keyword| shape.has(keyword))
    };
    shape.has("properties")
        || shape.has("prefixItems")
        || shape.has("patternProperties")
        || shape.alternatives().enumerate().any(|(index, it)| index >= 3 || is_compound(&it))
        || is_compound(&shape.items())
        || is_compound(&shape.undeclared_member())
}
