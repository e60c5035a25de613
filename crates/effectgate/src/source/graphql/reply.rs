//! What a reply says of a call. A GraphQL server reports most failures inside a 200.

use std::collections::HashMap;

use effectgate_core::call::State;
use effectgate_core::error::{Code, error};
use effectgate_core::json::even_null;
use effectgate_core::outcome::Outcome;
use effectgate_core::proposal::Proposal;
use effectgate_core::reply::{Aliases, Filter, Head};
use effectgate_core::tool::Effect;
use effectgate_egress::ReplyReader;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::operation::Batch;

/// Reads the reply to one batch.
pub(super) struct Reader {
    aliases: Vec<Aliases>,
}

/// What one operation's reply shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Execution {
    /// The server refused the operation before it began.
    Refused,
    /// The server began, and no root field has a result.
    Failed,
    /// There are results, and errors. Even one within a result may be a mutation's, since some schemas nest those.
    Partial,
    /// There is no error.
    Complete,
    /// The reply is not one of GraphQL's.
    Unknown,
}

#[derive(Deserialize)]
struct Reply {
    /// None if the reply has no `data`, which differs from a null one.
    #[serde(default, deserialize_with = "even_null")]
    data: Option<Option<HashMap<String, Option<IgnoredAny>>>>,
    errors: Option<Vec<ReplyError>>,
}

#[derive(Deserialize)]
struct ReplyError {
    path: Option<Vec<IgnoredAny>>,
}

impl Reader {
    pub(super) fn of(batch: &Batch<'_>) -> Self {
        Self { aliases: batch.aliases() }
    }

    /// A server that takes no batches refuses the whole in one reply.
    fn executions(&self, body: &[u8]) -> Vec<Execution> {
        let count = self.aliases.len();
        let batch = serde_json::from_slice::<Vec<Reply>>(body)
            .ok()
            .filter(|it| count > 1 && it.len() == count);
        let whole = || match serde_json::from_slice::<Reply>(body)
            .ok()
            .filter(|_| body.trim_ascii_start().starts_with(b"{"))
        {
            Some(reply) if count == 1 || reply.data.is_none() => reply.execution(),
            _ => Execution::Unknown,
        };
        batch
            .map_or_else(|| vec![whole()], |replies| replies.iter().map(Reply::execution).collect())
    }
}

impl ReplyReader for Reader {
    fn outcome(
        &self,
        filter: Filter,
        proposal: &Proposal,
        head: Head,
        body: Result<Vec<u8>, String>,
    ) -> Outcome {
        let (effect, is_success) = (proposal.effect(), (200..300).contains(&head.status));
        let executions = self.executions(body.as_deref().unwrap_or_default());
        let all = |wanted: &[Execution]| executions.iter().all(|it| wanted.contains(it));
        let outcome = filter.seeing_through(self.aliases.clone()).reply(
            effect,
            proposal.arguments(),
            head,
            body,
        );

        let fault = |message: &str| error(Code::UpstreamError, message);
        match (outcome.ending.state, effect) {
            (State::Succeeded, _) if all(&[Execution::Complete]) => outcome,
            (State::Succeeded, _) if all(&[Execution::Refused]) => outcome
                .failed_with(fault("the server refused the operation, and executed none of it")),
            (State::Succeeded, Effect::Read) if all(&[Execution::Refused, Execution::Failed]) => {
                outcome.failed_with(fault("the server answered with errors alone"))
            }
            (State::Succeeded, Effect::Write) if all(&[Execution::Unknown]) => {
                outcome.doubted_for(fault("the server's reply does not show what it executed"))
            }
            (State::Succeeded, Effect::Write) => outcome.doubted_for(fault(BEGUN)),
            // Some servers give a failed field's own status to the whole reply.
            (State::Failed, Effect::Write)
                if !is_success && !all(&[Execution::Refused, Execution::Unknown]) =>
            {
                outcome.doubted_for(fault(BEGUN))
            }
            _ => outcome,
        }
    }
}

const BEGUN: &str = "the server began to execute the mutation, and then reported errors";

impl Reply {
    fn execution(&self) -> Execution {
        let errors = self.errors.as_deref().unwrap_or_default();

        match (&self.data, errors) {
            (None | Some(None), []) => Execution::Unknown,
            (Some(Some(_)), []) => Execution::Complete,
            // An error with a path is one of a field that was executed.
            (None, _) if errors.iter().all(|error| error.path.is_none()) => Execution::Refused,
            (Some(Some(data)), _) if data.values().any(Option::is_some) => Execution::Partial,
            _ => Execution::Failed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Execution::*;
    use super::*;

    #[test]
    fn only_a_reply_without_data_shows_that_nothing_was_executed() {
        for (body, expected) in [
            (r#"{"data": {"a": null}}"#, Complete),
            (r#"{"data": {"a": {"b": null}}, "errors": [{"path": ["a", "b"]}]}"#, Partial),
            (r#"{"data": {"a": {"b": null}}, "errors": [{"path": ["a"]}]}"#, Partial),
            (r#"{"data": {"a": 1, "b": null}, "errors": [{"path": ["b", "c"]}]}"#, Partial),
            (r#"{"data": {"a": null}, "errors": [{"path": ["a"]}]}"#, Failed),
            (r#"{"data": null, "errors": [{}]}"#, Failed),
            (r#"{"errors": [{"path": ["a"]}]}"#, Failed),
            (r#"{"errors": [{"message": "no such field"}]}"#, Refused),
            (r#"{"errors": []}"#, Unknown),
            (r#"[{"a": 1}, null]"#, Unknown),
            ("<html>", Unknown),
        ] {
            assert_eq!(
                Reader { aliases: vec![Aliases::default()] }.executions(body.as_bytes()),
                [expected],
                "{body}"
            );
        }
    }
}
