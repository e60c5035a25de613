//! Where an embedding program takes part: the policy hook, and notices.

use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::Call;
use effectgate_core::policy::{Case, Decision, Origin};
use effectgate_core::tool::Effect;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

/// How long a hook or a notifier may take.
const TIMEOUT: Duration = Duration::from_secs(10);

type Boxed<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// A call that the policy has not denied, as the [hook](crate::Builder::hook) sees it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Proposed {
    /// The agent's tenant.
    pub tenant: String,
    /// The agent.
    pub agent: String,
    /// The tool's name.
    pub tool: String,
    /// Whether the call changes anything.
    pub effect: Effect,
    /// The arguments, normalised and valid.
    pub arguments: Value,
    /// The interface by which the call came.
    pub origin: Origin,
}

#[derive(Clone)]
pub(crate) struct Hook(Arc<dyn Fn(Proposed) -> Boxed<Decision> + Send + Sync>);

impl Hook {
    pub(crate) fn new<F: Future<Output = Decision> + Send + 'static>(
        hook: impl Fn(Proposed) -> F + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |proposed| Box::pin(hook(proposed))))
    }

    /// A hook that panics or hangs denies.
    pub(crate) async fn review(
        &self,
        Case { agent, tool, arguments, origin, .. }: Case<'_>,
    ) -> Decision {
        let proposed = Proposed {
            tenant: agent.tenant.clone(),
            agent: agent.name.clone(),
            tool: tool.name.clone(),
            effect: tool.effect_of(arguments),
            arguments: arguments.clone(),
            origin,
        };
        let hook = Arc::clone(&self.0);
        contained(TIMEOUT, async move { hook(proposed).await }).await.unwrap_or(Decision::Deny)
    }
}

/// Tells people about calls that need them.
///
/// It is called once a call has been committed as `pending` or `unknown`, by the process that made
/// the commit. A failure is logged, and changes nothing about the call. Of a pending plan, it gets the
/// first step alone.
///
/// ```
/// use std::error::Error;
///
/// use effectgate::{Call, CallId, CallRequest, Config, Gate, Notifier};
/// use serde_json::json;
/// use tokio::sync::mpsc;
///
/// struct Inbox(mpsc::Sender<CallId>);
///
/// impl Notifier for Inbox {
///     async fn notify(&self, call: &Call) -> Result<(), Box<dyn Error + Send + Sync>> {
///         Ok(self.0.send(call.id).await?)
///     }
/// }
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # use effectgate::{Recovery, Tool};
/// # let refund = Tool::write("bank_refund", json!({}), Recovery::by_person(), |call| async move { Ok(call.arguments) });
/// let (sender, mut inbox) = mpsc::channel(64);
/// let builder = Gate::builder(Config::parse("sources: {}")?).tool(refund);
/// let gate = builder.notifier(Inbox(sender)).temporary().open().await?;
///
/// let held = gate.agent("local")?.call(CallRequest::new("bank_refund", json!({}))).await?;
/// assert_eq!(inbox.recv().await, Some(held.id));
/// # gate.close().await;
/// # Ok(())
/// # }
/// ```
pub trait Notifier: Send + Sync + 'static {
    /// `call` is as an approver sees it, with its arguments. This has ten seconds.
    fn notify(
        &self,
        call: &Call,
    ) -> impl Future<Output = Result<(), Box<dyn Error + Send + Sync>>> + Send;
}

/// A [`Notifier`] of any type.
pub(crate) struct AnyNotifier(Box<dyn Fn(Call) -> Boxed<Result<(), String>> + Send + Sync>);

impl AnyNotifier {
    pub(crate) fn new(notifier: impl Notifier) -> Self {
        let notifier = Arc::new(notifier);
        Self(Box::new(move |call| {
            let notifier = Arc::clone(&notifier);
            Box::pin(async move { notifier.notify(&call).await.map_err(|error| error.to_string()) })
        }))
    }

    pub(crate) async fn notify(&self, call: Call) -> Result<(), String> {
        let notified = contained(TIMEOUT, self.0(call)).await;
        notified.unwrap_or_else(|| Err("it panicked, or took too long".into()))
    }
}

/// Runs another program's code, which may panic or never end.
pub(crate) async fn contained<T: Send + 'static>(
    limit: Duration,
    work: impl Future<Output = T> + Send + 'static,
) -> Option<T> {
    tokio::time::timeout(limit, AbortOnDropHandle::new(tokio::spawn(work))).await.ok()?.ok()
}
