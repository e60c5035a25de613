//! The handle through which everything is read and written.

use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::{CallId, CallResult};
use effectgate_core::error::Error;
use effectgate_core::http::{HttpRequest, RequestView};
use effectgate_core::ledger::{
    AuditEntry, Changes, Command, Conclude, Directory, Draft, Found, Keep, Log, Part, PlanRecord,
    PlannedCall, Record, Sealed,
};
use effectgate_core::proposal::Proposal;
use effectgate_core::secret::Secret;
use effectgate_core::shape::size;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::driver::{Access, Database, Location, Transaction};
use crate::error::{Fault, OpenError};
use crate::open::{self, Opened, Place};
use crate::seal::{MasterKey, part_row};
use crate::tables::find::{self, Filter, PlanFilter, Pulse};
use crate::tables::{self, Loaded};
use crate::vault::Vaults;
use crate::watch::{Watch, Watchers};
use crate::writer::Writer;

/// The most connections that read at once.
const READERS: usize = 4;

/// How long a read waits for one of them.
const READ_PATIENCE: Duration = Duration::from_secs(10);

/// A database of calls. Any number of processes may have the same one open.
///
/// Every method's error is `unavailable`, unless it says otherwise.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    location: Location,
    key: MasterKey,
    writer: Writer,
    watchers: Watchers,
    vaults: Arc<Vaults>,
    idle_readers: Mutex<Vec<Database>>,
    reading: Arc<Semaphore>,
}

/// What an agent asked for, as it is stored and as approvers see it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Input<Arguments = Value> {
    /// The normalised arguments.
    pub arguments: Arguments,
    /// The request that was made of them.
    pub request: Option<RequestView>,
}

impl<'a> Input<&'a Value> {
    pub(crate) fn of(proposal: &'a Proposal) -> Self {
        Self { arguments: proposal.arguments(), request: proposal.request().map(HttpRequest::view) }
    }
}

impl Store {
    /// Opens the database, making or migrating it first if need be. It blocks.
    ///
    /// `listener` is told of each audit entry once this process has committed it, and must not block.
    pub fn open(
        place: &Place,
        listener: impl Fn(&AuditEntry) + Send + 'static,
    ) -> Result<Self, OpenError> {
        let Opened { location, database, key } = open::open(place)?;
        let (watchers, vaults) = (Watchers::default(), Arc::<Vaults>::default());
        let told = Arc::clone(&vaults);
        let listener = move |changes: &Changes| {
            changes.settings.iter().for_each(|settings| told.hear_of(settings.vault_version));
            changes.audit.iter().for_each(&listener);
        };
        let writer = Writer::start(database, key.id(), watchers.clone(), Box::new(listener))
            .map_err(Fault::other)
            .map_err(location.blame())?;
        let (idle_readers, reading) = (Mutex::default(), Arc::new(Semaphore::new(READERS)));
        let shared =
            Arc::new(Shared { location, key, writer, watchers, vaults, idle_readers, reading });
        if let Location::Server(server) = shared.location.clone() {
            let store = Arc::downgrade(&shared);
            server
                .listen(shared.watchers.clone(), move || store.strong_count() > 0)
                .map_err(shared.location.blame())?;
        }
        Ok(Self(shared))
    }

    /// Runs a command, and replies once its changes are durable.
    pub async fn execute<C: Command>(&self, command: C) -> Result<C::Reply, Error> {
        Ok(self.0.writer.submit(command).await?.reply)
    }

    /// Runs a command that seldom changes anything, on a snapshot and without the writer. If it
    /// turns out to make a change, it is run again as by [`Store::execute`].
    pub async fn query<C: Command>(&self, command: C) -> Result<C::Reply, Error> {
        let needs = command.needs().into_iter().collect();
        let Loaded { mut rows, now, .. } =
            self.read(move |transaction| tables::load(transaction, needs)).await?;
        let reply = command.decide(&mut rows, now);
        if rows.take_changes().is_empty() { Ok(reply) } else { self.execute(command).await }
    }

    /// Stores a read that has ended, with its whole result.
    pub async fn keep(
        &self,
        record: Record,
        proposal: &Proposal,
        result: &CallResult,
    ) -> Result<(), Error> {
        let input = self.seal(record.id, Part::Input, &Input::of(proposal))?;
        let result = self.seal(record.id, Part::Result, result)?;
        self.execute(Keep { record, input, result }).await
    }

    /// Adds an audit entry to some later commit, within about a second.
    pub fn log_later(&self, entry: AuditEntry) -> Result<(), Error> {
        Ok(self.0.writer.defer(entry)?)
    }

    /// Commits the entries that [`Store::log_later`] was given.
    pub async fn flush(&self) -> Result<(), Error> {
        self.execute(Log(Vec::new())).await
    }

    /// Takes an interest in a call, whichever process changes it.
    pub fn watch(&self, id: CallId) -> Watch {
        self.0.watchers.watch(id)
    }

    /// Up to `limit` calls, the newest first.
    pub async fn list(&self, filter: Filter, limit: usize) -> Result<Vec<Record>, Error> {
        Ok(self.read(move |transaction| find::list(transaction, filter, limit)).await?)
    }

    /// Up to `limit` plans, the newest first.
    pub async fn plans(&self, filter: PlanFilter, limit: usize) -> Result<Vec<PlanRecord>, Error> {
        Ok(self.read(move |transaction| find::plans(transaction, filter, limit)).await?)
    }

    /// A call as a step of a plan that is about to be submitted.
    pub fn plan_call(&self, draft: Draft, proposal: &Proposal) -> Result<PlannedCall, Error> {
        let input = self.seal(draft.id, Part::Input, &Input::of(proposal))?;
        let bytes_out =
            proposal.request().map_or_else(|| size(proposal.arguments()), HttpRequest::size);
        Ok(PlannedCall { draft, digest: proposal.digest(), input, bytes_out: bytes_out as u64 })
    }

    /// What there is for a worker to do, if arguments and results are kept for `retention`.
    pub async fn pulse(&self, retention: Duration) -> Result<Pulse, Error> {
        let pulse = self.read(move |transaction| find::pulse(transaction, retention)).await?;
        if pulse.settings.key_id != Some(self.0.key.id()) {
            return Err(Fault::Rekeyed.into());
        }
        self.0.vaults.hear_of(pulse.settings.vault_version);
        Ok(pulse)
    }

    /// The tenants and tokens that were made at run time.
    pub async fn directory(&self) -> Result<Directory, Error> {
        Ok(self.read(find::directory).await?)
    }

    /// A stored call's arguments and request, unless they have been removed.
    pub async fn input(&self, id: CallId) -> Result<Option<Input>, Error> {
        Ok(self.unseal(id, Part::Input).await?)
    }

    /// Settles an unknown call by what a lookup found, and says whether that was enough.
    pub async fn conclude(
        &self,
        id: CallId,
        found: Found,
        result: Option<CallResult>,
    ) -> Result<bool, Error> {
        let result = result.map(|result| self.seal(id, Part::Result, &result)).transpose()?;
        self.execute(Conclude { id, found, result }).await
    }

    /// A call's result, if it has one.
    pub async fn result(&self, id: CallId) -> Result<Option<CallResult>, Error> {
        Ok(self.unseal(id, Part::Result).await?)
    }

    /// The master key, so that it can be removed from outputs like any other secret.
    pub fn master_key(&self) -> &Secret {
        &self.0.key.text
    }

    pub(crate) fn key(&self) -> &MasterKey {
        &self.0.key
    }

    pub(crate) fn vaults(&self) -> &Vaults {
        &self.0.vaults
    }

    pub(crate) fn writer(&self) -> &Writer {
        &self.0.writer
    }

    pub(crate) fn seal(
        &self,
        id: CallId,
        part: Part,
        value: &impl Serialize,
    ) -> Result<Sealed, Fault> {
        let plain = serde_json::to_vec(value).map_err(Fault::other)?;
        Ok(self.0.key.seal(&row_name(id, part), &plain)?.into())
    }

    async fn unseal<T: DeserializeOwned>(
        &self,
        id: CallId,
        part: Part,
    ) -> Result<Option<T>, Fault> {
        let Some(sealed) = self.read(move |transaction| find::part(transaction, id, part)).await?
        else {
            return Ok(None);
        };
        let plain = self.0.key.unseal(&row_name(id, part), &sealed)?;
        // Serde's message could quote the plain text.
        serde_json::from_slice(&plain)
            .map_err(|_| Fault::other(format!("{} is malformed", row_name(id, part))))
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Transaction<'_>) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let turn = timeout(READ_PATIENCE, Arc::clone(&self.0.reading).acquire_owned()).await;
        let turn = turn.map_err(|_| Fault::Overloaded)?.map_err(|_| Fault::Closed)?;
        let shared = Arc::clone(&self.0);
        let work = move || {
            let _turn = turn;
            let idle = shared.idle_readers.lock().pop();
            let mut database = idle.map_or_else(|| shared.location.connect(), Ok)?;
            let found = read(&mut database.begin(Access::Read)?)?;
            shared.idle_readers.lock().push(database);
            Ok(found)
        };
        tokio::task::spawn_blocking(work).await.unwrap_or(Err(Fault::Closed))
    }
}

fn row_name(id: CallId, part: Part) -> String {
    part_row(id, tables::part_name(part))
}
