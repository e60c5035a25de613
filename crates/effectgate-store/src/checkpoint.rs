//! Copying SQLite's write-ahead log (WAL) into the database file, mostly off the writer's thread.
//!
//! The WAL starts over only if all of it has been copied when a write begins, which a busy writer never lets
//! another thread achieve. So a second connection copies the bulk, and the writer the few pages that came
//! meanwhile. Durability does not depend on either: a commit is synced to the WAL.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crate::connections::Connections;
use crate::driver::{Driver, MAX_WAL_PAGES};

/// The length of the WAL at which the second connection starts.
const START_PAGES: i64 = MAX_WAL_PAGES * 3 / 4;

/// SQLite syncs the database file only in a pass during which nothing was committed. Each pass is shorter than
/// the one before, so one of them usually spares the writer that wait.
const PASSES: usize = 3;

/// Runs the checkpoints of one writer. If it fails, SQLite's automatic checkpoint still bounds the WAL.
#[derive(Default)]
pub(crate) struct Checkpointer {
    background: Option<JoinHandle<()>>,
    was_long: bool,
}

impl Checkpointer {
    /// Starts or finishes a checkpoint if it is time. `writer` is the connection that has just committed.
    pub(crate) fn after_commit(&mut self, writer: &mut dyn Driver, connections: &Arc<Connections>) {
        let Some(pages) = writer.wal_pages() else { return };
        let is_long = pages >= START_PAGES;
        if let Some(thread) =
            self.background.take_if(|it| it.is_finished() || pages >= MAX_WAL_PAGES)
        {
            let _ = thread.join();
            if is_long {
                writer.checkpoint();
            }
        } else if is_long && !self.was_long && self.background.is_none() {
            let connections = Arc::clone(connections);
            let thread = thread::Builder::new().name("effectgate-wal".into()).spawn(move || {
                if let Ok(mut database) = connections.check().and_then(|()| connections.connect()) {
                    (0..PASSES).for_each(|_| database.driver().checkpoint());
                }
            });
            self.background = thread.ok();
        }
        self.was_long = is_long;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::{Location, statement};

    #[test]
    fn a_second_connection_copies_the_wal_which_stays_bounded_under_constant_writes() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("db");
        let pages_in = |name| folder.path().join(name).metadata().unwrap().len() as i64 / 4096;
        let mut database = Location::File(file.clone()).connect().unwrap();
        let writer = database.driver();
        // SQLite's own checkpoint would hide a fault here.
        let set_up = ["PRAGMA wal_autocheckpoint = 0", "CREATE TABLE t (b)"];
        writer.run(&set_up.map(|sql| statement!(sql))).unwrap();
        let connections = Arc::new(Connections::to(Location::File(file)).unwrap());
        let mut checkpointer = Checkpointer::default();
        let mut commit_100_pages = |checkpointer: &mut Checkpointer| {
            writer.run(&[statement!("INSERT INTO t VALUES (zeroblob(400000))")]).unwrap();
            checkpointer.after_commit(writer, &connections);
        };
        while checkpointer.background.is_none() {
            assert!(pages_in("db") <= 1 && pages_in("db-wal") < MAX_WAL_PAGES);
            commit_100_pages(&mut checkpointer);
        }
        checkpointer.background.take().unwrap().join().unwrap();
        assert!(pages_in("db") > START_PAGES * 9 / 10);

        (0..120).for_each(|_| commit_100_pages(&mut checkpointer));
        assert!(pages_in("db-wal") < MAX_WAL_PAGES + 200);
    }
}
