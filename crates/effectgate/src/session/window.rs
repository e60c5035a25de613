//! The execution window: a hosted agent's session, which lasts only as long as its attempt.

use effectgate_core::error::Error;
use effectgate_core::ledger::{Actor, FindWindow, Owner, Pass, RunRecord, ShowPass, window_closed};

use super::Session;
use crate::gate::Gate;
use crate::revision::Revision;
use crate::tokens;

/// The session of the attempt with this id.
pub async fn window(gate: &Gate, execution: &str) -> Result<Session, Error> {
    let revision = gate.engine.current().await?;
    let run = gate.engine.store.query(FindWindow(tokens::digest(execution))).await??;
    require_version(&revision, &run).map(|()| Session::of_attempt(gate.clone(), &run))
}

impl Session {
    pub(crate) fn of_attempt(gate: Gate, run: &RunRecord) -> Self {
        Self::of_owner(gate, run.terms.owner.clone(), Some(run.pass()))
    }

    /// For what works on an agent's behalf: a sandbox, or an attempt.
    pub(crate) fn of_owner(
        gate: Gate,
        Owner { tenant, agent, profile }: Owner,
        pass: Option<Pass>,
    ) -> Self {
        Self { borrowed: profile, pass, ..Self::new(gate, Actor::Agent { tenant, name: agent }) }
    }

    /// Its run, if it is in one, provided that the window is still open.
    pub(super) async fn check_window(
        &self,
        revision: &Revision,
    ) -> Result<Option<RunRecord>, Error> {
        let Some(pass) = self.pass.clone() else { return Ok(None) };
        let run = self.gate.engine.store.query(ShowPass(pass)).await??;
        require_version(revision, &run).map(|()| Some(run))
    }
}

/// An attempt has the capabilities of the version that it began with, and so none once that has gone.
fn require_version(revision: &Revision, run: &RunRecord) -> Result<(), Error> {
    let began_with = run.attempt.as_ref().and_then(|attempt| attempt.opening.version.as_ref());
    let is_current = |version: &String| {
        revision.runtime(&run.terms.owner).is_some_and(|it| it.version == *version)
    };
    if began_with.is_none_or(is_current) { Ok(()) } else { Err(window_closed()) }
}
