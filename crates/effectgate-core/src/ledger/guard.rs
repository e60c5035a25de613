//! What many commands check before they change anything.

use super::{Actor, Rows};
use crate::digest::Digest;
use crate::error::{Code, Error, try_later, with_hint};
use crate::tool::Effect;

/// Refuses an agent.
pub fn for_people_only(by: &Actor) -> Result<(), Error> {
    if by.is_agent() {
        let hint = "Ask a person to do it, with an approver's token or the CLI.";
        return Err(with_hint(Code::Denied, "an agent cannot decide or resolve a call", hint));
    }
    Ok(())
}

/// A decision counts only while the revision that made it is the active one.
pub(super) fn require_revision(rows: &Rows, decided_under: Digest) -> Result<(), Error> {
    if rows.settings().revision != Some(decided_under) {
        return Err(changing());
    }
    Ok(())
}

pub(super) fn changing() -> Error {
    try_later(Code::Unavailable, "the gate's configuration is changing", 1)
}

/// Writes wait after a restore, until the operator releases them.
pub(super) fn require_release(rows: &Rows, effect: Effect) -> Result<(), Error> {
    if effect == Effect::Write && rows.settings().writes_held {
        let hint =
            "Nothing was sent. The operator releases them with `effectgate restore --release`.";
        let message = "the gate was restored from a backup, and writes are held";
        return Err(with_hint(Code::Unavailable, message, hint));
    }
    Ok(())
}
