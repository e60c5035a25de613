//! The handle through which everything is read and written.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::CallId;
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::Error;
use effectgate_core::ledger::{
    AuditEntry, Chain, ChainKeys, Command, Directory, GrantRecord, Link, Pins, PlanRecord, Record,
    Tables, Tip,
};
use effectgate_core::secret::Secret;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::connections::Connections;
use crate::driver::{Access, Database, Location, Transaction};
use crate::error::{DbError, DbResult, OpenError};
use crate::open::{self, Opened, Place};
use crate::seal::MasterKey;
use crate::tables::due_work::{self, DueWork};
use crate::tables::list::{self, Filter, GrantFilter, Outcomes, PlanFilter};
use crate::tables::{self, Loaded, audit, find};
use crate::vault::Vaults;
use crate::watch::{Watch, Watchers};
use crate::writer::Writer;

/// The most connections that read at once.
const READERS: usize = 4;

/// How long a read waits for a connection.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// A database of calls. Any number of processes may have the same one open.
///
/// Every method's error is `unavailable`, unless it says otherwise.
#[derive(Clone)]
pub struct Store(Arc<StoreInner>);

struct StoreInner {
    node: Digest,
    connections: Arc<Connections>,
    key: MasterKey,
    chain_keys: ChainKeys,
    writer: Writer,
    watchers: Watchers,
    vaults: Arc<Vaults>,
    idle_readers: Mutex<Vec<Database>>,
    reading: Arc<Semaphore>,
}

impl Store {
    /// Opens the database, making or migrating it first if need be. It blocks.
    ///
    /// `listener` is told of each audit entry once this process has committed it, and must not block.
    pub fn open(
        place: &Place,
        listener: impl Fn(&AuditEntry) + Send + 'static,
    ) -> Result<Self, OpenError> {
        let Opened { location, database, key, chain_keys } = open::open(place)?;
        let (watchers, vaults) = (Watchers::default(), Arc::<Vaults>::default());
        let told = Arc::clone(&vaults);
        let listener = move |changes: &Tables| {
            changes.settings.iter().for_each(|settings| told.note_version(settings.vault_version));
            changes.audit.iter().for_each(&listener);
        };
        let connections = Arc::new(Connections::to(location.clone()).map_err(location.context())?);
        let writer = Writer::start(
            database,
            Arc::clone(&connections),
            key.id(),
            chain_keys.current.key.clone(),
            watchers.clone(),
            Box::new(listener),
        )
        .map_err(DbError::other)
        .map_err(location.context())?;
        let random = getrandom::u64().map_err(DbError::other).map_err(location.context())?;
        let node = Hasher::new("node").bytes(&random.to_be_bytes()).finish();
        let shared = Arc::new(StoreInner {
            node,
            connections,
            key,
            chain_keys,
            writer,
            watchers,
            vaults,
            idle_readers: Mutex::default(),
            reading: Arc::new(Semaphore::new(READERS)),
        });
        if let Location::Server(server) = location.clone() {
            let store = Arc::downgrade(&shared);
            let is_wanted = move || store.strong_count() > 0;
            server.listen(shared.watchers.clone(), is_wanted).map_err(location.context())?;
        }
        Ok(Self(shared))
    }

    /// Tells this process from every other that has the database open, or ever had.
    pub fn node(&self) -> Digest {
        self.0.node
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
            self.read(move |transaction| tables::load(transaction, needs, None)).await?;
        let reply = command.decide(&mut rows, now);
        if rows.into_tables().has_changes() { self.execute(command).await } else { Ok(reply) }
    }

    /// Adds an audit entry to some later commit, within about a second.
    pub fn log_later(&self, entry: AuditEntry) -> Result<(), Error> {
        Ok(self.0.writer.defer(entry)?)
    }

    /// Commits the entries that [`Store::log_later`] was given, and extends the chain.
    pub async fn flush(&self) -> Result<(), Error> {
        self.execute(Chain).await
    }

    /// Fails if SQLite's files have been deleted, moved or replaced since they were opened.
    pub fn check_in_place(&self) -> Result<(), Error> {
        Ok(self.0.connections.check()?)
    }

    /// Closes each connection as soon as it is idle, so that this process stands in the way of no restore.
    pub fn disconnect(&self) {
        self.0.connections.stop_keeping_idle();
        self.0.idle_readers.lock().clear();
    }

    /// Takes an interest in a call, whichever process changes it.
    pub fn watch(&self, id: CallId) -> Watch {
        self.0.watchers.watch(id)
    }

    /// Up to `limit` calls, the newest first.
    pub async fn list(&self, filter: Filter, limit: usize) -> Result<Vec<Record>, Error> {
        Ok(self.read(move |transaction| list::calls(filter).newest(transaction, limit)).await?)
    }

    /// Every tenant that has a call.
    pub async fn tenants_with_calls(&self) -> Result<Vec<String>, Error> {
        Ok(self.read(find::tenants_with_calls).await?)
    }

    /// Up to `limit` plans, the newest first.
    pub async fn plans(&self, filter: PlanFilter, limit: usize) -> Result<Vec<PlanRecord>, Error> {
        Ok(self.read(move |transaction| list::plans(filter).newest(transaction, limit)).await?)
    }

    /// Up to `limit` grants, the newest first.
    pub async fn grants(
        &self,
        filter: GrantFilter,
        limit: usize,
    ) -> Result<Vec<GrantRecord>, Error> {
        Ok(self.read(move |transaction| list::grants(filter).newest(transaction, limit)).await?)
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

    /// Up to `limit` entries of the audit log's chain from the one after `position`, and the tip that
    /// the database then had.
    pub async fn links(&self, position: u64, limit: usize) -> Result<(Vec<Link>, Tip), Error> {
        Ok(self.read(move |it| Ok((audit::links(it, position, limit)?, audit::tip(it)?))).await?)
    }

    /// The keys with which the audit log's chain is checked.
    pub fn chain_keys(&self) -> &ChainKeys {
        &self.0.chain_keys
    }

    /// How many audit entries claim a place up to `position`.
    pub async fn count_links(&self, position: u64) -> Result<u64, Error> {
        Ok(self.read(move |transaction| audit::count(transaction, position)).await?)
    }

    /// All that has happened to one call, in order.
    pub async fn timeline(&self, id: CallId) -> Result<Vec<AuditEntry>, Error> {
        Ok(self.read(move |transaction| audit::timeline(transaction, id)).await?)
    }

    /// What there is for a worker to do, if arguments and results are kept for `retention`.
    pub async fn due_work(&self, retention: Duration) -> Result<DueWork, Error> {
        let due_work =
            self.read(move |transaction| due_work::due_work(transaction, retention)).await?;
        if due_work.settings.key_id != Some(self.0.key.id()) {
            return Err(DbError::Rekeyed.into());
        }
        self.0.vaults.note_version(due_work.settings.vault_version);
        Ok(due_work)
    }

    /// The tenants and tokens that were made at run time.
    pub async fn directory(&self) -> Result<Directory, Error> {
        Ok(self.read(find::directory).await?)
    }

    /// The pins that have changed since `version`.
    pub async fn pins(&self, version: u64) -> Result<Vec<Pins>, Error> {
        Ok(self.read(move |transaction| find::pins(transaction, version)).await?)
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

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Transaction<'_>) -> DbResult<T> + Send + 'static,
    ) -> DbResult<T> {
        let turn = timeout(READ_TIMEOUT, Arc::clone(&self.0.reading).acquire_owned()).await;
        let turn = turn.map_err(|_| DbError::Overloaded)?.map_err(|_| DbError::Closed)?;
        let shared = Arc::clone(&self.0);
        let work = move || {
            let _turn = turn;
            shared.connections.check()?;
            let idle = shared.idle_readers.lock().pop();
            let mut database = idle.map_or_else(|| shared.connections.connect(), Ok)?;
            let found = read(&mut database.begin(Access::Read)?)?;
            shared.idle_readers.lock().extend(shared.connections.keeps_idle().then_some(database));
            Ok(found)
        };
        tokio::task::spawn_blocking(work).await.unwrap_or(Err(DbError::Closed))
    }
}
