//! The copy of a configuration that a person last accepted.
//!
//! An agent may be able to write anything in the project. So once a file is guarded, [`Config::load`] gives the
//! copy in the user's state folder, and the project's files are a draft until a person accepts them.

mod changes;
mod claim;
mod documents;
mod downloads;
mod draft;
mod files;
mod folders;
mod programs;
mod record;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::changes::{ChangedFile, ChangedTool, Changes};
pub(crate) use self::documents::Documents;
pub(crate) use self::downloads::Download;
pub(crate) use self::draft::{Proposal, Trust};
pub use self::folders::note_exposed;
pub(crate) use self::programs::Vetting;
use self::record::Record;
use super::{Config, SetupError, real};

/// How a configuration's files stand to the copy that a person last accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acceptance {
    /// There is no accepted copy, so the files count as they are.
    Unguarded,
    /// The files are the same as the accepted copy.
    Current,
    /// The files differ from the accepted copy, which is the one in use.
    Changed,
}

/// Where a configuration's text has come from.
#[derive(Clone, Debug, Default)]
pub(super) enum Standing {
    /// Text, or a file that is not guarded.
    #[default]
    Unguarded,
    /// The accepted copy.
    Accepted(Arc<Record>),
    /// The project's files, which are only being looked at.
    Draft(Arc<Proposal>),
}

/// How the project's files now stand to `config`'s accepted copy. It blocks, and fetches nothing.
pub fn acceptance(config: &Config) -> Acceptance {
    config.acceptance(programs::Depth::Folders)
}

/// [`acceptance`], without looking through folders of code such as `node_modules`. It is cheap enough for every
/// command.
pub fn acceptance_at_a_glance(config: &Config) -> Acceptance {
    config.acceptance(programs::Depth::Files)
}

impl Config {
    /// The accepted copy of the file at `path`, if that is guarded.
    pub(super) fn load_accepted(path: &Path) -> Result<Option<Self>, SetupError> {
        let Some((named, record)) = Record::find(path).map_err(|it| it.error)? else {
            return Ok(None);
        };
        Self::of_record(record, path, named).map(Some)
    }

    /// The configuration in `record`, which is the one for `path` by its name `named`.
    fn of_record(record: Record, path: &Path, named: PathBuf) -> Result<Self, SetupError> {
        let shown = if path.file_name() == record.file.file_name() { path } else { &record.file };
        let mut config = Self::read(&record.text, Some(shown))?;
        config.folder = record.folder().to_owned();
        let record = Arc::new(Record { named, ..record });
        config.documents = Documents::Accepted(Arc::clone(&record));
        config.standing = Standing::Accepted(record);
        Ok(config)
    }

    /// The data folder as it was accepted, whatever links have been made since.
    pub(super) fn accepted_data(&self) -> Option<&Path> {
        match &self.standing {
            Standing::Accepted(record) => Some(&record.data),
            Standing::Unguarded | Standing::Draft(_) => None,
        }
    }

    /// The text of the accepted copy, if this is one.
    #[doc(hidden)]
    pub fn accepted_text(&self) -> Option<&str> {
        match &self.standing {
            Standing::Accepted(record) => Some(&record.text),
            Standing::Unguarded | Standing::Draft(_) => None,
        }
    }

    /// Gives the accepted copy the folder `data`, and a `text` that names it. All else in it stays as it is.
    pub(crate) fn accept_data(&self, data: &Path, text: String) -> Result<(), SetupError> {
        let Standing::Accepted(record) = &self.standing else { return Ok(()) };
        Record { text, data: real(data), ..Record::clone(record) }.write(&[], std::iter::empty())
    }

    /// The configuration whose database this one uses. A draft's own is not opened until it has been accepted.
    pub(super) fn owner_of_database(&self) -> Result<&Self, SetupError> {
        let owner = match &self.standing {
            Standing::Draft(proposal) if proposal.trust == Trust::None => {
                proposal.accepted.as_ref().ok_or_else(|| self.fault(NOT_ACCEPTED))?
            }
            _ => self,
        };
        if let Some(data) = owner.accepted_data().filter(|data| real(data) != *data) {
            let message = format!(
                "its data folder {} now leads through a link to {}; put the folder back, or accept the new place with `effectgate activate`",
                data.display(),
                real(data).display()
            );
            return Err(owner.fault(message));
        }
        owner.check_claim().map(|()| owner)
    }

    fn acceptance(&self, depth: programs::Depth) -> Acceptance {
        let Standing::Accepted(record) = &self.standing else { return Acceptance::Unguarded };
        let code = || Vec::from_iter(self.code(&record.project()).into_iter().map(|(_, it)| it));
        let is_current = record::identity(&record.named) == record.file
            && files::read_text(&record.named).is_ok_and(|text| text == record.text)
            && real(&self.written_data()) == record.data
            && record.documents.iter().all(|it| it.is_current(record.folder()))
            && record.first_changed(&code(), depth).is_none();
        if is_current { Acceptance::Current } else { Acceptance::Changed }
    }

    /// An error about the file as a whole.
    fn fault(&self, message: impl Into<String>) -> SetupError {
        SetupError::in_file(self.path.as_deref(), None, message.into())
    }
}

const NOT_ACCEPTED: &str =
    "the configuration has not been accepted as it is now; `effectgate activate` shows the change";
