//! The entries under a source's `tools` that hide the secrets which its description shows.

use std::collections::{BTreeMap, BTreeSet};

use effectgate::internal::{Description, JsonPath, Operation, Protection, ResponsePolicy};
use serde_json::{Map, Value, json};

use super::yaml;

/// What is said of a description whose search has stopped at its limit.
pub(super) const INCOMPLETE: &str = "the description's replies are too tangled to search to the \
    end, so other secret fields may be open; cut it down to the operations you need";

/// A field in the replies of more operations than this gets one entry for all the source's tools.
const MAX_OWN_ENTRIES: usize = 50;

/// Every route. Presets use `*`, and YAML allows no key twice.
const EVERY_TOOL: &str = "* /*";

pub(super) struct Suppression {
    /// The paths of the fields that were open, each with the indices of its operations.
    pub(super) paths: BTreeMap<String, BTreeSet<usize>>,
    pub(super) sections: [Section; 2],
}

/// Entries under `tools`, and the comment above them.
#[derive(Clone)]
pub(super) struct Section {
    why: &'static str,
    pub(super) entries: Map<String, Value>,
}

impl Suppression {
    /// What `tools`, which has one item for each operation, leaves open. Keys that are `taken` are avoided.
    pub(super) fn new(description: &Description, tools: &[Protection], taken: &[String]) -> Self {
        let mut paths = BTreeMap::<String, BTreeSet<usize>>::new();
        for field in &description.secrets.fields {
            let is_open = |index: &usize| {
                let Protection { replies, is_exempt, .. } = &tools[*index];
                !is_exempt && !hides(&replies.response, &field.example)
            };
            let open = field.operations.iter().copied().filter(is_open);
            paths.entry(field.path.clone()).or_default().extend(open);
        }
        paths.retain(|_, operations| !operations.is_empty());

        let (mut common, mut own) = (Vec::new(), BTreeMap::<usize, Vec<&str>>::new());
        for (path, operations) in &paths {
            match operations.len() > MAX_OWN_ENTRIES {
                true => common.push(path.as_str()),
                false => operations.iter().for_each(|it| own.entry(*it).or_default().push(path)),
            }
        }
        let entry = |key: String, paths: &[&str]| (key, json!({"response": {"suppress": paths}}));
        let key = |index: usize| key_of(&description.operations[index], taken);

        let mut fields = Section::new(
            "The description marks or names these fields as secret. Remove a path to let agents see its field.",
        );
        let mut files = Section::new(
            "Where anything is suppressed, a reply that is not JSON is withheld. These may give files or text.",
        );
        fields.entries.extend(own.iter().map(|(index, paths)| entry(key(*index), paths)));
        if !common.is_empty() {
            fields.entries.extend([entry(EVERY_TOOL.to_owned(), &common)]);
            let is_unfiltered = |index: &&usize| {
                let has_secrets = paths.values().any(|operations| operations.contains(index));
                !has_secrets
                    && !tools[**index].is_exempt
                    && tools[**index].replies.response.is_empty()
            };
            let not_json = description.secrets.not_json.iter().filter(is_unfiltered);
            let keys = keys_for_exactly(description, &not_json.copied().collect(), key);
            files.entries.extend(keys.into_iter().map(|key| entry(key, &[])));
        }
        Self { sections: [fields, files], paths }
    }

    /// The entries; empty if none is needed.
    pub(super) fn yaml(&self) -> String {
        self.sections.iter().map(Section::yaml).collect()
    }
}

impl Section {
    pub(super) fn new(why: &'static str) -> Self {
        Self { why, entries: Map::new() }
    }

    pub(super) fn yaml(&self) -> String {
        let entries: String = self.entries.iter().map(|(key, set)| yaml::entry(key, set)).collect();
        if entries.is_empty() { entries } else { yaml::comment(self.why) + &entries }
    }
}

/// A key under `tools` for this operation alone, which is none of those `taken` if that can be helped.
pub(super) fn key_of(operation: &Operation, taken: &[String]) -> String {
    let route = format!("{} {}", operation.method(), operation.path());
    let id = operation.id().filter(|_| taken.contains(&route));
    id.map_or(route, str::to_owned)
}

/// Keys that name the `wanted` operations and no others. Where all with one ending are wanted, as in
/// `GET */$count`, a pattern stands for them: each key is tried on each operation when a gate starts.
fn keys_for_exactly(
    description: &Description,
    wanted: &BTreeSet<usize>,
    own_key: impl Fn(usize) -> String,
) -> Vec<String> {
    let mut by_ending = BTreeMap::<String, Vec<usize>>::new();
    for (index, operation) in description.operations.iter().enumerate() {
        let ending = operation.path().rsplit('/').next().unwrap_or_default().to_lowercase();
        by_ending.entry(format!("{} */{ending}", operation.method())).or_default().push(index);
    }
    let mut keys = Vec::new();
    for (pattern, alike) in by_ending {
        let is_literal = pattern.matches(['*', '?']).count() == 1;
        if is_literal && alike.len() > 1 && alike.iter().all(|index| wanted.contains(index)) {
            keys.push(pattern);
        } else {
            let own = alike.into_iter().filter(|index| wanted.contains(index)).map(&own_key);
            // A route with a `*` would be taken for a pattern.
            keys.extend(own.filter(|key| !key.contains('*')));
        }
    }
    keys
}

/// Whether `policy` keeps from agents the one value that `example` holds.
fn hides(policy: &ResponsePolicy, example: &Value) -> bool {
    let selects = |path: &JsonPath| !path.query(example).is_empty();
    policy.suppress.iter().any(selects)
        || policy.capture.iter().any(|capture| selects(&capture.path))
        || policy.forward.as_ref().is_some_and(|paths| !paths.iter().any(selects))
}
