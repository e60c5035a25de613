//! Keeping connections for the moment in which it is safe to use them again.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use effectgate_core::digest::Digest;
use parking_lot::Mutex;

use super::{Connection, Origin};

/// A connection is used again only this soon. One that the peer has just closed looks exactly like
/// one that took the request and died, and would make a needless `unknown`.
const HOT: Duration = Duration::from_secs(1);

/// The most idle connections to one origin.
const MAX_IDLE: usize = 256;

/// Where a connection leads, and the client certificate that it was made with.
type Key = (Origin, Option<Digest>);

type Idle = Mutex<HashMap<Key, VecDeque<(Instant, Connection)>>>;

#[derive(Default)]
pub(super) struct Pool(Arc<Idle>);

impl Pool {
    pub(super) fn keep(&self, connection: Connection) {
        let mut pool = self.0.lock();
        if pool.is_empty() {
            tokio::spawn(close_cold(Arc::downgrade(&self.0)));
        }
        let idle = pool.entry((connection.origin.clone(), connection.identity)).or_default();
        if idle.len() < MAX_IDLE {
            idle.push_back((Instant::now(), connection));
        }
    }

    pub(super) fn take_hot(&self, key: &Key) -> Option<Connection> {
        let (since, connection) = self.0.lock().get_mut(key)?.pop_back()?;
        (since.elapsed() < HOT).then_some(connection)
    }
}

/// Closes connections as they cool, and ends with the last of them.
async fn close_cold(pool: Weak<Idle>) {
    loop {
        tokio::time::sleep(HOT).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut pool = pool.lock();
        pool.values_mut().for_each(|idle| idle.retain(|(since, _)| since.elapsed() < HOT));
        pool.retain(|_, idle| !idle.is_empty());
        if pool.is_empty() {
            return;
        }
    }
}
