//! Saying how each MCP server on stdio is kept from the gate's files.

use super::{Check, Finding, Severity};
use crate::revision::catalog::{Catalog, CatalogSource};

pub(super) async fn isolation(catalog: &Catalog) -> Option<Finding> {
    let mut items = Vec::new();
    for (name, CatalogSource { source, .. }) in &catalog.sources {
        items.extend(source.isolation().await.map(|it| format!("{name}: {it}")));
    }
    let message = "this is how each MCP server is kept from the gate's data and secret files";
    let finding = Finding::listing(Check::Sandbox, message, items.into_iter())?;
    Some(Finding { severity: Severity::Note, ..finding })
}
