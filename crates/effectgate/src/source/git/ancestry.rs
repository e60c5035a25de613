//! Telling a fast-forward from a forced update. Git does not say which it sends.

use std::time::{Duration, Instant};

use effectgate_core::error::Error;
use effectgate_load::heavy_if;

use super::GitSource;
use super::objects::Objects;
use super::pack::Pack;
use super::remote::{Remote, Wanted};
use super::updates::{Kind, Push, Update};
use crate::source::protocol::Caller;

/// How long the gate spends on the history of one push. What is left after that stays unverified.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);

/// The most fetches for one push.
const MAX_FETCHES: usize = 100;

/// Settles the kind of each update that is unverified, where `pack` and the server show it.
pub(super) async fn verify(
    source: &GitSource,
    caller: &dyn Caller,
    push: &mut Push,
    pack: Pack,
) -> Result<(), Error> {
    if !push.updates.iter().any(|update| update.unverified) {
        return Ok(());
    }
    let mut objects = Objects::new(push.hash(), Instant::now() + PATIENCE);
    let mut open = Vec::new();
    heavy_if(true, || {
        objects.add(pack, |kind| kind.is_commit());
        for update in push.updates.iter_mut().filter(|update| update.unverified) {
            match objects.history(update.new.0, update.old.0) {
                Some(history) if history.is_joined || history.missing.is_empty() => {
                    update.settle(history.is_joined)
                }
                Some(history) if open.len() < MAX_FETCHES => open.push((update, history.missing)),
                _ => {}
            }
        }
    })
    .await;
    if open.is_empty() {
        return Ok(());
    }

    let (keyring, scrubber) =
        caller.access(caller.tool(&source.push)?, "to tell whether a push drops commits").await?;
    let remote = Remote::new(source, &push.repository, &keyring, &scrubber);
    for (update, missing) in open {
        let (old, new) = (update.old.0, update.new.0);
        if let Err(error) =
            remote.fetch(Wanted::History { tips: &missing, known: &[old] }, &mut objects).await
        {
            tracing::debug!(%error, "an update stays unverified");
            continue;
        }
        // Whatever is still missing lies behind `old`, since the server has left it out.
        if let Some(history) = heavy_if(true, || objects.history(new, old)).await {
            update.settle(history.is_joined);
        }
    }
    Ok(())
}

impl Update {
    fn settle(&mut self, is_fast_forward: bool) {
        self.kind = if is_fast_forward { Kind::Update } else { Kind::Force };
        self.unverified = false;
    }
}
