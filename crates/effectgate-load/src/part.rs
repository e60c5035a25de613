//! Asking for room for a request, or for its reply.

use std::time::Duration;

use effectgate_core::error::{Code, Error, try_later};
use effectgate_core::json::{self, MAX_REPLY_VALUES, MAX_VALUES};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use crate::account::Account;
use crate::budget::{BUDGET, Excess, SMALL};
use crate::turns::{Turn, heavy, turn_to_store};

/// A wait for room ends once nothing has been given back for this long, and after [`MAX_WAIT`] in any case.
const MAX_STANDSTILL: Duration = Duration::from_secs(10);
const MAX_WAIT: Duration = Duration::from_secs(30);

/// Text of up to this many bytes makes too small a tree to be worth counting.
const TINY: usize = 1 << 10;

/// A part of up to this many bytes holds up no commit for long.
const MAX_BATCHED: usize = 1 << 20;

/// The replies to sent calls that may be in memory past the budget. No client can keep one of these
/// places, because such a reply is only stored.
static RESERVE: Semaphore = Semaphore::const_new(4);

/// What the current [`Account`] holds. A part's new size replaces its last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The request's body, and the arguments that are made of it.
    Request,
    /// An upstream's reply, a stored result, or the answer to the client.
    Reply,
}

impl Part {
    /// Takes room for something new, within the caller's share and with no wait.
    pub fn admit(self, bytes: usize) -> Result<(), Error> {
        let admits = |account: Account| {
            !BUDGET.is_swamped(account.holder()) && account.resize(self, bytes, Excess::Refused)
        };
        Account::current().is_none_or(admits).then_some(()).ok_or_else(shortage)
    }

    /// Takes room for about `bytes` or more, with no wait. It is for what has been built already, and so would
    /// take its memory throughout a wait.
    pub fn grow_now(self, bytes: usize) -> Result<(), Error> {
        let grows = |account: Account| {
            bytes <= account.size(self) + SMALL || account.resize(self, bytes, Excess::Overdrawn)
        };
        Account::current().is_none_or(grows).then_some(()).ok_or_else(shortage)
    }

    /// Takes room for `bytes`, and waits a while for it. It cannot fail while the reply is [owed](owe_reply).
    pub async fn hold(self, bytes: usize) -> Result<(), Error> {
        match Account::current() {
            Some(account) if !account.resize(self, bytes, Excess::Overdrawn) => {
                Box::pin(self.wait_for(&account, bytes)).await
            }
            _ => Ok(()),
        }
    }

    /// [`Part::hold`], for `text` and for the tree that parsing it as JSON would build.
    pub async fn hold_parsed(self, text: &[u8]) -> Result<(), Error> {
        if text.len() <= TINY {
            self.note(text.len());
            return Ok(());
        }
        self.hold(text.len()).await?;
        let most = if self == Self::Request { MAX_VALUES } else { MAX_REPLY_VALUES };
        self.hold(heavy(|| json::weight(text, most)).await).await
    }

    /// Counts `bytes` that are in memory whether or not there is room, or gives room back.
    pub fn note(self, bytes: usize) {
        if let Some(account) = Account::current() {
            account.resize(self, bytes, Excess::Counted);
        }
    }

    /// The turn to commit this part, if it is large. One such part is in a commit at a time, so the commits
    /// that renew leases and record small calls never wait behind many.
    pub async fn turn_to_store(self) -> Option<Turn> {
        let account = Account::current().filter(|account| account.size(self) > MAX_BATCHED)?;
        Box::pin(turn_to_store(account.holder())).await
    }

    async fn wait_for(self, account: &Account, bytes: usize) -> Result<(), Error> {
        let (_pause, deadline) = (account.pause(), Instant::now() + MAX_WAIT);
        while Instant::now() < deadline {
            let released = BUDGET.released.notified();
            if account.resize(self, bytes, Excess::Overdrawn) {
                return Ok(());
            }
            if timeout_at(deadline.min(Instant::now() + MAX_STANDSTILL), released).await.is_err() {
                break;
            }
        }
        account.state().was_short = true;
        if !account.state().is_owed {
            return Err(shortage());
        }
        let place = RESERVE.acquire().await.ok();
        account.state().reserve = place;
        account.resize(self, bytes, Excess::Extra);
        Ok(())
    }
}

/// The refusal of a request for which there is no room.
pub fn shortage() -> Error {
    let message = "this caller's share of the gate's bytes in flight is used up";
    let mut refusal = try_later(Code::Unavailable, message, 1);
    refusal.hint = "Try again after `retry_after` seconds, with fewer large calls at once.".into();
    refusal
}

/// Whether the current request has waited for room in vain.
pub fn was_short() -> bool {
    Account::current().is_some_and(|account| account.state().was_short)
}

/// Says that a call is being sent, so that its reply is read even if there is no room for it. If the request
/// then [`was_short`], the caller must let go of the reply's body before it drops the result.
pub fn owe_reply() -> Owed {
    Owed(Account::current().inspect(|account| account.state().is_owed = true))
}

/// See [`owe_reply`].
#[must_use]
pub struct Owed(Option<Account>);

impl Drop for Owed {
    fn drop(&mut self) {
        let Some(account) = &self.0 else { return };
        account.state().is_owed = false;
        let place = account.state().reserve.take();
        if place.is_some() {
            account.resize(Part::Reply, 0, Excess::Counted);
        }
    }
}
