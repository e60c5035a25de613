//! Cutting the references that would stall the validator.
//!
//! A `$ref` under `properties` is followed only as deep as the arguments go. One under `allOf` and
//! its kin applies to the same value, so nothing ends a chain of them: a long one exhausts the
//! stack, and one that forks at every link takes for ever on the smallest argument.

use std::collections::HashMap;

use effectgate_core::schema::UNCHECKABLE;
use serde_json::{Map, Value};

use super::DEFS;
use super::keyword::{applies_in_place, subschemas};

/// The longest chain of references that may apply to one value.
const MAX_CHAIN: usize = 32;

/// The most references that may be followed for one value.
const MAX_STEPS: usize = 10_000;

const TOO_TANGLED: &str = "it cannot be checked, since its schema refers to too many others; leave it out, or have the operator simplify the tool's schema";

/// Takes the `$ref` and the combinators from each definition that is beyond the limits, and has
/// any value that needs such a definition refused.
pub(super) fn untangle(definitions: &mut Map<String, Value>) {
    let indices: HashMap<_, _> =
        definitions.keys().enumerate().map(|(n, name)| (format!("{DEFS}{name}"), n)).collect();
    let mut links: Vec<_> = definitions.values_mut().map(|it| links(it, &indices)).collect();
    // Farthest first, so that the cuts fall far from the arguments and spare what leads to them.
    for (index, definition) in definitions.values_mut().enumerate().rev() {
        let mut walk = ChainWalk { links: &links, chain: Vec::new(), steps: 0 };
        if !walk.is_within_limits(index)
            && let Value::Object(keywords) = definition
        {
            keywords.retain(|keyword, _| {
                keyword != "$ref"
                    && !applies_in_place(keyword)
                    && !keyword.starts_with("unevaluated")
            });
            keywords.insert(UNCHECKABLE.to_owned(), TOO_TANGLED.into());
            links[index].clear();
        }
    }
}

/// The definitions that apply to the same value as `schema`, once for each reference.
fn links(schema: &mut Value, indices: &HashMap<String, usize>) -> Vec<usize> {
    let own = schema["$ref"].as_str().and_then(|reference| indices.get(reference));
    let mut found = Vec::from_iter(own.copied());
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        if applies_in_place(keyword) {
            found.extend(subschemas(keyword, value).into_iter().flat_map(|it| links(it, indices)));
        }
    }
    found
}

/// Follows references as the validator does: all of them, but never round a cycle.
struct ChainWalk<'l> {
    links: &'l [Vec<usize>],
    chain: Vec<usize>,
    steps: usize,
}

impl ChainWalk<'_> {
    fn is_within_limits(&mut self, from: usize) -> bool {
        self.steps += 1;
        if self.steps > MAX_STEPS || self.chain.len() > MAX_CHAIN {
            return false;
        }
        if self.chain.contains(&from) {
            return true;
        }
        self.chain.push(from);
        let within = self.links[from].iter().all(|&next| self.is_within_limits(next));
        self.chain.pop();
        within
    }
}
