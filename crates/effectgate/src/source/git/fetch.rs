//! The tool that reads a repository. Each request of a clone or a fetch is one call to it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use effectgate_core::action::Action;
use effectgate_core::digest::Digest;
use effectgate_core::error::{Code, Error, error, invalid_arguments};
use effectgate_core::outcome::Outcome;
use effectgate_core::proposal::{Attachment, Proposal};
use effectgate_core::schema::Fault;
use effectgate_core::tool::{Effect, Level};
use effectgate_egress::{Context, Listener, Piece};
use effectgate_store::Claim;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::GitSource;
use super::relay::Relay;
use super::remote::Remote;
use super::repository::{Repository, Service};
use crate::source::adapter::{Adapter, Job, Prepared, SearchTerms, ToolInfo, Traits};
use crate::source::tool::offer::Offer;

pub(super) struct FetchTool(pub(super) Arc<GitSource>);

#[derive(Deserialize)]
struct Arguments {
    #[serde(flatten)]
    repository: Repository,
    refs: Option<HashSet<String>>,
}

/// Which of git's reading requests a call stands for. As the call's attachment, it is followed by the request's body.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Step {
    /// Lists the refs and capabilities of a service. A push begins with this too.
    Advertise { service: Service, is_v2: bool },
    /// Asks for refs or for objects.
    Upload { is_v2: bool },
}

impl Step {
    pub(super) fn with(self, body: &[u8]) -> Attachment {
        Attachment::new([json!(self).to_string().as_bytes(), b"\n", body].concat().into())
    }

    pub(super) fn media_type(self) -> String {
        match self {
            Self::Advertise { service, .. } => service.media_type("advertisement"),
            Self::Upload { .. } => Service::UploadPack.media_type("result"),
        }
    }

    fn of(attachment: &Attachment) -> Result<(Self, &[u8]), Error> {
        let mut parts = attachment.contents()?.splitn(2, |byte| *byte == b'\n');
        let step = parts.next().and_then(|line| serde_json::from_slice(line).ok());
        step.zip(parts.next())
            .ok_or_else(|| error(Code::BadRequest, "the request from git is malformed"))
    }
}

impl Arguments {
    fn of(arguments: &Value) -> Result<Self, Vec<Fault>> {
        let arguments =
            Self::deserialize(arguments).map_err(|why| vec![Fault::new("", why.to_string())])?;
        arguments.repository.check().map(|()| arguments)
    }
}

impl FetchTool {
    /// Passes the reply on if git waits for it, and else lists the refs.
    async fn run(&self, proposal: &Proposal, context: &Context) -> Result<Value, Error> {
        let Arguments { repository, refs: asked } =
            Arguments::of(proposal.arguments()).map_err(|it| invalid_arguments(&it))?;
        let remote = Remote::new(&self.0, &repository, &context.keyring, &context.scrubber);
        if let Some((attachment, listener)) = proposal.attachment().zip(context.listener.as_ref()) {
            let relaying = self.relay(&remote, &repository, Step::of(attachment)?, listener);
            let relayed = context.cutoff.run_until_cancelled(relaying).await;
            let bytes = relayed
                .unwrap_or_else(|| Err(error(Code::Unavailable, "the gate is shutting down")))?;
            return Ok(json!({"bytes": bytes}));
        }
        let offered = remote.advertisement(false).await?;
        let is_asked =
            |(name, _): &&(String, String)| asked.as_ref().is_none_or(|asked| asked.contains(name));
        let refs: Map<_, _> = offered
            .refs
            .iter()
            .filter(is_asked)
            .map(|(name, id)| (name.clone(), json!(id)))
            .collect();
        Ok(json!({"head": offered.head(), "refs": refs}))
    }

    /// Gives how many bytes it has passed on. A slow client slows the server, so nothing piles up.
    async fn relay(
        &self,
        remote: &Remote<'_>,
        repository: &Repository,
        (step, body): (Step, &[u8]),
        listener: &Listener,
    ) -> Result<usize, Error> {
        let base = &self.0.url;
        let (service, request) = match step {
            Step::Advertise { service, is_v2 } => {
                (service, repository.advertisement(base, service, is_v2))
            }
            Step::Upload { is_v2 } => (
                Service::UploadPack,
                repository.exchange(base, Service::UploadPack, is_v2, body.to_vec()),
            ),
        };
        let mut reply = remote.open(&request, &step.media_type()).await?;
        let (mut relay, mut bytes) = (Relay::new(service, reply.scrubber.clone()), 0);
        while let Some(part) = reply.next().await? {
            let passed = relay.pass(&part)?;
            bytes += passed.len();
            if !listener.send(Piece::Bytes(passed.into())).await {
                return Err(error(Code::Cancelled, "git has hung up"));
            }
        }
        Ok(bytes)
    }

    async fn outcome(&self, proposal: &Proposal, context: &Context) -> Outcome {
        match self.run(proposal, context).await {
            Ok(result) => context.outcome(proposal, result),
            Err(error) => match error.code {
                Code::Unreachable | Code::AddressRefused | Code::CredentialUnavailable => {
                    Outcome::not_sent(error)
                }
                Code::NoReply => Outcome::no_reply(Effect::Read, &error.message),
                _ => Outcome::stranded(error),
            },
        }
    }
}

#[async_trait]
impl Adapter for FetchTool {
    fn info(&self) -> ToolInfo<'_> {
        ToolInfo {
            summary: "Fetch from a git repository",
            description: "Lists a repository's branches and tags, each with its id. `git clone`, `git fetch` and `git pull` are calls to this tool too.",
            server: Some(&self.0.url),
            ..ToolInfo::default()
        }
    }

    fn search_terms(&self) -> SearchTerms<'_> {
        SearchTerms { arguments: vec![("repository", true)], ..SearchTerms::default() }
    }

    fn traits(&self) -> Traits {
        Traits::PLAIN
    }

    fn input_schema(&self) -> Value {
        let mut properties = Repository::properties();
        let about = "Lists only these refs, each by its full name, such as `refs/heads/main`.";
        properties.insert(
            "refs".into(),
            json!({"type": "array", "items": {"type": "string"}, "description": about}),
        );
        json!({"type": "object", "properties": properties, "required": ["repository"], "additionalProperties": false})
    }

    fn binding(&self) -> Digest {
        self.0.binding
    }

    fn timeout(&self) -> Duration {
        self.0.upstream.settings().limits.timeout
    }

    fn action(&self, arguments: &Value) -> Result<Action, Vec<Fault>> {
        Ok(Action::Http(Arguments::of(arguments)?.repository.advertisement(
            &self.0.url,
            Service::UploadPack,
            false,
        )))
    }

    async fn prepare<'a>(
        &'a self,
        _: &Proposal,
        job: Job,
    ) -> Result<Box<dyn Prepared + 'a>, Error> {
        Ok(Box::new(PreparedFetch(self, job.context)))
    }

    async fn read(&self, proposal: &Proposal, job: Job) -> Outcome {
        self.outcome(proposal, &job.context).await
    }
}

struct PreparedFetch<'a>(&'a FetchTool, Context);

#[async_trait]
impl Prepared for PreparedFetch<'_> {
    async fn execute(self: Box<Self>, claim: Claim) -> Outcome {
        match claim.spend() {
            Ok(proposal) => self.0.outcome(&proposal, &self.1).await,
            Err(error) => Outcome::not_sent(error),
        }
    }
}

impl Offer for FetchTool {
    fn name(&self) -> &str {
        &self.0.fetch
    }

    fn route(&self) -> Option<String> {
        Some("fetch".into())
    }

    fn spellings(&self) -> Vec<(&str, &str)> {
        ["repository", "path", "refs"].map(|name| (name, name)).into()
    }

    fn input_schema(&self) -> Value {
        Adapter::input_schema(self)
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    fn level(&self, _: Effect) -> Level {
        Level::Safe
    }
}
