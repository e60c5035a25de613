//! `init`, `add`, `snippet` and `move-data`.

mod adding;
mod credentials;
mod moving;
mod snippets;
mod wrapping;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Process, Run, Upstream, description, effectgate, state_home};

const TOKEN: &str = "hush-credential-4711";

/// A project's folder, with the description `api.json` of a service.
struct Folder {
    root: PathBuf,
    service: Upstream,
    _folder: TempDir,
}

impl Folder {
    fn new() -> Self {
        Self::secured_by(json!({"type": "http", "scheme": "bearer"}))
    }

    fn secured_by(scheme: Value) -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let mut api = description(json!({"/orders": {"get": {}, "post": {}}}));
        api["components"] = json!({"securitySchemes": {"only": scheme}});
        fs::write(root.join("api.json"), api.to_string()).unwrap();
        Self { root, service: Upstream::up(), _folder: folder }
    }

    /// The binary in this folder, with arguments that are split at spaces.
    fn command(&self, line: &str) -> Command {
        let mut command = effectgate();
        command.current_dir(&self.root).args(line.split_whitespace());
        command
    }

    fn cli(&self, line: &str) -> Run {
        Process::run(&mut self.command(line))
    }

    /// `init` or `add`, and any options, for the description.
    fn import(&self, line: &str, env: &[(&str, &str)]) -> Run {
        let line = format!("{line} api.json --base-url {}", self.service.url());
        Process::run(self.command(&line).envs(env.iter().copied()))
    }

    fn init(&self) -> Run {
        self.import("init", &[("SHOP_TOKEN", TOKEN)]).exits(0)
    }

    fn text(&self) -> String {
        fs::read_to_string(self.root.join("effectgate.yaml")).unwrap()
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.root.join(name), contents).unwrap();
    }

    fn settings(&self) -> Value {
        serde_saphyr::from_str(&self.text()).unwrap()
    }

    /// The `Authorization` with which a read of `source` reaches the service.
    #[track_caller]
    fn authorization(&self, source: &str, env: &[(&str, &str)]) -> String {
        let mut call = self.command("call");
        Process::run(call.arg(format!("{source}:GET /orders")).envs(env.iter().copied())).exits(0);
        self.service.deliveries().pop().unwrap().header("authorization").unwrap().to_owned()
    }
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn data_folders() -> Vec<String> {
    names_in(&state_home().path().join("effectgate/data"))
}
