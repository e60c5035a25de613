use effectgate_core::action::Action;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{fs, thread};

use effectgate_core::call::id_from_bits;
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::ledger::{
    Activate, Actor, Advance, Draft, Event, InitialState, Intent, Read, Record,
};
use effectgate_core::policy::{Agent, LevelRule, Origin, Selector, ToolPolicy};
use effectgate_core::proposal::{Proposal, ProposalParts};
use effectgate_core::secret::Secret;
use effectgate_core::tool::{Dedupe, Effect, Level};
use effectgate_store::{Admission, OpenError, Place, Store};
use serde_json::Value;
use tempfile::TempDir;

use crate::postgres::{Database, MASTER_KEY, Relay};

pub(crate) const LEASE: Duration = Duration::from_secs(600);

/// Makes two tests of each named `async fn(TestDb)`: `NAME::sqlite` and `NAME::postgres`.
macro_rules! on_both_databases {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use crate::support::TestDb;

            #[tokio::test]
            async fn sqlite() {
                super::$name(TestDb::sqlite()).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn postgres() {
                super::$name(TestDb::postgres()).await;
            }
        }
    )+};
}
pub(crate) use on_both_databases;

/// Makes the test `NAME::postgres` of each named `async fn(TestDb)`.
macro_rules! on_postgres {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn postgres() {
                super::$name(crate::support::TestDb::postgres()).await;
            }
        }
    )+};
}
pub(crate) use on_postgres;

pub(crate) struct TestDb {
    folder: TempDir,
    pub(crate) postgres: Option<Database>,
}

impl TestDb {
    pub(crate) fn sqlite() -> Self {
        Self { folder: TempDir::new().unwrap(), postgres: None }
    }

    /// Panics if there is no server.
    pub(crate) fn postgres() -> Self {
        Self { postgres: Some(Database::create()), ..Self::sqlite() }
    }

    pub(crate) fn folder(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Without a `master_key`, it uses the usual one.
    pub(crate) fn try_open(&self, master_key: Option<&str>) -> Result<Store, OpenError> {
        self.try_open_at(self.postgres.as_ref().map(|it| it.url.as_str()), master_key)
    }

    fn try_open_at(&self, url: Option<&str>, master_key: Option<&str>) -> Result<Store, OpenError> {
        let secret = |text: &str| Secret::new(text.into());
        let master_key = master_key.or(url.and(Some(MASTER_KEY))).map(secret);
        let place = Place { folder: self.folder(), database: url.map(secret), master_key };
        // Opening blocks, which the test's own thread may not.
        thread::spawn(move || Store::open(&place, |_| {})).join().unwrap()
    }

    /// A store with a writer of its own, as another process would have.
    pub(crate) async fn open(&self) -> Store {
        let store = self.try_open(None).unwrap();
        store.execute(Activate::new(revision())).await.unwrap();
        store
    }

    /// One more store, whose way to the database can fail.
    pub(crate) fn open_through_relay(&self) -> (Store, Relay) {
        let relay = Relay::to(self.postgres.as_ref().unwrap());
        (self.try_open_at(Some(&relay.url), None).unwrap(), relay)
    }

    /// Runs whichever script is in the database's dialect.
    pub(crate) fn tamper(&self, sqlite: &str, postgres: &str) {
        match &self.postgres {
            Some(database) => drop(database.sql(postgres)),
            None => {
                let file = rusqlite::Connection::open(self.folder().join("effectgate.db"));
                file.unwrap().execute_batch(sqlite).unwrap();
            }
        }
    }

    /// All that is stored, as text.
    pub(crate) fn contents(&self) -> String {
        if let Some(database) = &self.postgres {
            return database.sql(
                "SET bytea_output = 'escape';
                 SELECT query_to_xml(format('SELECT t::TEXT FROM %I t', tablename), true, false, '')
                 FROM pg_tables WHERE schemaname = 'public'",
            );
        }
        let files = fs::read_dir(self.folder()).unwrap();
        let bytes = files.flat_map(|file| fs::read(file.unwrap().path()).unwrap());
        String::from_utf8_lossy(&bytes.collect::<Vec<u8>>()).into_owned()
    }
}

pub(crate) fn revision() -> Digest {
    Hasher::new("revision").finish()
}

pub(crate) fn proposal(arguments: Value) -> Arc<Proposal> {
    proposal_by("support", arguments)
}

pub(crate) fn proposal_by(agent: &str, arguments: Value) -> Arc<Proposal> {
    let tool = ToolPolicy {
        name: "shop_refund".into(),
        route: None,
        source: "shop".into(),
        tenants: Selector::default(),
        effect: Effect::Write,
        read_when: None,
        level: LevelRule::Fixed(Level::Medium),
        always_ask: false,
        asks_when: Vec::new(),
        is_composite: false,
        needs_attendance: false,
        is_withheld: false,
    };
    static IDS: AtomicU64 = AtomicU64::new(1);
    let key = id_from_bits(IDS.fetch_add(1, Ordering::Relaxed).into());
    let agent = Agent { tenant: "default".into(), name: agent.into(), ..Agent::default() };
    Arc::new(Proposal::new(
        &agent,
        &tool,
        ProposalParts {
            definition: revision(),
            key,
            given: None,
            arguments,
            action: Action::Local,
        },
    ))
}

pub(crate) fn draft(proposal: &Proposal) -> Draft {
    Draft {
        id: proposal.key(),
        profile: None,
        intent: Intent {
            tenant: "default".into(),
            agent: proposal.agent().into(),
            session: None,
            fingerprint: proposal.fingerprint(),
            dedupe: Dedupe::Window,
            key: None,
            repeat_of: None,
            approval_id: None,
            plan: None,
            effect: Effect::Write,
            attempt_token: None,
        },
        tool: "shop_refund".into(),
        source: Some("shop".into()),

        origin: Origin::Library,
        inferred_session: None,
        turn: None,
        revision: revision(),
        grounds: "a test".into(),
        requirements: Default::default(),
        approval_ttl: Duration::from_secs(3600),
    }
}

pub(crate) async fn hold(store: &Store, draft: Draft, proposal: &Arc<Proposal>) -> Record {
    match store.admit(draft, Arc::clone(proposal), InitialState::Held).await.unwrap() {
        Admission::Stored(record) => record,
        other => panic!("{other:?}"),
    }
}

pub(crate) async fn approve(store: &Store, held: &Record) {
    let event = Event::Approve(held.digest.to_string());
    store
        .execute(Advance { id: held.id, event, by: Actor::Operator.into(), reason: None })
        .await
        .unwrap()
        .unwrap();
}

pub(crate) async fn read(store: &Store, call: &Record) -> Record {
    store.query(Read { id: call.id, by: Actor::Operator }).await.unwrap().unwrap()
}
