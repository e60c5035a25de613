//! Putting the layers together into one running gate.

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use effectgate_core::digest::Digest;
use effectgate_core::error::Error;
use effectgate_core::ledger::{AttemptToken, Owner};
use effectgate_core::question::Question;
use effectgate_core::secret::Scrubber;
use effectgate_store::Store;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::gate::Gate;
use super::session::Session;
use crate::auth::identity::Identity;
use crate::features::activation::activate_at_start;
use crate::features::approvals::withdraw_tools;
use crate::features::hosts::Hosts;
use crate::features::notices::Notices;
use crate::features::notices::notifier::keep_notifying;
use crate::features::questions;
use crate::features::reconciling::Reconciler;
use crate::features::runs::{Runs, Serve};
use crate::features::worker::{Signals, Worker};
use crate::node::Node;
use crate::node::setup::Setup;
use crate::pipeline::Pipeline;
use crate::revision::Revision;
use crate::source::host::Host;
use crate::source::rust::call::ToolCall;
use crate::source::sandbox::pool::Sandboxes;

/// Starts serving the listener inside a sandbox, as its agent, until the token is cancelled.
pub type SandboxServer = fn(Gate, Session, TcpListener, CancellationToken);

/// The parts of one process's gate, behind every [`Gate`] and [`Session`].
pub(crate) struct Instance {
    pub(super) node: Arc<Node>,
    pub(super) pipeline: Arc<Pipeline>,
    pub(super) runs: Arc<Runs>,
    pub(super) hosts: Hosts,
    notices: Arc<Notices>,
    sandboxes: Sandboxes,
    serve: Option<Serve>,
}

impl Instance {
    /// Activates `revision` if the opener may, and starts the background tasks.
    pub(super) async fn start(
        store: Store,
        revision: Arc<Revision>,
        setup: Setup,
        server: Option<SandboxServer>,
        Signals { metrics, work_is_due, notifier }: Signals,
    ) -> Result<Arc<Self>, Error> {
        let instance = Arc::new_cyclic(|me: &Weak<Self>| {
            let sandboxes = Sandboxes::new(&revision.config, &store);
            let node =
                Arc::new(Node::new(store, revision, setup, metrics, work_is_due, me.clone()));
            let pipeline = Arc::new(Pipeline::new(Arc::clone(&node)));
            let serve = server.map(|server| serving(server, me.clone()));
            Self {
                runs: Arc::new(Runs::new(Arc::clone(&pipeline), serve.clone())),
                hosts: Hosts::new(Arc::clone(&pipeline)),
                notices: Arc::new(Notices::new(Arc::clone(&node))),
                node,
                pipeline,
                sandboxes,
                serve,
            }
        });
        let Self { node, pipeline, runs, notices, .. } = &*instance;
        activate_at_start(node).await?;
        let worker = Worker {
            node: Arc::clone(node),
            pipeline: Arc::clone(pipeline),
            reconciler: Arc::new(Reconciler::new(Arc::clone(node))),
            notices: Arc::clone(notices),
            runs: Arc::clone(runs),
        };
        worker.start().await?;
        node.support_tasks.spawn(Arc::clone(&instance).keep_sandboxes());
        if let Some((notifier, calls)) = notifier {
            node.support_tasks.spawn(keep_notifying(Arc::clone(node), notifier, calls));
        }
        Ok(instance)
    }

    /// This task also keeps the [`Host`] alive until the last call has ended.
    async fn keep_sandboxes(self: Arc<Self>) {
        let is_lasting = !self.node.setup.short_lived && !self.node.setup.temporary;
        self.sandboxes.keep(&*self, is_lasting, self.node.drained()).await;
    }

    pub(super) async fn close(&self) {
        self.notices.send_before_exit().await;
        self.node.close().await;
    }
}

fn serving(server: SandboxServer, instance: Weak<Instance>) -> Serve {
    Arc::new(move |identity, listener, ended| {
        if let Some(gate) = instance.upgrade().map(Gate::within) {
            server(gate.clone(), Session::new(gate, identity), listener, ended);
        }
    })
}

#[async_trait]
impl Host for Instance {
    fn store(&self) -> &Store {
        &self.node.store
    }

    fn lease(&self) -> Duration {
        self.node.lease()
    }

    fn closing(&self) -> &CancellationToken {
        &self.node.closing
    }

    fn sandboxes(&self) -> &Sandboxes {
        &self.sandboxes
    }

    fn binding_of(&self, source: &str) -> Option<Digest> {
        Some(self.node.revision().catalog.sources.get(source)?.source.binding())
    }

    async fn scrubber(&self, tenant: &str) -> Result<Scrubber, Error> {
        let revision = self.node.current().await?;
        Ok(self.node.scrubber(&revision, &*self.node.store.vault(tenant).await?).await)
    }

    async fn pins_changed(&self, tenant: &str, withdrawn: Vec<String>) {
        self.node.refresh().await;
        if !withdrawn.is_empty() {
            self.node.tasks.spawn(withdraw_tools(
                Arc::clone(&self.node),
                tenant.to_owned(),
                withdrawn,
            ));
        }
    }

    async fn ask(&self, call: &ToolCall, question: Question) -> Result<Value, Error> {
        questions::ask_for_tool(&self.pipeline, call, question).await
    }

    fn serve(
        &self,
        agent: Owner,
        attempt: Option<AttemptToken>,
        listener: TcpListener,
        ended: CancellationToken,
    ) {
        if let Some(serve) = &self.serve {
            serve(Identity::of_owner(agent, attempt), listener, ended);
        }
    }
}
