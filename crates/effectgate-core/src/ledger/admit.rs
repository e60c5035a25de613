//! A call's first commit.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::guard::{require_release, require_revision};
use super::retry::{DedupeKeys, Intent, Recognition, Repeat};
use super::time::after;
use super::{
    Actor, AuditAction, Command, Event, Hold, Need, Part, Record, Requirements, Rows, Sealed,
    Thread, Weighed,
};
use crate::call::{CallId, Delivery, State};
use crate::digest::Digest;
use crate::error::{Code, Error, error, try_later};
use crate::policy::{Asker, Conditions, Decision, Origin};
use crate::tool::Effect;

/// A call that has been decided, and is not stored yet.
#[derive(Clone, Debug)]
pub struct Draft {
    /// The id that the call will have.
    pub id: CallId,
    /// What tells the call from a retry.
    pub intent: Intent,
    /// See [`Record::profile`].
    pub profile: Option<String>,
    /// The tool's name.
    pub tool: String,
    /// The tool's source in the configuration; none for a Rust tool.
    pub source: Option<String>,

    /// The interface through which the call came in.
    pub origin: Origin,
    /// The agent's own name for the turn.
    pub turn: Option<String>,
    /// The revision that decided the call.
    pub revision: Digest,
    /// See [`Record::inferred_session`].
    pub inferred_session: Option<String>,
    /// Why the call was decided so.
    pub grounds: String,
    /// What else may let the call through, or stop it.
    pub requirements: Requirements,
    /// How long the call's approval would last.
    pub approval_ttl: Duration,
}

impl Draft {
    fn hold(
        &self,
        record: Record,
        asks: Vec<Asker>,
        repeat: Option<Repeat>,
        rows: &mut Rows,
    ) -> Result<Arc<Record>, Error> {
        let Requirements { conditions, definition, is_unconfirmed, .. } = &self.requirements;
        if let Some(run_ref) = record.run {
            run_ref.may_wait(&record.tool, rows, record.since)?;
        }
        if *is_unconfirmed {
            return Err(error(Code::NotConfirmed, "the call needs a person after all"));
        }
        let hold = Hold {
            expires_at: after(record.since, self.approval_ttl),
            asks,
            quorums: conditions.quorums.clone(),
            definition: *definition,
            repeats: repeat.map(|repeat| repeat.of),
            ..Hold::default()
        };
        let record = record.held(hold);
        rows.audit(&record, Some(&record.agent), Some(&record.grounds));
        Ok(rows.put(record))
    }

    /// The record of this call, allowed and about to be sent.
    pub fn into_record(self, digest: Digest, now: Timestamp) -> Record {
        let Conditions { level, asks, .. } = self.requirements.conditions;
        Record {
            id: self.id,
            key: self.id,
            profile: self.profile,
            tenant: self.intent.tenant,
            agent: self.intent.agent,
            tool: self.tool,
            source: self.source,
            effect: self.intent.effect,
            origin: self.origin,
            session: self.intent.session,
            inferred_session: self.inferred_session,
            turn: self.turn,
            digest,
            fingerprint: self.intent.fingerprint,
            level,
            decision: if asks.is_empty() { Decision::Allow } else { Decision::Ask },
            grounds: self.grounds,
            spends: Vec::new(),
            notice: None,
            state: State::Ready,
            delivery: Delivery::NotSent,
            possibly_effective: false,
            error: None,
            created_at: now,
            since: now,
            due: None,
            hold: None,
            step: None,
            run: None,
            thread: Thread::default(),
            is_interrupted: false,
            is_handed_over: false,
            is_unheard: false,
            fence: None,
            doubt: None,
            resolution: None,
            forgotten: false,
        }
    }
}

/// The state in which a call begins.
#[derive(Clone, Debug)]
pub enum InitialState {
    /// The call waits for a person.
    Held,
    /// The call is allowed and connected, and is claimed under a lease of this length.
    Claimed(Duration),
    /// The call is allowed, and another node has its sandbox, and this long to claim it.
    HandedOver(Duration),
    /// The call is allowed, and could not connect.
    Failed(Error),
}

/// Stores a new call, unless it turns out under the lock to be a retry.
#[derive(Clone, Debug)]
pub struct Admit {
    draft: Draft,
    dedupe_keys: DedupeKeys,
    digest: Digest,
    key: CallId,
    input: Sealed,
    attachment: Option<Sealed>,
    initial_state: InitialState,
}

/// What became of a draft.
#[derive(Clone, Debug, PartialEq)]
pub enum Admitted {
    /// The draft was stored as this new call.
    New(Arc<Record>),
    /// The draft was a retry of this call.
    Known(Arc<Record>),
}

impl Admit {
    /// `digest` and `key` are those of the call's proposal, and `input` is its arguments and request.
    pub fn new(
        draft: Draft,
        digest: Digest,
        key: CallId,
        input: Sealed,
        initial_state: InitialState,
    ) -> Self {
        let dedupe_keys = draft.intent.dedupe_keys();
        Self { dedupe_keys, draft, digest, key, input, attachment: None, initial_state }
    }

    /// Stores the `attachment` of a call that is to be held.
    #[must_use]
    pub fn attaching(self, attachment: Option<Sealed>) -> Self {
        Self { attachment, ..self }
    }

    /// What the call needs in order to go, given the call that it would repeat.
    fn weigh(&self, repeat: Option<Repeat>, rows: &Rows, now: Timestamp) -> Result<Weighed, Error> {
        let weighed = self.draft.weigh(rows, now)?;
        let is_held = matches!(weighed, Weighed::Asks { .. })
            || matches!(self.initial_state, InitialState::Held);
        match repeat {
            Some(repeat) if repeat.needs_a_person() => {
                let why = format!("it repeats {}", repeat.of);
                Ok(Weighed::Asks { asks: vec![Asker::Always], why })
            }
            Some(repeat) if !is_held => repeat.may_go_unasked().map(|()| weighed),
            _ => Ok(weighed),
        }
    }
}

impl Command for Admit {
    type Reply = Result<Admitted, Error>;

    fn needs(&self) -> Vec<Need> {
        let mut needs = self.draft.intent.needs(&self.dedupe_keys);
        needs.extend(self.draft.accounts_and_grants());
        needs
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let Self { draft, dedupe_keys, .. } = self;
        let repeat = match draft.intent.recognise(dedupe_keys, rows, now)? {
            Recognition::Known(call) => return Ok(Admitted::Known(call.into())),
            Recognition::New { key, .. } if key.unwrap_or(draft.id) != self.key => {
                let message = "an identical call was being settled just now";
                return Err(try_later(Code::Unavailable, message, 1));
            }
            Recognition::New { repeat, .. } => repeat,
        };
        require_revision(rows, draft.revision)?;
        require_release(rows, draft.intent.effect)?;

        let run = draft.intent.run_ref(rows, now)?;
        let mut record =
            Record { key: self.key, run, ..draft.clone().into_record(self.digest, now) };
        let weighed = self.weigh(repeat, rows, now)?;
        if let Some(run_ref) = run {
            run_ref.admit(&record, rows, now)?;
            run_ref.afford(1, (record.effect == Effect::Write).into(), rows, now)?;
        }
        let begin = |record: Record, event, why: Option<&str>, rows: &mut Rows| {
            rows.put(record);
            rows.advance(draft.id, &event, &Actor::Gate, why, now)
        };
        let record = match (&self.initial_state, weighed) {
            (_, Weighed::Asks { asks, why }) => {
                draft.hold(Record { grounds: why, ..record }, asks, repeat, rows)?
            }
            (InitialState::Held, _) => {
                draft.hold(record, draft.requirements.conditions.asks.clone(), repeat, rows)?
            }
            (InitialState::Failed(cause), _) => {
                begin(record, Event::GiveUp(cause.clone()), None, rows)?
            }
            (InitialState::Claimed(time) | InitialState::HandedOver(time), weighed) => {
                let grant = if let Weighed::Granted(id) = weighed { Some(id) } else { None };
                let why =
                    grant.map_or_else(|| draft.grounds.clone(), |id| format!("{id} covers it"));
                (record.spends, record.grounds) = (draft.pay(grant, rows, now), why.clone());
                if matches!(self.initial_state, InitialState::Claimed(_)) {
                    begin(record, Event::Claim(*time), Some(&why), rows)?
                } else {
                    (record.is_handed_over, record.due) = (true, Some(after(now, *time)));
                    rows.audit_as(AuditAction::HandedOver, &record, None, Some(&why), now);
                    rows.put(record)
                }
            }
        };
        rows.attach(&record, Part::Input, &self.input);
        self.attachment.iter().for_each(|it| rows.attach(&record, Part::Attachment, it));
        draft.intent.remember(dedupe_keys, &record, rows);
        Ok(Admitted::New(record))
    }
}
