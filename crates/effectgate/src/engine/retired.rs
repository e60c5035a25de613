//! Looking after the values that secrets have had.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::Engine;

/// How often the vault's former values are checked for those whose time is up.
const SWEEP: Duration = Duration::from_secs(10 * 60);

impl Engine {
    /// Reads each revision's files as it comes, so that a secret which is replaced before the first call
    /// is known all the same. It also erases what is no longer to be kept.
    pub(super) async fn tend_secrets(self: Arc<Self>) {
        let mut revised = self.revised.subscribe();
        loop {
            self.revision().secrets.scrubber(self.store.master_key()).await;
            // What fails is still there next time.
            let _ = self.store.erase_retired().await;
            let _ = timeout(SWEEP, revised.changed()).await;
        }
    }
}
