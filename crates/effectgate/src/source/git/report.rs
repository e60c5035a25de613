//! What became of each ref of a push: as its server reports it, and as git is told.

use std::collections::HashMap;

use effectgate_core::call::{Call, State};
use effectgate_core::error::{Code, Error, error, with_hint};
use effectgate_core::outcome::Outcome;
use effectgate_core::proposal::Proposal;
use effectgate_core::reply::{Filter, Head};
use effectgate_core::text::{clip, visible};
use effectgate_egress::ReplyReader;
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};

use super::packet::{self, Bands, Channel, FLUSH, Packets};
use crate::source::protocol::{fault_of, in_full};

/// How many characters of a reason git is told for each ref.
const MAX_REASON: usize = 500;

/// What git shows of a push that waits for a person.
const HELD: &str = "effectgate: the push is held, and is not lost. The gate sends it once it is approved; `git fetch` then shows it.\n";

/// The result of a push.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Report {
    refs: Vec<RefStatus>,
    /// Why the server could not take the pack.
    #[serde(skip_serializing_if = "Option::is_none")]
    unpack_error: Option<String>,
    /// What the server says to a person, such as a hook's output.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    messages: String,
}

#[derive(Serialize, Deserialize)]
struct RefStatus {
    #[serde(rename = "ref")]
    name: String,
    /// None if the server has not said.
    ok: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

/// A server refuses a push inside a 200, so its report decides the outcome.
pub(super) struct ReportReader;

impl ReplyReader for ReportReader {
    fn outcome(
        &self,
        filter: Filter,
        proposal: &Proposal,
        head: Head,
        body: Result<Vec<u8>, String>,
    ) -> Outcome {
        let (effect, arguments) = (proposal.effect(), proposal.arguments());
        if (400..).contains(&head.status) {
            return filter.reply(effect, arguments, head, body);
        }
        let updates = arguments["updates"].as_array().into_iter().flatten();
        let report =
            Report::read(&body.unwrap_or_default(), updates.filter_map(|it| it["ref"].as_str()));
        let headers = Map::from_iter([("content-type".to_owned(), json!("application/json"))]);
        let outcome = filter.reply(
            effect,
            arguments,
            Head { headers, ..head },
            Ok(json!(report).to_string().into()),
        );

        let count = |ok| report.refs.iter().filter(|it| it.ok == ok).count();
        let refused =
            |what| with_hint(Code::UpstreamError, what, "Its report has the reason for each ref.");
        match (count(Some(true)), count(Some(false)), count(None)) {
            (_, _, 1..) => outcome
                .doubted_for(error(Code::NoReply, "the git server's report is missing or cut off")),
            (_, 0, _) => outcome,
            (0, ..) => outcome.failed_with(refused("the git server refused the push")),
            _ => outcome.partly_failed_with(refused(
                "the git server took some refs of the push, and refused others",
            )),
        }
    }
}

impl Report {
    /// What `reply` says of the refs with these `names`.
    fn read<'a>(reply: &[u8], names: impl Iterator<Item = &'a str>) -> Self {
        let Bands { data, messages } = Bands::of(reply);
        let packets = Packets(if data.is_empty() { reply } else { &data }).map_while(Result::ok);
        let lines: Vec<_> =
            packets.filter_map(|it| it.as_slice().map(String::from_utf8_lossy)).collect();
        let (mut said, mut unpack_error) = (HashMap::new(), None);
        for line in &lines {
            match line.trim_end_matches('\n').split_once(' ') {
                Some(("unpack", status)) => {
                    unpack_error = (status != "ok").then(|| status.to_owned())
                }
                Some(("ok", name)) => drop(said.insert(name, None)),
                Some(("ng", rest)) => {
                    let (name, reason) = rest.split_once(' ').unwrap_or((rest, "refused"));
                    said.insert(name, Some(reason.to_owned()));
                }
                _ => {}
            }
        }
        let status = |name: &str| {
            // A server that could not take the pack updates no ref.
            let reason = said.get(name).cloned().or_else(|| unpack_error.clone().map(Some));
            RefStatus {
                name: name.to_owned(),
                ok: reason.as_ref().map(Option::is_none),
                reason: reason.flatten(),
            }
        };
        let refs = names.map(status).collect();
        Self { refs, unpack_error, messages: String::from_utf8_lossy(&messages).into_owned() }
    }

    /// What git is told of `call`, which pushes the refs with these `names`. Only a ref that has landed is `ok`.
    pub(super) fn of_call(call: &Call, names: &[String]) -> Self {
        let reported = call.result.as_ref().and_then(|result| Self::deserialize(&result.body).ok());
        let is_refusal = |it: &Self| {
            it.refs.iter().all(|it| it.ok.is_some())
                && it.refs.iter().any(|it| it.ok == Some(false))
        };
        match (call.state, reported) {
            (State::Succeeded, reported) => {
                Self { refs: statuses(names, None), ..reported.unwrap_or_default() }
            }
            (State::Failed, Some(reported)) if is_refusal(&reported) => reported,
            (State::Pending, _) => Self {
                refs: statuses(names, Some(&fault_of(call).message)),
                messages: HELD.to_owned(),
                unpack_error: None,
            },
            _ => Self::of_refusal(&fault_of(call), names),
        }
    }

    /// What git is told of a push that has not landed because of `fault`.
    pub(super) fn of_refusal(fault: &Error, names: &[String]) -> Self {
        let messages = format!("effectgate: {}\n", visible(&in_full(fault.clone()).message));
        Self { refs: statuses(names, Some(&fault.message)), unpack_error: None, messages }
    }

    /// What git is told of a push that was refused before its refs were known.
    pub(super) fn of_unread(messages: String) -> Self {
        Self {
            refs: Vec::new(),
            unpack_error: messages.lines().next().map(str::to_owned),
            messages,
        }
    }

    /// The reply to a client, which `has_bands` if it can show messages.
    pub(super) fn write(&self, has_bands: bool) -> Vec<u8> {
        let line = |text: &str| clip(&visible(text.trim()), MAX_REASON).into_owned();
        let mut report = Vec::new();
        packet::write(
            &mut report,
            format!("unpack {}\n", self.unpack_error.as_deref().map_or("ok".into(), line)),
        );
        for RefStatus { name, reason, .. } in &self.refs {
            match reason {
                Some(reason) => packet::write(&mut report, format!("ng {name} {}\n", line(reason))),
                None => packet::write(&mut report, format!("ok {name}\n")),
            }
        }
        report.extend(FLUSH);
        if !has_bands {
            return report;
        }
        let mut out = message(&self.messages);
        packet::write_band(&mut out, Channel::Data, &report);
        out.extend(FLUSH);
        out
    }
}

/// Packets that make git show `text` to its user.
pub(super) fn message(text: &str) -> Vec<u8> {
    let mut out = Vec::new();
    packet::write_band(&mut out, Channel::Progress, text.as_bytes());
    out
}

/// Every ref in `names` as refused for `reason`, or as `ok` without one.
fn statuses(names: &[String], reason: Option<&str>) -> Vec<RefStatus> {
    let status = |name: &String| RefStatus {
        name: name.clone(),
        ok: Some(reason.is_none()),
        reason: reason.map(str::to_owned),
    };
    names.iter().map(status).collect()
}
