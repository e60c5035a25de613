//! Accepting a change to a guarded file.

use std::path::Path;
use std::sync::Arc;

use super::changed_tools::changed_tools;
use super::gate::Gate;
use crate::config::{Changes, Config, Download, Owner, Proposal, SetupError, Trust, blocking};
use crate::node::opener::Opener;
use crate::revision::Revision;

/// A configuration's files as they were read once, for a person to accept.
///
/// Until then, no program is run and no secret fetched that only these files name, and no database is opened but
/// the accepted copy's.
pub struct Draft {
    proposal: Arc<Proposal>,
    /// How the files differ from the accepted copy.
    pub changes: Changes,
    /// A gate that only looks, with the draft as its configuration. There is none if the draft has another database.
    pub gate: Option<Gate>,
}

/// How far a draft can be compiled.
pub enum Compiled {
    /// All of it.
    Ready(Box<Draft>),
    /// Not until a person agrees to fetch some URLs.
    Waiting(Downloads),
}

/// The URLs that a draft names and the accepted copy does not, or that the draft reaches by another route.
pub struct Downloads {
    proposal: Arc<Proposal>,
    /// How the files differ from the accepted copy, as far as is known without the URLs.
    pub changes: Changes,
    /// Each URL, after the name of its source.
    pub urls: Vec<(String, String)>,
}

impl Downloads {
    /// Lets the next [`Draft::compile`] of the same configuration fetch the URLs, and whatever they refer to.
    pub fn allow(self) {
        self.proposal.allow_downloads();
    }
}

impl Draft {
    /// Compiles `config`, which is from [`read_draft`], and compares its tools with the accepted copy's.
    pub async fn compile(config: &Config) -> Result<Compiled, SetupError> {
        let proposal = proposal_of(config)?;
        if proposal.withheld().is_empty() {
            let compiled = Self::of(config.clone(), true).await;
            if proposal.withheld().is_empty() {
                let (mut draft, revision) = compiled?;
                if !draft.changes.is_empty() {
                    let compare = move || changed_tools(proposal.before.as_ref(), &revision);
                    draft.changes.tools = blocking(move || Ok::<_, SetupError>(compare())).await?;
                }
                return Ok(Compiled::Ready(Box::new(draft)));
            }
            if let Ok((Self { gate: Some(gate), .. }, _)) = compiled {
                gate.close().await;
            }
        }
        let urls = proposal.withheld().into_iter().map(|it| (it.source, it.url)).collect();
        let changes = changes_of(&proposal).await?;
        Ok(Compiled::Waiting(Downloads { proposal, changes, urls }))
    }

    /// Reads and compiles a file that is not guarded yet, and so is in use as it stands, or one that a command has
    /// just edited for the user.
    pub async fn of_unguarded(path: &Path) -> Result<Self, SetupError> {
        Ok(Self::of(trusted(path).await?, true).await?.0)
    }

    /// Whether all that the draft changes is the text, from `before` to `after`, and files that only the new
    /// `sources` name.
    pub fn only_adds(&self, before: &str, after: &str, sources: &[String]) -> bool {
        let Changes { moved_from, data, files, .. } = &self.changes;
        let is_new = |owner: &Owner| matches!(owner, Owner::Source(name) if sources.contains(name));
        self.proposal.leads(before, after)
            && moved_from.is_none()
            && data.is_none()
            && files.iter().all(|file| file.owners.iter().all(is_new))
    }

    async fn of(config: Config, wants_gate: bool) -> Result<(Self, Arc<Revision>), SetupError> {
        let proposal = proposal_of(&config)?;
        let (revision, gate) = if wants_gate && config.keeps_database() {
            let gate = Gate::builder(config).opened_by(Opener::Look).open().await?;
            (gate.node().revision(), Some(gate))
        } else {
            (Arc::new(compile(config).await?), None)
        };
        let changes = changes_of(&proposal).await?;
        Ok((Self { proposal, changes, gate }, revision))
    }

    /// Makes the files, exactly as they were read, the accepted copy. It activates nothing.
    pub async fn accept(&self) -> Result<(), SetupError> {
        let proposal = Arc::clone(&self.proposal);
        blocking(move || proposal.accept()).await
    }
}

/// Compiles the file at `path` as it is now, and records it with its descriptions as the accepted copy.
///
/// It is for a file that the user has just had written. It refuses a data folder that another guarded file has.
pub async fn accept(path: &Path) -> Result<(), SetupError> {
    Draft::of(trusted(path).await?, false).await?.0.accept().await
}

/// The file at `path` as it is now, to be examined or tested; none if it is not guarded.
///
/// It runs and fetches only what has been accepted, and its database is the accepted copy's.
pub async fn read_draft(path: &Path) -> Result<Option<Config>, SetupError> {
    let path = path.to_owned();
    let read = move || Config::is_guarded(&path).then(|| Config::draft(&path, Trust::None));
    blocking(move || read().transpose()).await
}

/// As much of the draft `config` as can be examined without fetching a URL that has not been accepted, and the names
/// of the sources that are left out of it, wholly or in part.
pub async fn without_downloads(config: Config) -> Result<(Config, Vec<String>), SetupError> {
    let proposal = proposal_of(&config)?;
    let config = config.without_sources_of(&proposal.withheld());
    if config.file.sources.values().any(|it| it.references.remote) {
        // Only compiling shows what a description refers to. The caller's own run reports any fault.
        let _ = compile(config.clone()).await;
    }
    let mut sources: Vec<_> =
        proposal.withheld().into_iter().map(|Download { source, .. }| source).collect();
    sources.dedup();
    Ok((config, sources))
}

/// Whether `config` is a draft whose file or programs differ from the accepted copy's.
pub fn is_unaccepted(config: &Config) -> bool {
    config.is_unaccepted()
}

fn proposal_of(config: &Config) -> Result<Arc<Proposal>, SetupError> {
    config.proposal().cloned().ok_or_else(|| SetupError::new("this is no draft"))
}

async fn changes_of(proposal: &Arc<Proposal>) -> Result<Changes, SetupError> {
    let proposal = Arc::clone(proposal);
    blocking(move || Ok::<_, SetupError>(proposal.changes())).await
}

async fn compile(config: Config) -> Result<Revision, SetupError> {
    let address = config.listen();
    blocking(move || Revision::compile(config, &[], address)).await
}

async fn trusted(path: &Path) -> Result<Config, SetupError> {
    let path = path.to_owned();
    let read = move || Config::draft(&path, Trust::User);
    blocking(move || read().and_then(|config| config.check_claim().map(|()| config))).await
}
