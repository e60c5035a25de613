//! Writing what objects and arrays hold.

use serde_json::{Map, Value, json};

use super::part::join;
use super::writer::{Node, Place, Writer};
use crate::revision::describe::BODY;
use crate::revision::describe::shape::{Shape, list};

impl Writer {
    pub(super) fn members(
        &mut self,
        shape: &Shape<'_>,
        place: &Place,
        node: &mut Node,
    ) -> Option<()> {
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

    pub(super) fn items(
        &mut self,
        shape: &Shape<'_>,
        place: &Place,
        node: &mut Node,
    ) -> Option<()> {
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
}
