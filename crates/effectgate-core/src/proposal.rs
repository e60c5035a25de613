//! What an agent asks for, frozen.

use bytes::Bytes;
use serde_json::Value;

use crate::action::Action;
use crate::call::CallId;
use crate::digest::{Digest, Hasher};
use crate::error::{Code, Error, error};
use crate::policy::{Agent, ToolPolicy};
use crate::tool::Effect;

/// One agent's normalised request to one tool.
///
/// It cannot be changed once made, so its digest always describes exactly what would be sent.
#[derive(Debug)]
pub struct Proposal {
    tenant: String,
    agent: String,
    session: Option<String>,
    key: CallId,
    effect: Effect,
    arguments: Value,
    action: Action,
    attachment: Option<Attachment>,
    fingerprint: Digest,
    digest: Digest,
}

/// Bytes that go with a call and are no argument, such as the pack of a push.
///
/// An approval covers them, and a retry need not bring the same ones. They are stored only while the call waits.
#[derive(Clone, Debug)]
pub struct Attachment {
    digest: Digest,
    contents: Option<Bytes>,
}

impl Attachment {
    /// Attaches `contents`.
    pub fn new(contents: Bytes) -> Self {
        let digest = Hasher::new("attachment").bytes(&contents).finish();
        Self { digest, contents: Some(contents) }
    }

    /// An attachment that is known by its digest alone. That is enough to check a stored call, and not to send it.
    pub fn unloaded(digest: Digest) -> Self {
        Self { digest, contents: None }
    }

    /// Covers the contents.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The contents. It is an error if they have not been loaded.
    pub fn contents(&self) -> Result<&Bytes, Error> {
        let missing =
            || error(Code::InvalidApproval, "what was attached to the call is no longer stored");
        self.contents.as_ref().ok_or_else(missing)
    }
}

/// What a [`Proposal`] is made of.
pub struct ProposalParts<'a> {
    /// Covers all else that an approval is bound to: the tool's schema, and its credential's reference.
    pub definition: Digest,
    /// See [`Proposal::key`].
    pub key: CallId,
    /// What a retry is known by, if not by all of `arguments`. It lacks what the gate has added, for one.
    pub given: Option<&'a Value>,
    /// The normalised arguments.
    pub arguments: Value,
    /// The action that the source has made of the arguments, with its stamp.
    pub action: Action,
}

impl Proposal {
    /// Freezes what `agent` asks of `tool`.
    pub fn new(agent: &Agent, tool: &ToolPolicy, contents: ProposalParts<'_>) -> Self {
        let ProposalParts { definition, key, given, arguments, action } = contents;
        let intent =
            Hasher::new("fingerprint").text(&agent.tenant).text(&agent.name).text(&tool.name);
        let fingerprint = intent.json(given.unwrap_or(&arguments)).finish();

        let mut digest = Hasher::new("call").digest(fingerprint).digest(definition);
        if given.is_some() {
            digest = digest.json(&arguments);
        }
        digest = action.hash(digest);
        let effect = tool.effect_of(&arguments);
        // The definition covers only the tool's effect, and a call that was held as a read must not go as a write.
        if effect != tool.effect {
            digest = digest.text(&effect.to_string());
        }
        let (tenant, agent) = (agent.tenant.clone(), agent.name.clone());
        let digest = digest.finish();
        let (session, attachment) = (None, None);
        Self {
            tenant,
            agent,
            session,
            key,
            effect,
            arguments,
            action,
            attachment,
            fingerprint,
            digest,
        }
    }

    /// This proposal, for a tool that has its own state for each `session`, where equal arguments are no retry.
    #[must_use]
    pub fn within(self, session: &str) -> Self {
        let [fingerprint, digest] = [self.fingerprint, self.digest]
            .map(|it| Hasher::new("session").digest(it).text(session).finish());
        Self { session: Some(session.to_owned()), fingerprint, digest, ..self }
    }

    /// This proposal with `attachment`, if there is one.
    #[must_use]
    pub fn attaching(self, attachment: Option<Attachment>) -> Self {
        let Some(Attachment { digest: attached, .. }) = attachment else { return self };
        let digest = Hasher::new("attached").digest(self.digest).digest(attached).finish();
        Self { attachment, digest, ..self }
    }

    /// What was given to [`Proposal::attaching`].
    pub fn attachment(&self) -> Option<&Attachment> {
        self.attachment.as_ref()
    }

    /// The session that was given to [`Proposal::within`].
    pub fn session(&self) -> Option<&str> {
        self.session.as_deref()
    }

    /// The agent's tenant.
    pub fn tenant(&self) -> &str {
        &self.tenant
    }

    /// The agent.
    pub fn agent(&self) -> &str {
        &self.agent
    }

    /// The idempotency key and stamp that go upstream: the call's own id, or that of the call which
    /// it makes up for.
    pub fn key(&self) -> CallId {
        self.key
    }

    /// Whether the call may change anything.
    pub fn effect(&self) -> Effect {
        self.effect
    }

    /// The normalised arguments.
    pub fn arguments(&self) -> &Value {
        &self.arguments
    }

    /// What would be sent.
    pub fn action(&self) -> &Action {
        &self.action
    }

    /// Covers agent, tool and arguments. Retries have the same one, whatever the operator changes.
    pub fn fingerprint(&self) -> Digest {
        self.fingerprint
    }

    /// Covers all that is sent, and on whose behalf. Approvals and claims are bound to it.
    pub fn digest(&self) -> Digest {
        self.digest
    }
}
