use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use effectgate_core::call::id_from_bits;
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::ledger::{
    Activate, Actor, Advance, Draft, Entrance, Event, Intent, Read, Record,
};
use effectgate_core::policy::{Agent, LevelRule, Origin, Selector, ToolPolicy};
use effectgate_core::proposal::{Contents, Proposal};
use effectgate_core::secret::Secret;
use effectgate_core::tool::{Dedupe, Effect, Level};
use effectgate_store::{Admission, OpenError, Place, Store};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const LEASE: Duration = Duration::from_secs(600);

pub(crate) struct TestDb(TempDir);

impl TestDb {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn folder(&self) -> PathBuf {
        self.0.path().join("data")
    }

    pub(crate) fn try_open(&self, master_key: Option<&str>) -> Result<Store, OpenError> {
        let master_key = master_key.map(|key| Secret::new(key.into()));
        Store::open(&Place { folder: self.folder(), database: None, master_key }, |_| {})
    }

    /// A store with a writer of its own, as another process would have.
    pub(crate) async fn open(&self) -> Store {
        let store = self.try_open(None).unwrap();
        store.execute(Activate { revision: revision(), replace: true }).await.unwrap();
        store
    }

    pub(crate) fn connect(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.folder().join("effectgate.db")).unwrap()
    }
}

pub(crate) fn revision() -> Digest {
    Hasher::new("revision").finish()
}

pub(crate) fn proposal(arguments: Value) -> Arc<Proposal> {
    let tool = ToolPolicy {
        name: "shop_refund".into(),
        route: None,
        source: "shop".into(),
        tenants: Selector::default(),
        effect: Effect::Write,
        level: LevelRule::Fixed(Level::Medium),
        always_ask: false,
    };
    static IDS: AtomicU64 = AtomicU64::new(1);
    let key = id_from_bits(IDS.fetch_add(1, Ordering::Relaxed).into());
    let agent = Agent { tenant: "default".into(), name: "support".into(), ..Agent::default() };
    Arc::new(Proposal::new(
        &agent,
        &tool,
        Contents { definition: revision(), key, given: None, arguments, request: None },
    ))
}

pub(crate) fn draft(proposal: &Proposal) -> Draft {
    Draft {
        id: proposal.key(),
        profile: None,
        intent: Intent {
            tenant: "default".into(),
            agent: "support".into(),
            fingerprint: proposal.fingerprint(),
            dedupe: Dedupe::Window,
            key: None,
            repeat_of: None,
            approval_id: None,
        },
        tool: "shop_refund".into(),
        source: Some("shop".into()),
        effect: Effect::Write,
        origin: Origin::Library,
        session: None,
        turn: None,
        revision: revision(),
        grounds: "a test".into(),
        approval_ttl: Duration::from_secs(3600),
    }
}

pub(crate) async fn hold(store: &Store, draft: Draft, proposal: &Arc<Proposal>) -> Record {
    match store.admit(draft, Arc::clone(proposal), Entrance::Held).await.unwrap() {
        Admission::Stored(record) => record,
        other => panic!("{other:?}"),
    }
}

pub(crate) async fn approve(store: &Store, held: &Record) {
    let event = Event::Approve(held.digest.to_string());
    store
        .execute(Advance { id: held.id, event, by: Actor::Operator, reason: None })
        .await
        .unwrap()
        .unwrap();
}

pub(crate) async fn read(store: &Store, call: &Record) -> Record {
    store.query(Read { id: call.id, by: Actor::Operator }).await.unwrap().unwrap()
}
