//! The execution window: a hosted agent's session, which lasts only as long as its attempt.

use effectgate_core::error::{Code, Error, error};
use effectgate_core::ledger::{
    Actor, Block, FindWindow, Owner, Pass, RunRecord, ShowPass, window_closed,
};
use serde::Serialize;
use serde_json::json;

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
        let attempt_id = run.attempt.as_ref().map(|it| gate.engine.attempt_id(it.opening.seed));
        Self { attempt_id, ..Self::of_owner(gate, run.terms.owner.clone(), Some(run.pass())) }
    }

    /// For what works on an agent's behalf: a sandbox, or an attempt.
    pub(crate) fn of_owner(
        gate: Gate,
        Owner { tenant, agent, profile }: Owner,
        pass: Option<Pass>,
    ) -> Self {
        Self { profile, pass, ..Self::new(gate, Actor::Agent { tenant, name: agent }) }
    }

    /// Its pass, if nobody is watching its run.
    pub(super) fn unattended(&self) -> Option<&Pass> {
        self.pass.as_ref().filter(|pass| pass.ceiling.is_some())
    }

    /// Passes `result` on. A denial blocks unattended work, as that of any tool does.
    pub(super) async fn blocking<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        match (result, self.unattended().cloned()) {
            (Err(refusal), Some(pass)) if refusal.code == Code::Denied => {
                Err(self.gate.engine.store.execute(Block { pass, refusal }).await?)
            }
            (result, _) => result,
        }
    }

    /// Refuses what holds the attempt's id. It would be shown to people, and differ in the next attempt.
    pub(super) fn keep_id_out(&self, given: &impl Serialize) -> Result<(), Error> {
        if self.attempt_id.as_ref().is_some_and(|id| json!(given).to_string().contains(id.expose()))
        {
            return Err(error(
                Code::InvalidArguments,
                "the arguments hold the `executionId`, which is a credential",
            ));
        }
        Ok(())
    }

    /// Its run, if it is in one, provided that the window is still open.
    pub(super) async fn check_window(
        &self,
        revision: &Revision,
    ) -> Result<Option<RunRecord>, Error> {
        let Some(pass) = self.pass.clone() else { return Ok(None) };
        let run = Box::pin(self.gate.engine.store.query(ShowPass(pass))).await??;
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
