//! Heavy work, done in turns and away from the threads that serve requests.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};
use std::thread::available_parallelism;

use effectgate_core::cost;
use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::block_in_place;

use crate::account::Account;
use crate::boxed;
use crate::budget::Holder;

/// Work on a request and reply of up to this many bytes takes less than moving it would.
const MAX_LIGHT: usize = 256 << 10;

/// As many turns as processors, of which one agent has half, so that another agent finds one free.
static WORKING: LazyLock<Turns> = LazyLock::new(|| {
    let processors = available_parallelism().map_or(1, usize::from).max(2);
    Turns::new(processors, processors / 2)
});

static STORING: LazyLock<Turns> = LazyLock::new(|| Turns::new(1, 1));

/// Runs `work`, whose time grows with the size of the current request or of its reply.
///
/// For a small request, that is a plain call. For a large one it waits for a [`turn`], and the runtime's
/// other tasks go on without this thread meanwhile. Other futures of the same task do not.
pub fn heavy<T>(work: impl FnOnce() -> T) -> impl Future<Output = T> {
    heavy_if(false, work)
}

/// [`heavy`], for work that `is_costly` even if the request is small.
pub async fn heavy_if<T>(is_costly: bool, work: impl FnOnce() -> T) -> T {
    let must_move = Account::total_of_own_task()
        .is_some_and(|total| is_costly || total > MAX_LIGHT)
        && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
    let Some(Some(account)) = must_move.then(Account::current) else { return work() };
    let _pause = account.pause();
    let _turn = boxed(|| WORKING.take(account.holder())).await;
    block_in_place(work)
}

/// [`heavy`], for work that [counts its steps](cost), and so can prove costly though the request is small.
///
/// For a small request it is first tried in place. `work` is told whether this is such a trial, which may
/// be cut short and thrown away.
pub async fn metered<T>(mut work: impl FnMut(bool) -> T) -> T {
    let is_small = Account::total_of_own_task().is_some_and(|total| total <= MAX_LIGHT);
    if is_small && let Some(done) = cost::briefly(|| work(true)) {
        return done;
    }
    heavy_if(true, || work(false)).await
}

/// Whether [`heavy`] counts the current request as large.
pub fn is_large() -> bool {
    Account::current().is_some_and(|account| account.total() > MAX_LIGHT)
}

/// The turn that [`heavy`] would wait for, for work that goes to another thread by itself.
pub async fn turn() -> Option<Turn> {
    let account = Account::current().filter(|_| is_large())?;
    Box::pin(WORKING.take(account.holder())).await
}

pub(crate) async fn turn_to_store(holder: Holder) -> Option<Turn> {
    STORING.take(holder).await
}

/// One of a few places. Dropping it lets the next in.
pub struct Turn {
    _places: [OwnedSemaphorePermit; 2],
}

/// A queue in which each agent has only a few places, so that it waits behind its own work and others do not.
struct Turns {
    all: Arc<Semaphore>,
    per_member: usize,
    members: Mutex<HashMap<u64, Weak<Semaphore>>>,
}

impl Turns {
    fn new(all: usize, per_member: usize) -> Self {
        Self { all: Arc::new(Semaphore::new(all)), per_member, members: Mutex::default() }
    }

    /// The semaphores are never closed, so there always is one in the end.
    async fn take(&self, holder: Holder) -> Option<Turn> {
        let own = self.queue_of(holder.member).acquire_owned().await.ok()?;
        Some(Turn { _places: [own, Arc::clone(&self.all).acquire_owned().await.ok()?] })
    }

    fn queue_of(&self, member: u64) -> Arc<Semaphore> {
        let mut members = self.members.lock();
        members.get(&member).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queue = Arc::new(Semaphore::new(self.per_member));
            members.retain(|_, queue| queue.strong_count() > 0);
            members.insert(member, Arc::downgrade(&queue));
            queue
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use effectgate_core::ledger::Actor;

    use super::*;
    use crate::{Part, within};

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn neither_small_nor_large_work_waits_for_another_agents_queue() {
        fn large<T: Send + 'static>(
            name: &str,
            work: impl FnOnce() -> T + Send + 'static,
        ) -> tokio::task::JoinHandle<T> {
            let agent = Actor::Agent { tenant: "default".into(), name: name.into() };
            tokio::spawn(within(Account::new(&agent), async {
                Part::Request.note(MAX_LIGHT + 1);
                heavy(work).await
            }))
        }
        let (began, has_begun) = mpsc::channel();
        let (releases, jobs): (Vec<_>, Vec<_>) = (0..16)
            .map(|_| {
                let ((release, released), began) = (mpsc::channel::<()>(), began.clone());
                let work = move || {
                    began.send(()).unwrap();
                    released.recv_timeout(Duration::from_secs(30))
                };
                (release, large("busy", work))
            })
            .unzip();
        has_begun.recv().unwrap();
        tokio::spawn(heavy(|| ())).await.unwrap();
        large("other", || ()).await.unwrap();

        releases.iter().for_each(|release| release.send(()).unwrap());
        for job in jobs {
            assert_eq!(job.await.unwrap(), Ok(()));
        }
    }
}
