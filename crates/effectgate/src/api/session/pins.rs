//! Tools that their MCP server has changed, for those who manage a tenant.

use effectgate_core::error::Error;
use effectgate_core::ledger::{AcceptChange, ServerId, not_withheld};
use effectgate_core::timing::Rfc3339;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Session;

/// A tool that is withheld, because its server now offers another definition than the pinned one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolChange {
    /// The tenant to which the server offers the tool.
    pub tenant: String,
    /// The tool's source.
    pub source: String,
    /// The tool's name.
    pub tool: String,
    /// The digest of the new definition, which accepting the change must quote.
    pub digest: String,
    /// When the new definition was first seen.
    #[schemars(with = "Rfc3339")]
    pub since: Timestamp,
    /// Every place where the two definitions differ. All of it is the server's text.
    pub differences: Vec<Difference>,
}

/// One place where two definitions differ.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Difference {
    /// The place in the definitions, as in `inputSchema.properties.path.description`.
    pub path: String,
    /// The pinned definition's value at `path`, or null.
    pub pinned: Value,
    /// The new definition's value at `path`, or null.
    pub offered: Value,
}

/// # Tools that an MCP server has changed
///
/// These are for admins and the operator.
impl Session {
    /// The withheld tools of the tenants that this session manages.
    pub async fn tool_changes(&self) -> Result<Vec<ToolChange>, Error> {
        let revision = self.check().await?;
        let (only, snapshot) = (self.manages(&revision)?, self.node().db_snapshot());
        let is_told = |id: &ServerId| {
            revision.catalog.pinned.contains_key(id) && only.is_none_or(|own| own == id.tenant)
        };
        let pins = snapshot.pins.values().filter(|pins| is_told(&pins.id));
        let pins = pins.flat_map(|pins| pins.tools.values().map(|pin| (&pins.id, pin)));
        let changes = pins.filter_map(|(ServerId { tenant, source }, pin)| {
            let change = pin.change.as_ref().filter(|_| !pin.is_gone)?;
            Some(ToolChange {
                tenant: tenant.clone(),
                source: source.clone(),
                tool: pin.tool.clone(),
                digest: change.digest().to_string(),
                since: change.since,
                differences: differences("", Some(&pin.definition), Some(&change.definition)),
            })
        });
        Ok(changes.collect())
    }

    /// Pins a withheld tool's new definition. `digest` is the one from the change that the person was shown.
    pub async fn accept_tool_change(
        &self,
        tenant: Option<&str>,
        tool: &str,
        digest: &str,
    ) -> Result<(), Error> {
        let (tenant, node) = (self.managed_tenant(tenant).await?, self.node());
        let (source, _) = tool.split_once('_').ok_or_else(not_withheld)?;
        let id = ServerId { tenant, source: source.to_owned() };
        let by = self.actor().name().to_owned();
        let accept = AcceptChange { id, tool: tool.to_owned(), digest: digest.to_owned(), by };
        node.store.execute(accept).await??;
        node.refresh().await;
        Ok(())
    }
}

fn differences(path: &str, pinned: Option<&Value>, offered: Option<&Value>) -> Vec<Difference> {
    match (pinned, offered) {
        _ if pinned == offered => Vec::new(),
        (Some(Value::Object(pinned)), Some(Value::Object(offered))) => {
            let keys = pinned.keys().chain(offered.keys().filter(|key| !pinned.contains_key(*key)));
            let within =
                |key: &String| if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
            keys.flat_map(|key| differences(&within(key), pinned.get(key), offered.get(key)))
                .collect()
        }
        _ => {
            let [pinned, offered] = [pinned, offered].map(|it| it.cloned().unwrap_or_default());
            vec![Difference { path: path.to_owned(), pinned, offered }]
        }
    }
}
