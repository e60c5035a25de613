//! Writing one view of a schema, at one level of detail.

use effectgate_core::text::clip;
use serde_json::Value;

use super::detail::Detail;
use super::part::Part;
use super::writer::{Node, Place, Writer};
use crate::describe::shape::{Shape, list};

/// The deepest nesting of schemas in a view, which keeps it within what JSON parsers read.
const MAX_NESTING: usize = 24;

/// The bytes of a `default` or of `examples` that are kept even when descriptions are not.
const SHORT_SAMPLE: usize = 40;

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
const UNSHOWN: [&str; 6] = [
    "unevaluatedProperties",
    "unevaluatedItems",
    "dependentSchemas",
    "minContains",
    "maxContains",
    "$dynamicRef",
];

/// The view of `part`, unless it is larger than `budget`.
pub(super) fn render(part: &Part<'_>, detail: Detail, budget: usize) -> Option<Value> {
    let mut writer = Writer::new(detail, budget);
    let place = Place { path: part.path.clone(), steps: 0, nesting: 0, skip: part.skip };
    let view = writer.schema(&part.shape, &place)?;
    (view.to_string().len() <= budget).then_some(view)
}

impl Writer {
    pub(super) fn schema(&mut self, shape: &Shape<'_>, place: &Place) -> Option<Value> {
        self.spend("{}".len())?;
        if shape.is_forbidden() && !place.is_root() {
            return Some(false.into());
        }
        let mut node = Node::default();
        let identity = shape.identity();
        let is_beyond = place.steps > self.detail.reach || self.open.contains(&identity);
        let is_folded = place.nesting >= MAX_NESTING || is_beyond && has_members(shape);
        // Model providers want a type on every argument.
        let types =
            if is_folded || place.nesting == 1 { shape.possible_types() } else { shape.types() };
        if let Some(types) = place.is_root().then(|| "object".into()).or_else(|| types.keyword()) {
            self.put(&mut node, "type", types)?;
        }
        if is_folded {
            self.leave_out(&mut node, "folded", &place.path)?;
        } else {
            self.open.push(identity);
            self.scalars(shape, &mut node)?;
            self.values(shape, place, &mut node)?;
            self.members(shape, place, &mut node)?;
            self.items(shape, place, &mut node)?;
            // Model providers refuse a choice or a condition on the arguments as a whole.
            if !place.is_root() {
                self.choices(shape, place, &mut node)?;
                self.conditions(shape, place, &mut node)?;
            } else if !shape.choices.is_empty() {
                let count = shape.alternatives().count();
                self.leave_out(&mut node, &format!("{count} alternatives"), "#1")?;
            }
            self.open.pop();
        }
        self.finish(shape, node)
    }

    fn scalars(&mut self, shape: &Shape<'_>, node: &mut Node) -> Option<()> {
        let is_unshown = UNSHOWN.iter().any(|keyword| shape.has(keyword));
        self.losses += usize::from(shape.is_loose || is_unshown);
        for keyword in MARKS.into_iter().chain(ASSERTIONS) {
            let Some(value) = self.outermost(shape, keyword) else { continue };
            if value.to_string().len() <= self.detail.text.max(200) {
                self.put(node, keyword, value.clone())?;
            } else {
                self.losses += 1;
            }
        }
        let longest = self.detail.text.max(SHORT_SAMPLE);
        for keyword in ["default", "examples"] {
            if let Some(sample) = shape.first(keyword).filter(|it| it.to_string().len() <= longest)
            {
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
    fn finish(&mut self, shape: &Shape<'_>, mut node: Node) -> Option<Value> {
        let prose = |keyword| shape.first(keyword)?.as_str().filter(|_| self.detail.text > 0);
        let (title, description) = (prose("title"), prose("description"));
        // A title seldom adds to a description, but may be all that tells alternatives apart.
        if let Some(title) = title.filter(|_| description.is_none() || self.detail.text > 1000) {
            self.put(&mut node, "title", clip(title, self.detail.text).into())?;
        }
        if let Some(description) = description {
            let description = clip(description, self.detail.text).into_owned();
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
