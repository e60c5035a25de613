//! Finding what may have been stranded by a clock that was set back.

use std::time::Duration;

use effectgate_core::call::CallId;
use effectgate_core::digest::Digest;
use effectgate_core::run::RunId;
use jiff::Timestamp;

use super::ids;
use crate::driver::{Transaction, statement};
use crate::error::DbResult;

/// Whatever has a timer in the future that could be too far off. The rule says which of them are.
pub(crate) struct FutureTimers {
    /// Queued calls come first, in the order of their places. A call may be here twice.
    pub(crate) calls: Vec<CallId>,
    pub(crate) runs: Vec<RunId>,
    pub(crate) sandbox_leases: Vec<Digest>,
}

pub(crate) fn future_timers(
    transaction: &mut Transaction<'_>,
    lease: Duration,
) -> DbResult<FutureTimers> {
    let now = super::now(transaction)?;
    let lease_end = now.checked_add(lease).unwrap_or(Timestamp::MAX);
    let queued = "SELECT id FROM calls WHERE lane IS NOT NULL AND place > ?1 ORDER BY place";
    let sending = "SELECT id FROM calls WHERE open = 1 AND state = 'sending' AND due > ?1";
    let calls = transaction.run(&[
        statement!(queued, now),
        statement!(sending, lease_end),
        statement!("SELECT id FROM calls WHERE lookup > ?1", now),
        statement!("SELECT id FROM calls WHERE notice > ?1", now),
    ])?;
    let runs = transaction.run(&[
        statement!("SELECT id FROM runs WHERE due > ?1", lease_end),
        statement!("SELECT id FROM runs WHERE notice > ?1", now),
    ])?;
    let sandbox_leases =
        transaction.query(statement!("SELECT digest FROM berths WHERE until > ?1", lease_end))?;
    Ok(FutureTimers {
        calls: ids(&calls.into_iter().flatten().collect::<Vec<_>>())?,
        runs: ids(&runs.into_iter().flatten().collect::<Vec<_>>())?,
        sandbox_leases: sandbox_leases.iter().map(|row| row.digest(0)).collect::<Result<_, _>>()?,
    })
}
