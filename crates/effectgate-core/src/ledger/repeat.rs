//! The identical calls that bear on a stored call, such as the one that a held call would repeat.
//!
//! A hold stores only the earlier call's id. The outcome is read each time that the held call is
//! shown, because it can change while a person makes up their mind.

use jiff::Timestamp;

use super::{Command, DedupeKey, Need, Record, Rows};
use crate::call::{CallId, Delivery, EarlierCall, State};
use crate::tool::Effect;

/// Finds what each of these calls repeats, and replies in their order.
#[derive(Clone, Debug)]
pub struct FindRepeated(pub Vec<Record>);

impl Command for FindRepeated {
    type Reply = Vec<Option<EarlierCall>>;

    fn needs(&self) -> Vec<Need> {
        let mut needs = Vec::new();
        for call in &self.0 {
            needs.extend(call.repeats().map(Need::Call));
            if call.is_pending_write() {
                needs.extend(identical_needs(call));
            }
        }
        needs
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        self.0.iter().map(|call| repeated_by(call, rows, now)).collect()
    }
}

/// Says whether an identical write may have had its effect since this call was made. The state of the
/// resource is then no evidence for this call.
#[derive(Clone, Debug)]
pub struct WasRepeated(pub Record);

impl Command for WasRepeated {
    type Reply = bool;

    fn needs(&self) -> Vec<Need> {
        identical_needs(&self.0).collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> bool {
        let Self(call) = self;
        let others = identical_writes(call, rows, now);
        others.iter().any(|other| {
            other.created_at > call.created_at
                && other.delivery != Delivery::NotSent
                && effect_rank(other).is_some()
        })
    }
}

impl Record {
    /// The identical call that this call was known to repeat when it was held.
    pub fn repeats(&self) -> Option<CallId> {
        let of_step = || self.step.as_ref()?.place.repeats;
        self.hold.as_ref()?.repeats.or_else(of_step)
    }

    /// Whether the call is a write that waits for a person. Such a call becomes a repeat if an identical
    /// call is sent first.
    pub fn is_pending_write(&self) -> bool {
        self.state == State::Pending && self.effect == Effect::Write
    }
}

fn repeated_by(call: &Record, rows: &mut Rows, now: Timestamp) -> Option<EarlierCall> {
    let named = call.repeats().and_then(|id| rows.call(id, now));
    // "It repeats a rejected call" would mislead if that call was itself the repeat of a payment.
    let mut others =
        if call.is_pending_write() { identical_writes(call, rows, now) } else { Vec::new() };
    others.retain(|other| match &named {
        Some(named) => other.id != named.id,
        // The retry rules saw every call that had ended by the time of the hold, and named none.
        None => !other.state.is_final() || other.since > call.created_at,
    });
    let other = others.into_iter().filter(|it| effect_rank(it).is_some()).max_by_key(effect_rank);

    let mut found = named.into_iter().chain(other);
    let first = found.next()?;
    let also = found.map(|it| format!(" It also repeats {}, which {}.", it.id, outcome(&it)));
    let summary = format!("It repeats {}, which {}.", first.id, outcome(&first));
    Some(EarlierCall {
        id: first.id,
        state: first.state,
        possibly_effective: first.possibly_effective,
        since: first.since,
        summary: summary + &also.collect::<String>(),
    })
}

fn identical_needs(call: &Record) -> impl Iterator<Item = Need> {
    last_outcomes(call).map(Need::DedupeKey).into_iter().chain([Need::Identical(call.fingerprint)])
}

/// The open writes that are identical to `call`, and the last that succeeded or failed.
fn identical_writes(call: &Record, rows: &mut Rows, now: Timestamp) -> Vec<Record> {
    let mut calls = rows.identical_calls(call.fingerprint, now);
    calls.extend(last_outcomes(call).iter().filter_map(|dedupe_key| rows.marked(dedupe_key, now)));
    calls.retain(|it| it.id != call.id && it.effect == Effect::Write && it.tenant == call.tenant);
    calls
}

fn last_outcomes(call: &Record) -> [DedupeKey; 3] {
    let Record { tenant, agent, fingerprint, .. } = call;
    [(call.run_id(), State::Succeeded), (None, State::Succeeded), (None, State::Failed)]
        .map(|(run, state)| DedupeKey::last_ended(tenant, agent, run, state, *fingerprint))
}

/// Orders calls by how surely they have had their effect. It is none for a call that has had no
/// effect, and will have none unless a person approves it.
fn effect_rank(call: &Record) -> Option<u8> {
    match call.state {
        State::Succeeded => Some(3),
        State::Sending | State::Unknown => Some(2),
        State::Failed if call.possibly_effective || call.is_presumed_absent() => Some(1),
        State::Ready => Some(0),
        _ => None,
    }
}

/// Completes "the call …". Notices carry it, so it has no reason that an agent or a service gave.
fn outcome(call: &Record) -> String {
    let at = call.since.strftime("on %Y-%m-%d at %H:%M:%S UTC");
    match call.state {
        State::Pending => "still waits for a decision".to_owned(),
        State::Ready => "is approved and waits to be sent".to_owned(),
        State::Sending => "is being sent".to_owned(),
        State::Unknown => "was sent and may have had its effect: its outcome is unknown".to_owned(),
        State::Succeeded if call.resolution.is_some() => {
            format!("succeeded: that was established {at}")
        }
        State::Succeeded => format!("succeeded {at}"),
        State::Failed if call.possibly_effective => {
            format!("failed {at} but may have had its effect")
        }
        State::Failed if call.is_presumed_absent() => {
            format!("was sent and is only presumed to have failed: a lookup {at} found no trace")
        }
        State::Failed if let Some(next) = call.thread.followed_by => {
            format!("needed more input and went on as {next}")
        }
        State::Failed => format!("failed {at} with no effect"),
        State::Rejected => {
            let by = super::vote::names(call.votes()).join(", ");
            format!("was rejected by {by} {at}")
        }
        State::Expired => format!("expired unsent {at}"),
        State::Cancelled => format!("was withdrawn unsent {at}"),
    }
}
