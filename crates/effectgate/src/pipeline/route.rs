//! The pipeline's third step: which way a call goes that is neither denied nor a retry. It is pure.

use std::time::Duration;

use effectgate_core::tool::Effect;

use crate::source::tool::CatalogTool;

/// What the policy, budgets and grants together make of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Clearance {
    /// The policy alone allows it.
    Unconditional,
    /// A budget or a grant lets it go, and is to be spent in the commit that claims it.
    Conditional,
    NeedsPerson,
}

/// What the agent's earlier calls mean for a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum History {
    Clear,
    /// It repeats a call that only a person may allow again.
    NeedsPerson,
    /// Nobody has looked, so it may still be a retry.
    Unseen,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    /// Execute it at once, with no commit.
    Read,
    /// Claim it, send it once, and commit the outcome.
    Send,
    /// Store it for the node that has its session's state, which has this long to claim it.
    Forward(Duration),
    /// Store it until a person has decided.
    Hold,
}

/// `elsewhere` is how long another node has to claim the call, if that node has its session's state.
pub(super) fn route(
    clearance: Clearance,
    history: History,
    must_be_stored: bool,
    elsewhere: Option<Duration>,
) -> Route {
    match (clearance, history, elsewhere) {
        (Clearance::NeedsPerson, ..) | (_, History::NeedsPerson, _) => Route::Hold,
        (.., Some(time)) => Route::Forward(time),
        (Clearance::Unconditional, ..) if !must_be_stored => Route::Read,
        _ => Route::Send,
    }
}

/// Whether a call leaves a record even if it is simply allowed. A read does if it counts towards a run, or
/// has secrets or a confirmation to keep.
pub(super) fn must_be_stored(tool: &CatalogTool, effect: Effect, is_in_run: bool) -> bool {
    effect == Effect::Write || is_in_run || tool.captures() || tool.traits.needs_confirmation
}

#[cfg(test)]
mod tests {
    use super::Clearance::{Conditional, Unconditional};
    use super::*;

    #[test]
    fn only_a_plain_read_skips_the_commit_and_whatever_needs_a_person_is_held() {
        let time = Duration::from_secs(1);
        for (clearance, history, must_be_stored, elsewhere, expected) in [
            (Unconditional, History::Clear, false, None, Route::Read),
            (Unconditional, History::Clear, true, None, Route::Send),
            (Unconditional, History::Unseen, true, None, Route::Send),
            (Conditional, History::Clear, false, None, Route::Send),
            (Unconditional, History::Clear, false, Some(time), Route::Forward(time)),
            (Unconditional, History::NeedsPerson, false, None, Route::Hold),
            (Conditional, History::NeedsPerson, true, Some(time), Route::Hold),
            (Clearance::NeedsPerson, History::Clear, false, Some(time), Route::Hold),
        ] {
            assert_eq!(route(clearance, history, must_be_stored, elsewhere), expected);
        }
    }
}
