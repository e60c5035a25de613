//! The handle through which everything is read and written.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::{CallId, CallResult};
use effectgate_core::error::Error;
use effectgate_core::http::{HttpRequest, RequestView};
use effectgate_core::ledger::{
    Actor, AuditEntry, Chain, Changes, Command, Conclude, Directory, Draft, Found, GrantRecord,
    Head, Keep, Link, Part, PlanRecord, PlannedCall, Record, Respond, Sealed,
};
use effectgate_core::ledger::{Pins, Sequel};
use effectgate_core::mcp::Demand;
use effectgate_core::proposal::Proposal;
use effectgate_core::secret::Secret;
use effectgate_core::shape::size;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Map;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::driver::{Access, Database, Location, Transaction};
use crate::error::{Fault, OpenError};
use crate::open::{self, Opened, Place};
use crate::seal::{MasterKey, parse, part_row};
use crate::tables::list::{self, Filter, GrantFilter, Outcomes, PlanFilter};
use crate::tables::pulse::{self, Pulse};
use crate::tables::{self, Loaded, audit, find};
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
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Input<Arguments = Value> {
    /// The normalised arguments.
    pub arguments: Arguments,
    /// The request that was made of them.
    pub request: Option<RequestView>,
    /// What its tool's `confirm` read.
    #[serde(default = "Option::default", skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "even_null")]
    pub confirmation: Option<Arguments>,
    /// For a server's question, all that the server has asked. Nobody is shown it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub demand: Option<Demand>,
    /// For a call that continues another, the parameters that it gains. Likewise.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub continuation: Map<String, Value>,
}

/// A `confirm` that read null has still been read.
fn even_null<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

impl<'a> Input<&'a Value> {
    pub(crate) fn of(proposal: &'a Proposal, confirmation: Option<&'a Value>) -> Self {
        Self {
            arguments: proposal.arguments(),
            request: proposal.request().map(HttpRequest::view),
            confirmation,
            demand: None,
            continuation: Map::new(),
        }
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

    /// Stores a read that has ended, with its whole result or with what follows it.
    pub async fn keep(
        &self,
        record: Record,
        proposal: &Proposal,
        result: Option<&CallResult>,
        sequel: Option<Sequel>,
    ) -> Result<Record, Error> {
        let input = self.seal(record.id, Part::Input, &Input::of(proposal, None))?;
        let result = result.map(|result| self.seal(record.id, Part::Result, result)).transpose()?;
        self.execute(Keep { record, input, result, sequel }).await
    }

    /// The input of the call `id`, which is about to follow another.
    pub fn seal_input(&self, id: CallId, input: &Input) -> Result<Sealed, Error> {
        Ok(self.seal(id, Part::Input, input)?)
    }

    /// Adds an audit entry to some later commit, within about a second.
    pub fn log_later(&self, entry: AuditEntry) -> Result<(), Error> {
        Ok(self.0.writer.defer(entry)?)
    }

    /// Commits the entries that [`Store::log_later`] was given, and extends the chain.
    pub async fn flush(&self) -> Result<(), Error> {
        self.execute(Chain).await
    }

    /// Takes an interest in a call, whichever process changes it.
    pub fn watch(&self, id: CallId) -> Watch {
        self.0.watchers.watch(id)
    }

    /// Up to `limit` calls, the newest first.
    pub async fn list(&self, filter: Filter, limit: usize) -> Result<Vec<Record>, Error> {
        Ok(self.read(move |transaction| list::calls(transaction, filter, limit)).await?)
    }

    /// Every tenant that has a call.
    pub async fn tenants_with_calls(&self) -> Result<Vec<String>, Error> {
        Ok(self.read(find::tenants_with_calls).await?)
    }

    /// Up to `limit` plans, the newest first.
    pub async fn plans(&self, filter: PlanFilter, limit: usize) -> Result<Vec<PlanRecord>, Error> {
        Ok(self.read(move |transaction| list::plans(transaction, filter, limit)).await?)
    }

    /// Up to `limit` grants, the newest first.
    pub async fn grants(
        &self,
        filter: GrantFilter,
        limit: usize,
    ) -> Result<Vec<GrantRecord>, Error> {
        Ok(self.read(move |transaction| list::grants(transaction, filter, limit)).await?)
    }

    /// How many calls have not ended, by the name of their state.
    pub async fn count_open_calls(&self) -> Result<HashMap<String, i64>, Error> {
        Ok(self.read(list::open_calls).await?)
    }

    /// The counts of calls from the hour `since` on.
    pub async fn outcomes(
        &self,
        tenant: Option<String>,
        agent: Option<String>,
        since: Timestamp,
    ) -> Result<Vec<Outcomes>, Error> {
        Ok(self.read(move |transaction| list::outcomes(transaction, tenant, agent, since)).await?)
    }

    /// Up to `limit` entries of the audit log's chain from the one after `position`, and the head that
    /// the database then had.
    pub async fn links(&self, position: u64, limit: usize) -> Result<(Vec<Link>, Head), Error> {
        Ok(self.read(move |it| Ok((audit::links(it, position, limit)?, audit::head(it)?))).await?)
    }

    /// How many audit entries claim a place up to `position`.
    pub async fn count_links(&self, position: u64) -> Result<u64, Error> {
        Ok(self.read(move |transaction| audit::count(transaction, position)).await?)
    }

    /// All that has happened to one call, in order.
    pub async fn timeline(&self, id: CallId) -> Result<Vec<AuditEntry>, Error> {
        Ok(self.read(move |transaction| audit::timeline(transaction, id)).await?)
    }

    /// Answers a question with `result`. See [`Respond::sequel`].
    pub async fn respond(
        &self,
        id: CallId,
        by: Actor,
        result: &CallResult,
        sequel: Option<(CallId, Sequel)>,
    ) -> Result<Record, Error> {
        self.execute(Respond { id, by, result: self.seal(id, Part::Result, result)?, sequel })
            .await?
    }

    /// A call as a step of a plan that is about to be submitted.
    pub fn plan_call(
        &self,
        draft: Draft,
        proposal: &Proposal,
        confirmation: Option<&Value>,
    ) -> Result<PlannedCall, Error> {
        let input = self.seal(draft.id, Part::Input, &Input::of(proposal, confirmation))?;
        let bytes_out =
            proposal.request().map_or_else(|| size(proposal.arguments()), HttpRequest::size);
        Ok(PlannedCall { draft, digest: proposal.digest(), input, bytes_out: bytes_out as u64 })
    }

    /// What there is for a worker to do, if arguments and results are kept for `retention`.
    pub async fn pulse(&self, retention: Duration) -> Result<Pulse, Error> {
        let pulse = self.read(move |transaction| pulse::pulse(transaction, retention)).await?;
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

    /// The pins that have changed since `version`.
    pub async fn pins(&self, version: u64) -> Result<Vec<Pins>, Error> {
        Ok(self.read(move |transaction| find::pins(transaction, version)).await?)
    }

    /// A stored call's arguments and request, unless they have been removed.
    pub async fn input(&self, id: CallId) -> Result<Option<Input>, Error> {
        Ok(self.unseal(id, Part::Input).await?)
    }

    /// The same for many calls at once, leaving out those that take more than `max_bytes`.
    pub async fn inputs(
        &self,
        ids: Vec<CallId>,
        max_bytes: u32,
    ) -> Result<Vec<Option<Input>>, Error> {
        let store = self.clone();
        let read = move |transaction: &mut Transaction<'_>| {
            let found = find::inputs(transaction, &ids, max_bytes.into())?.into_iter().zip(ids);
            found
                .map(|(sealed, id)| {
                    sealed.map(|it| store.open_part(id, Part::Input, &it)).transpose()
                })
                .collect()
        };
        Ok(self.read(read).await?)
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
        let sealed = self.read(move |transaction| find::part(transaction, id, part)).await?;
        sealed.map(|sealed| self.open_part(id, part, &sealed)).transpose()
    }

    fn open_part<T: DeserializeOwned>(
        &self,
        id: CallId,
        part: Part,
        sealed: &[u8],
    ) -> Result<T, Fault> {
        let row = row_name(id, part);
        parse(&row, &self.0.key.unseal(&row, sealed)?)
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
