//! A gate's database of either kind, from the outside.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use rusqlite::Connection;

use super::age::Shift;

/// The kinds, by the names of their folders in a fixture.
pub(super) const KINDS: [&str; 2] = ["sqlite", "postgres"];

pub(super) enum Database {
    Sqlite(PathBuf),
    /// Its URL.
    Postgres(String),
}

impl Database {
    /// The one column that `select` gives, which is text of one line.
    pub(super) fn texts(&self, select: &str) -> Vec<String> {
        match self {
            Self::Sqlite(file) => {
                let connection = Connection::open(file).unwrap();
                let mut statement = connection.prepare(select).unwrap();
                statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
            }
            Self::Postgres(url) => {
                let rows = client("psql", url, &["-XqAt", "--command", select]);
                rows.lines().map(str::to_owned).collect()
            }
        }
    }

    pub(super) fn execute(&self, sql: &str) {
        self.texts(sql);
    }

    pub(super) fn count(&self, table: &str) -> usize {
        self.texts(&format!("SELECT CAST(COUNT(*) AS TEXT) FROM {table}"))[0].parse().unwrap()
    }

    pub(super) fn format(&self) -> usize {
        let select = match self {
            Self::Sqlite(_) => "SELECT CAST(user_version AS TEXT) FROM pragma_user_version",
            Self::Postgres(_) => "SELECT MAX(number) FROM format",
        };
        self.texts(select)[0].parse().unwrap()
    }

    /// Each table and column, in the order of the tables' names and the columns' places. PostgreSQL's
    /// `format` is left out, since SQLite has that in its header.
    pub(super) fn columns(&self) -> Vec<(String, String)> {
        let found = self.texts(match self {
            Self::Sqlite(_) => {
                "SELECT t.name || ' ' || c.name FROM sqlite_schema t, pragma_table_info(t.name) c
                 WHERE t.type = 'table' ORDER BY t.name, c.cid"
            }
            Self::Postgres(_) => {
                "SELECT table_name || ' ' || column_name FROM information_schema.columns
                 WHERE table_schema = 'public' AND table_name <> 'format' ORDER BY table_name, ordinal_position"
            }
        });
        let split = found.iter().map(|it| it.split_once(' ').unwrap());
        split.map(|(table, column)| (table.to_owned(), column.to_owned())).collect()
    }

    pub(super) fn tables(&self) -> Vec<String> {
        let mut tables: Vec<_> = self.columns().into_iter().map(|(table, _)| table).collect();
        tables.dedup();
        tables
    }

    pub(super) fn save_in(&self, folder: &Path) {
        match self {
            Self::Sqlite(file) => {
                // Closing leaves all of it in the one file.
                Connection::open(file).unwrap().execute_batch("VACUUM").unwrap();
                fs::copy(file, folder.join("effectgate.db")).unwrap();
            }
            Self::Postgres(url) => {
                let dump = client("pg_dump", url, &["--no-owner", "--no-privileges"]);
                // These differ between versions of PostgreSQL, and one does not take another's.
                let noise = ["--", "SET ", "\\restrict", "\\unrestrict"];
                let kept = dump
                    .lines()
                    .filter(|it| !it.is_empty() && !noise.iter().any(|n| it.starts_with(n)));
                let lines: Vec<_> =
                    ["SET client_encoding = 'UTF8';"].into_iter().chain(kept).collect();
                fs::write(folder.join("dump.sql"), lines.join("\n") + "\n").unwrap();
            }
        }
    }

    /// Fills it with what [`Database::save_in`] wrote, and moves its times.
    pub(super) fn load_from(&self, folder: &Path, shift: Shift) {
        match self {
            Self::Sqlite(file) => {
                fs::write(file, fs::read(folder.join("effectgate.db")).unwrap()).unwrap();
                shift.sqlite(file, &self.columns());
            }
            Self::Postgres(url) => {
                let script = tempfile::NamedTempFile::new().unwrap();
                let dump = fs::read_to_string(folder.join("dump.sql")).unwrap();
                fs::write(&script, shift.dump(&dump)).unwrap();
                let script = script.path().to_str().unwrap();
                client("psql", url, &["-Xq1", "--set", "ON_ERROR_STOP=1", "--file", script]);
            }
        }
    }
}

fn client(program: &str, url: &str, arguments: &[&str]) -> String {
    let program = Path::new(&env::var_os("EFFECTGATE_TEST_PG_BIN").unwrap()).join(program);
    let mut command = Command::new(program);
    command.env("PGCLIENTENCODING", "UTF8").args(["--dbname", url]).args(arguments);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
