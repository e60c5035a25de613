//! What the operating system asks of the process.

use effectgate::Gate;
#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::exit::Failure;

/// Ctrl-C and SIGTERM, which from its making on no longer kill the process.
pub(super) struct Stop {
    #[cfg(unix)]
    signals: [Signal; 2],
}

impl Stop {
    pub(super) fn listen() -> Result<Self, Failure> {
        Ok(Self {
            #[cfg(unix)]
            signals: [listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?],
        })
    }

    pub(super) async fn requested(&mut self) {
        #[cfg(unix)]
        {
            let [interrupt, terminate] = &mut self.signals;
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        }
        #[cfg(not(unix))]
        let _ = tokio::signal::ctrl_c().await;
    }

    /// Does `work`, which one more signal cuts short.
    pub(super) async fn unless_requested(&mut self, work: impl Future) {
        tokio::select! { _ = work => {}, () = self.requested() => {} }
    }
}

/// Has SIGHUP reload the configuration.
pub(super) fn reload_on_hangup(gate: Gate) -> Result<(), Failure> {
    #[cfg(unix)]
    {
        let mut hangups = listen(SignalKind::hangup())?;
        tokio::spawn(async move {
            while hangups.recv().await.is_some() {
                match gate.reload().await {
                    Ok(()) => tracing::info!("reloaded the configuration"),
                    Err(error) => tracing::error!("kept the old configuration: {error}"),
                }
            }
        });
    }
    Ok(())
}

#[cfg(unix)]
fn listen(kind: SignalKind) -> Result<Signal, Failure> {
    signal(kind).map_err(|why| Failure::usage(format!("cannot listen for signals: {why}")))
}
