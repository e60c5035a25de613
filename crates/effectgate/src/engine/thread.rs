//! Continuing a call whose MCP server wants more input, and following it to its end.

use std::time::{Duration, Instant};

use effectgate_core::call::{CallId, State};
use effectgate_core::error::{Code, Error, error};
use effectgate_core::http::HttpRequest;
use effectgate_core::ledger::{Actor, Read, Record, Sequel, SequelKind};
use effectgate_core::mcp::Demand;
use effectgate_core::proposal::Proposal;
use effectgate_store::Input;
use serde_json::{Value, json};

use super::Engine;
use crate::catalog::Entry;
use crate::config::Answers;
use crate::ids;

impl Engine {
    /// What follows a call whose server has made this `demand`.
    pub(super) fn sequel_to_call(
        &self,
        tool: &Entry,
        proposal: &Proposal,
        demand: Option<&Demand>,
    ) -> Option<Sequel> {
        let demand = demand?;
        let sequel = match demand.question(&tool.policy.name) {
            Some(question) => {
                let is_open_to_agent = tool
                    .adapter
                    .mcp()
                    .is_some_and(|it| it.mount.settings.answers == Answers::Agent);
                let input = Input {
                    arguments: json!(question),
                    demand: Some(demand.clone()),
                    ..Input::default()
                };
                self.sequel(SequelKind::Question { is_open_to_agent }, &input)
            }
            None => {
                let (arguments, request) =
                    (proposal.arguments().clone(), proposal.request().map(HttpRequest::view));
                let continuation = demand.continuation(&Value::Null);
                self.sequel(
                    SequelKind::Call,
                    &Input { arguments, request, continuation, ..Input::default() },
                )
            }
        };
        sequel.ok()
    }

    /// The call that a server's `question` is about, and what continues that once it has this `answer`.
    pub(super) async fn sequel_to_question(
        &self,
        question: &Record,
        demand: Option<Demand>,
        answer: &Value,
    ) -> Result<Option<(CallId, Sequel)>, Error> {
        let Some((call, demand)) = question.thread.follows.zip(demand) else { return Ok(None) };
        let forgotten =
            || error(Code::Expired, "the call that it is about is older than the gate's retention");
        let input = self.store.input(call).await?.ok_or_else(forgotten)?;
        let input = Input { continuation: demand.continuation(answer), ..input };
        Ok(Some((call, self.sequel(SequelKind::Call, &input)?)))
    }

    /// [`Engine::follow`], for a call and whatever continues it.
    ///
    /// It never ends at a server's question, whose success could be taken for the call's. It gives the
    /// call that the question is about instead.
    pub(crate) async fn pursue(
        &self,
        mut record: Record,
        wait: Duration,
        enough: fn(State) -> bool,
    ) -> Result<Record, Error> {
        let (started, read) =
            (Instant::now(), async |id| self.store.query(Read { id, by: Actor::Gate }).await?);
        loop {
            // The agent cannot answer while it is kept waiting.
            if !record.thread.is_open_to_agent {
                record = self.follow(record, wait.saturating_sub(started.elapsed()), enough).await;
            }
            match (record.thread.followed_by, record.thread.follows) {
                (Some(next), _) => record = read(next).await?,
                (None, Some(call)) if record.is_servers_question() => return read(call).await,
                (None, _) => return Ok(record),
            }
        }
    }

    fn sequel(&self, kind: SequelKind, input: &Input) -> Result<Sequel, Error> {
        let (id, ttl) = (ids::call(), self.revision.load().config.file.approval_ttl.0);
        Ok(Sequel { id, input: self.store.seal_input(id, input)?, kind, ttl })
    }
}
