//! The project's files as a person is asked to accept them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::digest::Digest;
use effectgate_egress::{SecretSource, Use};
use serde::Serialize;
use serde_json::Value;
use similar::TextDiff;

use super::documents::{Document, Documents, Reading};
use super::programs::fingerprint;
use super::record::{self, Record};
use super::{Standing, claim, files};
use crate::config::inputs::Project;
use crate::config::{Config, DATABASE_KEYS, SetupError, real};

/// How long a diff is worked on. After that it is still true, but longer than it need be.
const DIFF_TIME: Duration = Duration::from_secs(2);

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
    /// The fingerprint and the role of each input in the project, by its path from there.
    code: BTreeMap<String, (Option<Digest>, String)>,
    reading: Arc<Reading>,
    /// The file's accepted copy.
    pub(super) accepted: Option<Config>,
    /// What the draft is compared with: the accepted copy, or that of the file which has its data folder.
    earlier: Option<Arc<Record>>,
    /// The other file that has the data folder.
    data_owner: Option<PathBuf>,
}

/// How a project's files differ from the accepted copy.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Changes {
    /// The file's changed lines, as a unified diff. It is empty if there are none.
    pub diff: String,
    /// Where the file was when it was accepted, if that is not where it is.
    pub moved_from: Option<String>,
    /// The data folder, if it is not the one that this file has had.
    pub data: Option<String>,
    /// The descriptions, CA files, programs and secret files that differ.
    pub files: Vec<ChangedFile>,
}

/// A file or folder that the configuration loads or runs, and that is not as it was accepted.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ChangedFile {
    /// Its path from the configuration's folder, or its URL.
    pub name: String,
    /// What it is, as in "the description of the source `shop`".
    pub role: String,
    /// `new`, `changed` or `gone`.
    pub change: &'static str,
    /// A changed document's lines, as a unified diff. It is empty for a program or a secret.
    pub diff: String,
}

impl Changes {
    /// Whether the files are the same as the accepted copy.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Config {
    /// Whether the file at `path` counts only once a person has accepted it. It blocks.
    pub(crate) fn is_guarded(path: &Path) -> bool {
        let is_claimed = || {
            let text = path.is_file().then(|| files::read_text(path).ok()).flatten();
            let config = text.and_then(|text| Self::read(&text, Some(path)).ok());
            config.is_some_and(|config| claim::owner(&config.data()).is_some())
        };
        !matches!(Record::find(path), Ok(None)) || is_claimed()
    }

    /// Reads the file at `path` as it is now, whatever has been accepted. It blocks.
    pub(crate) fn draft(path: &Path, trust: Trust) -> Result<Self, SetupError> {
        // A damaged record is replaced, once the whole file has been shown.
        let (named, record) = Record::find(path).ok().flatten().unzip();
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
        let earlier = record.clone().or_else(of_owner).map(Arc::new);
        let accepted =
            record.zip(named).and_then(|(it, named)| Self::of_record(it, path, named).ok());

        let (project, mut code) = (Project::new(&config.folder, &data), BTreeMap::new());
        for input in config.code(&project) {
            if let Entry::Vacant(entry) = code.entry(input.name.clone()) {
                let unwatchable = |why| fail(format!("{} is {}: {why}", input.name, input.role));
                entry.insert((fingerprint(&project, &input).map_err(unwatchable)?, input.role));
            }
        }
        // A user who adds to the file has not seen what its other sources' servers have changed meanwhile.
        let keeps_urls = trust == Trust::User && earlier.as_ref().is_some_and(|it| it.text != text);
        let reading = Arc::new(Reading::new(&config.folder, earlier.clone(), keeps_urls));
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
        }
    }

    /// Makes the draft, exactly as it was read, the accepted copy. It blocks.
    pub(crate) fn accept(&self) -> Result<(), SetupError> {
        let read = self.reading.all();
        // Which programs a command could start depends on the `PATH`, and other processes have other ones.
        let mut code = self.earlier.as_ref().map(|it| it.code.clone()).unwrap_or_default();
        for (name, (fingerprint, _)) in &self.code {
            match fingerprint {
                Some(fingerprint) => code.insert(name.clone(), *fingerprint),
                None => code.remove(name),
            };
        }
        let record = Record {
            file: self.file.clone(),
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
        self.code.iter().filter_map(|(name, (now, role))| {
            let change =
                change(self.earlier.as_ref().and_then(|it| it.code.get(name)).copied(), *now)?;
            Some(ChangedFile {
                name: name.clone(),
                role: role.clone(),
                change,
                diff: String::new(),
            })
        })
    }
}

fn changed_document(
    earlier: Option<&Record>,
    now: &Document,
    contents: Option<&[u8]>,
) -> Option<ChangedFile> {
    let mut documents = earlier.into_iter().flat_map(|record| &record.documents);
    let was = documents.find(|it| it.role == now.role && it.place == now.place);
    let was = was.and_then(Document::digest);
    let lines = || {
        let before = files::plain_text(&earlier?.contents(was?).ok()?).ok()?;
        Some(diff(&before, &files::plain_text(contents?).ok()?))
    };
    Some(ChangedFile {
        change: change(was, now.digest())?,
        name: now.place.to_string(),
        role: now.role.clone(),
        diff: lines().unwrap_or_default(),
    })
}

fn change(was: Option<Digest>, now: Option<Digest>) -> Option<&'static str> {
    match (was, now) {
        _ if was == now => None,
        (None, _) => Some("new"),
        (_, None) => Some("gone"),
        _ => Some("changed"),
    }
}

/// Each line of it begins with its own mark. A lone carriage return starts no line, and so cannot forge one.
fn diff(before: &str, after: &str) -> String {
    let [before, after] = [before, after].map(|it| it.split_inclusive('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_slices(&before, &after);
    let mut text = String::new();
    for hunk in diff.unified_diff().iter_hunks() {
        text += &format!("{}\n", hunk.header());
        for line in hunk.iter_changes() {
            text += &format!("{}{}\n", line.tag(), line.value().trim_end_matches('\n'));
        }
    }
    text
}
