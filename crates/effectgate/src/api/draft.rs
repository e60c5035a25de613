//! Accepting a change to a guarded file.

use std::path::Path;
use std::sync::Arc;

use super::gate::Gate;
use crate::config::{Changes, Config, Proposal, SetupError, Trust, blocking};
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

impl Draft {
    /// Reads and compiles the file at `path`; none if it is not guarded.
    pub async fn read(path: &Path) -> Result<Option<Self>, SetupError> {
        let Some(config) = read_draft(path).await? else { return Ok(None) };
        Self::of(config, true).await.map(Some)
    }

    /// Reads and compiles a file that is not guarded yet, and so is in use as it stands, or one that a command has
    /// just edited for the user.
    pub async fn of_unguarded(path: &Path) -> Result<Self, SetupError> {
        Self::of(trusted(path).await?, true).await
    }

    /// Whether all that the draft changes is the text, from `before` to `after`, and it has new files only for the
    /// new `sources`.
    pub fn only_adds(&self, before: &str, after: &str, sources: &[String]) -> bool {
        let Changes { moved_from, data, files, .. } = &self.changes;
        let is_theirs =
            |role: &str| sources.iter().any(|it| role.ends_with(&format!("source `{it}`")));
        self.proposal.leads(before, after)
            && moved_from.is_none()
            && data.is_none()
            && files.iter().all(|file| file.change == "new" && is_theirs(&file.role))
    }

    async fn of(config: Config, wants_gate: bool) -> Result<Self, SetupError> {
        let proposal = config.proposal().cloned();
        let proposal = proposal.ok_or_else(|| SetupError::new("this is no draft"))?;
        let address = config.listen();
        let gate = match wants_gate && config.keeps_database() {
            true => Some(Gate::builder(config).opened_by(Opener::Look).open().await?),
            false => {
                blocking(move || Revision::compile(config, &[], address).map(|_| None)).await?
            }
        };
        let read = Arc::clone(&proposal);
        let changes = blocking(move || Ok::<_, SetupError>(read.changes())).await?;
        Ok(Self { proposal, changes, gate })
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
    Draft::of(trusted(path).await?, false).await?.accept().await
}

/// The file at `path` as it is now, to be examined or tested; none if it is not guarded.
///
/// It runs and fetches only what has been accepted, and its database is the accepted copy's.
pub async fn read_draft(path: &Path) -> Result<Option<Config>, SetupError> {
    let path = path.to_owned();
    let read = move || Config::is_guarded(&path).then(|| Config::draft(&path, Trust::None));
    blocking(move || read().transpose()).await
}

/// Whether `config` is a draft whose file or programs differ from the accepted copy's.
pub fn is_unaccepted(config: &Config) -> bool {
    config.is_unaccepted()
}

async fn trusted(path: &Path) -> Result<Config, SetupError> {
    let path = path.to_owned();
    let read = move || Config::draft(&path, Trust::User);
    blocking(move || read().and_then(|config| config.check_claim().map(|()| config))).await
}
