//! Keeping connections for the moment in which it is safe to use them again.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::connection::{Connection, Key};

/// A connection is used again only this soon. One that the peer has just closed looks exactly like
/// one that took the request and died, and would make a needless `unknown`.
const HOT: Duration = Duration::from_secs(1);

/// How long a connection has to finish writing, once it is not to be used again.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// The most idle connections to one origin.
const MAX_IDLE: usize = 256;

type Idle = Mutex<HashMap<Key, VecDeque<(Instant, Connection)>>>;

#[derive(Default)]
pub(super) struct Pool(Arc<Idle>);

impl Pool {
    pub(super) fn keep(&self, mut connection: Connection) {
        if !connection.is_ready() {
            return connection.close(CLOSE_TIMEOUT);
        }
        let mut pool = self.0.lock();
        if pool.is_empty() {
            tokio::spawn(close_cold(Arc::downgrade(&self.0)));
        }
        let idle = pool.entry(connection.key.clone()).or_default();
        if idle.len() < MAX_IDLE {
            idle.push_back((Instant::now(), connection));
        }
    }

    pub(super) fn take_hot(&self, key: &Key) -> Option<Connection> {
        loop {
            let (since, mut connection) = self.0.lock().get_mut(key)?.pop_back()?;
            if since.elapsed() < HOT && connection.is_ready() {
                return Some(connection);
            }
            connection.close(CLOSE_TIMEOUT);
        }
    }
}

/// Closes connections as they cool, and ends with the last of them.
async fn close_cold(pool: Weak<Idle>) {
    loop {
        tokio::time::sleep(HOT).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut pool = pool.lock();
        for idle in pool.values_mut() {
            while let Some((_, cold)) = idle.pop_front_if(|(since, _)| since.elapsed() >= HOT) {
                cold.close(CLOSE_TIMEOUT);
            }
        }
        pool.retain(|_, idle| !idle.is_empty());
        if pool.is_empty() {
            return;
        }
    }
}
