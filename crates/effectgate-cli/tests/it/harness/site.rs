//! One installation: a configuration, its data, its shop, and the processes that run on them.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::client::Client;
use super::mcp::{Era, Mcp};
use super::process::{Process, Run, effectgate, state_home};
use super::upstream::Upstream;

pub(crate) const REFUND: &str = "shop_create_refund";

/// The arguments of [`REFUND`].
pub(crate) fn refund(amount: u64) -> Value {
    json!({"body": {"amount": amount}})
}

pub(crate) fn description(paths: Value) -> Value {
    json!({"openapi": "3.0.3", "info": {"title": "Shop", "version": "1"}, "paths": paths})
}

pub(crate) fn token(principal: &str) -> String {
    format!("test-token-of-{principal}-0123456789abcdef")
}

/// The writes of the agent `support` are held, and those of `trusted` allowed; `ops` approves. The
/// tenant `other` has the agent `rival` and the approver `outsider`.
pub(crate) struct Site {
    pub(crate) shop: Upstream,
    /// What its processes get as their environment.
    pub(crate) env: Vec<(String, String)>,
    config: Value,
    folder: TempDir,
    /// Kept here for the commands that other threads start.
    state_home: Arc<TempDir>,
}

impl Site {
    pub(crate) fn new() -> Self {
        Self::before(Upstream::up())
    }

    /// See [`Site::edit`].
    pub(crate) fn with(patch: Value) -> Self {
        let mut site = Self::new();
        site.edit(patch);
        site
    }

    pub(crate) fn before(shop: Upstream) -> Self {
        let variable = |name: &str| format!("{}_TOKEN", name.to_uppercase());
        let env = ["support", "trusted", "rival", "ops", "outsider"];
        let env = env.map(|name| (variable(name), token(name))).into();
        let agent = |name, tenant, level| {
            let token = json!({"env": variable(name)});
            json!({"token": token, "tenant": tenant, "level": level, "rate": "off", "hold": "0s"})
        };
        let approver = |name, tenant| json!({"token": {"env": variable(name)}, "tenant": tenant});
        let config = json!({
            "listen": "127.0.0.1:0",
            "sources": {"shop": {"openapi": "shop.yaml", "url": shop.url(), "tenants": ["*"]}},
            "agents": {
                "support": agent("support", "default", "safe"),
                "trusted": agent("trusted", "default", "high"),
                "rival": agent("rival", "other", "safe"),
            },
            "approvers": {"ops": approver("ops", "default"), "outsider": approver("outsider", "other")},
        });
        let folder = TempDir::new().unwrap();
        let mut site = Self { shop, env, config: json!({}), folder, state_home: state_home() };
        site.write("shop.yaml", include_str!("shop.yaml"));
        site.edit(config);
        site
    }

    /// Changes the configuration by a JSON merge patch, in which null removes a key.
    pub(crate) fn edit(&mut self, patch: Value) {
        merge(&mut self.config, patch);
        self.write("effectgate.yaml", &format!("{:#}", self.config));
    }

    /// [`Site::edit`], for the source's own entry.
    pub(crate) fn edit_source(&mut self, patch: Value) {
        self.edit(json!({"sources": {"shop": patch}}));
    }

    /// Adds a source with the shop's description and upstream, and then this patch.
    pub(crate) fn add_source(&mut self, name: &str, patch: Value) {
        let mut source = json!({"openapi": "shop.yaml", "url": self.shop.url(), "tenants": ["*"]});
        merge(&mut source, patch);
        self.edit(json!({"sources": {name: source}}));
    }

    /// Replaces the shop's description with one of these paths.
    pub(crate) fn describe(&self, paths: Value) {
        self.write("shop.yaml", &description(paths).to_string());
    }

    /// Changes the schema of [`REFUND`], so that its amount may be anything.
    pub(crate) fn loosen_schema(&self) {
        let changed = self.read("shop.yaml").replace("amount: {type: integer}", "amount: {}");
        self.write("shop.yaml", &changed);
    }

    pub(crate) fn set_env(&mut self, name: &str, value: impl Into<String>) {
        self.env.push((name.to_owned(), value.into()));
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// A running gate never sees half of the file.
    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path("draft"), text).unwrap();
        fs::rename(self.path("draft"), self.path(name)).unwrap();
    }

    pub(crate) fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path(".effectgate/effectgate.db")).unwrap()
    }

    /// Every byte in the data folder, as text.
    pub(crate) fn data(&self) -> String {
        let files = fs::read_dir(self.path(".effectgate")).unwrap();
        let bytes = files.flat_map(|file| fs::read(file.unwrap().path()).unwrap());
        String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
    }

    /// The binary on this site's own files, with arguments that are split at spaces.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = effectgate();
        command.env("XDG_STATE_HOME", self.state_home.path());
        command.envs(self.env.clone()).arg("--config").arg(self.path("effectgate.yaml"));
        command.args(line.split(' '));
        command
    }

    /// [`Site::command`], run by a shell's `script`, in which it is `"$@"`.
    pub(crate) fn in_shell(&self, script: &str, line: &str) -> Command {
        let (command, mut shell) = (self.command(line), Command::new("sh"));
        shell.args(["-c", script, "sh"]).arg(command.get_program()).args(command.get_args());
        shell.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell
    }

    pub(crate) fn cli(&self, line: &str) -> Run {
        Process::run(&mut self.command(line))
    }

    /// [`Site::cli`], with a line on its standard input.
    pub(crate) fn cli_fed(&self, line: &str, input: &str) -> Run {
        let mut process = Process::spawn(&mut self.command(line));
        process.write_line(input);
        process.finish()
    }

    /// [`Site::command`], for a process that aborts at this crash point.
    pub(crate) fn doomed(&self, line: &str, point: &str) -> Command {
        let mut command = self.command(line);
        // A core dump goes with the site.
        command.env("EFFECTGATE_CRASH_AT", point).current_dir(self.path(""));
        command
    }

    pub(crate) fn serve(&self) -> Server {
        Server::start(&mut self.command("serve --listen 127.0.0.1:0"))
    }

    /// Replaces `gate` with one that runs on the files as they now are, on either database.
    pub(crate) fn revise(&self, gate: Server) -> Server {
        gate.stop();
        self.cli("activate").exits(0);
        self.serve()
    }

    pub(crate) fn mcp(&self, agent: &str, era: Era) -> Mcp {
        let mut command = self.command(&format!("--agent {agent} mcp --listen 127.0.0.1:0"));
        Mcp::stdio(Process::spawn(&mut command), era)
    }
}

/// Applies a JSON merge patch, in which null removes a key.
pub(crate) fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(members), Value::Object(changes)) => {
            for (key, change) in changes {
                match change {
                    Value::Null => drop(members.remove(&key)),
                    change => merge(members.entry(key).or_insert(Value::Null), change),
                }
            }
        }
        (target, patch) => *target = patch,
    }
}

/// `effectgate serve`, running.
pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    pub(crate) process: Process,
}

impl Server {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut process = Process::spawn(command);
        let address = process.watch("the gate listened", |process| {
            let log = process.stderr();
            let (_, rest) = log.split_once("listening on http://")?;
            rest.split(|it: char| !it.is_ascii_digit() && !".:".contains(it)).next()?.parse().ok()
        });
        Self { address, process }
    }

    pub(crate) fn client(&self, principal: &str) -> Client {
        Client::anonymous(self.address)
            .with("authorization", format!("Bearer {}", token(principal)))
    }

    /// The binary as a client of this gate, with no files of its own.
    pub(crate) fn cli(&self, principal: &str, line: &str) -> Run {
        let url = format!("http://{}", self.address);
        let mut command = effectgate();
        command.env("EFFECTGATE_TOKEN", token(principal)).args(["--url", &url]);
        Process::run(command.args(line.split(' ')))
    }

    /// SIGTERM. Afterwards the upstream's count is final.
    #[track_caller]
    pub(crate) fn stop(self) -> Run {
        self.process.signal("TERM");
        self.process.finish().exits(0)
    }

    /// SIGKILL.
    #[track_caller]
    pub(crate) fn kill(self) {
        let run = self.process.kill();
        assert_eq!(run.code, None, "it had ended by itself: {run:#?}");
    }
}
