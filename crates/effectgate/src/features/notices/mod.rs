//! Emptying the outbox into the configuration's channels.

pub(crate) mod notifier;

use std::sync::Arc;

use effectgate_core::call::State;
use effectgate_core::error::{Code, Error};
use effectgate_core::ledger::{
    Actor, BeginNotice, EndNotice, Notice, OwedNotice, Owner, Record, RunRecord, Subject,
};
use effectgate_core::question::ASK;
use effectgate_egress::Message;
use serde_json::json;
use tokio::task::JoinSet;

use super::plans;
use crate::node::Node;
use crate::node::permits::Permits;
use crate::pipeline::{summary, view};
use crate::revision::Revision;

/// The most notices that one process sends at once, of which one tenant can have half.
const MAX_SENDING: usize = 64;

/// Sends the notices that the ledger says are owed.
pub(crate) struct Notices {
    node: Arc<Node>,
    sending: Permits,
}

impl Notices {
    pub(crate) fn new(node: Arc<Node>) -> Self {
        Self { node, sending: Permits::new(MAX_SENDING) }
    }

    /// Starts on what is owed when a command exits, since no other gate may be running to send it.
    pub(crate) async fn send_before_exit(self: &Arc<Self>) {
        let node = &self.node;
        if node.setup.short_lived
            && node.may_act()
            && !node.revision().channels.is_empty()
            && let Ok(due) = node.check_in().await
        {
            for owed in due.notices {
                Arc::clone(self).begin(owed).await;
            }
        }
    }

    /// Takes a notice's turn, and starts on sending it.
    pub(super) async fn begin(self: Arc<Self>, owed: OwedNotice) {
        let (revision, Some(subject)) = (self.node.revision(), owed.subject()) else { return };
        if !revision.channels.iter().any(|channel| channel.tenants.selects(owed.tenant())) {
            return drop(
                self.node
                    .store
                    .execute(EndNotice { subject, reached: Vec::new(), is_done: true })
                    .await,
            );
        }
        // A notice that finds no place is still due at the worker's next turn.
        let Ok(permit) = self.sending.take(owed.tenant()) else { return };
        if let Ok(Some(notice)) = self.node.store.execute(BeginNotice(subject.clone())).await {
            self.node.tasks.clone().spawn(async move {
                let _permit = permit;
                self.send(revision, &owed, subject, &notice).await;
            });
        }
    }

    async fn send(
        &self,
        revision: Arc<Revision>,
        owed: &OwedNotice,
        subject: Subject,
        notice: &Notice,
    ) {
        let message = match owed {
            OwedNotice::Call(call) => self.message_of_call(&revision, call).await,
            OwedNotice::Run(run) => Ok(self.message_of_run(run, notice)),
        };
        // The database is away. The notice stays owed, and is tried again when this turn has run out.
        let Ok(message) = message else { return };
        let (gate, mut sending) = (self.node.setup.address, JoinSet::new());
        for (index, channel) in revision.channels.iter().enumerate() {
            if channel.tenants.selects(owed.tenant()) && !notice.reached.contains(&channel.id) {
                let (revision, message) = (Arc::clone(&revision), message.clone());
                sending.spawn(async move {
                    (
                        index,
                        revision.channels[index]
                            .channel
                            .send(&message, &revision.secrets, gate)
                            .await,
                    )
                });
            }
        }
        let mut end = EndNotice { subject, reached: Vec::new(), is_done: true };
        while let Some(sent) = sending.join_next().await {
            match sent {
                Ok((index, Ok(()))) => end.reached.push(revision.channels[index].id),
                Ok((index, Err(why))) => {
                    tracing::warn!(about = %message.data["id"], "a notice has not reached channel {}, and is tried again: {why}", index + 1);
                    end.is_done = false;
                }
                Err(_) => end.is_done = false,
            }
        }
        // If this is lost, it is sent again under the same id.
        let _ = self.node.store.execute(end).await;
    }

    /// The refusal's code is the gate's own word, where its message may be a rule's or hold the agent's.
    fn message_of_run(&self, run: &RunRecord, notice: &Notice) -> Message {
        let (id, Owner { tenant, agent, .. }) = (run.id, &run.terms.owner);
        let code = run.refusal.as_ref().map_or(Code::RunBlocked, |refusal| refusal.code);
        Message {
            id: format!("msg_{id}_{}", notice.since.as_microsecond()),
            kind: "run.blocked",
            at: notice.since,
            title: "A run is blocked",
            summary: format!(
                "A run of {agent}'s was refused a tool, as {code}, and can use no others. Nothing waits for an approval."
            ),
            url: format!("{}/runs/{id}", self.node.public_url()),
            data: json!({"id": id, "tenant": tenant, "agent": agent, "code": code, "schedule": run.terms.schedule}),
        }
    }

    async fn message_of_call(&self, revision: &Revision, call: &Record) -> Result<Message, Error> {
        let plan =
            call.step.as_ref().map(|step| step.place.id).filter(|_| call.state == State::Pending);
        let held = match (call.state, plan) {
            (_, Some(plan)) => plans::steps_of(&self.node, plan).await?,
            (State::Pending, None) => vec![call.clone()],
            _ => Vec::new(),
        };
        let repeated = view::repeated_by(&self.node, &held, &Actor::Gate).await?;
        let earlier = repeated.iter().flatten().next();
        let summary = match plan {
            Some(_) => summary::of_plan(&call.agent, &repeated),
            None => summary::of_call(revision, call, earlier),
        };
        let (kind, title) = match (call.state, plan, earlier) {
            (_, Some(_), None) => ("plan.held", "A plan needs approval"),
            (_, Some(_), Some(_)) => ("plan.held", "A plan with a repeated call needs approval"),
            (State::Unknown, ..) => ("call.unknown", "An outcome is unknown"),
            _ if call.tool == ASK => ("question.asked", "A question needs an answer"),
            (.., None) => ("call.held", "A call needs approval"),
            (.., Some(_)) => ("call.held", "A repeated call needs approval"),
        };
        let id = plan.map_or(call.id.to_string(), String::from);
        let mut data =
            json!({"id": id, "tenant": call.tenant, "agent": call.agent, "tool": call.tool});
        if let Some(earlier) = earlier {
            data["repeats"] = json!(earlier);
        }
        Ok(Message {
            id: format!("msg_{}_{}", call.id, call.since.as_microsecond()),
            kind,
            at: call.since,
            title,
            summary,
            url: format!(
                "{}/{}/{id}",
                self.node.public_url(),
                if plan.is_some() { "plans" } else { "calls" }
            ),
            data,
        })
    }
}
