//! Waking whoever waits on a call.

use std::collections::HashMap;
use std::sync::Arc;

use effectgate_core::call::CallId;
use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Clone, Default)]
pub(crate) struct Watchers(Arc<Mutex<HashMap<CallId, watch::Sender<()>>>>);

impl Watchers {
    pub(crate) fn watch(&self, id: CallId) -> Watch {
        let receiver = self.0.lock().entry(id).or_default().subscribe();
        Watch { receiver, _subscription: Subscription { id, watchers: self.clone() } }
    }

    pub(crate) fn wake(&self, ids: impl IntoIterator<Item = CallId>) {
        let senders = self.0.lock();
        let watched = ids.into_iter().filter_map(|id| senders.get(&id));
        watched.for_each(|sender| sender.send_replace(()));
    }

    pub(crate) fn wake_all(&self) {
        self.0.lock().values().for_each(|sender| sender.send_replace(()));
    }
}

/// An interest in one call. Take it before reading the call, and no change can slip by.
pub struct Watch {
    // Fields drop in order, and the subscription counts the receivers that are left.
    receiver: watch::Receiver<()>,
    _subscription: Subscription,
}

impl Watch {
    /// Returns once the call may have changed.
    pub async fn changed(&mut self) {
        // The sender outlives every receiver.
        let _ = self.receiver.changed().await;
    }
}

struct Subscription {
    id: CallId,
    watchers: Watchers,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut senders = self.watchers.0.lock();
        if senders.get(&self.id).is_some_and(watch::Sender::is_closed) {
            senders.remove(&self.id);
        }
    }
}
