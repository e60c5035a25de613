//! Emptying the outbox into the configuration's channels.

use std::sync::Arc;

use effectgate_core::call::State;
use effectgate_core::ledger::{BeginNotice, EndNotice, Record};
use effectgate_core::question::ASK;
use effectgate_egress::Message;
use serde_json::json;
use tokio::task::JoinSet;

use super::Engine;
use super::words;
use crate::revision::Revision;

impl Engine {
    /// Takes a notice's turn, and starts on sending it.
    pub(super) async fn begin_notice(self: Arc<Self>, call: Record) {
        let revision = self.revision();
        let is_wanted = revision.outlets.iter().any(|outlet| outlet.tenants.selects(&call.tenant));
        if !is_wanted {
            let done =
                EndNotice { id: call.id, since: call.since, reached: Vec::new(), is_done: true };
            return drop(self.store.execute(done).await);
        }
        // One that finds no room is in the next pulse again.
        let Ok(room) = self.noticing.take(&call.tenant) else { return };
        if let Ok(Some(call)) = self.store.execute(BeginNotice(call.id)).await {
            self.tasks.clone().spawn(async move {
                let _room = room;
                self.send_notice(revision, call).await;
            });
        }
    }

    async fn send_notice(&self, revision: Arc<Revision>, call: Record) {
        let Some(notice) = &call.notice else { return };
        let (message, gate, mut sending) =
            (self.message(&revision, &call), self.setup.address, JoinSet::new());
        for (index, outlet) in revision.outlets.iter().enumerate() {
            if outlet.tenants.selects(&call.tenant) && !notice.reached.contains(&outlet.id) {
                let (revision, message) = (Arc::clone(&revision), message.clone());
                sending.spawn(async move {
                    (
                        index,
                        revision.outlets[index]
                            .channel
                            .send(&message, &revision.secrets, gate)
                            .await,
                    )
                });
            }
        }
        let mut end =
            EndNotice { id: call.id, since: call.since, reached: Vec::new(), is_done: true };
        while let Some(sent) = sending.join_next().await {
            match sent {
                Ok((index, Ok(()))) => end.reached.push(revision.outlets[index].id),
                Ok((index, Err(why))) => {
                    tracing::warn!(call = %call.id, "a notice has not reached channel {}, and is tried again: {why}", index + 1);
                    end.is_done = false;
                }
                Err(_) => end.is_done = false,
            }
        }
        // If this is lost, it is sent again under the same id.
        let _ = self.store.execute(end).await;
    }

    fn message(&self, revision: &Revision, call: &Record) -> Message {
        let plan =
            call.step.as_ref().map(|step| step.place.id).filter(|_| call.state == State::Pending);
        let (kind, title, summary) = match (call.state, plan) {
            (_, Some(_)) => (
                "plan.held",
                "A plan needs approval",
                format!("{} has submitted a plan of calls.", call.agent),
            ),
            (State::Unknown, _) => {
                ("call.unknown", "An outcome is unknown", words::summary(revision, call))
            }
            _ if call.tool == ASK => {
                ("question.asked", "A question needs an answer", words::summary(revision, call))
            }
            _ => ("call.held", "A call needs approval", words::summary(revision, call)),
        };
        let id = plan.map_or(call.id.to_string(), String::from);
        Message {
            id: format!("msg_{}_{}", call.id, call.since.as_microsecond()),
            kind,
            at: call.since,
            title,
            summary,
            url: format!(
                "{}/{}/{id}",
                self.public_url(),
                if plan.is_some() { "plans" } else { "calls" }
            ),
            data: json!({"id": id, "tenant": call.tenant, "agent": call.agent, "tool": call.tool}),
        }
    }
}
