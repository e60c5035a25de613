//! Recovering from a clock that was set back.

use std::time::Duration;

use effectgate_core::error::Error;
use effectgate_core::ledger::RestartTimers;

use crate::store::Store;
use crate::tables::timers::{FutureTimers, future_timers};

/// The most rows in one commit.
const PAGE: usize = 256;

impl Store {
    /// Runs [`RestartTimers`] on all that it could apply to. It commits nothing unless the clock was set back.
    pub async fn restart_timers(&self, lease: Duration) -> Result<(), Error> {
        let FutureTimers { calls, runs, sandbox_leases } =
            self.read(move |it| future_timers(it, lease)).await?;
        let none = || RestartTimers { lease, ..RestartTimers::default() };
        for page in calls.chunks(PAGE) {
            self.query(RestartTimers { calls: page.to_vec(), ..none() }).await?;
        }
        for page in runs.chunks(PAGE) {
            self.query(RestartTimers { runs: page.to_vec(), ..none() }).await?;
        }
        for page in sandbox_leases.chunks(PAGE) {
            self.query(RestartTimers { sandbox_leases: page.to_vec(), ..none() }).await?;
        }
        Ok(())
    }
}
