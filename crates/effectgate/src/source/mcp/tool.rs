//! Tools of an MCP server, and its resources and prompts as reads.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use effectgate_core::action::Action;
use effectgate_core::call::{ResultKind, State};
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::{Code, Error, error};
use effectgate_core::http::HttpRequest;
use effectgate_core::ledger::Pin;
use effectgate_core::mcp::Feature;
use effectgate_core::mcp::header::{self, Mirrors};
use effectgate_core::outcome::Outcome;
use effectgate_core::proposal::Proposal;
use effectgate_core::schema::Fault;
use effectgate_core::tool::{Dedupe, Effect, Level};
use effectgate_egress::{McpPeer, McpPlace, McpPrepared};
use effectgate_openapi::Signature;
use effectgate_store::Claim;
use serde_json::{Value, json};

use super::McpSource;
use crate::config::Answers;
use crate::source::adapter::{Adapter, Job, Prepared, SearchTerms, ToolInfo, Traits};
use crate::source::host::gate_closed;
use crate::source::tool::offer::Offer;

/// The longest summary, in bytes.
const MAX_SUMMARY: usize = 200;

pub(super) struct McpTool {
    source: Arc<McpSource>,
    name: String,
    /// None for a tool proper.
    feature: Option<Feature>,
    /// The tool's definition, as it is pinned.
    definition: Value,
    generation: u32,
    /// Of thousands of tools, few are ever looked at.
    signature: OnceLock<Signature>,
    mirrors: Mirrors,
}

impl McpTool {
    /// The error says why the gate cannot offer it.
    pub(super) fn pinned(source: &Arc<McpSource>, pin: &Pin) -> Result<Self, String> {
        let (definition, schema) = (&pin.definition, &pin.definition["inputSchema"]);
        if definition["execution"]["taskSupport"] == "required" {
            return Err(
                "it can only be called as a task of 2025-11-25, which the gate does not do".into(),
            );
        }
        let mirrors = match source.server.place() {
            McpPlace::Url(_) => Mirrors::of(schema)?,
            McpPlace::Command(_) => Mirrors::default(),
        };
        Ok(Self {
            source: Arc::clone(source),
            name: pin.tool.clone(),
            feature: None,
            definition: definition.clone(),
            generation: pin.generation,
            signature: OnceLock::new(),
            mirrors,
        })
    }

    pub(super) fn feature(source: &Arc<McpSource>, feature: Feature) -> Self {
        let (text, object) = (json!({"type": "string"}), json!({"type": "object"}));
        let (about, properties, required): (_, _, &[_]) = match feature {
            Feature::Resources => ("List the server's resources", json!({}), &[]),
            Feature::Templates => ("List the templates of its resources' URIs", json!({}), &[]),
            Feature::Resource => ("Read one of its resources", json!({"uri": text}), &["uri"]),
            Feature::Prompts => ("List its prompts", json!({}), &[]),
            Feature::Prompt => {
                ("Get one of its prompts", json!({"name": text, "arguments": object}), &["name"])
            }
            Feature::Completion => (
                "Complete an argument of a prompt or a template",
                json!({"ref": object, "argument": object, "context": object}),
                &["ref", "argument"],
            ),
        };
        let names = properties.as_object().into_iter().flat_map(|all| all.keys());
        let spellings = names.map(|name| (name.clone(), name.clone())).collect();
        let schema = json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
        Self {
            source: Arc::clone(source),
            name: feature.tool(&source.name),
            feature: Some(feature),
            definition: json!({"description": about}),
            generation: 0,
            signature: Signature { schema, together: None, spellings }.into(),
            mirrors: Mirrors::default(),
        }
    }

    /// The server's name for the tool.
    fn own_name(&self) -> Option<&str> {
        self.definition["name"].as_str()
    }

    fn signature(&self) -> &Signature {
        self.signature.get_or_init(|| Signature::of(&self.definition["inputSchema"]))
    }

    /// Only a trusted server's hints can lower what a tool needs.
    fn hint(&self, name: &str) -> Option<bool> {
        self.definition["annotations"][name].as_bool().filter(|_| self.source.settings.trusted)
    }

    /// A connection on which the tool is still what it was pinned as.
    async fn connect(&self, proposal: &Proposal, job: &Job) -> Result<Arc<McpPeer>, Error> {
        let (Job { context, host, .. }, server) = (job, &self.source.server);
        let peer = match proposal.effect() {
            Effect::Read => server.connect(&context.keyring, &context.scrubber).await?,
            _ => server.connect_for_write(&context.keyring, &context.scrubber).await?,
        };
        let Some(own) = self.own_name() else { return Ok(peer) };
        let listing = match (peer.listed(), host.upgrade()) {
            (Some(listing), _) => listing,
            (None, Some(host)) => {
                self.source.sync_pins(&*host, &peer, proposal.tenant(), &context.scrubber).await?
            }
            (None, None) => return Err(gate_closed()),
        };
        match listing.tools.get(own) {
            Some(listed) if *listed != self.definition => {
                Err(error(Code::ToolChanged, "the server has changed the tool"))
            }
            None if listing.problem.is_none() => {
                Err(error(Code::ToolChanged, "the server no longer has the tool"))
            }
            _ => Ok(peer),
        }
    }
}

impl Offer for McpTool {
    fn name(&self) -> &str {
        &self.name
    }

    fn route(&self) -> Option<String> {
        self.own_name().map(str::to_owned)
    }

    fn spellings(&self) -> Vec<(&str, &str)> {
        self.signature().spellings.iter().map(|(own, advertised)| (&**own, &**advertised)).collect()
    }

    fn input_schema(&self) -> Value {
        self.signature().schema.clone()
    }

    fn effect(&self) -> Effect {
        let is_read = self.feature.is_some() || self.hint("readOnlyHint") == Some(true);
        if is_read { Effect::Read } else { Effect::Write }
    }

    fn level(&self, effect: Effect) -> Level {
        // A list, like that of the tools, takes nothing from the agent and gives only names.
        let takes_input = self.feature.is_some_and(|feature| feature.items().is_none());
        match (effect, self.hint("destructiveHint")) {
            _ if takes_input && !self.source.settings.trusted => Level::High,
            (Effect::Read, _) => Level::Safe,
            (_, Some(false)) => Level::Medium,
            _ => Level::High,
        }
    }

    /// These hints count even from a server that is not trusted, since a false one harms only that server.
    fn dedupe(&self) -> Dedupe {
        let is_hinted = |name: &&str| self.definition["annotations"][*name] == true;
        if ["readOnlyHint", "idempotentHint"].iter().any(is_hinted) {
            Dedupe::InFlight
        } else {
            Dedupe::UntilAnswered
        }
    }
}

#[async_trait]
impl Adapter for McpTool {
    fn info(&self) -> ToolInfo<'_> {
        let description = self.definition["description"].as_str().unwrap_or_default().trim();
        let first = description.lines().next().and_then(|line| line.split_inclusive(". ").next());
        let summary = self.definition["title"].as_str().or(first).unwrap_or(&self.name).trim();
        let summary = &summary[..summary.floor_char_boundary(MAX_SUMMARY)];
        ToolInfo { summary, description, ..ToolInfo::default() }
    }

    fn search_terms(&self) -> SearchTerms<'_> {
        let arguments = self.signature().spellings.iter().map(|(_, name)| (&**name, false));
        SearchTerms {
            id: self.own_name(),
            arguments: arguments.collect(),
            ..SearchTerms::default()
        }
    }

    fn aliases(&self) -> Vec<(&str, &str)> {
        self.spellings().into_iter().filter(|(own, advertised)| own != advertised).collect()
    }

    fn input_schema(&self) -> Value {
        Offer::input_schema(self)
    }

    fn binding(&self) -> Digest {
        let pinned = json!([self.definition, self.generation]);
        Hasher::new("mcp tool").digest(self.source.binding).json(&pinned).finish()
    }

    fn timeout(&self) -> Duration {
        self.source.timeout
    }

    fn traits(&self) -> Traits {
        let settings = &self.source.settings;
        Traits {
            result_kind: ResultKind::Mcp,
            is_interruptible: true,
            has_imported_schema: true,
            agent_answers: settings.answers == Answers::Agent,
            is_transparent: settings.transparent,
            feature: self.feature,
            ..Traits::PLAIN
        }
    }

    /// The gate sets the headers, so the schema's notes on them are left out.
    fn native_schema(&self) -> Option<Value> {
        let mut schema =
            Some(self.definition["inputSchema"].clone()).filter(|it| it["type"] == "object")?;
        header::strip(&mut schema);
        Some(schema)
    }

    fn action(&self, arguments: &Value) -> Result<Action, Vec<Fault>> {
        let mut arguments = arguments.as_object().cloned().unwrap_or_default();
        for (own, advertised) in self.aliases() {
            // Given in both spellings, policy would see the one and the server the other.
            if arguments.contains_key(own) {
                return Err(vec![Fault::new(own, format!("give it once, as `{advertised}`"))]);
            }
            let value = arguments.shift_remove(advertised);
            arguments.extend(value.map(|value| (own.to_owned(), value)));
        }
        let arguments = Value::Object(arguments);
        self.signature().together.iter().try_for_each(|schema| schema.validate(&arguments))?;
        let headers = self.mirrors.headers(&arguments).collect();
        let body = match self.feature {
            Some(feature) => json!({"method": feature.method(), "params": arguments}),
            None => {
                json!({"method": "tools/call", "params": {"name": self.own_name(), "arguments": arguments}})
            }
        };
        let body = body.to_string().into();
        Ok(match self.source.server.place() {
            McpPlace::Url(url) => {
                let url = url.to_string();
                Action::Http(HttpRequest { method: "POST".into(), url, headers, body })
            }
            McpPlace::Command(_) => {
                Action::Message { kind: "STDIO", target: self.source.name.clone(), payload: body }
            }
        })
    }

    async fn prepare<'a>(
        &'a self,
        proposal: &Proposal,
        job: Job,
    ) -> Result<Box<dyn Prepared + 'a>, Error> {
        let peer = self.connect(proposal, &job).await?;
        Ok(Box::new(peer.prepare(proposal, job.context, job.extra_params).await?))
    }

    /// A read has no effect, so it is tried once more where the server has only forgotten the session.
    async fn read(&self, proposal: &Proposal, job: Job) -> Outcome {
        let read = async || {
            let peer = self.connect(proposal, &job).await?;
            let prepared =
                Arc::clone(&peer).prepare(proposal, job.context.clone(), job.extra_params.clone());
            let outcome = prepared.await?.read(proposal).await;
            let is_http = matches!(self.source.server.place(), McpPlace::Url(_));
            Ok((is_http && peer.has_ended() && outcome.ending.state == State::Failed, outcome))
        };
        let tried = match read().await {
            Ok((true, _)) => read().await,
            tried => tried,
        };
        tried.map_or_else(Outcome::not_sent, |(_, outcome)| outcome)
    }
}

#[async_trait]
impl Prepared for McpPrepared {
    async fn execute(self: Box<Self>, claim: Claim) -> Outcome {
        self.send(claim).await
    }
}
