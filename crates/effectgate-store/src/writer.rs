//! The one thread that writes: it takes whatever is queued, commits once, and only then replies.
//!
//! No timer holds a command back. Batches grow by themselves, from what arrives during a commit.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender, TrySendError};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use effectgate_core::ledger::{
    AuditEntry, ChainKey, Command, Log, MAX_CLOCK_LEAD, Need, Rows, Tables,
};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::call_cache::CallCache;
use crate::checkpoint::Checkpointer;
use crate::connections::Connections;
use crate::crash::crash_point;
use crate::driver::{Access, Database};
use crate::error::{DbError, DbResult};
use crate::tables::{self, Loaded};
use crate::watch::Watchers;

/// The most commands that may wait; beyond it, requests are refused.
const MAX_QUEUE: usize = 8192;

/// The most commands in one commit.
const MAX_BATCH: usize = 512;

/// The most audit entries of reads that may wait; beyond it, reads are refused.
const MAX_DEFERRED: usize = 65_536;

/// How long those entries wait for a batch to join, before they get their own.
const DEFERRAL: Duration = Duration::from_secs(1);

/// How often the writer looks for other processes' commits.
const TICK: Duration = Duration::from_millis(100);

/// Is told of all that this process commits, on the writer's thread. It must not block.
pub(crate) type Listener = Box<dyn Fn(&Tables) + Send>;

/// A command's reply, which exists only once its changes are durable.
pub(crate) struct Committed<R> {
    pub(crate) reply: R,
    /// No later than the time that the command saw.
    pub(crate) began: Instant,
}

/// The way to the writer, which ends when this is dropped.
pub(crate) struct Writer {
    queue: SyncSender<Box<dyn Job>>,
    deferred: Arc<Mutex<Vec<AuditEntry>>>,
}

impl Writer {
    pub(crate) fn start(
        database: Database,
        connections: Arc<Connections>,
        key_id: u64,
        chain_key: ChainKey,
        watchers: Watchers,
        listener: Listener,
    ) -> io::Result<Self> {
        let (queue, jobs) = mpsc::sync_channel(MAX_QUEUE);
        let deferred = Arc::default();
        let thread = WriterThread {
            inbox: JobQueue { jobs, taken: Vec::new() },
            database: Some(database),
            cache: None,
            checkpointer: Checkpointer::default(),
            connections,
            key_id,
            chain_key,
            watchers,
            listener,
            deferred: Arc::clone(&deferred),
            clock: Timestamp::MIN,
        };
        thread::Builder::new().name("effectgate-writer".into()).spawn(move || thread.run())?;
        Ok(Self { queue, deferred })
    }

    /// Runs a command. Dropping the future does not withdraw it.
    pub(crate) async fn submit<C: Command>(&self, command: C) -> DbResult<Committed<C::Reply>> {
        let (sender, receiver) = oneshot::channel();
        let job = Box::new(Queued { command, reply: None, sender });
        match self.queue.try_send(job) {
            Ok(()) => receiver.await.unwrap_or(Err(DbError::Closed)),
            Err(TrySendError::Full(_)) => Err(DbError::Overloaded),
            Err(TrySendError::Disconnected(_)) => Err(DbError::Closed),
        }
    }

    pub(crate) fn defer(&self, entry: AuditEntry) -> DbResult<()> {
        let mut deferred = self.deferred.lock();
        if deferred.len() >= MAX_DEFERRED {
            return Err(DbError::Overloaded);
        }
        deferred.push(entry);
        Ok(())
    }
}

/// A command of any type, with its way back.
trait Job: Send {
    fn needs(&self) -> Vec<Need>;
    fn decide(&mut self, rows: &mut Rows, now: Timestamp);
    fn finish(self: Box<Self>, commit: DbResult<Instant>);
}

struct Queued<C: Command> {
    command: C,
    reply: Option<C::Reply>,
    sender: oneshot::Sender<Result<Committed<C::Reply>, DbError>>,
}

impl<C: Command> Job for Queued<C> {
    fn needs(&self) -> Vec<Need> {
        self.command.needs()
    }

    fn decide(&mut self, rows: &mut Rows, now: Timestamp) {
        self.reply = Some(self.command.decide(rows, now));
    }

    fn finish(self: Box<Self>, commit: DbResult<Instant>) {
        let Self { reply, sender, .. } = *self;
        let answer =
            commit.and_then(|began| Ok(Committed { reply: reply.ok_or(DbError::Closed)?, began }));
        // Nobody may be listening any more.
        let _ = sender.send(answer);
    }
}

/// The audit entries of reads, which go back to wait if their batch fails.
struct Deferred {
    log: Log,
    queue: Arc<Mutex<Vec<AuditEntry>>>,
}

impl Job for Deferred {
    fn needs(&self) -> Vec<Need> {
        self.log.needs()
    }

    fn decide(&mut self, rows: &mut Rows, now: Timestamp) {
        self.log.decide(rows, now);
    }

    fn finish(self: Box<Self>, commit: DbResult<Instant>) {
        if commit.is_err() {
            self.queue.lock().splice(..0, self.log.0);
        }
    }
}

/// The writer's end of the queue.
struct JobQueue {
    jobs: Receiver<Box<dyn Job>>,
    /// Off the queue, and in no batch yet.
    taken: Vec<Box<dyn Job>>,
}

impl JobQueue {
    /// All that is queued, after up to a tick's wait for the first. There is none once the queue has closed.
    fn next_batch(&mut self) -> Option<Vec<Box<dyn Job>>> {
        if self.taken.is_empty() {
            match self.jobs.recv_timeout(TICK) {
                Ok(first) => self.taken.push(first),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return None,
            }
        }
        self.take_up_to(MAX_BATCH);
        Some(mem::take(&mut self.taken))
    }

    fn take_up_to(&mut self, most: usize) {
        let room = most.saturating_sub(self.taken.len());
        self.taken.extend(self.jobs.try_iter().take(room));
    }
}

/// Whether a batch may take in later commands. A part of one that failed may not, or it would never get small.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Growth {
    Open,
    Closed,
}

struct WriterThread {
    inbox: JobQueue,
    /// Always present until the gate has closed.
    database: Option<Database>,
    /// Valid only for `database`'s connection. A batch takes the cache, and puts it back only if it commits.
    cache: Option<CallCache>,
    checkpointer: Checkpointer,
    connections: Arc<Connections>,
    /// The id of the master key that commands were sealed with.
    key_id: u64,
    chain_key: ChainKey,
    watchers: Watchers,
    listener: Listener,
    deferred: Arc<Mutex<Vec<AuditEntry>>>,
    /// The time that the last command saw.
    clock: Timestamp,
}

impl WriterThread {
    fn run(mut self) {
        let (mut flushed, mut looked, mut foreign_commits) = (Instant::now(), Instant::now(), None);
        while let Some(mut batch) = self.inbox.next_batch() {
            if !batch.is_empty()
                || flushed.elapsed() >= DEFERRAL
                || self.deferred.lock().len() >= MAX_BATCH
            {
                batch.extend(self.take_deferred());
                self.run_batch(batch, Growth::Open);
                flushed = Instant::now();
            }
            self.database.take_if(|_| !self.connections.keeps_idle());
            if looked.elapsed() >= TICK {
                looked = Instant::now();
                let seen = self.database.as_mut().and_then(|it| it.driver().foreign_commits());
                if mem::replace(&mut foreign_commits, seen) != seen {
                    self.watchers.wake_all();
                }
            }
        }
        let last = self.take_deferred();
        self.run_batch(last.into_iter().collect(), Growth::Closed);
    }

    fn take_deferred(&self) -> Option<Box<dyn Job>> {
        let entries = mem::take(&mut *self.deferred.lock());
        (!entries.is_empty()).then(|| {
            Box::new(Deferred { log: Log(entries), queue: Arc::clone(&self.deferred) }) as _
        })
    }

    fn run_batch(&mut self, mut batch: Vec<Box<dyn Job>>, growth: Growth) {
        if batch.is_empty() {
            return;
        }
        match self.commit(&mut batch, growth) {
            Ok((began, changes)) => {
                // First, so that whoever has a reply knows that the listener has heard.
                (self.listener)(&changes);
                batch.into_iter().for_each(|job| job.finish(Ok(began)));
                self.watchers.wake(changes.calls.changed().map(|call| call.id));
                if let Some(database) = &mut self.database {
                    self.checkpointer.after_commit(database.driver(), &self.connections);
                }
            }
            // Halves are tried apart, so that one bad command fails alone.
            Err(error) if batch.len() > 1 && !error.is_outage() => {
                let second_half = batch.split_off(batch.len() / 2);
                self.run_batch(batch, Growth::Closed);
                self.run_batch(second_half, Growth::Closed);
            }
            Err(error) => batch.into_iter().for_each(|job| job.finish(Err(error.clone()))),
        }
    }

    fn commit(
        &mut self,
        batch: &mut Vec<Box<dyn Job>>,
        growth: Growth,
    ) -> DbResult<(Instant, Tables)> {
        let cache = self.cache.take().filter(|_| self.database.is_some());
        self.connections.check()?;
        let database = self.database.take().map_or_else(|| self.connections.connect(), Ok)?;
        let mut transaction = self.database.insert(database).begin(Access::Write)?;
        let mut needs = needs_of(batch);
        if !transaction.driver.locks_at_begin() {
            let lock = tables::lock_for(&mut transaction, &mut needs)?;
            transaction.driver.lock(&lock)?;
            // What has come during the wait for another node's commit need not wait for its next one too. Taking
            // a further lock now could deadlock, so it joins only if it needs none.
            if growth == Growth::Open {
                self.inbox.take_up_to(MAX_BATCH.saturating_sub(batch.len()));
                let mut more = needs_of(&self.inbox.taken);
                if lock.covers(&tables::lock_for(&mut transaction, &mut more)?) {
                    batch.append(&mut self.inbox.taken);
                    needs.append(&mut more);
                }
            }
        }
        let chains = needs.contains(&Need::Chain);
        let mut cache = CallCache::checked(cache, transaction.driver.foreign_commits());
        let Loaded { mut rows, now, at: began } =
            tables::load(&mut transaction, needs, cache.as_mut())?;
        if rows.settings().key_id != Some(self.key_id) {
            return Err(DbError::Rekeyed);
        }
        for job in batch {
            self.clock = next_time(self.clock, now);
            job.decide(&mut rows, self.clock);
        }
        let changes = rows.into_tables();
        tables::save(&mut transaction, &self.chain_key, &changes)?;
        if chains {
            tables::audit::chain(&mut transaction, Some(&self.chain_key))?;
        }
        let may_crash = |when: &str| {
            for entry in &changes.audit {
                crash_point(format_args!("{when} {}", entry.action));
            }
        };
        may_crash("before committing");
        transaction.commit()?;
        may_crash("after committing");
        // The files may have gone during the commit, and then nobody may act on it.
        self.connections.check()?;
        self.cache = cache.map(|cache| cache.refilled(&changes));
        Ok((began, changes))
    }
}

fn needs_of(batch: &[Box<dyn Job>]) -> BTreeSet<Need> {
    batch.iter().flat_map(|job| job.needs()).collect()
}

/// The time for the command after one that saw `last`. No two commands see the same time, so that approvals
/// have an order. But a clock that has been set back is followed, or no lease would run out until it had caught up.
fn next_time(last: Timestamp, now: Timestamp) -> Timestamp {
    if last > now + MAX_CLOCK_LEAD { now } else { now.max(last + Duration::from_micros(1)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_have_an_order_and_follow_a_clock_that_is_set_back() {
        let noon = Timestamp::UNIX_EPOCH + Duration::from_secs(12 * 3600);
        let (tick, hour) = (Duration::from_micros(1), Duration::from_secs(3600));
        assert_eq!(next_time(noon, noon + hour), noon + hour);
        assert_eq!(next_time(noon, noon), noon + tick);
        assert_eq!(next_time(noon, noon - MAX_CLOCK_LEAD), noon + tick);
        assert_eq!(next_time(noon, noon - hour), noon - hour);
    }
}
