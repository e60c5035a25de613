//! What holds for work that nobody is watching, besides the policy. It never waits for a person.

use super::{Agent, Decision, Grounds, Ruling, ToolPolicy};
use crate::error::{Code, Error, error};
use crate::tool::Level;

/// Refuses a call that may not be made unattended under this `ceiling`. No rule or grant lifts that.
pub(super) fn check(
    ruling: &Ruling,
    agent: &Agent,
    tool: &ToolPolicy,
    ceiling: Level,
) -> Result<(), Error> {
    let (name, level, held) = (&tool.name, ruling.conditions.level, agent.level.min(ceiling));
    Err(match (ruling.decision, &ruling.grounds) {
        _ if tool.needs_attendance => {
            error(Code::UnattendedForbidden, format!("{name} may not be used unattended"))
        }
        (_, Grounds::Unevaluable(None, _)) => error(
            Code::LevelUnknown,
            format!("the level of {name} cannot be computed for these arguments"),
        ),
        (Decision::Deny, _) => ruling.denial(),
        _ if tool.always_ask => error(
            Code::AlwaysAsks,
            format!("{name} always asks a person, and the work is unattended"),
        ),
        _ if level > held => level_exceeded(name, level, held),
        (Decision::Ask, _) => needs_interaction(name),
        (Decision::Allow, _) => return Ok(()),
    })
}

pub(crate) fn level_exceeded(tool: &str, needed: Level, held: Level) -> Error {
    let message = format!("{tool} needs the level {needed}, and the unattended work holds {held}");
    error(Code::LevelExceeded, message)
}

/// The refusal of something that would have unattended work wait.
pub(crate) fn needs_interaction(what: &str) -> Error {
    error(Code::NeedsInteraction, format!("{what} needs a person, and the work is unattended"))
}
