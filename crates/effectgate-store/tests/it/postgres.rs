//! A PostgreSQL database for one test, and a way to it that can fail. The binary's tests share this.
#![allow(dead_code, reason = "each of the two suites uses a part")]

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Output};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, process, thread};

use parking_lot::Mutex;

pub(crate) const MASTER_KEY: &str = "dGhlIG1hc3RlciBrZXkgb2YgdGhlc2UgdGVzdHMuLi4=";

/// The superuser's URL of the server that `scripts/test` starts.
fn server() -> String {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let url = variable("EFFECTGATE_TEST_PG_BIN").and(variable("EFFECTGATE_TEST_POSTGRES"));
    url.unwrap_or_else(|| {
        panic!(
            "this test needs PostgreSQL: run it with scripts/test, or name a server in \
             EFFECTGATE_TEST_POSTGRES and the folder of psql in EFFECTGATE_TEST_PG_BIN"
        )
    })
}

/// An empty database, which ends with its handle.
pub(crate) struct Database {
    pub(crate) name: String,
    pub(crate) url: String,
    server: String,
}

impl Database {
    /// Panics if there is no server.
    pub(crate) fn create() -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let server = server();
        let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        let name =
            format!("test_{time}_{}_{}", process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let created = psql(&server, &format!("CREATE DATABASE {name}"));
        assert!(created.status.success(), "{created:?}");
        let url = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
        Self { name, url, server }
    }

    /// Runs a script, and gives the rows that it selects.
    #[track_caller]
    pub(crate) fn sql(&self, script: &str) -> String {
        let output = psql(&self.url, script);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        psql(&self.server, &format!("DROP DATABASE {} WITH (FORCE)", self.name));
    }
}

fn psql(url: &str, script: &str) -> Output {
    let psql = Path::new(&env::var_os("EFFECTGATE_TEST_PG_BIN").unwrap()).join("psql");
    Command::new(psql).args(["-XqAt", "--dbname", url, "--command", script]).output().unwrap()
}

/// What a [`Relay`] does with the bytes that it is given.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Line {
    #[default]
    Open,
    /// Every connection is closed.
    Cut,
    /// The next `COMMIT` never arrives. To the server, its client has paused with its locks held.
    SwallowsCommit,
    /// The next `COMMIT` arrives, and the connection closes in place of its reply.
    LosesCommitReply,
}

/// Another way to a database.
pub(crate) struct Relay {
    pub(crate) url: String,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Default)]
struct Shared {
    line: Line,
    clients: Vec<TcpStream>,
}

impl Relay {
    pub(crate) fn to(database: &Database) -> Self {
        let server = database.url.split(['@', '/']).nth(3).unwrap();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let url = database.url.replace(server, &listener.local_addr().unwrap().to_string());
        let (server, shared) = (server.parse().unwrap(), Arc::default());
        let relay = Self { url, shared: Arc::clone(&shared) };
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let shared = Arc::clone(&shared);
                thread::spawn(move || carry(client, server, &shared));
            }
        });
        relay
    }

    pub(crate) fn set(&self, line: Line) {
        let mut shared = self.shared.lock();
        shared.line = line;
        if line == Line::Cut {
            shared.clients.drain(..).for_each(|client| drop(client.shutdown(Shutdown::Both)));
        }
    }

    /// A fault that is meant for one commit leaves the line open once it has struck.
    pub(crate) fn is_open(&self) -> bool {
        self.shared.lock().line == Line::Open
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.set(Line::Cut);
    }
}

#[expect(clippy::disallowed_methods, reason = "a test dials its own database")]
fn carry(mut client: TcpStream, server: SocketAddr, shared: &Mutex<Shared>) -> io::Result<()> {
    match &mut *shared.lock() {
        Shared { line: Line::Cut, .. } => return Ok(()),
        Shared { clients, .. } => clients.push(client.try_clone()?),
    }
    let mut server = TcpStream::connect(server)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut replies, mut back) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || {
        let _ = io::copy(&mut replies, &mut back);
        back.shutdown(Shutdown::Both)
    });
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = client.read(&mut buffer) {
        let bytes = &buffer[..length];
        if bytes.ends_with(b"COMMIT\0") {
            let line = &mut shared.lock().line;
            match *line {
                Line::Open => {}
                Line::Cut => break,
                Line::SwallowsCommit => {
                    *line = Line::Open;
                    continue;
                }
                Line::LosesCommitReply => {
                    *line = Line::Open;
                    client.shutdown(Shutdown::Both)?;
                }
            }
        }
        server.write_all(bytes)?;
    }
    server.shutdown(Shutdown::Write)
}
