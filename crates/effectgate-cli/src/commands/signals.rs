//! What the operating system asks of the process.

use effectgate::{Builder, Gate};
#[cfg(unix)]
use futures_util::future::select_all;
#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::exit::Failure;

/// Ctrl-C and SIGTERM, which no longer kill the process once a `Stop` exists.
pub(crate) struct Stop {
    #[cfg(unix)]
    signals: Vec<Signal>,
}

impl Stop {
    pub(crate) fn listen() -> Result<Self, Failure> {
        Ok(Self {
            #[cfg(unix)]
            signals: vec![listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?],
        })
    }

    /// Also stops on SIGHUP, which a terminal sends as it closes.
    pub(crate) fn or_hangup(mut self) -> Result<Self, Failure> {
        #[cfg(unix)]
        self.signals.push(listen(SignalKind::hangup())?);
        Ok(self)
    }

    pub(crate) async fn requested(&mut self) {
        #[cfg(unix)]
        select_all(self.signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
        #[cfg(not(unix))]
        let _ = tokio::signal::ctrl_c().await;
    }

    /// Does `work`, which one more signal cuts short.
    pub(super) async fn unless_requested(&mut self, work: impl Future) {
        tokio::select! { _ = work => {}, () = self.requested() => {} }
    }
}

/// Opens a gate, and has SIGHUP reload its configuration. One that comes while it opens waits for that.
pub(super) async fn reloading_on_hangup(builder: Builder) -> Result<Gate, Failure> {
    #[cfg(unix)]
    let mut hangups = listen(SignalKind::hangup())?;
    let gate = builder.open().await?;
    #[cfg(unix)]
    {
        let gate = gate.clone();
        tokio::spawn(async move {
            while hangups.recv().await.is_some() {
                match gate.reload().await {
                    Ok(()) => tracing::info!("reloaded the configuration"),
                    Err(error) => tracing::error!("kept the old configuration: {error}"),
                }
            }
        });
    }
    Ok(gate)
}

#[cfg(unix)]
fn listen(kind: SignalKind) -> Result<Signal, Failure> {
    signal(kind).map_err(|why| Failure::usage(format!("cannot listen for signals: {why}")))
}
