//! The project's files as a person is asked to accept them.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use effectgate_core::digest::Digest;
use effectgate_egress::{SecretSource, Use};
use serde_json::Value;

use super::changes::{ChangedFile, Changes, change, changed_document, diff};
use super::documents::{Documents, Reading};
use super::downloads::{Download, Downloads};
use super::folders::{self, GuardedFolder};
use super::programs::fingerprint;
use super::record::{self, Record};
use super::{Standing, claim, files};
use crate::config::inputs::Project;
use crate::config::{Config, DATABASE_KEYS, Owner, SetupError, real};

/// Who vouches for a draft before it is accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trust {
    /// Nobody, so it runs nothing and opens no database of its own.
    None,
    /// The user, who has just written it or has been using it unguarded.
    User,
}

/// A draft as it was read, once.
#[derive(Debug)]
pub(crate) struct Proposal {
    pub(super) trust: Trust,
    /// The file's identity, and the other paths that lead to it.
    pub(super) file: PathBuf,
    names: Vec<PathBuf>,
    text: String,
    data: PathBuf,
    /// Each input in the project, by its path from there.
    code: BTreeMap<String, Fingerprinted>,
    reading: Arc<Reading>,
    /// The file's accepted copy.
    pub(super) accepted: Option<Config>,
    /// What the draft is compared with: the accepted copy, or the one from before a move, or that of the file
    /// which has its data folder.
    earlier: Option<Arc<Record>>,
    /// The configuration in `earlier`.
    pub(crate) before: Option<Config>,
    /// The other file that has the data folder.
    data_owner: Option<PathBuf>,
}

/// An input in the project, as it was when the draft was read.
#[derive(Debug)]
struct Fingerprinted {
    digest: Option<Digest>,
    role: String,
    owners: BTreeSet<Owner>,
}

impl Config {
    /// Whether the file at `path` counts only once a person has accepted it. It blocks.
    pub(crate) fn is_guarded(path: &Path) -> bool {
        let is_claimed = || {
            let text = path.is_file().then(|| files::read_text(path).ok()).flatten();
            let config = text.and_then(|text| Self::read(&text, Some(path)).ok());
            config.is_some_and(|config| claim::owner(&config.data()).is_some())
        };
        !matches!(Record::find(path), Ok(None))
            || is_claimed()
            || !GuardedFolder::around(path).is_empty()
    }

    /// Reads the file at `path` as it is now, whatever has been accepted. It blocks.
    pub(crate) fn draft(path: &Path, trust: Trust) -> Result<Self, SetupError> {
        let (named, record) = match Record::find(path) {
            Err(why) if why.is_later => return Err(why.error),
            // A damaged record is replaced, once the whole file has been shown.
            found => found.ok().flatten().unzip(),
        };
        let mut names = record::names(path);
        if let Some(target) = named.clone().filter(|named| !names.contains(named)) {
            names = vec![target];
        }
        let fail = |message| SetupError::in_file(Some(path), None, message);
        let file = names.last().cloned().ok_or_else(|| fail("it is not a file".into()))?;
        let text = files::read_text(&file).map_err(|why| match (why.kind(), &record) {
            (ErrorKind::NotFound, Some(_)) => {
                fail("there is no such file, so its accepted copy stays in use; put it back".into())
            }
            _ => Self::unreadable(path, &why),
        })?;
        let shown = if path.file_name() == file.file_name() { path } else { &file };
        let mut config = Self::read(&text, Some(shown))?;
        config.folder = file.parent().unwrap_or(&file).to_owned();

        let data = real(&config.written_data());
        let data_owner = claim::owner(&data).filter(|owner| *owner != file);
        let of_owner = || Record::of(data_owner.as_ref()?).ok().flatten();
        let of_folder = || GuardedFolder::record_before_move(&file);
        let earlier = record.clone().or_else(of_folder).or_else(of_owner).map(Arc::new);
        let accepted =
            record.zip(named).and_then(|(it, named)| Self::of_record(it, path, named).ok());
        // `init` gives a file new data, and owes nothing to an earlier file at its path.
        let compared = earlier.clone().filter(|it| trust == Trust::None || it.data == data);
        let before = compared
            .as_deref()
            .and_then(|it| Self::of_record(it.clone(), &it.file, it.file.clone()).ok());

        let (project, mut code) = (Project::new(&config.folder, &data), BTreeMap::new());
        for (owner, input) in config.code(&project) {
            let known = match code.entry(input.name.clone()) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let unwatchable =
                        |why| fail(format!("{} is {}: {why}", input.name, input.role));
                    let digest = fingerprint(&project, &input).map_err(unwatchable)?;
                    entry.insert(Fingerprinted {
                        digest,
                        role: input.role,
                        owners: BTreeSet::new(),
                    })
                }
            };
            known.owners.insert(owner);
        }
        // A user who adds to the file has not seen what its other sources' servers have changed meanwhile.
        let keeps_urls =
            trust == Trust::User && compared.as_ref().is_some_and(|it| it.text != text);
        let downloads = Downloads::new(&config, trust, before.as_ref().zip(compared.as_deref()));
        let reading = Arc::new(Reading::new(&config.folder, compared, keeps_urls, downloads));
        config.documents = Documents::Draft(Arc::clone(&reading));
        let proposal = Proposal {
            trust,
            file,
            names,
            text,
            data,
            code,
            reading,
            accepted,
            earlier,
            before,
            data_owner,
        };
        config.standing = Standing::Draft(Arc::new(proposal));
        Ok(config)
    }

    /// What this draft has read, if it is one.
    pub(crate) fn proposal(&self) -> Option<&Arc<Proposal>> {
        match &self.standing {
            Standing::Draft(proposal) => Some(proposal),
            Standing::Unguarded | Standing::Accepted(_) => None,
        }
    }

    /// Whether this is a draft that names something which has not been accepted, and so may not be tried out.
    pub(crate) fn is_unaccepted(&self) -> bool {
        self.proposal().is_some_and(|it| {
            let is_same =
                it.accepted.is_some() && it.earlier.as_ref().is_some_and(|to| it.is_in(to));
            it.trust == Trust::None && (!is_same || it.changed_code().next().is_some())
        })
    }

    /// Whether this draft has the database that its accepted copy has, and that can be opened.
    pub(crate) fn keeps_database(&self) -> bool {
        let Ok(owner) = self.owner_of_database() else { return false };
        let secrets = owner.file.database.iter().chain(&owner.file.master_key);
        let mut secrets = secrets.map(|it| Use::Secret(it.value.resolve(&owner.folder)));
        let vetting = owner.vetting();
        real(&self.data()) == real(&owner.data())
            && DATABASE_KEYS.iter().all(|key| self.plain[key] == owner.plain[key])
            && secrets.all(|secret| vetting.check(&secret).is_ok())
    }

    /// The passwords that a draft may use to fetch its descriptions, since it has only accepted proxies.
    pub(super) fn accepted_proxy_logins(&self) -> Vec<SecretSource> {
        let Some(accepted) = self.proposal().and_then(|it| it.accepted.as_ref()) else {
            return Vec::new();
        };
        let proxies = |config: &Self| -> Vec<Value> {
            let sources = config.plain["sources"].as_object().into_iter().flatten();
            sources.filter_map(|(_, source)| source.get("outbound_proxy").cloned()).collect()
        };
        let known = proxies(accepted);
        let has_only_known = proxies(self).iter().all(|proxy| known.contains(proxy));
        let entries = accepted.file.sources.values().filter_map(|it| it.outbound_proxy.as_ref());
        let logins = entries.filter_map(|it| it.value.resolve(&accepted.folder).ok()?.login);
        logins.map(|(_, password)| password).filter(|_| has_only_known).collect()
    }
}

impl Proposal {
    /// How the draft differs from the accepted copy. Only compiling it shows which documents it has.
    pub(crate) fn changes(&self) -> Changes {
        let earlier = self.earlier.as_deref();
        let shown = |path: &Path| path.to_string_lossy().into_owned();
        let has_data = self.data_owner.is_none() && earlier.is_some_and(|it| it.data == self.data);
        let moved_from = earlier.map(|it| &it.file).filter(|file| **file != self.file);
        let documents = self.reading.all().into_iter().filter_map(|(document, contents)| {
            changed_document(earlier, &document, contents.ok().as_deref())
        });
        Changes {
            diff: diff(earlier.map_or("", |it| &it.text), &self.text),
            moved_from: self.data_owner.as_ref().or(moved_from).map(|it| shown(it)),
            data: (!has_data).then(|| shown(&self.data)),
            files: documents.chain(self.changed_code()).collect(),
            tools: Vec::new(),
        }
    }

    /// The URLs that the draft has wanted so far, and may not fetch until a person agrees.
    pub(crate) fn withheld(&self) -> Vec<Download> {
        self.reading.downloads.withheld()
    }

    /// Lets the draft fetch what has been [withheld](Self::withheld).
    pub(crate) fn allow_downloads(&self) {
        self.reading.downloads.allow();
    }

    /// Makes the draft, exactly as it was read, the accepted copy. It blocks.
    pub(crate) fn accept(&self) -> Result<(), SetupError> {
        let read = self.reading.all();
        // Which programs a command could start depends on the `PATH`, and other processes have other ones.
        let mut code = self.earlier.as_ref().map(|it| it.code.clone()).unwrap_or_default();
        for (name, Fingerprinted { digest, .. }) in &self.code {
            match digest {
                Some(digest) => code.insert(name.clone(), *digest),
                None => code.remove(name),
            };
        }
        let record = Record {
            file: self.file.clone(),
            folder_id: self.file.parent().and_then(folders::id_of),
            text: self.text.clone(),
            data: self.data.clone(),
            documents: read.iter().map(|(document, _)| document.clone()).collect(),
            code,
            named: PathBuf::new(),
        };
        let contents = read.iter().filter_map(|(it, bytes)| it.digest().zip(bytes.as_deref().ok()));
        record.write(&self.names, contents)
    }

    /// Whether the accepted copy has the text `before`, and the draft the text `after`.
    pub(crate) fn leads(&self, before: &str, after: &str) -> bool {
        let is =
            |kept: &str, text: &str| files::plain_text(text.as_bytes()).is_ok_and(|it| it == kept);
        self.earlier.as_ref().is_some_and(|it| is(&it.text, before)) && is(&self.text, after)
    }

    /// Whether `record` has this very text for this very file.
    pub(super) fn is_in(&self, record: &Record) -> bool {
        (&record.file, &record.text, &record.data) == (&self.file, &self.text, &self.data)
    }

    fn changed_code(&self) -> impl Iterator<Item = ChangedFile> {
        self.code.iter().filter_map(|(name, Fingerprinted { digest: now, role, owners })| {
            let change =
                change(self.earlier.as_ref().and_then(|it| it.code.get(name)).copied(), *now)?;
            Some(ChangedFile {
                name: name.clone(),
                role: role.clone(),
                change,
                diff: String::new(),
                owners: owners.clone(),
            })
        })
    }
}
