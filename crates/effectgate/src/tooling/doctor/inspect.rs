//! What a configuration does with each operation of a description. The binary compares that with its
//! presets, and with the secrets that the description shows.

use effectgate_core::policy::Selector;
use effectgate_core::reply::ReplyRules;
use effectgate_core::tool::Effect;
use effectgate_openapi::Description;

use super::applies;
use crate::config::{SetupError, SourceEntry};
use crate::revision::Revision;
use crate::source::Loader;
use crate::source::openapi::inspect;

/// An `openapi` source, as it is configured.
pub struct Inspected {
    /// The source's name.
    pub name: String,
    /// The source's description, with the secrets of its replies.
    pub description: Description,
    /// The keys under the source's `tools`.
    pub keys: Vec<String>,
    /// One for each of the description's operations.
    pub tools: Vec<Protection>,
}

/// The settings that guard one tool.
#[derive(Clone, Default)]
pub struct Protection {
    /// What is done to the tool's replies.
    pub replies: ReplyRules,
    /// The operator has written `suppress: []`, and so wants its replies whole.
    pub is_exempt: bool,
    /// Every call to the tool is a read, whatever its arguments.
    pub always_reads: bool,
}

/// Reads each description again, since a gate does not look at the schemas of replies. It blocks.
pub(super) fn inspections(revision: &Revision) -> Result<Vec<Inspected>, SetupError> {
    let Revision { config, secrets, .. } = revision;
    let mut inspections = Vec::new();
    for (name, entry) in &config.file.sources {
        let (name, Some(file)) = (&name.value.0, &entry.openapi) else { continue };
        let description =
            inspect(Loader { config, name, entry, gate: config.listen(), secrets }, file)?;
        let exempt = exempt(entry);
        let protection = |name: &str| {
            let tool = revision.catalog.get(None, name)?;
            Some(Protection {
                replies: ReplyRules::clone(tool.replies()),
                is_exempt: tool.replies().response.suppress.is_empty() && applies(&exempt, tool),
                always_reads: tool.policy.effect == Effect::Read,
            })
        };
        let operations = description.operations.iter();
        inspections.push(Inspected {
            name: name.clone(),
            keys: entry.tools.keys().map(|key| key.value.clone()).collect(),
            tools: operations.map(|it| protection(it.name()).unwrap_or_default()).collect(),
            description,
        });
    }
    Ok(inspections)
}

fn exempt(source: &SourceEntry) -> Selector {
    let exempt = source.tools.iter().filter(|(_, tool)| {
        tool.response.as_ref().and_then(|it| it.suppress.as_ref()).is_some_and(Vec::is_empty)
    });
    Selector::new(exempt.map(|(key, _)| &key.value))
}
