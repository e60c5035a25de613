//! Writing one view of a schema, at one level of detail.
//!
//! A view may only ever be looser than its schema. Leaving a keyword out is safe in most places,
//! but under `oneOf`, `not` and `if` it would refuse more, so there the losses are counted.

use effectgate_core::text::clip;
use serde_json::{Map, Value, json};

use super::detail::Detail;
use super::part::{Part, join, wrapped};
use crate::describe::BODY;
use crate::describe::shape::{Identity, Shape, list};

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

/// Keywords that make sense only together, and only with nothing left out.
const CONDITIONS: [&[&str]; 4] =
    [&["not"], &["if", "then", "else"], &["propertyNames"], &["contains"]];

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
    let mut writer = Writer { detail, room: budget, losses: 0, open: Vec::new() };
    let place = Place { path: part.path.clone(), steps: 0, nesting: 0, skip: part.skip };
    let view = writer.schema(&part.shape, &place)?;
    (view.to_string().len() <= budget).then_some(view)
}

/// Each method gives `None` once the view is sure to be too large. That is what bounds the work.
struct Writer {
    detail: Detail,
    /// No fewer than the bytes that are left.
    room: usize,
    /// How often the view has become looser than the schema.
    losses: usize,
    /// The shapes around the one that is being written.
    open: Vec<Identity>,
}

/// Where a subschema stands in the view.
struct Place {
    path: String,
    /// Counts against [`Detail::reach`].
    steps: usize,
    nesting: usize,
    skip: usize,
}

/// One subschema in the making.
#[derive(Default)]
struct Node {
    keywords: Map<String, Value>,
    /// What was left out, and how to see it.
    notes: Vec<String>,
}

impl Writer {
    fn schema(&mut self, shape: &Shape<'_>, place: &Place) -> Option<Value> {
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
            // They also refuse a choice or a condition among the arguments as a whole.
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

    fn members(&mut self, shape: &Shape<'_>, place: &Place, node: &mut Node) -> Option<()> {
        let (names, required) = (shape.names(), shape.required());
        let is_body = |name: &str| place.is_root() && name == BODY;
        let (mut ranked, optional): (Vec<&str>, Vec<&str>) =
            names.iter().partition(|name| required.contains(*name) || is_body(name));
        let essential = ranked.len().saturating_sub(place.skip);
        ranked.extend(optional);
        let ranked = ranked.get(place.skip..).unwrap_or_default();
        let shown = match self.detail.essential {
            limit if essential > limit => limit,
            _ => essential.saturating_add(self.detail.optional).min(ranked.len()),
        };
        let (shown, hidden) = ranked.split_at(shown);

        let mut properties = Map::new();
        for &name in shown {
            self.spend(name.len() + r#""":"#.len())?;
            let steps = if is_body(name) { 0 } else { 2 - usize::from(required.contains(name)) };
            let member = self.schema(&shape.member(name), &place.inner(Some(name), steps))?;
            properties.insert(name.to_owned(), member);
        }
        let is_complete = properties.len() == names.len();
        if !properties.is_empty() || place.is_root() {
            node.keywords.insert("properties".to_owned(), properties.into());
        }
        if required.len() > self.detail.essential {
            self.losses += 1;
            let listed = shown.iter().copied().filter(|name| required.contains(name));
            self.put(node, "required", listed.collect())?;
        } else if shape.has("required") {
            self.put(node, "required", required.into_iter().collect())?;
        }
        if is_complete {
            // Otherwise this would apply to the members that were left out.
            return self.undeclared_members(shape, place, node);
        }
        let named = &hidden[..hidden.len().min(self.detail.named)];
        if let Some(first) = named.first() {
            let what = format!("also {}", named.join(", "));
            self.leave_out(node, &format!("{what}; each by name"), &join(&place.path, first))?;
        }
        self.count_rest(node, place, shown.len() + named.len(), ranked.len())
    }

    fn undeclared_members(
        &mut self,
        shape: &Shape<'_>,
        place: &Place,
        node: &mut Node,
    ) -> Option<()> {
        let place = place.inner(Some("*"), 1);
        if let Some(Value::Object(by_pattern)) = self.outermost(shape, "patternProperties") {
            self.losses += usize::from(shape.has("additionalProperties"));
            let mut written = Map::new();
            for (pattern, schema) in by_pattern.iter().take(self.detail.essential) {
                written.insert(pattern.clone(), self.schema(&shape.other([schema]), &place)?);
            }
            self.losses += by_pattern.len() - written.len();
            node.keywords.insert("patternProperties".to_owned(), written.into());
        } else if shape.has("additionalProperties") {
            let schema = self.schema(&shape.undeclared_member(), &place)?;
            let schema = if schema == json!({}) { true.into() } else { schema };
            node.keywords.insert("additionalProperties".to_owned(), schema);
        }
        Some(())
    }

    fn items(&mut self, shape: &Shape<'_>, place: &Place, node: &mut Node) -> Option<()> {
        let place = place.inner(None, 0);
        let leading = shape.all("prefixItems").map(|it| list(it).len()).max().unwrap_or(0);
        if leading > self.detail.essential {
            self.losses += 1;
            return Some(());
        }
        if leading > 0 {
            let items = (0..leading).map(|index| self.schema(&shape.item(index), &place));
            node.keywords.insert("prefixItems".to_owned(), items.collect::<Option<_>>()?);
        }
        if shape.has("items") {
            node.keywords.insert("items".to_owned(), self.schema(&shape.items(), &place)?);
        }
        Some(())
    }

    fn choices(&mut self, shape: &Shape<'_>, place: &Place, node: &mut Node) -> Option<()> {
        let total: usize = shape.choices.iter().map(|choice| choice.alternatives.len()).sum();
        if total == 0 {
            return Some(());
        }
        if total > self.detail.essential {
            let what = format!("{total} alternatives, from #1 to #{total}");
            return self.leave_out(node, &what, &join(&place.path, "#1"));
        }
        let is_wrapper = wrapped(shape).is_some();
        let mut numbers = 1..;
        for choice in &shape.choices {
            let losses = self.losses;
            let alternatives = choice.alternatives.iter().zip(&mut numbers).map(|(schema, n)| {
                let step = (!is_wrapper).then(|| format!("#{n}"));
                let place = place.inner(step.as_deref(), usize::from(!is_wrapper));
                self.schema(&shape.alternative(schema), &place)
            });
            let alternatives = alternatives.collect::<Option<_>>()?;
            let is_exclusive = choice.is_exclusive && self.losses == losses;
            self.losses += usize::from(is_exclusive != choice.is_exclusive);
            node.conjoin(if is_exclusive { "oneOf" } else { "anyOf" }, alternatives);
        }
        Some(())
    }

    fn conditions(&mut self, shape: &Shape<'_>, place: &Place, node: &mut Node) -> Option<()> {
        for group in CONDITIONS {
            let mut stating = shape.parts.iter().filter(|part| part.get(group[0]).is_some());
            let Some(part) = stating.next() else { continue };
            let is_sole = stating.next().is_none();
            // `minContains: 0` would have excused a `contains`.
            if !is_sole || self.detail.reach < usize::MAX || shape.has("minContains") {
                self.losses += 1;
                continue;
            }
            let (losses, mut written) = (self.losses, Map::new());
            for &keyword in group {
                if let Some(schema) = part.get(keyword) {
                    let schema = self.schema(&shape.other([schema]), &place.inner(None, 1))?;
                    written.insert(keyword.to_owned(), schema);
                }
            }
            if self.losses == losses {
                node.keywords.extend(written);
            }
        }
        Some(())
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

    /// The outermost value of `keyword`. Any other that differs from it is a loss.
    fn outermost<'s>(&mut self, shape: &Shape<'s>, keyword: &str) -> Option<&'s Value> {
        let mut values = shape.all(keyword);
        let first = values.next()?;
        self.losses += values.filter(|other| *other != first).count();
        Some(first)
    }

    /// Says where a list goes on, of which `shown` out of the `remaining` are in this view.
    fn count_rest(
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

    fn leave_out(&mut self, node: &mut Node, what: &str, part: &str) -> Option<()> {
        self.losses += 1;
        self.note(node, format!("({what}; describe with part \"{part}\")"))
    }

    fn note(&mut self, node: &mut Node, note: String) -> Option<()> {
        self.spend(note.len())?;
        node.notes.push(note);
        Some(())
    }

    fn put(&mut self, node: &mut Node, keyword: &str, value: Value) -> Option<()> {
        self.spend(keyword.len() + value.to_string().len())?;
        node.keywords.insert(keyword.to_owned(), value);
        Some(())
    }

    fn spend(&mut self, bytes: usize) -> Option<()> {
        self.room = self.room.checked_sub(bytes)?;
        Some(())
    }
}

impl Place {
    fn is_root(&self) -> bool {
        self.nesting == 0 && self.path.is_empty()
    }

    fn inner(&self, step: Option<&str>, steps: usize) -> Self {
        let path = step.map_or_else(|| self.path.clone(), |step| join(&self.path, step));
        Self { path, steps: self.steps + steps, nesting: self.nesting + 1, skip: 0 }
    }
}

impl Node {
    /// Adds a keyword that it may already have.
    fn conjoin(&mut self, keyword: &str, value: Value) {
        if !self.keywords.contains_key(keyword) {
            self.keywords.insert(keyword.to_owned(), value);
        } else if let Value::Array(all) = self.keywords.entry("allOf").or_insert(json!([])) {
            all.push(json!({keyword: value}));
        }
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
