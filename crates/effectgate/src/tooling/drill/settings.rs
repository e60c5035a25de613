//! A replica's settings.
//!
//! Of the user's file, only the keys that are listed here are copied. None of them can name an
//! address, a command, a file or a secret, and a key that is added to the configuration later stays
//! out until someone lists it.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use effectgate_core::digest::Hasher;
use serde_json::{Map, Value, json};

use super::descriptions::Copied;
use super::{Canary, LABEL, LOOKUP_PREFIX, Replica, TOKEN_PATH};
use crate::config::{Config, DEFAULT_TENANT, SetupError};
use crate::revision::{LOCAL_AGENT, tenant};
use crate::tokens::random;

const OF_FILE: &[&str] = &["version"];
const OF_SOURCE: &[&str] =
    &["form_brackets", "idempotency_header", "max_response_bytes", "tenants", "user_agent"];
const OF_TOOL: &[&str] = &[
    "always_ask",
    "confirm",
    "dedupe",
    "effect",
    "failed_when",
    "fixed",
    "level",
    "next",
    "read_when",
    "reconcile",
    "response",
    "secret_arguments",
    "stamp",
    "unattended",
    "unknown_when",
];
const OF_AUTH: &[&str] = &["header", "prefix", "query"];
const OF_AWS: &[&str] = &["region", "service"];
/// Without the keys of a login, which would take a person, it is the client credentials flow.
const OF_OAUTH2: &[&str] = &["client_auth", "parameters", "scopes", "subject_token_type"];
const OF_AGENT: &[&str] = &["level", "max_result_bytes", "read_only", "tenant", "tools"];
const OF_APPROVER: &[&str] = &["tenant"];
/// Without `budget`, which the drill's own calls would use up.
const OF_RULE: &[&str] =
    &["agents", "approvals", "decision", "message", "name", "tenants", "tools", "when"];

/// The keys within `auth` that take a secret, and those that take a secret or plain text.
const SECRETS: &[&str] = &[
    "access_key_id",
    "bearer",
    "client_secret",
    "password",
    "secret",
    "secret_access_key",
    "session_token",
    "subject_token",
];
const NAMES: &[&str] = &["client_id", "username"];

/// How long the calls that a kill has cut off stay `sending`, which the drill must wait out.
const LEASE: &str = "3s";

/// Long enough that a call which the mock keeps waiting is still in flight at the kill.
const TIMEOUT: &str = "10m";

/// Makes a replica's settings, and gives the replica the canaries and tokens that go with them.
pub(super) struct Copier<'r> {
    replica: &'r mut Replica,
    mock: SocketAddr,
    seed: [u8; 32],
}

impl<'r> Copier<'r> {
    pub(super) fn new(replica: &'r mut Replica, mock: SocketAddr) -> Result<Self, SetupError> {
        Ok(Self { replica, mock, seed: random().map_err(SetupError::new)? })
    }

    /// The whole file, with the sources that are `described`.
    pub(super) fn file(&mut self, config: &Config, described: &[(&str, Copied)]) -> Value {
        let written = &config.plain;
        let sources = described.iter().map(|(name, description)| {
            (*name, self.source(name, &written["sources"][name], description))
        });
        let sources: Value = sources.collect();

        let agents = config.file.agents.keys().map(|name| name.0.as_str()).chain([LOCAL_AGENT]);
        let agents: BTreeSet<_> = agents.collect();
        let agent = |name: &str| (name.to_owned(), self.agent(name, &written["agents"][name]));
        let agents: Map<_, _> = agents.into_iter().map(agent).collect();

        // The local operator has no token, and sees every tenant. So each gets an approver in their place.
        let tenants = config.file.agents.values().map(|agent| tenant(agent.tenant.as_ref()));
        let tenants: BTreeSet<_> = tenants.chain([DEFAULT_TENANT.to_owned()]).collect();
        let operators = tenants.into_iter().enumerate();
        let operators: Map<_, _> = operators
            .map(|(index, tenant)| (format!("drill-operator-{index}"), json!({"tenant": tenant})))
            .collect();
        let approvers = members(&written["approvers"]).chain(&operators);
        let approvers: Value =
            approvers.map(|(name, entry)| (name, self.approver(name, entry))).collect();

        let rules = written["policy"].as_array().into_iter().flatten().enumerate();
        let policy: Value = rules.map(|(index, it)| self.rule(index, it, &operators)).collect();
        let own = json!({
            "listen": "127.0.0.1:0",
            "data": "data",
            "lease": LEASE,
            "max_active_agents": agents.len(),
            "sources": sources,
            "agents": agents,
            "approvers": approvers,
            "policy": policy,
        });
        self.entry("", written, OF_FILE, own)
    }

    fn source(&mut self, name: &str, written: &Value, description: &Copied) -> Value {
        let at = format!("sources.{name}.");
        let tools = members(&written["tools"])
            .map(|(key, tool)| (key, self.tool(&format!("{at}tools.{key}."), tool)));
        let tools: Value = tools.collect();
        let headers = written["forward_headers"].as_array().into_iter().flatten().cloned();
        let mut own = json!({
            "openapi": description.file.to_string_lossy(),
            "references": {"root": description.root.to_string_lossy()},
            "url": format!("http://{}/{name}", self.mock),
            "timeout": TIMEOUT,
            "forward_headers": headers.chain([LABEL.into()]).collect::<Value>(),
            "tools": tools,
        });
        if written["auth"].is_object() {
            own["auth"] = self.auth(name, &format!("{at}auth."), &written["auth"], OF_AUTH);
        }
        self.entry(&at, written, OF_SOURCE, own)
    }

    fn tool(&mut self, at: &str, written: &Value) -> Value {
        let mut tool = self.entry(at, written, OF_TOOL, json!({}));
        // A lookup that the gate derives has all the write's parameters, and so its label, anyway.
        if let Some(lookup) = tool.get_mut("reconcile").filter(|it| it.is_object()) {
            lookup["arguments"][LABEL] = format!("'{LOOKUP_PREFIX}' + args.{LABEL}").into();
        }
        tool
    }

    /// `auth` or a part of it, of the same kind, with canaries for its secrets.
    fn auth(&mut self, source: &str, at: &str, written: &Value, kept: &[&str]) -> Value {
        let mut own = json!({});
        for (key, value) in members(written).filter(|(_, value)| !value.is_null()) {
            let (name, within) = (format!("{at}{key}"), format!("{at}{key}."));
            own[key] = match key.as_str() {
                "basic" => self.auth(source, &within, value, &[]),
                "aws" => self.auth(source, &within, value, OF_AWS),
                "oauth2" => self.auth(source, &within, value, OF_OAUTH2),
                "token_url" => {
                    let token = self.canary(&format!("the token from {name}"), Some(source));
                    self.replica.access_tokens.insert(source.to_owned(), token);
                    format!("http://{}/{source}{TOKEN_PATH}", self.mock).into()
                }
                key if NAMES.contains(&key) && !value.is_object() => value.clone(),
                key if NAMES.contains(&key) || SECRETS.contains(&key) => {
                    self.secret(&name, Some(source)).0
                }
                _ => continue,
            };
        }
        self.entry(at, written, kept, own)
    }

    fn agent(&mut self, name: &str, written: &Value) -> Value {
        let (reference, token) = self.secret(&format!("agents.{name}.token"), None);
        self.replica.agent_tokens.insert(name.to_owned(), token);
        let own = json!({"token": reference, "rate": "off"});
        self.entry(&format!("agents.{name}."), written, OF_AGENT, own)
    }

    fn approver(&mut self, name: &str, written: &Value) -> Value {
        let (reference, token) = self.secret(&format!("approvers.{name}.token"), None);
        self.replica.approver_tokens.insert(name.to_owned(), token);
        self.entry(&format!("approvers.{name}."), written, OF_APPROVER, json!({"token": reference}))
    }

    fn rule(&mut self, index: usize, written: &Value, operators: &Map<String, Value>) -> Value {
        let mut rule = self.entry(&format!("policy[{index}]."), written, OF_RULE, json!({}));
        // Only an identity provider's agents have a colon, and without the provider they are a mistake.
        if let Some(Value::Array(agents)) = rule.get_mut("agents") {
            agents.retain(|name| !name.as_str().is_some_and(|name| name.contains(':')));
        }
        if let Some(Value::Array(from)) = rule.pointer_mut("/approvals/from")
            && from.contains(&"operator".into())
        {
            from.extend(operators.keys().map(|name| name.as_str().into()));
        }
        rule
    }

    /// The replica's `own` keys, and those of `written` that are `kept`. `at` begins their full names.
    fn entry(&mut self, at: &str, written: &Value, kept: &[&str], mut own: Value) -> Value {
        for (key, value) in members(written) {
            if kept.contains(&key.as_str()) {
                own[key] = value.clone();
            } else if own.get(key).is_none() && !value.is_null() {
                self.replica.left_out.push(format!("{at}{key}"));
            }
        }
        own
    }

    /// A reference to a new canary, and its value. It is in no file, so no file may come to hold it.
    fn secret(&mut self, name: &str, source: Option<&str>) -> (Value, String) {
        let variable = format!("CANARY_{}", self.replica.canaries.len());
        let value = self.canary(name, source);
        self.replica.environment.push((variable.clone(), value.clone()));
        (json!({"env": variable}), value)
    }

    fn canary(&mut self, name: &str, source: Option<&str>) -> String {
        let mut value = Hasher::new("canary").bytes(&self.seed).text(name).finish().to_string();
        value.retain(|it| it.is_ascii_alphanumeric());
        let (name, source) = (name.to_owned(), source.map(str::to_owned));
        self.replica.canaries.push(Canary { name, source, value: value.clone() });
        value
    }
}

/// A section that is missing or empty has none.
fn members(section: &Value) -> impl Iterator<Item = (&String, &Value)> {
    section.as_object().into_iter().flatten()
}

/// JSON is YAML, but for a few characters that YAML refuses or takes for line breaks unless they are escaped.
pub(super) fn as_yaml(settings: &Value) -> String {
    let mut text = String::new();
    for character in settings.to_string().chars() {
        match character {
            '\u{7f}'..='\u{ffff}' => text += &format!("\\u{:04x}", u32::from(character)),
            _ => text.push(character),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_reads_back_as_it_was() {
        let message = "\u{7f}\u{85} é\u{a0}“\u{2028}\u{feff}🫖\\\n";
        let settings = json!({"sources": {}, "policy": [{"decision": "deny", "message": message}]});
        assert_eq!(Config::parse(&as_yaml(&settings)).unwrap().plain, settings);
    }
}
