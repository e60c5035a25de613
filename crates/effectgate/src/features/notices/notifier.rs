//! Telling an embedding program's [`Notifier`](crate::Notifier). Unlike a notice, that is not stored,
//! and is tried once.

use std::sync::Arc;

use effectgate_core::call::{Call, CallId, State};
use effectgate_core::ledger::{Actor, Read};
use tokio::sync::mpsc;

use crate::hooks::AnyNotifier;
use crate::node::Node;
use crate::pipeline::view;

/// Hands the notifier the calls that need a person, those that are waiting when the gate closes included.
pub(crate) async fn keep_notifying(
    node: Arc<Node>,
    notifier: AnyNotifier,
    mut calls: mpsc::Receiver<CallId>,
) {
    while let Some(id) = tokio::select! {
        biased;
        id = calls.recv() => id,
        () = node.drained() => calls.try_recv().ok(),
    } {
        let call = async {
            view::show(&node, node.store.query(Read { id, by: Actor::Gate }).await??, &Actor::Gate)
                .await
        };
        let told = match call.await {
            // A plan is one decision, so its first step speaks for it.
            Ok(Call { state: State::Pending, plan: Some(place), .. }) if place.step > 1 => Ok(()),
            Ok(call) if matches!(call.state, State::Pending | State::Unknown) => {
                notifier.notify(call).await
            }
            // It needs nobody any more.
            Ok(_) => Ok(()),
            Err(error) => Err(error.message),
        };
        if let Err(cause) = told {
            tracing::warn!(call = %id, cause, "the notifier failed");
        }
    }
}
