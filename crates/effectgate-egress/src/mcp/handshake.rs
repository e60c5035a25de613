//! Finding out which era a server is of. It never probes with a call, which a legacy server might carry out.

use std::time::Duration;

use effectgate_core::error::Error;
use effectgate_core::mcp::{Answer, Feature, LEGACY_VERSIONS, MODERN_VERSION, code};
use serde_json::{Value, json};

use super::message::{Outgoing, client};
use super::transport::Transport;

/// How long a child may ignore `server/discover` before it is asked to initialise.
const PROBE: Duration = Duration::from_secs(5);

/// What a server has said of itself.
pub(super) struct Handshake {
    pub(super) version: &'static str,
    capabilities: Value,
}

pub(super) enum Failure {
    /// The child has ended at the probe.
    Probe,
    NotSent(Error),
    /// In words that may be the server's.
    Said(String),
}

impl Handshake {
    pub(super) async fn exchange(transport: &Transport, is_legacy: bool) -> Result<Self, Failure> {
        if is_legacy {
            return Self::initialize(transport).await;
        }
        let (status, is_child) = (transport.status(), matches!(transport, Transport::Stdio(_)));
        let patience =
            if is_child { PROBE.min(status.limits.timeout) } else { status.limits.timeout };
        let mut answer = discover(transport, patience).await;
        if matches!(&answer, Answer::Error(it) if it["code"] == code::UNSUPPORTED_VERSION && names_ours(&it["data"]["supported"]))
        {
            answer = discover(transport, patience).await;
        }
        match answer {
            Answer::Result(result) if names_ours(&result["supportedVersions"]) => {
                Ok(Self::modern(result))
            }
            _ if is_child && status.ended.is_cancelled() => Err(Failure::Probe),
            Answer::Silence(_) if is_child => match Self::initialize(transport).await {
                // It may only have been slow to start, and know nothing of `initialize`.
                Err(failure) if !status.ended.is_cancelled() => {
                    match discover(transport, patience).await {
                        Answer::Result(it) if names_ours(&it["supportedVersions"]) => {
                            Ok(Self::modern(it))
                        }
                        _ => Err(failure),
                    }
                }
                other => other,
            },
            Answer::NotSent(error) => Err(Failure::NotSent(error)),
            Answer::Silence(why) | Answer::Status(401 | 403, why) => Err(Failure::Said(why)),
            _ => match Self::initialize(transport).await {
                Err(_) if is_child && status.ended.is_cancelled() => Err(Failure::Probe),
                other => other,
            },
        }
    }

    pub(super) fn is_modern(&self) -> bool {
        self.version == MODERN_VERSION
    }

    pub(super) fn has(&self, capability: &str) -> bool {
        !self.capabilities[capability].is_null()
    }

    pub(super) fn features(&self) -> Vec<Feature> {
        Feature::ALL.into_iter().filter(|feature| self.has(feature.capability())).collect()
    }

    pub(super) fn announces_changes(&self) -> bool {
        self.capabilities["tools"]["listChanged"] == true
    }

    fn modern(result: Value) -> Self {
        Self { version: MODERN_VERSION, capabilities: result["capabilities"].clone() }
    }

    async fn initialize(transport: &Transport) -> Result<Self, Failure> {
        let status = transport.status();
        let ask = async |message| match transport.ask(message, status.limits.timeout).await {
            Answer::NotSent(error) => Err(Failure::NotSent(error)),
            answer => answer.into_result().map_err(Failure::Said),
        };
        let params = json!({"protocolVersion": LEGACY_VERSIONS[0], "capabilities": {}, "clientInfo": client()});
        let result = ask(Outgoing::new(None, Some(status.next_id()), "initialize", params)).await?;
        let spoken = &result["protocolVersion"];
        let version = LEGACY_VERSIONS.iter().find(|version| spoken == **version);
        let version = version.ok_or_else(|| {
            let ours = LEGACY_VERSIONS.join(", ");
            Failure::Said(format!(
                "it speaks only the version {spoken}; use one that speaks {MODERN_VERSION}, {ours}"
            ))
        })?;
        if let Transport::Http(endpoint) = transport {
            endpoint.agree_on(version);
        }
        ask(Outgoing::new(Some(version), None, "notifications/initialized", json!({}))).await?;
        Ok(Self { version, capabilities: result["capabilities"].clone() })
    }
}

async fn discover(transport: &Transport, patience: Duration) -> Answer {
    let id = Some(transport.status().next_id());
    let request = Outgoing::new(Some(MODERN_VERSION), id, "server/discover", json!({}));
    transport.ask(request, patience).await
}

fn names_ours(versions: &Value) -> bool {
    versions.as_array().is_some_and(|all| all.iter().any(|version| version == MODERN_VERSION))
}
