//! Collecting the definitions that a description's inputs refer to, each of them once.

use std::collections::{HashMap, HashSet};

use super::convert::{Converter, Role};
use super::keyword::examples;
use super::{DEFS, Definition, Definitions, Schema};
use crate::document::{Document, MAX_EXPANSION_BYTES, Node, NodeId};
use crate::error::Unusable;
use crate::security::Reserved;

/// The most characters that a definition's name takes from its reference.
const MAX_NAME_LENGTH: usize = 100;

/// The definitions found so far.
pub(crate) struct Library<'d> {
    document: &'d Document<'d>,
    reserved: &'d Reserved,
    slots: Vec<Collected<'d>>,
    /// By place, as several spellings of a reference may lead to one.
    by_source: HashMap<(NodeId, Role), usize>,
    names: HashSet<String>,
    text_bytes: usize,
}

struct Collected<'d> {
    name: String,
    source: Node<'d>,
    role: Role,
    schema: Option<Schema>,
    used_by: Vec<usize>,
    /// What is wrong with it, or with a definition that it leads to.
    flaw: Option<Unusable>,
}

impl<'d> Library<'d> {
    pub(crate) fn new(document: &'d Document<'d>, reserved: &'d Reserved) -> Self {
        Self {
            document,
            reserved,
            slots: Vec::new(),
            by_source: HashMap::new(),
            names: HashSet::new(),
            text_bytes: 0,
        }
    }

    /// Converts an argument's schema, and every definition that it leads to. `holder` is the
    /// parameter or body, whose description and example go before the schema's own.
    pub(crate) fn add(
        &mut self,
        source: Node<'d>,
        role: Role,
        holder: Node<'d>,
    ) -> Result<Schema, Unusable> {
        let mut next = self.slots.len();
        let schema = self.convert(source, role, holder, None);
        // A queue rather than recursion: a chain of references may be of any length.
        while next < self.slots.len() {
            self.fill(next);
            next += 1;
        }
        let schema = schema?;
        self.flaw_among(&schema.uses).map_or(Ok(schema), Err)
    }

    pub(crate) fn finish(self) -> Definitions {
        let definition = |slot: Collected<'_>| Definition {
            name: slot.name.into(),
            // Only skipped operations lead to a slot that is empty.
            schema: slot.schema.unwrap_or(Schema { text: "false".into(), uses: Box::default() }),
        };
        Definitions(self.slots.into_iter().map(definition).collect())
    }

    fn convert(
        &mut self,
        source: Node<'d>,
        role: Role,
        holder: Node<'d>,
        slot: Option<usize>,
    ) -> Result<Schema, Unusable> {
        // A reference into the middle of a schema repeats that part, so the file's size is no bound.
        if self.text_bytes > MAX_EXPANSION_BYTES {
            return Err(Unusable::Expansion);
        }
        let mut uses = Vec::new();
        let Self { document, reserved, .. } = *self;
        let definition = slot.map(|index| (format!("{DEFS}{}", self.slots[index].name), source));
        let refer = &mut |reference, role| {
            let index = self.slot_for(reference, role)?;
            uses.push(index);
            Ok(format!("{DEFS}{}", self.slots[index].name))
        };
        let mut converted =
            Converter { document, reserved, definition, refer }.convert(source, role)?;
        if let Some(examples) = examples(holder, &converted["type"]) {
            converted["examples"] = examples;
        }
        let schema = Schema::new(converted, holder.get("description").text(), uses);
        self.text_bytes += schema.text.len();
        Ok(schema)
    }

    fn slot_for(&mut self, reference: Node<'d>, role: Role) -> Result<usize, Unusable> {
        let source = self.document.target(reference)?;
        let next = self.slots.len();
        let index = *self.by_source.entry((source.id(), role)).or_insert(next);
        if index == next {
            let mut name = plain_name(reference.text());
            while !self.names.insert(name.clone()) {
                name = format!("{name}_{index}");
            }
            let slot =
                Collected { name, source, role, schema: None, used_by: Vec::new(), flaw: None };
            self.slots.push(slot);
        }
        Ok(index)
    }

    fn fill(&mut self, index: usize) {
        let Collected { source, role, .. } = self.slots[index];
        let flaw = match self.convert(source, role, source, Some(index)) {
            Ok(schema) => {
                for &used in &schema.uses {
                    self.slots[used].used_by.push(index);
                }
                let flaw = self.flaw_among(&schema.uses);
                self.slots[index].schema = Some(schema);
                flaw
            }
            Err(flaw) => Some(flaw),
        };
        if let Some(flaw) = flaw {
            self.spread(index, &flaw);
        }
    }

    /// Marks a definition as flawed, and all that lead to it.
    fn spread(&mut self, from: usize, flaw: &Unusable) {
        let mut waiting = vec![from];
        while let Some(index) = waiting.pop() {
            let slot = &mut self.slots[index];
            if slot.flaw.is_none() {
                slot.flaw = Some(flaw.clone());
                waiting.extend(&slot.used_by);
            }
        }
    }

    fn flaw_among(&self, uses: &[usize]) -> Option<Unusable> {
        uses.iter().find_map(|&index| self.slots[index].flaw.clone())
    }
}

/// The last step of a reference, in characters that need no escaping in another.
fn plain_name(reference: &str) -> String {
    let last = reference.rsplit('/').next().unwrap_or_default();
    let plain = |it: char| if it.is_ascii_alphanumeric() || "-.".contains(it) { it } else { '_' };
    let name: String = last.chars().take(MAX_NAME_LENGTH).map(plain).collect();
    if name.is_empty() { "_".to_owned() } else { name }
}
