//! One request's use of the process, and how that travels with the request's tasks.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use effectgate_core::ledger::Actor;
use parking_lot::Mutex;
use tokio::sync::SemaphorePermit;
use tokio::time::Instant;

use crate::budget::{BUDGET, Excess, Holder, SMALL, Taken};
use crate::part::Part;

/// The least between two looks at a time-out that is paused.
const PAUSED_POLL: Duration = Duration::from_millis(20);

tokio::task_local! {
    static SCOPE: Option<TaskScope>;
}

#[derive(Clone)]
struct TaskScope {
    account: Account,
    /// The gate started this task. An embedding program's may be of a kind that cannot leave its thread.
    is_own_task: bool,
}

/// What one request holds of the budget of bytes in flight. Dropping the last clone gives that back.
#[derive(Clone)]
pub struct Account(Arc<AccountInner>);

struct AccountInner {
    holder: Holder,
    state: Mutex<AccountState>,
}

#[derive(Default)]
pub(crate) struct AccountState {
    /// The bytes of each [`Part`].
    sizes: [usize; 2],
    taken: Taken,
    /// The request's call has been sent, so the reply cannot be refused.
    pub(crate) is_owed: bool,
    /// Lets that reply in past the budget.
    pub(crate) reserve: Option<SemaphorePermit<'static>>,
    /// The request has waited for room in vain.
    pub(crate) was_short: bool,
    paused_for: Duration,
    paused_since: Option<Instant>,
}

/// Runs `work` on `account`, in a task that the gate has started.
pub fn within<F: Future, A: Into<Option<Account>>>(
    account: A,
    work: F,
) -> impl Future<Output = F::Output> + use<F, A> {
    SCOPE.scope(account.into().map(|account| TaskScope { account, is_own_task: true }), work)
}

/// Runs `work` on the account that is open for `actor`. An embedding program has opened none, and gets one.
pub fn within_callers_task<F: Future>(
    actor: &Actor,
    work: F,
) -> impl Future<Output = F::Output> + use<F> {
    let holder = holder(actor);
    let open = scope().filter(|scope| scope.account.holder() == holder);
    let new = || TaskScope { account: Account::of_holder(holder), is_own_task: false };
    SCOPE.scope(Some(open.unwrap_or_else(new)), work)
}

/// Has `work` keep the current account, when another of the gate's tasks runs it.
pub fn carry<F: Future>(work: F) -> impl Future<Output = F::Output> {
    within(Account::current(), work)
}

/// Sleeps for `duration`, not counting the time for which the request waits for room or for a turn. The
/// gate's own load must not look like a silent upstream, which would leave a write in doubt.
pub async fn sleep(duration: Duration) {
    let paused = || Account::current().map_or(Duration::ZERO, |account| account.paused());
    let (began, paused_before) = (Instant::now(), paused());
    tokio::time::sleep(duration).await;
    while let Some(left) =
        duration.saturating_add(paused().saturating_sub(paused_before)).checked_sub(began.elapsed())
        && !left.is_zero()
    {
        tokio::time::sleep(left.max(PAUSED_POLL)).await;
    }
}

/// The output of `work`, unless a [`sleep`] for `duration` ends first.
pub async fn timeout<T>(duration: Duration, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        output = work => Some(output),
        () = sleep(duration) => None,
    }
}

fn scope() -> Option<TaskScope> {
    SCOPE.try_with(Clone::clone).ok().flatten()
}

/// A tenant's approvers have a share apart from its agents', so that no agent can keep them from deciding.
fn holder(actor: &Actor) -> Holder {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let group = HASHER.hash_one((actor.tenant(), actor.is_agent()));
    Holder { group, member: HASHER.hash_one((group, actor.name())) }
}

impl Account {
    /// An empty account, for one request of `actor`'s.
    pub fn new(actor: &Actor) -> Self {
        Self::of_holder(holder(actor))
    }

    /// The account of the request in hand.
    pub fn current() -> Option<Self> {
        scope().map(|scope| scope.account)
    }

    /// The request has become an answer of this many `bytes`, which count until the account is dropped.
    pub fn answered(&self, bytes: usize) {
        self.state().sizes[Part::Request as usize] = 0;
        self.resize(Part::Reply, bytes, Excess::Counted);
    }

    /// The bytes that the current account holds, if its task may move to another thread.
    pub(crate) fn total_of_own_task() -> Option<usize> {
        let total = |scope: &TaskScope| scope.is_own_task.then(|| scope.account.total());
        SCOPE.try_with(|scope| total(scope.as_ref()?)).ok()?
    }

    fn of_holder(holder: Holder) -> Self {
        Self(Arc::new(AccountInner { holder, state: Mutex::default() }))
    }

    pub(crate) fn holder(&self) -> Holder {
        self.0.holder
    }

    pub(crate) fn state(&self) -> parking_lot::MutexGuard<'_, AccountState> {
        self.0.state.lock()
    }

    pub(crate) fn size(&self, part: Part) -> usize {
        self.state().sizes[part as usize]
    }

    pub(crate) fn total(&self) -> usize {
        self.state().sizes.iter().sum()
    }

    /// Sets the size of one part, and says whether the budget allowed that.
    pub(crate) fn resize(&self, part: Part, bytes: usize, excess: Excess) -> bool {
        let state = &mut *self.state();
        let mut sizes = state.sizes;
        // No allocation is larger, and so the sums cannot overflow.
        sizes[part as usize] = bytes.min(u32::MAX as usize);
        let excess = match excess {
            _ if state.reserve.is_some() => Excess::Extra,
            _ if bytes <= SMALL => Excess::Counted,
            asked => asked,
        };
        let fits = BUDGET.resize(self.holder(), &mut state.taken, sizes.iter().sum(), excess);
        if fits {
            state.sizes = sizes;
        }
        fits
    }

    /// Stops the clock of [`sleep`], until the result is dropped.
    pub(crate) fn pause(&self) -> Pause {
        self.state().paused_since.get_or_insert_with(Instant::now);
        Pause(self.clone())
    }

    fn paused(&self) -> Duration {
        let state = self.state();
        state.paused_for + state.paused_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

impl Drop for AccountInner {
    fn drop(&mut self) {
        BUDGET.resize(self.holder, &mut self.state.get_mut().taken, 0, Excess::Refused);
    }
}

pub(crate) struct Pause(Account);

impl Drop for Pause {
    fn drop(&mut self) {
        let state = &mut *self.0.state();
        state.paused_for += state.paused_since.take().map_or(Duration::ZERO, |it| it.elapsed());
    }
}
