//! Writing choices and conditions.
//!
//! A view may only ever be looser than its schema. Leaving a keyword out is safe in most places,
//! but under `oneOf`, `not` and `if` it would refuse more, so these stay only if nothing was lost.

use serde_json::{Map, Value, json};

use super::detail::ALL;
use super::part::{join, wrapped};
use super::writer::{Node, Place, Writer};
use crate::revision::describe::shape::Shape;

/// Keywords that make sense only together, and only with nothing left out.
const CONDITIONS: [&[&str]; 4] =
    [&["not"], &["if", "then", "else"], &["propertyNames"], &["contains"]];

impl Writer {
    pub(super) fn choices(
        &mut self,
        shape: &Shape<'_>,
        place: &Place,
        node: &mut Node,
    ) -> Option<()> {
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

    pub(super) fn conditions(
        &mut self,
        shape: &Shape<'_>,
        place: &Place,
        node: &mut Node,
    ) -> Option<()> {
        for group in CONDITIONS {
            let mut stating = shape.parts.iter().filter(|part| part.get(group[0]).is_some());
            let Some(part) = stating.next() else { continue };
            let is_sole = stating.next().is_none();
            // `minContains: 0` would have excused a `contains`.
            if !is_sole || self.detail.reach < ALL || shape.has("minContains") {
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
}

impl Node {
    /// Adds a keyword that the node may already have.
    fn conjoin(&mut self, keyword: &str, value: Value) {
        if !self.keywords.contains_key(keyword) {
            self.keywords.insert(keyword.to_owned(), value);
        } else if let Value::Array(all) = self.keywords.entry("allOf").or_insert(json!([])) {
            all.push(json!({keyword: value}));
        }
    }
}
