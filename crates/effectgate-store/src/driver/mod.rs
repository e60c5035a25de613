//! What differs between the databases. A driver begins, locks, runs statements, commits and
//! classifies errors, and no more.

mod postgres;
mod sqlite;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use effectgate_core::call::CallId;
use effectgate_core::digest::Digest;
use effectgate_core::grant::GrantId;
use effectgate_core::plan::PlanId;
use effectgate_core::run::RunId;
use effectgate_core::schedule::ScheduleId;
use jiff::Timestamp;

pub(crate) use self::postgres::Server;
pub(crate) use self::sqlite::MAX_WAL_PAGES;
use crate::error::{DbError, DbResult};

/// Where a database is.
#[derive(Clone)]
pub(crate) enum Location {
    File(PathBuf),
    Server(Box<Server>),
}

impl Location {
    /// A connection of its own. It blocks, as everything in a driver does.
    pub(crate) fn connect(&self) -> DbResult<Database> {
        Ok(Database(match self {
            Self::File(path) => Box::new(sqlite::Sqlite::open(path)?),
            Self::Server(server) => Box::new(postgres::Postgres::new(Server::clone(server))?),
        }))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Server(_) => f.write_str("PostgreSQL"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// A consistent view, which blocks nobody.
    Read,
    Write,
}

/// What a transaction keeps all others from changing.
pub(crate) enum Lock {
    /// The rows of these tenants' agents, and whatever else goes by such a pair of names. It also keeps
    /// the settings as they are.
    Agents(BTreeSet<(String, String)>),
    Everything,
}

impl Lock {
    /// Whether whoever holds this has no use for `other`.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Agents(held), Self::Agents(wanted)) => held.is_superset(wanted),
            (held, _) => matches!(held, Self::Everything),
        }
    }
}

pub(crate) trait Driver: Send {
    fn begin(&mut self, access: Access) -> DbResult<()>;

    /// Whether beginning to write has locked everything already.
    fn locks_at_begin(&self) -> bool;

    fn lock(&mut self, lock: &Lock) -> DbResult<()>;

    /// Runs the statements in order, in one round trip, and gives the rows of each.
    fn run(&mut self, statements: &[Statement]) -> DbResult<Vec<Vec<Row>>>;

    /// After an error, whether the commit landed is unknown.
    fn commit(&mut self) -> DbResult<()>;

    fn roll_back(&mut self);

    /// Keeps every other connection out until this one closes. It is [`DbError::InUse`] if one stays
    /// open for about five seconds.
    fn take_alone(&mut self) -> DbResult<()>;

    /// Selects the time by which all users of the database go, in microseconds, and its format.
    fn clock_and_format(&self) -> Statement;

    /// Whether the row that [`Driver::clock_and_format`] selected shows that the tables are not the ones
    /// that this process first found.
    fn is_replaced(&self, _clock: &Row) -> DbResult<bool> {
        Ok(false)
    }

    /// The schema's scripts, numbered from 1 and only ever added to.
    fn migrations(&self) -> &'static [&'static str];

    /// How many of the schema's scripts have been applied.
    fn format(&mut self) -> DbResult<usize>;

    fn migrate(&mut self, script: &str, format: usize) -> DbResult<()>;

    /// Tells other processes, on commit, that this call has changed; none if they find out by
    /// [`Driver::foreign_commits`].
    fn announcement(&self, _id: CallId) -> Option<Statement> {
        None
    }

    /// A number that changes whenever another connection commits, if there is one.
    fn foreign_commits(&mut self) -> Option<i64> {
        None
    }

    /// The length of the write-ahead log, if it is this process that must checkpoint it.
    fn wal_pages(&mut self) -> Option<i64> {
        None
    }

    /// Copies what it can of the write-ahead log into the database, without making anyone wait.
    fn checkpoint(&mut self) {}

    /// The server's settings under which a commit may be forgotten.
    fn unsafe_settings(&mut self) -> DbResult<Vec<String>> {
        Ok(Vec::new())
    }
}

pub(crate) struct Database(Box<dyn Driver>);

impl Database {
    /// A new SQLite file that is thrown away if anything fails, and so needs no journal beside it.
    pub(crate) fn create(path: &Path) -> DbResult<Self> {
        Ok(Self(Box::new(sqlite::Sqlite::create(path)?)))
    }

    /// A SQLite file that nobody is writing. Nothing is written to it, or beside it.
    pub(crate) fn read_only(path: &Path) -> DbResult<Self> {
        Ok(Self(Box::new(sqlite::Sqlite::read_only(path)?)))
    }

    pub(crate) fn begin(&mut self, access: Access) -> DbResult<Transaction<'_>> {
        self.0.begin(access)?;
        Ok(Transaction { driver: self.0.as_mut(), is_open: true })
    }

    pub(crate) fn driver(&mut self) -> &mut dyn Driver {
        self.0.as_mut()
    }
}

/// Rolls back when dropped.
pub(crate) struct Transaction<'a> {
    pub(crate) driver: &'a mut dyn Driver,
    is_open: bool,
}

impl Transaction<'_> {
    pub(crate) fn run(&mut self, statements: &[Statement]) -> DbResult<Vec<Vec<Row>>> {
        if statements.is_empty() { Ok(Vec::new()) } else { self.driver.run(statements) }
    }

    pub(crate) fn query(&mut self, statement: Statement) -> DbResult<Vec<Row>> {
        Ok(self.run(&[statement])?.pop().unwrap_or_default())
    }

    /// The latest format that this release knows.
    pub(crate) fn formats(&self) -> usize {
        self.driver.migrations().len()
    }

    /// Takes the schema from one format to another.
    pub(crate) fn migrate(&mut self, from: usize, to: usize) -> DbResult<()> {
        let mut scripts = self.driver.migrations().iter().zip(1..=to).skip(from);
        scripts.try_for_each(|(script, format)| self.driver.migrate(script, format))
    }

    pub(crate) fn commit(mut self) -> DbResult<()> {
        self.driver.commit()?;
        self.is_open = false;
        Ok(())
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if self.is_open {
            self.driver.roll_back();
        }
    }
}

/// SQL that both databases take, with parameters written `?1`.
pub(crate) struct Statement {
    pub(crate) sql: Cow<'static, str>,
    pub(crate) parameters: Vec<Cell>,
}

macro_rules! statement {
    ($sql:expr $(, $parameter:expr)* $(,)?) => {
        $crate::driver::Statement { sql: $sql.into(), parameters: vec![$($crate::driver::Cell::from($parameter)),*] }
    };
}
pub(crate) use statement;

#[derive(Clone, Debug)]
pub(crate) enum Cell {
    Null,
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
}

macro_rules! cell_from {
    ($($source:ty => $convert:expr),+ $(,)?) => {$(
        impl From<$source> for Cell {
            fn from(value: $source) -> Self {
                $convert(value)
            }
        }
    )+};
}

cell_from! {
    i64 => Self::Integer,
    bool => |flag| Self::Integer(i64::from(flag)),
    Timestamp => |time: Timestamp| Self::Integer(time.as_microsecond()),
    String => Self::Text,
    &String => |text: &String| Self::Text(text.clone()),
    &str => |text: &str| Self::Text(text.to_owned()),
    CallId => |id: CallId| Self::Text(id.to_string()),
    PlanId => |id: PlanId| Self::Text(id.to_string()),
    GrantId => |id: GrantId| Self::Text(id.to_string()),
    RunId => |id: RunId| Self::Text(id.to_string()),
    ScheduleId => |id: ScheduleId| Self::Text(id.to_string()),
    Digest => |digest: Digest| Self::Bytes(digest.as_bytes().to_vec()),
    &[u8] => |bytes: &[u8]| Self::Bytes(bytes.to_vec()),
}

impl<T: Into<Self>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

pub(crate) struct Row(pub(crate) Vec<Cell>);

impl Row {
    pub(crate) fn text(&self, column: usize) -> DbResult<&str> {
        match self.0.get(column) {
            Some(Cell::Text(text)) => Ok(text),
            _ => Err(DbError::other("a column is not text")),
        }
    }

    pub(crate) fn integer(&self, column: usize) -> DbResult<i64> {
        match self.0.get(column) {
            Some(Cell::Integer(number)) => Ok(*number),
            _ => Err(DbError::other("a column is not an integer")),
        }
    }

    pub(crate) fn digest(&self, column: usize) -> DbResult<Digest> {
        match self.0.get(column) {
            Some(Cell::Bytes(bytes)) if let Ok(bytes) = <[u8; 32]>::try_from(&bytes[..]) => {
                Ok(bytes.into())
            }
            _ => Err(DbError::other("a column is not a digest")),
        }
    }

    /// The row's first column.
    pub(crate) fn time(&self) -> DbResult<Timestamp> {
        Timestamp::from_microsecond(self.integer(0)?).map_err(DbError::other)
    }

    /// The row's last column, unless that is null.
    pub(crate) fn into_bytes(mut self) -> DbResult<Option<Vec<u8>>> {
        match self.0.pop() {
            Some(Cell::Bytes(bytes)) => Ok(Some(bytes)),
            Some(Cell::Null) => Ok(None),
            _ => Err(DbError::other("a column is not bytes")),
        }
    }
}
