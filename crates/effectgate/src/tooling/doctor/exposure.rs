//! Who could read the gate's files. Whoever can is its operator, whatever the policy says.

use std::collections::BTreeSet;
use std::path::Path;

use effectgate_store::KEY_FILE;

use super::{Check, Finding, Severity};
use crate::config::{Config, real};
use crate::revision::LOCAL_AGENT;

/// An agent with neither a token nor a runtime runs as the gate's own OS user. That is sound once its project
/// holds none of the gate's data and secrets, and no edit there counts until a person accepts it.
pub(super) fn to_agents(config: &Config) -> Option<Finding> {
    // A guarded file is examined as a draft.
    let is_guarded = config.proposal().is_some() || config.accepted_text().is_some();
    let (reach, fix) = match (config.has_data_in_project(), is_guarded) {
        (true, _) => {
            ("read the gate's data and approve its own calls", "run `effectgate move-data`, and ")
        }
        (false, false) => ("change its own policy", ""),
        (false, true) => return None,
    };
    let message = format!(
        "these agents have no token, so they run as the gate's own OS user, and one that can write files \
         beside the configuration can {reach}; {fix}start it with `effectgate exec -- COMMAND`. Or give it a \
         `token`, and run `effectgate serve` as another user, in a container or on another host"
    );
    Finding::listing(Check::UnconfinedAgent, &message, local_agents(config))
}

pub(super) fn secrets_in_project(config: &Config) -> Option<Finding> {
    local_agents(config).next()?;
    let project = real(&config.folder);
    let files: BTreeSet<_> =
        config.secret_files().filter(|it| real(it).starts_with(&project)).collect();
    let message = "these secret files lie in the project, where an agent that is not under `effectgate exec` \
         can read them; move them out of it";
    Finding::listing(
        Check::UnconfinedAgent,
        message,
        files.iter().map(|it| it.display().to_string()),
    )
}

/// It is only a note, since an agent without a shell needs no `exec`.
pub(super) fn code_in_project(config: &Config) -> Option<Finding> {
    local_agents(config).next()?;
    let finding = Finding::new(Check::UnconfinedAgent, config.obstacle_to_exec()?);
    Some(Finding { severity: Severity::Note, ..finding })
}

/// The agents that run as the gate's own OS user.
fn local_agents(config: &Config) -> impl Iterator<Item = String> {
    let agents = &config.file.agents;
    let tokenless =
        agents.iter().filter(|(_, agent)| agent.token.is_none() && agent.runtime.is_none());
    let implied = agents.is_empty().then(|| LOCAL_AGENT.to_owned());
    tokenless.map(|(name, _)| name.0.clone()).chain(implied)
}

pub(super) fn to_other_users(config: &Config) -> Option<Finding> {
    let mut paths = BTreeSet::from([config.data(), config.data().join(KEY_FILE)]);
    paths.extend(config.secret_files());
    let message = "these hold secrets or calls, and are open to other OS users, an agent's included; \
         close each with `chmod go= PATH`";
    let items = paths
        .iter()
        .filter_map(|path| Some(format!("{} (mode {:o})", path.display(), open_mode(path)?)));
    Finding::listing(Check::ExposedFile, message, items)
}

/// The mode of `path`, if it gives anything to the group or to others.
#[cfg(unix)]
fn open_mode(path: &Path) -> Option<u32> {
    let mode = std::os::unix::fs::MetadataExt::mode(&path.metadata().ok()?) & 0o777;
    (mode & 0o077 != 0).then_some(mode)
}

#[cfg(not(unix))]
fn open_mode(_: &Path) -> Option<u32> {
    None
}
