//! Reading the configuration file.

mod accepted;
mod auth;
mod data;
mod error;
mod exec;
mod file;
mod inputs;
mod issuer;
mod kind;
mod listener;
mod mcp;
mod moved;
mod numbers;
mod people;
mod runtime;
mod sandbox;
mod schema;
mod secret;
mod state;
mod tool;
mod values;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::{fs, io};

use effectgate_core::expression::{Expression, Variable};
use effectgate_core::text;
use effectgate_egress::{McpPlace, SecretSource, Secrets};
use effectgate_store::Place;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::accepted::Standing;
pub use self::accepted::{
    Acceptance, ChangedFile, ChangedTool, Changes, acceptance, acceptance_at_a_glance, note_exposed,
};
pub(crate) use self::accepted::{Documents, Download, Proposal, Trust, Vetting};
pub(crate) use self::data::DEFAULT_DATA;
pub use self::data::{data_setting, new_data_folder, new_server_folder};
pub use self::error::SetupError;
pub(crate) use self::exec::{ExecEntry, HostPattern};
pub(crate) use self::file::*;
pub(crate) use self::inputs::{Input, Owner, Trail, interpreter_of, real};
pub(crate) use self::issuer::IssuerEntry;
pub(crate) use self::kind::Kind;
pub use self::listener::listener_acceptor;
pub(crate) use self::listener::listener_certificate;
pub(crate) use self::mcp::{Answers, McpEntry};
pub(crate) use self::moved::note_move;
pub(crate) use self::people::OidcEntry;
pub(crate) use self::runtime::{
    BindingEntry, CheckpointEntry, HOSTED, HostTlsEntry, RuntimeEntry, RuntimesEntry,
};
pub(crate) use self::sandbox::SandboxEntry;
pub use self::schema::schema;
pub(crate) use self::state::make_in_state_folder;
pub use self::state::state_folder;
pub(crate) use self::tool::*;
pub(crate) use self::values::*;

/// The largest configuration file, in bytes.
const MAX_BYTES: u64 = 16 << 20;

/// The largest description, or document that one refers to, in bytes.
pub(crate) const MAX_DOCUMENT_BYTES: u64 = 128 << 20;

/// The keys that say which database is opened, and how, besides `data`.
const DATABASE_KEYS: [&str; 2] = ["database", "master_key"];

/// The largest file of private authorities, in bytes.
pub(crate) const MAX_CA_BYTES: u64 = 4 << 20;

/// The tenant of whatever names none.
pub(crate) const DEFAULT_TENANT: &str = "default";

/// A gate's configuration, read and well-formed. Its sources are loaded when the gate opens.
#[derive(Clone, Debug)]
pub struct Config {
    /// The file as it was named, for messages; none for text.
    path: Option<PathBuf>,
    /// What relative paths start from.
    pub(crate) folder: PathBuf,
    pub(crate) file: File,
    /// The file's contents, untyped, for the revision's digest.
    pub(crate) plain: Value,
    standing: Standing,
    /// Where its descriptions and CA files are read from.
    pub(crate) documents: Documents,
}

impl Config {
    /// Reads a file. Paths in it are relative to it.
    ///
    /// A file that `effectgate init` has written, or that `effectgate exec` has exposed to an agent, is guarded.
    /// For such a file this gives the copy that a person last accepted, with `effectgate activate`.
    /// Any other file in or beneath a guarded file's folder is refused until it has been accepted too.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, SetupError> {
        let path = path.as_ref();
        if let Some(accepted) = Self::load_accepted(path)? {
            return Ok(accepted);
        }
        let config = Self::load_temporary(path)?;
        config.check_data_is_in_place()?;
        config.check_claim()?;
        config.check_folder(path).map(|()| config)
    }

    /// Reads a file that this program has just written to a temporary folder, wherever that lies.
    #[doc(hidden)]
    pub fn load_temporary(path: &Path) -> Result<Self, SetupError> {
        let bytes = read_file(path, MAX_BYTES).map_err(|why| Self::unreadable(path, &why))?;
        let text = text::decode(&bytes);
        let text = text.map_err(|why| SetupError::in_file(Some(path), None, why.to_string()))?;
        Self::read(&text, Some(path))
    }

    /// Reads YAML or JSON text. Paths in it are relative to the current directory.
    pub fn parse(text: &str) -> Result<Self, SetupError> {
        Self::read(text, None)
    }

    /// The address on which the gate's HTTP interfaces should listen.
    #[doc(hidden)]
    pub fn listen(&self) -> SocketAddr {
        self.file.listen.map_or((Ipv4Addr::LOCALHOST, 7710).into(), |Listen(address)| address)
    }

    /// Where a path that is written in the file leads. `~` is the home folder.
    pub(crate) fn path_of(&self, written: &Path) -> PathBuf {
        match written.strip_prefix("~").ok().zip(std::env::home_dir()) {
            Some((rest, home)) => home.join(rest),
            None => self.folder.join(written),
        }
    }

    /// Where the database is, with the secrets that it takes.
    pub(crate) async fn place(&self) -> Result<Place, SetupError> {
        let config = self.owner_of_database()?;
        let secrets = config.lone_secrets();
        let fetch = async |entry: &Option<Spanned<secret::SecretEntry>>, what: &str| {
            let Some(entry) = entry else { return Ok::<_, SetupError>(None) };
            // These are fetched before the sources are loaded and checked.
            let source = entry.value.resolve(&config.folder);
            config.check_workspaces(|| Ok(inputs::of_secret(&source)))?;
            let missing =
                |why| config.error(entry, format!("the {what} is missing: {why}; supply it"));
            secrets.fetch(&source).await.map(Some).map_err(missing)
        };
        let database = fetch(&config.file.database, "database's URL").await?;
        let master_key = fetch(&config.file.master_key, "master key").await?;
        Ok(Place { folder: config.data(), database, master_key })
    }

    /// What fetches the secrets that are needed before there is a revision.
    pub(crate) fn lone_secrets(&self) -> Secrets {
        Secrets::default().vetted_by(self.vetting().into_vet())
    }

    /// The file, or its accepted copy, as it is now, if this came from one.
    pub(crate) fn reread(&self) -> Result<Self, SetupError> {
        self.file_path().map_or_else(|| Ok(self.clone()), Self::load)
    }

    /// Every secret that the source with this name needs. An entry of the wrong shape has none.
    pub(crate) fn secrets_of(&self, name: &str, source: &SourceEntry) -> Vec<SecretSource> {
        let folder = &self.folder;
        let auth = source.resolved_auth(name, folder);
        let certificate = source.tls.as_ref().and_then(|tls| tls.value.certificate(folder).ok()?);
        let login =
            source.outbound_proxy.as_ref().and_then(|it| it.value.resolve(folder).ok()?.login);
        let of_auth = auth.iter().flat_map(|auth| auth.secrets()).cloned();
        let of_child = match source.mcp.as_ref().map(|server| server.value.resolve(folder)) {
            Some(Ok(McpPlace::Command(program))) => program.secrets().cloned().collect(),
            _ => Vec::new(),
        };
        let of_route = certificate.map(|it| it.key).into_iter().chain(login.map(|it| it.1));
        of_auth.chain(of_child).chain(of_route).collect()
    }

    /// Every secret that the configuration names.
    pub(crate) fn secrets(&self) -> Vec<SecretSource> {
        let of_sources =
            self.file.sources.iter().flat_map(|(name, it)| self.secrets_of(&name.value.0, it));
        of_sources.chain(self.secrets_of_gate()).collect()
    }

    /// The secrets that are named outside `sources`.
    fn secrets_of_gate(&self) -> Vec<SecretSource> {
        let File { agents, approvers, master_key, database, .. } = &self.file;
        let tokens = agents.values().filter_map(|agent| agent.token.as_ref());
        let tokens = tokens.chain(approvers.values().flat_map(|approver| &approver.token));
        let own = tokens.chain(master_key).chain(database).map(|it| it.value.resolve(&self.folder));
        let keys = self.certificates_for_hosts().chain(listener_certificate(self)).map(|it| it.key);
        own.chain(self.secrets_for_people()).chain(self.metrics_token()).chain(keys).collect()
    }

    /// The secrets of `notify` and `oidc`.
    pub(crate) fn secrets_for_people(&self) -> Vec<SecretSource> {
        let channels: Vec<_> =
            self.file.notify.iter().flat_map(|it| it.value.resolve(&self.folder)).collect();
        let client_secret = self.file.oidc.as_ref().and_then(|oidc| oidc.client_secret.as_ref());
        let of_oidc = client_secret.map(|it| it.resolve(&self.folder));
        channels.iter().flat_map(|channel| channel.secrets()).cloned().chain(of_oidc).collect()
    }

    /// The files among the configuration's secrets.
    pub(crate) fn secret_files(&self) -> impl Iterator<Item = PathBuf> {
        self.secrets().into_iter().filter_map(|secret| match secret {
            SecretSource::File(path) => Some(path),
            _ => None,
        })
    }

    /// The secrets' files, the configuration's file, and the data folder.
    pub(crate) fn own_files(&self) -> Vec<PathBuf> {
        self.secret_files().chain(self.file_path()).chain([self.data()]).collect()
    }

    /// The absolute path of the file, if this came from one.
    pub(crate) fn file_path(&self) -> Option<PathBuf> {
        self.path.as_deref().and_then(Path::file_name).map(|name| self.folder.join(name))
    }

    /// An error at the line of `value`.
    pub(crate) fn error<T>(&self, value: &Spanned<T>, message: impl Into<String>) -> SetupError {
        SetupError::in_file(self.path.as_deref(), Some(value.line), message.into())
    }

    /// Compiles `text` as an expression over `variables`. An error is at the line of `text`.
    pub(crate) fn expression(
        &self,
        text: &Spanned<String>,
        variables: &[Variable],
    ) -> Result<Expression, SetupError> {
        Expression::compile(&text.value, variables).map_err(|why| self.error(text, why))
    }

    fn unreadable(path: &Path, why: &io::Error) -> SetupError {
        let message = match why.kind() {
            io::ErrorKind::NotFound => String::from(
                "there is no such file; `effectgate init DESCRIPTION` writes one, and --config names one in another folder",
            ),
            _ => format!("it cannot be read: {why}"),
        };
        SetupError::in_file(Some(path), None, message)
    }

    fn read(text: &str, path: Option<&Path>) -> Result<Self, SetupError> {
        let fail = |message: &str| SetupError::in_file(path, None, message.to_owned());
        let (file, plain) = match from_yaml::<Value>(text, path)? {
            Value::Null => return Err(fail("it is empty; it needs at least `sources`")),
            plain if plain.get("paths").is_some() && plain.get("sources").is_none() => {
                return Err(fail(
                    "it is an API description, not a configuration; give it to `effectgate init`",
                ));
            }
            plain => (from_yaml::<File>(text, path)?, plain),
        };
        check_numbers(text, path)?;
        let beside = path.and_then(Path::parent).filter(|parent| !parent.as_os_str().is_empty());
        let folder = std::path::absolute(beside.unwrap_or(".".as_ref()))
            .map_err(|why| fail(&why.to_string()))?;
        let config = Self {
            path: path.map(Path::to_owned),
            folder,
            file,
            plain,
            standing: Standing::default(),
            documents: Documents::default(),
        };
        if let Some(version) = config.file.version.as_ref().filter(|it| it.value != 1) {
            let message = "this release reads only `version: 1`; upgrade Effectgate";
            return Err(config.error(version, message));
        }
        if let (Some(database), None) = (&config.file.database, &config.file.master_key) {
            let message = "PostgreSQL needs `master_key` too, the same on every node; `openssl rand -base64 32` makes one";
            return Err(config.error(database, message));
        }
        Ok(config)
    }
}

/// Runs set-up `work` that blocks, off the runtime's threads.
pub(crate) async fn blocking<T: Send + 'static, E: ToString + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, SetupError> {
    tokio::task::spawn_blocking(work).await.map_err(SetupError::new)?.map_err(SetupError::new)
}

/// Reads another YAML file of the operator's, with the same messages as the configuration's.
pub(crate) fn read_yaml<T: DeserializeOwned>(path: &Path) -> Result<T, SetupError> {
    let fail = |why: String| SetupError::in_file(Some(path), None, why);
    let bytes =
        read_file(path, MAX_BYTES).map_err(|why| fail(format!("it cannot be read: {why}")))?;
    let text = text::decode(&bytes).map_err(|why| fail(why.to_string()))?;
    let value = from_yaml(&text, Some(path))?;
    check_numbers(&text, Some(path)).map(|()| value)
}

fn check_numbers(text: &str, path: Option<&Path>) -> Result<(), SetupError> {
    // The reader's offsets start after a byte order mark.
    let text = text.trim_start_matches('\u{feff}');
    match numbers::first_changed(&from_yaml(text, path)?, &mut Vec::new(), text) {
        Some((line, why)) => Err(SetupError::in_file(path, Some(line), why)),
        None => Ok(()),
    }
}

fn from_yaml<T: DeserializeOwned>(text: &str, path: Option<&Path>) -> Result<T, SetupError> {
    // Snippets are off because the offending line may hold a secret that should not be there.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| SetupError::from_yaml(path, text, &error))
}

/// A file's bytes, if there are at most `limit`.
pub(crate) fn read_file(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    use io::Read;
    let file = fs::File::open(path)?;
    let length = file.metadata()?.len();
    if length > limit {
        return Err(too_large(limit));
    }
    // A pipe or a device has no length to go by.
    let mut bytes = Vec::with_capacity(length as usize);
    file.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit { Err(too_large(limit)) } else { Ok(bytes) }
}

fn too_large(limit: u64) -> io::Error {
    io::Error::other(format!("it is over the limit of {} MiB", limit >> 20))
}

#[cfg(test)]
mod tests;
