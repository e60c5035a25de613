//! PostgreSQL: an advisory lock for each agent, and the server's clock.

mod server;

use std::collections::{BTreeSet, HashMap};
use std::error::Error as _;
use std::thread;
use std::time::Duration;

use bytes::BytesMut;
use effectgate_core::call::CallId;
use effectgate_core::digest::Hasher;
use futures_util::future::try_join_all;
use tokio::runtime::Runtime;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, SimpleQueryMessage};

pub(crate) use self::server::Server;
use self::server::{CHANNEL, runtime};
use super::{Access, Cell, Driver, Lock, Row, Statement, statement};
use crate::error::{DbError, DbResult};

/// How long the server may stay silent before the connection is given up. It is above `lock_timeout`.
const ROUND_TRIP: Duration = Duration::from_secs(8);

/// A node that is paused with its locks held is cut off well within the default lease. Commands find their rows by
/// key, and a plan that was made while a table was small would go on scanning it as it grows.
const BEGIN_WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; \
    SET LOCAL idle_in_transaction_session_timeout = '2s'; SET LOCAL lock_timeout = '5s'; \
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off; \
    SET LOCAL plan_cache_mode = force_generic_plan";
const BEGIN_READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; \
    SET LOCAL idle_in_transaction_session_timeout = '60s'";

/// Every writer shares this lock, and one that changes the settings has it alone.
const SETTINGS_LOCK: i64 = i64::from_be_bytes(*b"effgate!");

/// Every connection shares this lock for as long as it is open, and a restore has it alone.
const PRESENCE_LOCK: i64 = i64::from_be_bytes(*b"effgate?");

/// Having that lock alone is tried this often, for about five seconds. Waiting in its queue would keep
/// running gates from connecting meanwhile.
const ALONE_TRIES: usize = 50;
const ALONE_PAUSE: Duration = Duration::from_millis(100);

/// The server drops the connection of a machine that has vanished, and with it that lock, within a minute.
/// And without a synchronous commit, a crash of the server could forget that a call was sent.
const SESSION_SETTINGS: &str = "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; \
    SET tcp_keepalives_count = 3; \
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// One connection, which is made again by the next transaction whenever it has failed.
pub(super) struct Postgres {
    server: Server,
    link: Option<Connected>,
    /// See [`Driver::take_alone`]. A new connection must then be alone too.
    is_alone: bool,
    /// Always present until the drop.
    runtime: Option<Runtime>,
}

struct Connected {
    client: Client,
    prepared: HashMap<String, tokio_postgres::Statement>,
    _connection: tokio_util::task::AbortOnDropHandle<()>,
}

impl Postgres {
    pub(super) fn new(server: Server) -> DbResult<Self> {
        Ok(Self { server, link: None, is_alone: false, runtime: Some(runtime()?) })
    }

    fn connect(&mut self) -> DbResult<()> {
        let (client, _connection) =
            self.runtime.as_ref().ok_or(DbError::Closed)?.block_on(self.server.connect(|_| {}))?;
        self.link = Some(Connected { client, prepared: HashMap::new(), _connection });
        let lock =
            if self.is_alone { "pg_try_advisory_lock" } else { "pg_try_advisory_lock_shared" };
        let sql = format!("{SESSION_SETTINGS}; SELECT {lock}({PRESENCE_LOCK})");
        let refusal = match self.texts(&sql) {
            Ok(answers) if answers.last().is_some_and(|is_taken| is_taken == "t") => return Ok(()),
            Ok(_) if self.is_alone => DbError::InUse,
            Ok(_) => DbError::Locked,
            Err(fault) => fault,
        };
        self.disconnect();
        Err(refusal)
    }

    fn disconnect(&mut self) {
        self.link = None;
        // The connection closes, and its locks go, only once its task has been dropped.
        self.runtime.iter().for_each(|runtime| runtime.block_on(tokio::task::yield_now()));
    }

    fn talk<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Connected) -> Result<T, tokio_postgres::Error>,
    ) -> DbResult<T> {
        let (Some(runtime), Some(link)) = (&self.runtime, &mut self.link) else {
            return Err(DbError::Away("the connection was lost".into()));
        };
        let answer = runtime.block_on(async { tokio::time::timeout(ROUND_TRIP, work(link)).await });
        let silence = |_| DbError::Away("it stopped answering".into());
        let answer = answer.map_err(silence).and_then(|answer| Ok(answer?));
        if matches!(answer, Err(DbError::Away(_))) {
            self.disconnect();
        }
        answer
    }

    fn script(&mut self, sql: &str) -> DbResult<()> {
        self.talk(async |link| link.client.batch_execute(sql).await)
    }

    fn texts(&mut self, sql: &str) -> DbResult<Vec<String>> {
        let first_column = |message| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok().flatten().map(str::to_owned),
            _ => None,
        };
        let messages = self.talk(async |link| link.client.simple_query(sql).await)?;
        Ok(messages.into_iter().filter_map(first_column).collect())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // A plain drop would wait, and may be on another runtime's thread, which forbids that.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Driver for Postgres {
    fn begin(&mut self, access: Access) -> DbResult<()> {
        let sql = if access == Access::Write { BEGIN_WRITE } else { BEGIN_READ };
        // A connection that has lain idle may be dead, and nothing is lost by trying a new one.
        self.script(sql).or_else(|_| self.connect().and_then(|()| self.script(sql)))
    }

    fn locks_at_begin(&self) -> bool {
        false
    }

    fn lock(&mut self, lock: &Lock) -> DbResult<()> {
        let Lock::Agents(agents) = lock else {
            return self.script(&format!("SELECT pg_advisory_xact_lock({SETTINGS_LOCK})"));
        };
        let key = |(tenant, agent): &(String, String)| {
            let digest = Hasher::new("lock").text(tenant).text(agent).finish();
            i64::from_be_bytes(std::array::from_fn(|index| digest.as_bytes()[index]))
        };
        // All nodes take them in one order, so none can deadlock.
        let keys: BTreeSet<i64> = agents.iter().map(key).collect();
        let locks: String =
            keys.iter().map(|key| format!("; SELECT pg_advisory_xact_lock({key})")).collect();
        self.script(&format!("SELECT pg_advisory_xact_lock_shared({SETTINGS_LOCK}){locks}"))
    }

    fn run(&mut self, statements: &[Statement]) -> DbResult<Vec<Vec<Row>>> {
        self.talk(async |Connected { client, prepared, .. }| {
            for Statement { sql, .. } in statements {
                if !prepared.contains_key(sql.as_ref()) {
                    prepared.insert(sql.to_string(), client.prepare(&sql.replace('?', "$")).await?);
                }
            }
            let (client, prepared) = (&*client, &*prepared);
            try_join_all(statements.iter().map(async |Statement { sql, parameters }| {
                let parameters: Vec<_> =
                    parameters.iter().map(|cell| cell as &(dyn ToSql + Sync)).collect();
                let read = |row: tokio_postgres::Row| {
                    (0..row.len()).map(|at| row.try_get(at)).collect::<Result<_, _>>().map(Row)
                };
                let rows = client.query(&prepared[sql.as_ref()], &parameters).await?;
                rows.into_iter().map(read).collect()
            }))
            .await
        })
    }

    fn commit(&mut self) -> DbResult<()> {
        self.script("COMMIT")
    }

    fn roll_back(&mut self) {
        if self.script("ROLLBACK").is_err() {
            self.link = None;
        }
    }

    fn take_alone(&mut self) -> DbResult<()> {
        self.disconnect();
        self.is_alone = true;
        for _ in 1..ALONE_TRIES {
            match self.connect() {
                Err(DbError::InUse) => thread::sleep(ALONE_PAUSE),
                taken => return taken,
            }
        }
        self.connect()
    }

    fn clock_and_format(&self) -> Statement {
        statement!(
            "SELECT (EXTRACT(EPOCH FROM clock_timestamp()) * 1000000)::BIGINT, MAX(number), MAX(tableoid::BIGINT),
             (SELECT oid::BIGINT FROM pg_database WHERE datname = current_database()) FROM format"
        )
    }

    /// A database or a table that is made again gets a new oid. A physical replica has the same ones.
    fn is_replaced(&self, clock: &Row) -> DbResult<bool> {
        let oids = (clock.integer(2)?, clock.integer(3)?);
        Ok(*self.server.first_oids.get_or_init(|| oids) != oids)
    }

    fn migrations(&self) -> &'static [&'static str] {
        &[
            include_str!("../../../migrations/postgres/1.sql"),
            include_str!("../../../migrations/postgres/2.sql"),
        ]
    }

    fn format(&mut self) -> DbResult<usize> {
        let found = self.texts("CREATE TABLE IF NOT EXISTS format (number BIGINT NOT NULL); SELECT MAX(number) FROM format")?;
        found.first().map_or(Ok(0), |number| number.parse().map_err(DbError::other))
    }

    fn migrate(&mut self, script: &str, format: usize) -> DbResult<()> {
        self.script(&format!("{script}; INSERT INTO format VALUES ({format})"))
    }

    fn announcement(&self, id: CallId) -> Option<Statement> {
        Some(statement!("SELECT 1::BIGINT FROM pg_notify(?1, ?2)", CHANNEL, id))
    }

    fn unsafe_settings(&mut self) -> DbResult<Vec<String>> {
        self.texts("SELECT name FROM pg_settings WHERE name = 'fsync' AND setting = 'off'")
    }
}

impl ToSql for Cell {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, AnyError> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql_checked(kind, out),
            Self::Text(text) => text.to_sql_checked(kind, out),
            Self::Bytes(bytes) => bytes.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Cell {
    fn from_sql(kind: &Type, raw: &[u8]) -> Result<Self, AnyError> {
        match *kind {
            Type::INT8 => i64::from_sql(kind, raw).map(Self::Integer),
            Type::BYTEA => Ok(raw.into()),
            _ => String::from_sql(kind, raw).map(Self::Text),
        }
    }

    fn from_sql_null(_: &Type) -> Result<Self, AnyError> {
        Ok(Self::Null)
    }

    fn accepts(kind: &Type) -> bool {
        [Type::INT8, Type::BYTEA, Type::TEXT].contains(kind)
    }
}

impl From<tokio_postgres::Error> for DbError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            let cause = error.source().map(|cause| format!("{error}: {cause}"));
            return Self::Away(cause.unwrap_or_else(|| error.to_string()));
        };
        // The message alone: the detail may quote a row.
        let message = refusal.message().to_owned();
        match *refusal.code() {
            SqlState::LOCK_NOT_AVAILABLE | SqlState::T_R_DEADLOCK_DETECTED => Self::Locked,
            SqlState::DISK_FULL => Self::Full,
            // After a failover, this may be a standby, and a new connection may find the primary.
            SqlState::READ_ONLY_SQL_TRANSACTION => Self::Away(message),
            _ if refusal.parsed_severity() != Some(Severity::Error) => Self::Away(message),
            _ => Self::Other(message),
        }
    }
}
