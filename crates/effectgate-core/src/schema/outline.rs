//! Everything that a schema says about one place, gathered across `$ref`s and combinators.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use crate::cost;

type Keywords = Map<String, Value>;

/// The most references and combinators that are followed in a row.
const MAX_STEPS: usize = 64;

/// The [cost] of looking one keyword up.
const LOOKUP_COST: usize = 3;

/// The subschemas that may apply to one place in a value.
///
/// It does not tell `allOf` from `oneOf`, so it can guess at what was meant but never validate.
pub struct Outline<'s> {
    root: &'s Value,
    /// The schemas from which the parts were gathered.
    starts: Vec<&'s Value>,
    parts: Vec<&'s Keywords>,
    /// One alternative accepts any value at all.
    accepts_anything: bool,
}

impl<'s> Outline<'s> {
    /// The outline of a whole value.
    pub fn of(root: &'s Value) -> Self {
        Self::gather(root, vec![root])
    }

    /// The outline of `schema`, whose references are those of `root`.
    pub(super) fn within(root: &'s Value, schema: &'s Value) -> Self {
        Self::gather(root, vec![schema])
    }

    /// The outline of the member `key`.
    pub fn member(&self, key: &str) -> Self {
        let mut schemas: Vec<_> =
            self.keyword("properties").filter_map(|all| all.get(key)).collect();
        if schemas.is_empty() {
            schemas.extend(self.keyword("additionalProperties"));
        }
        Self::gather(self.root, schemas)
    }

    /// The outline of any item.
    pub fn item(&self) -> Self {
        let leading = self.keyword("prefixItems").filter_map(Value::as_array).flatten();
        Self::gather(self.root, self.keyword("items").chain(leading).collect())
    }

    /// Whether no keyword applies here.
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// The names of the declared members.
    pub fn names(&self) -> impl Iterator<Item = &'s str> {
        let declared = self.keyword("properties").filter_map(Value::as_object);
        declared.flat_map(Map::keys).map(String::as_str)
    }

    /// Whether `key` is one of those names.
    pub fn declares(&self, key: &str) -> bool {
        self.keyword("properties").any(|all| all.get(key).is_some())
    }

    /// Whether the schema says that only the service sets the value here.
    pub fn is_read_only(&self) -> bool {
        self.keyword("readOnly").any(|stated| stated == true)
    }

    /// Whether the schema invites (`true`) or forbids (`false`) undeclared members, if it says.
    pub fn takes_other_members(&self) -> Option<bool> {
        let by_pattern = self.keyword("patternProperties").map(|_| true);
        let by_keyword = self.keyword("additionalProperties").map(|schema| schema != false);
        by_pattern.chain(by_keyword).max()
    }

    /// Whether the schema names the type of `value` as one that belongs here.
    pub fn expects(&self, value: &Value) -> bool {
        let names_it = |name: &Value| match (name.as_str(), value) {
            (Some("integer"), Value::Number(number)) => !number.is_f64(),
            (name, value) => name == Some(type_name(value)),
        };
        let same_type = |other: &Value| {
            cost::spend(1);
            type_name(other) == type_name(value)
        };
        let mut options = self.keyword("enum").flat_map(one_or_many).chain(self.keyword("const"));
        self.accepts_anything
            || self.keyword("type").flat_map(one_or_many).any(names_it)
            || options.any(same_type)
    }

    /// Whether the schema speaks of an array here.
    pub fn has_items(&self) -> bool {
        self.speaks_of("array", ["items", "prefixItems"])
    }

    /// Whether the schema speaks of an object here.
    pub fn has_members(&self) -> bool {
        self.speaks_of("object", ["properties", "additionalProperties"])
    }

    /// Whether `value` could be valid, as far as its type tells and, for a string, its text.
    ///
    /// Only `false` is certain. Items and members are not looked at.
    pub fn allows(&self, value: &Value) -> bool {
        let mut trial = QuickCheck { root: self.root, value, verdicts: HashMap::new() };
        self.starts.is_empty() || self.starts.iter().any(|schema| trial.passes(schema, 0))
    }

    fn speaks_of(&self, kind: &str, keywords: [&'static str; 2]) -> bool {
        self.keyword("type").flat_map(one_or_many).any(|name| name == kind)
            || keywords.into_iter().any(|name| self.keyword(name).next().is_some())
    }

    fn keyword(&self, name: &'static str) -> impl Iterator<Item = &'s Value> {
        self.parts.iter().filter_map(move |part| {
            cost::spend(LOOKUP_COST);
            part.get(name)
        })
    }

    fn gather(root: &'s Value, mut waiting: Vec<&'s Value>) -> Self {
        let starts = waiting.clone();
        let mut outline = Self { root, starts, parts: Vec::new(), accepts_anything: false };
        let mut followed = HashSet::new();
        while let Some(schema) = waiting.pop() {
            let Some(keywords) = schema.as_object() else { continue };
            cost::spend(10 * LOOKUP_COST);
            let list = |name| keywords.get(name).and_then(Value::as_array).into_iter().flatten();
            let alternatives = || list("anyOf").chain(list("oneOf"));
            outline.accepts_anything |=
                alternatives().any(|it| it == true || it.as_object().is_some_and(Map::is_empty));
            waiting.extend(list("allOf").chain(alternatives()));
            if let Some(pointer) = local_reference(keywords).filter(|it| followed.insert(*it)) {
                waiting.extend(root.pointer(pointer));
            }
            outline.parts.push(keywords);
        }
        outline
    }
}

/// One value, held against the keywords that rule it out at a glance.
struct QuickCheck<'t> {
    root: &'t Value,
    value: &'t Value,
    /// By reference, so that each definition is looked at once.
    verdicts: HashMap<&'t str, bool>,
}

impl<'t> QuickCheck<'t> {
    fn passes(&mut self, schema: &'t Value, steps: usize) -> bool {
        let Some(keywords) = schema.as_object().filter(|_| steps < MAX_STEPS) else {
            return schema != false;
        };
        let value = self.value;
        cost::spend(LOOKUP_COST * keywords.len() + value.as_str().map_or(0, str::len) / 64);
        let names_it =
            |name: &Value| name == type_name(value) || (name == "integer" && value.is_number());
        let could_be = |other: &Value| match value {
            Value::String(_) => other == value,
            _ => type_name(other) == type_name(value),
        };
        keywords.iter().all(|(keyword, stated)| match (keyword.as_str(), stated) {
            ("type", _) => one_or_many(stated).iter().any(names_it),
            ("const", _) => could_be(stated),
            ("enum", Value::Array(options)) => {
                cost::spend(options.len() / 2);
                options.iter().any(could_be)
            }
            ("maxLength", _) => (value.as_str().zip(stated.as_u64()))
                .is_none_or(|(text, most)| text.chars().count() as u64 <= most),
            ("allOf", Value::Array(all)) => all.iter().all(|it| self.passes(it, steps + 1)),
            ("anyOf" | "oneOf", Value::Array(any)) => {
                any.iter().any(|it| self.passes(it, steps + 1))
            }
            ("$ref", Value::String(reference)) => self.follows(reference, steps + 1),
            _ => true,
        })
    }

    fn follows(&mut self, reference: &'t str, steps: usize) -> bool {
        if let Some(verdict) = self.verdicts.get(reference) {
            return *verdict;
        }
        // A cycle finds this entry, and rules nothing out.
        self.verdicts.insert(reference, true);
        let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
        let verdict = target.is_none_or(|schema| self.passes(schema, steps));
        self.verdicts.insert(reference, verdict);
        verdict
    }
}

/// The JSON Pointer of a schema's `$ref`, if the reference stays within the document.
pub(super) fn local_reference(keywords: &Keywords) -> Option<&str> {
    keywords.get("$ref")?.as_str()?.strip_prefix('#')
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
