//! Sites whose gates keep their calls in PostgreSQL.

#[path = "../../../../effectgate-store/tests/it/postgres.rs"]
mod shared;

use std::fs;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use self::shared::MASTER_KEY;
pub(crate) use self::shared::{Database, Line, Relay};
use super::site::Site;

impl Site {
    /// Panics if there is no server. Keep the database while it is used.
    pub(crate) fn on_postgres() -> (Self, Database) {
        let (database, mut site) = (Database::create(), Self::new());
        site.use_database(&database.url);
        (site, database)
    }

    /// For the processes that start from now on.
    pub(crate) fn use_database(&mut self, url: &str) {
        self.set_env("DATABASE_URL", url);
        self.set_env("MASTER_KEY", MASTER_KEY);
        self.edit(
            json!({"database": {"env": "DATABASE_URL"}, "master_key": {"env": "MASTER_KEY"}}),
        );
    }
}

/// A server of one test's own, which speaks only TLS and ends with its handle.
pub(crate) struct TlsServer {
    pub(crate) url: String,
    folder: TempDir,
}

impl TlsServer {
    /// Both are PEM.
    pub(crate) fn start(certificate: &str, key: &str) -> Self {
        // Not in TMPDIR, which the server's user may be unable to enter.
        let mut server = Self { url: String::new(), folder: TempDir::new_in("/tmp").unwrap() };
        fs::write(server.folder.path().join("server.crt"), certificate).unwrap();
        fs::write(server.folder.path().join("server.key"), key).unwrap();
        let started = server.script("start").output().unwrap();
        assert!(started.status.success(), "{started:?}");
        server.url = String::from_utf8(started.stdout).unwrap().trim().to_owned();
        server
    }

    fn script(&self, action: &str) -> Command {
        let mut command =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/postgres"));
        command.arg(action).arg(self.folder.path());
        command
    }
}

impl Drop for TlsServer {
    fn drop(&mut self) {
        let _ = self.script("stop").status();
    }
}
