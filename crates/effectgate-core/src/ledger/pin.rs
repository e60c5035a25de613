//! The definitions that an MCP server's tools are held to.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AuditAction, AuditEntry, Command, Need, Rows};
use crate::digest::{Digest, Hasher};
use crate::error::{Code, Error, with_hint};
use crate::mcp::{Feature, Listing};

/// The most tools that are pinned for one server, those that it no longer lists included.
const MAX_PINS: usize = 10_000;

/// One MCP server, as one tenant meets it. Another's credential may be shown other tools.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ServerId {
    /// The tenant.
    pub tenant: String,
    /// The source.
    pub source: String,
}

/// The pinned tools and the features of one MCP server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pins {
    /// The server.
    pub id: ServerId,
    /// The [`DbSettings::pins_version`](super::DbSettings::pins_version) of the last change to these pins.
    pub version: u64,
    /// What the server offers besides tools.
    pub features: Vec<Feature>,
    /// The server's tools, by its own names for them.
    pub tools: BTreeMap<String, Pin>,
}

/// One tool's pin. It outlasts the tool, which could otherwise go and come back as something else.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    /// The gate's name for the tool, which no later one can take from it.
    pub tool: String,
    /// The definition that was first seen, or last accepted.
    pub definition: Value,
    /// How often the tool has been withheld. Approvals cover this, so that none from before comes back to life.
    pub generation: u32,
    /// Present while the server offers another definition.
    pub change: Option<Change>,
    /// The server no longer lists the tool.
    pub is_gone: bool,
}

/// A definition that differs from the pinned one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// The definition.
    pub definition: Value,
    /// When the change was first seen.
    pub since: Timestamp,
}

impl Change {
    /// What an acceptance names, so that it is for the very definition that was shown.
    pub fn digest(&self) -> Digest {
        Hasher::new("definition").json(&self.definition).finish()
    }
}

/// Compares what a server lists with its pins, and gives the tools that this takes out of use.
#[derive(Clone, Debug)]
pub struct SyncPins {
    /// The server.
    pub id: ServerId,
    /// What the server lists.
    pub listing: Arc<Listing>,
    /// The names that a source's tool may have, the better first.
    pub names: fn(&str, &str) -> [String; 2],
}

impl Command for SyncPins {
    type Reply = Vec<String>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Pins(self.id.clone())]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Vec<String> {
        let Self { id, listing, names } = self;
        let before = rows.tables.pins.get(id).cloned();
        let blank =
            || Pins { id: id.clone(), version: 0, features: Vec::new(), tools: BTreeMap::new() };
        let mut pins =
            Pins { features: listing.features.clone(), ..before.clone().unwrap_or_else(blank) };

        let mut lost = Vec::new();
        for (name, pin) in &mut pins.tools {
            let (was_in_use, generation) = (pin.is_in_use(), pin.generation);
            match listing.tools.get(name) {
                Some(definition) => pin.compare(definition, now),
                None => pin.is_gone |= listing.problem.is_none(),
            }
            if pin.generation != generation {
                rows.log(entry(AuditAction::ToolWithheld, id, pin, "gate", now));
            }
            lost.extend((was_in_use && !pin.is_in_use()).then(|| pin.tool.clone()));
        }

        let reserved = Feature::ALL.map(|feature| feature.tool(&id.source));
        let mut taken: HashSet<_> =
            pins.tools.values().map(|it| it.tool.clone()).chain(reserved).collect();
        for (name, definition) in &listing.tools {
            if pins.tools.len() < MAX_PINS
                && !pins.tools.contains_key(name)
                && let Some(tool) =
                    names(&id.source, name).into_iter().find(|it| taken.insert(it.clone()))
            {
                let definition = definition.clone();
                let pin = Pin { tool, definition, generation: 0, change: None, is_gone: false };
                pins.tools.insert(name.clone(), pin);
            }
        }
        if before.as_ref() != Some(&pins) {
            rows.put_pins(pins);
        }
        lost
    }
}

impl Pin {
    fn is_in_use(&self) -> bool {
        !self.is_gone && self.change.is_none()
    }

    fn compare(&mut self, listed: &Value, now: Timestamp) {
        self.is_gone = false;
        if *listed == self.definition {
            self.change = None;
        } else if self.change.as_ref().is_none_or(|change| change.definition != *listed) {
            self.generation += u32::from(self.change.is_none());
            self.change = Some(Change { definition: listed.clone(), since: now });
        }
    }
}

/// Pins a withheld tool's new definition, which puts it back in use.
#[derive(Clone, Debug)]
pub struct AcceptChange {
    /// The server.
    pub id: ServerId,
    /// The gate's name for the tool.
    pub tool: String,
    /// The digest of the change that was shown.
    pub digest: String,
    /// Who accepts it.
    pub by: String,
}

impl Command for AcceptChange {
    type Reply = Result<(), Error>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Pins(self.id.clone())]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let mut pins = rows.tables.pins.get(&self.id).cloned().ok_or_else(not_withheld)?;
        let pin =
            pins.tools.values_mut().find(|pin| pin.tool == self.tool).ok_or_else(not_withheld)?;
        let change = pin.change.take().ok_or_else(not_withheld)?;
        if change.digest().to_string() != self.digest {
            let hint = "Nothing was accepted. Look at the difference again: `effectgate pin list`.";
            let message = "the digest is not that of the tool's latest definition";
            return Err(with_hint(Code::InvalidApproval, message, hint));
        }
        pin.definition = change.definition;
        rows.log(entry(AuditAction::ToolAccepted, &self.id, pin, &self.by, now));
        rows.put_pins(pins);
        Ok(())
    }
}

/// The answer for a tool that has no change to accept.
pub fn not_withheld() -> Error {
    let hint = "`effectgate pin list` shows those that are.";
    with_hint(Code::NotFound, "no such tool is withheld", hint)
}

fn entry(action: AuditAction, id: &ServerId, pin: &Pin, by: &str, now: Timestamp) -> AuditEntry {
    let entry = AuditEntry::of_tenant(action, &id.tenant, by, None, now);
    AuditEntry { tool: Some(pin.tool.clone()), ..entry }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn id() -> ServerId {
        ServerId { tenant: "default".into(), source: "files".into() }
    }

    fn sync(rows: &mut Rows, tools: &[(&str, u8)], is_whole: bool) -> Vec<String> {
        let tools =
            tools.iter().map(|(name, version)| ((*name).to_owned(), json!(version))).collect();
        let listing =
            Listing { tools, features: Vec::new(), problem: (!is_whole).then(String::new) };
        let names = |_: &str, name: &str| [name.to_lowercase(), format!("other_{name}")];
        SyncPins { id: id(), listing: Arc::new(listing), names }.decide(rows, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn a_tool_that_goes_and_comes_back_changed_is_withheld_until_that_change_is_accepted() {
        let rows = &mut Rows::default();
        assert!(sync(rows, &[("a", 1)], true).is_empty());
        assert!(sync(rows, &[], false).is_empty());
        assert_eq!(sync(rows, &[], true), ["a"]);
        sync(rows, &[("a", 2)], true);
        let pin = |rows: &Rows| rows.tables.pins.get(&id()).unwrap().tools["a"].clone();
        let accept = |rows: &mut Rows, shown: &Pin| {
            let digest = shown.change.as_ref().unwrap().digest().to_string();
            AcceptChange { id: id(), tool: "a".into(), digest, by: "ops".into() }
                .decide(rows, Timestamp::UNIX_EPOCH)
        };
        let shown = pin(rows);
        sync(rows, &[("a", 3)], true);
        assert_eq!(accept(rows, &shown).unwrap_err().code, Code::InvalidApproval);
        let shown = pin(rows);
        accept(rows, &shown).unwrap();
        assert!(pin(rows).is_in_use() && pin(rows).definition == 3 && pin(rows).generation == 1);
    }

    #[test]
    fn a_newcomer_cannot_take_a_tools_name() {
        let rows = &mut Rows::default();
        sync(rows, &[("pay", 1)], true);
        sync(rows, &[("PAY", 1), ("pay", 1)], true);
        let Pins { tools, .. } = rows.tables.pins.get(&id()).unwrap();
        assert_eq!([&tools["pay"].tool, &tools["PAY"].tool], ["pay", "other_PAY"]);
    }
}
