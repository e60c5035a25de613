//! Which commands share a commit.

use std::sync::{Arc, Barrier};

use effectgate_core::ledger::{Command, DedupeKey, Need, Rows};
use jiff::Timestamp;

use crate::support::on_postgres;
use crate::support::*;

on_postgres!(a_late_command_joins_a_batch_only_under_the_locks_that_it_needs);

/// Replies with the transaction that it is decided in, and the agents' locks that this holds.
struct Probe {
    db: Arc<TestDb>,
    agent: &'static str,
    /// Met twice once the writer has taken it: to say so, and to go on.
    pause: Option<Arc<Barrier>>,
}

impl Command for Probe {
    type Reply = (String, String);

    fn needs(&self) -> Vec<Need> {
        if let Some(pause) = &self.pause {
            pause.wait();
            pause.wait();
        }
        vec![Need::DedupeKey(DedupeKey {
            tenant: "default".into(),
            agent: self.agent.into(),
            name: revision(),
        })]
    }

    fn decide(&self, _: &mut Rows, _: Timestamp) -> Self::Reply {
        let found = self.db.postgres.as_ref().unwrap().sql(
            "SELECT virtualtransaction, objid FROM pg_locks JOIN pg_database ON oid = database
             WHERE datname = current_database() AND locktype = 'advisory' AND mode = 'ExclusiveLock'",
        );
        let (transaction, lock) = found.split_once('|').unwrap();
        (transaction.into(), lock.into())
    }
}

async fn a_late_command_joins_a_batch_only_under_the_locks_that_it_needs(db: TestDb) {
    let db = Arc::new(db);
    let store = db.open().await;
    for (agent, joins) in [("support", true), ("sales", false)] {
        let pause = Arc::new(Barrier::new(2));
        let probe = |agent, pause| store.execute(Probe { db: Arc::clone(&db), agent, pause });
        let (early, late, _) = tokio::join!(
            biased;
            probe("support", Some(Arc::clone(&pause))),
            async {
                pause.wait();
                probe(agent, None).await
            },
            async { pause.wait() },
        );
        let (early, late) = (early.unwrap(), late.unwrap());
        assert_eq!((early.0 == late.0, early.1 == late.1), (joins, joins), "{agent}");
    }
}
