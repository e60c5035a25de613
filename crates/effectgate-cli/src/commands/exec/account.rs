//! The few lines with which `exec` ends.

use std::collections::BTreeMap;
use std::path::PathBuf;

use effectgate::internal::confine::Ending;
use effectgate::internal::{AccountedCall, ExecAccount, Refused};
use effectgate::{Effect, State};

use crate::render::{self, cells};

/// The most lines under one heading.
const MAX_LINES: usize = 8;

/// The headings, in the order in which they are shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Heading {
    Changed,
    Allowed,
    Failed,
    Unknown,
    Held,
    Unsent,
    Refused,
    Warning,
}

pub(super) fn words(
    session: &str,
    account: Option<ExecAccount>,
    ending: &Ending,
    moved: Option<PathBuf>,
) -> String {
    let summary = match &account {
        None => format!("The gate gave no account. See: effectgate calls --session {session}"),
        Some(it) if it.calls.is_empty() && it.refusals.is_empty() => {
            "The gate changed, held and refused nothing in this session.".to_owned()
        }
        Some(_) => format!("In this session ({session}):"),
    };
    let mut lines = account.map(lines).unwrap_or_default();
    for (paths, note) in [
        (
            &ending.exposed,
            "it was replaced from outside, and could be read for a moment; replace the secret",
        ),
        (&ending.replaced, "it was replaced from outside, and unprotected for a moment; check it"),
        (
            &Vec::from_iter(moved),
            "it was `HEAD`, with which git would take this folder for a repository; check `.git`",
        ),
    ] {
        lines
            .entry(Heading::Warning)
            .or_default()
            .extend(paths.iter().map(|it| cells![it.display(), note]));
    }
    let rows = lines.into_iter().flat_map(|(heading, mut lines)| {
        if lines.len() > MAX_LINES {
            let more = lines.split_off(MAX_LINES - 1).len();
            lines.push(cells![format!("and {more} more"), ""]);
        }
        lines.into_iter().map(move |[what, note]| [name(heading).to_owned(), what, note])
    });
    format!("{summary}\n{}", render::indented(&render::table(rows)))
}

/// What each heading lists: a tool or a host, with a note.
fn lines(ExecAccount { calls, refusals }: ExecAccount) -> BTreeMap<Heading, Vec<[String; 2]>> {
    let mut counts = BTreeMap::<_, u64>::new();
    for AccountedCall { id, what, state, effect } in calls {
        let (heading, note) = match state {
            State::Succeeded if effect == Effect::Write => (Heading::Changed, String::new()),
            State::Succeeded => (Heading::Allowed, String::new()),
            State::Failed => (Heading::Failed, format!("effectgate show {id}")),
            State::Unknown => (Heading::Unknown, format!("effectgate show {id}")),
            State::Pending => (Heading::Held, format!("effectgate show {id}")),
            state if state.is_final() => (Heading::Refused, state.to_string()),
            _ => (Heading::Unsent, format!("effectgate wait {id}")),
        };
        *counts.entry((heading, what, note)).or_default() += 1;
    }
    for Refused { what, why, times } in refusals {
        *counts.entry((Heading::Refused, what, why)).or_default() += times;
    }
    let mut lines = BTreeMap::<_, Vec<_>>::new();
    for ((heading, what, note), times) in counts {
        let what = if times > 1 { format!("{what}, {times} times") } else { what };
        lines.entry(heading).or_default().push([what, note]);
    }
    lines
}

fn name(heading: Heading) -> &'static str {
    match heading {
        Heading::Changed => "changed",
        Heading::Allowed => "allowed",
        Heading::Failed => "failed",
        Heading::Unknown => "unknown",
        Heading::Held => "held",
        Heading::Unsent => "under way",
        Heading::Refused => "refused",
        Heading::Warning => "warning",
    }
}
