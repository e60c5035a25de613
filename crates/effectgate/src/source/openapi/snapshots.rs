//! What recent reads have shown of one source's resources.
//!
//! To confirm a PUT or a DELETE whose reply was lost, the gate must know how its resource stood before.
//! Reading it first would slow every write, so the gate keeps what passes through it anyway. Forgetting
//! is always safe: the call then stays `unknown`.

use std::time::{Duration, Instant};

use effectgate_core::digest::Digest;
use effectgate_core::resource::Snapshot;
use hashlink::LinkedHashMap;

/// The contents of a resource are kept if they are smaller than this, in bytes.
pub(crate) const MAX_SNAPSHOT_BYTES: u64 = 256 << 10;

/// The most bytes in all, of which each entry counts some for itself.
const MAX_BYTES: usize = 8 << 20;
const ENTRY_BYTES: usize = 128;

/// The older a snapshot, the likelier that someone else has changed its resource since.
const MAX_AGE: Duration = Duration::from_secs(3600);

/// The latest snapshot of each resource, by the digest of its address. The oldest make way.
#[derive(Default)]
pub(crate) struct Snapshots {
    latest: LinkedHashMap<Digest, (Instant, Snapshot)>,
    bytes: usize,
}

impl Snapshots {
    pub(crate) fn put(&mut self, address: Digest, snapshot: Snapshot, now: Instant) {
        self.take(address, now);
        self.bytes += weight(&snapshot);
        self.latest.insert(address, (now, snapshot));
        while self.bytes > MAX_BYTES
            && let Some((_, (_, oldest))) = self.latest.pop_front()
        {
            self.bytes -= weight(&oldest);
        }
    }

    /// Forgets the snapshot of a resource, and gives it if it is recent.
    pub(crate) fn take(&mut self, address: Digest, now: Instant) -> Option<Snapshot> {
        let (taken_at, snapshot) = self.latest.remove(&address)?;
        self.bytes -= weight(&snapshot);
        (now.duration_since(taken_at) <= MAX_AGE).then_some(snapshot)
    }
}

fn weight(snapshot: &Snapshot) -> usize {
    match snapshot {
        Snapshot::Whole(text) => ENTRY_BYTES + text.capacity(),
        Snapshot::Absent | Snapshot::Present => ENTRY_BYTES,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_serves_once_and_is_forgotten_for_its_age_or_for_room() {
        let (mut snapshots, now) = (Snapshots::default(), Instant::now());
        let address = |number| Digest::from([number; 32]);
        for number in 0..4 {
            snapshots.put(address(number), Snapshot::Whole("1".repeat(MAX_BYTES / 4)), now);
        }
        assert_eq!(snapshots.take(address(0), now), None);
        assert!(snapshots.take(address(1), now + MAX_AGE).is_some());
        assert_eq!(snapshots.take(address(1), now), None);
        assert_eq!(snapshots.take(address(2), now + MAX_AGE * 2), None);
    }
}
