//! A host of agents that does nothing by itself. The test makes each agent's calls, and ends it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::{Client, Era, Mcp, Message, Reply, Server, Upstream, eventually};

/// The host has no room for a run with this goal, until it is finished.
pub(super) const QUEUED: &str = "Wait for room";

/// It loses every execution with this one.
pub(super) const DOOMED: &str = "Get lost";

pub(super) struct Host {
    pub(super) mock: Upstream,
    executions: Arc<Mutex<Executions>>,
}

#[derive(Default)]
struct Executions {
    /// The start requests, by their ids.
    started: HashMap<String, Value>,
    /// The states that were restored, likewise.
    restored: HashMap<String, Value>,
    /// By their goals.
    finished: HashSet<String>,
}

impl Host {
    pub(super) fn up() -> Self {
        let host = Self { mock: Upstream::up(), executions: Arc::default() };
        let executions = Arc::clone(&host.executions);
        host.mock.script(move |request| {
            let (status, body) = executions.lock().answer(request);
            Reply::json(status, body)
                .header("fenced-runtime-interface", "fenced.runtime.interface/v1")
        });
        host
    }

    /// The start request for this goal once it has come, with the state that was `restored` for it.
    pub(super) fn start_of(&self, goal: &str) -> Value {
        eventually(goal, || {
            let Executions { started, restored, .. } = &*self.executions.lock();
            let (id, request) = started.iter().find(|(_, request)| request["goal"] == goal)?;
            let mut request = request.clone();
            request["restored"] = json!(restored.get(id));
            Some(request)
        })
    }

    /// The agent that has this goal, in its window.
    pub(super) fn agent(&self, gate: &Server, goal: &str) -> Mcp {
        let id = self.start_of(goal)["executionId"].as_str().unwrap().to_owned();
        Mcp::http(&Client::anonymous(gate.address).with("x-fenced-execution", id), Era::Modern)
    }

    pub(super) fn finish(&self, goal: &str) {
        self.executions.lock().finished.insert(goal.to_owned());
    }
}

impl Executions {
    fn answer(&mut self, request: &Message) -> (u16, Value) {
        let (body, path) = (request.json(), request.line.split_once("/executions").unwrap().1);
        if path == ":start" {
            if body["goal"] == QUEUED && !self.finished.contains(QUEUED) {
                return (429, json!({"code": "CAPACITY_EXHAUSTED"}));
            }
            self.started.insert(body["executionId"].as_str().unwrap().to_owned(), body);
            return (202, json!({}));
        }
        let (id, action) = path[1..].split_once(['/', ':']).unwrap();
        let goal = self.started.get(id).map(|it| it["goal"].as_str().unwrap().to_owned());
        match (action, goal.filter(|goal| goal != DOOMED)) {
            ("restore", _) => {
                self.restored.insert(id.to_owned(), body["checkpoint"]["state"].clone());
                (200, json!({"restored": true}))
            }
            (_, None) => (404, json!({"code": "EXECUTION_NOT_FOUND"})),
            ("checkpoint", Some(goal)) => {
                let state = json!({"working on": goal});
                let taken =
                    json!({"schemaVersion": "filer/v1", "state": state, "createdAt": "then"});
                (200, json!({"checkpoint": taken}))
            }
            ("result", Some(goal)) if self.finished.contains(&goal) => {
                (200, json!({"status": "SUCCEEDED", "output": {"did": goal}}))
            }
            ("result", _) => (202, json!({})),
            ("events?after=0", _) => {
                (200, json!({"events": [{"sequence": 1, "type": "began", "payload": {"n": 1}}]}))
            }
            _ => (200, json!({"events": []})),
        }
    }
}
