//! Approvers are people: how they are counted, when their approvals stop counting, and how those came.

mod counting;
mod restoring;
mod revoking;
mod ways;

use std::ops::Deref;

use serde_json::{Value, json};

use crate::harness::{Client, Server, Site, token};

/// Makes `ops` an admin, and has refunds of 100 or more need `approvals`.
fn require(site: &mut Site, approvals: Value) {
    let rule =
        json!({"when": "args.body.amount >= 100", "decision": "ask", "approvals": approvals});
    site.edit(json!({"approvers": {"ops": {"admin": true}}, "policy": [rule]}));
}

fn configure_admin(site: &mut Site, name: &str) {
    site.set_env(name, token(name));
    site.edit(json!({"approvers": {name: {"token": {"env": name}, "admin": true}}}));
}

/// Whoever holds an issued token, as a client of one gate.
struct Holder {
    id: String,
    secret: String,
    client: Client,
}

impl Holder {
    #[track_caller]
    fn of(gate: &Server, issued: &Value) -> Self {
        let [id, secret] = ["id", "token"].map(|it| issued[it].as_str().unwrap().to_owned());
        Self { id, client: bearer(gate, &secret), secret }
    }

    #[track_caller]
    fn made_by(admin: &Client, gate: &Server, role: &str, name: &str) -> Self {
        Self::of(gate, &admin.post("/v1/tokens", json!({"role": role, "name": name})))
    }

    /// `token` is the role, the name and any options.
    #[track_caller]
    fn from_operator(site: &Site, gate: &Server, token: &str) -> Self {
        Self::of(gate, &site.cli(&format!("--json token create {token}")).exits(0).json())
    }

    fn at(&self, gate: &Server) -> Client {
        bearer(gate, &self.secret)
    }

    fn route(&self, command: &str) -> String {
        format!("/v1/tokens/{}/{command}", self.id)
    }

    #[track_caller]
    fn revoke(&self, site: &Site) {
        site.cli(&format!("token revoke {}", self.id)).exits(0);
    }
}

impl Deref for Holder {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

fn bearer(gate: &Server, secret: &str) -> Client {
    Client::anonymous(gate.address).with("authorization", format!("Bearer {secret}"))
}

/// A client with the console session that `proof` begins.
fn signed_in(gate: &Server, proof: Value) -> Client {
    let session = Client::anonymous(gate.address).post("/session", proof);
    let cookie = session.message.header("set-cookie").unwrap().split(';').next().unwrap();
    let browser = Client::anonymous(gate.address).with("cookie", cookie);
    browser.with("effectgate-csrf", session.text("/csrf"))
}

/// The audit log's entries with this action.
fn audited(site: &Site, action: &str) -> Vec<Value> {
    let log = site.cli("audit export").exits(0).stdout;
    let entries = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    entries.filter(|entry| entry["action"] == action).collect()
}
