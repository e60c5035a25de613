//! The one pipeline that every call passes: [`check`] → [`decide`] → [`route`], and then a [`read`] or a
//! [`write`](mod@write).
//!
//! Previews, plans, schedules, approved calls, activation, policy tests and the drill take its first steps
//! from the same functions. [`Pipeline::call`] takes them all.

mod answer;
pub(crate) mod check;
pub(crate) mod confirm;
mod context;
pub(crate) mod continuation;
pub(crate) mod decide;
pub(crate) mod internal_read;
pub(crate) mod observe;
mod preview;
mod rate;
mod read;
mod retries;
mod route;
pub(crate) mod summary;
pub(crate) mod view;
pub(crate) mod wait;
mod weigh;
pub(crate) mod write;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use effectgate_core::call::{Call, CallId};
use effectgate_core::error::{Code, Error, try_later};
use effectgate_core::ledger::{Intent, Recognise, Recognition};
use effectgate_egress::Listener;
use effectgate_load::{boxed, heavy};
use effectgate_store::Admission;
use parking_lot::Mutex;

use self::check::{Checked, check};
pub(crate) use self::context::vault_full;
use self::decide::{Decided, decide_by_policy};
use self::rate::RateGate;
use self::retries::Look;
use self::route::{History, Route, route};
pub(crate) use self::weigh::MAX_GRANTS;
use self::weigh::{BudgetAudit, GrantConditions};
use self::write::{Dispatch, Sent};
use crate::auth::principal::Principal;
use crate::ids;
use crate::node::Node;
use crate::node::permits::{Permit, Permits};
use crate::request::CallRequest;

/// The most calls that one process has under way, of which one tenant can have half.
const MAX_IN_FLIGHT: usize = 4096;

/// What the calls of one process share.
pub(crate) struct Pipeline {
    pub(crate) node: Arc<Node>,
    rate: Mutex<RateGate>,
    in_flight: Permits,
    pub(crate) grant_conditions: GrantConditions,
    /// The callers that wait here for the stream of an approved call.
    listeners: Mutex<HashMap<CallId, Listener>>,
}

/// A request that the policy has ruled on, and that may yet turn out to be a retry.
#[derive(Clone)]
struct NewCall<'a> {
    decided: Decided<'a>,
    intent: Intent,
    request: &'a CallRequest,
    listener: Option<Listener>,
}

impl Pipeline {
    pub(crate) fn new(node: Arc<Node>) -> Self {
        Self {
            node,
            rate: Mutex::default(),
            in_flight: Permits::new(MAX_IN_FLIGHT),
            grant_conditions: GrantConditions::default(),
            listeners: Mutex::default(),
        }
    }

    /// The rate limit. A request counts against it once, however many calls it makes.
    pub(crate) fn admit_rate(
        &self,
        Principal { revision, agent, .. }: &Principal,
    ) -> Result<(), Error> {
        let name = (&*agent.policy.tenant, &*agent.policy.name);
        let max_active = revision.config.file.max_active_agents;
        self.rate.lock().admit(name, agent.rate, max_active, Instant::now())
    }

    /// A place for one more of this tenant's calls.
    pub(crate) fn permit(&self, tenant: &str) -> Result<Permit, Error> {
        if self.node.closing.is_cancelled() {
            return Err(try_later(Code::Unavailable, "the gate is shutting down", 1));
        }
        self.in_flight.take(tenant)
    }

    /// Takes a call from its request to its answer. The principal has passed [`Pipeline::admit_rate`].
    ///
    /// A future is as large as its largest branch, so whatever an allowed read does not reach is boxed.
    pub(crate) async fn call(
        &self,
        principal: &Principal,
        mut request: CallRequest,
        listener: Option<Listener>,
    ) -> Result<Box<Call>, Error> {
        let node = &*self.node;
        let mut permit = self.permit(principal.tenant())?;
        let checked = check(principal, &mut request, ids::call()).await?;
        let intent = retries::intent(node, &checked, &request).await?;
        let decided = decide_by_policy(checked).await;
        let mut call = NewCall { decided, intent, request: &request, listener };

        let earlier = match retries::when_to_look(node, &call) {
            Look::Never => Recognition::New { repeat: None, key: None },
            Look::Now => boxed(|| node.store.query(Recognise(call.intent.clone()))).await??,
            Look::AtCommit => {
                match boxed(|| self.carry_out(call.clone(), History::Unseen, permit)).await {
                    Err(failure) if failure.code == Code::Unavailable => {
                        permit = self.permit(principal.tenant()).map_err(|_| failure.clone())?;
                        boxed(|| retries::look_after_failure(node, &call, failure)).await?
                    }
                    answer => return answer,
                }
            }
        };
        let history = match earlier {
            // A retry gets its call even if the policy would now deny it.
            Recognition::Known(record) => {
                drop((permit, call.decided));
                return boxed(|| self.answer(principal, *record, true, &request, call.listener))
                    .await;
            }
            Recognition::New { repeat, key } => {
                retries::take_as_new(&mut call, repeat, key).await?
            }
        };
        call.decided = call.decided.with_hook(node).await;
        self.carry_out(call, history, permit).await
    }

    /// Refuses, reads, sends or holds a call that is not known to be a retry.
    async fn carry_out(
        &self,
        call: NewCall<'_>,
        history: History,
        permit: Permit,
    ) -> Result<Box<Call>, Error> {
        let (node, NewCall { decided, intent, request, listener }) = (&*self.node, call);
        let Checked { principal, tool, .. } = decided.checked;
        let mut draft = decided.draft(intent, request);
        let elsewhere = decided.screen(node, &draft).await?;
        let budget_audit = BudgetAudit::of(&draft);
        let clearance = budget_audit.note(node, self.weigh(&decided, &mut draft).await).await?;

        let dispatch =
            |checked| Dispatch { listener: listener.clone(), history, ..Dispatch::new(checked) };
        let is_stored =
            route::must_be_stored(tool, draft.intent.effect, principal.attempt.is_some());
        let stored = match route(clearance, history, is_stored, elsewhere) {
            Route::Read => return self.read(&decided.checked, draft, request, listener).await,
            Route::Hold => {
                boxed(|| write::hold(node, dispatch(decided.checked), draft, permit)).await
            }
            Route::Send => {
                boxed(|| self.send(dispatch(decided.checked), draft, None, permit)).await
            }
            Route::Forward(time) => {
                boxed(|| self.send(dispatch(decided.checked), draft, Some(time), permit)).await
            }
        };
        let (record, replayed) = match budget_audit.note(node, stored).await? {
            Sent::Now(record, result) if record.thread.followed_by.is_none() => {
                let mut call = Box::new(view::with_result(node, record, result));
                heavy(|| view::shape_for(principal, &mut call, &request.shape)).await;
                return Ok(call);
            }
            Sent::Not(Admission::Known(record)) => (record, true),
            Sent::Now(record, _)
            | Sent::Not(Admission::Stored(record) | Admission::Claimed(record, ..)) => {
                (record, false)
            }
        };
        boxed(|| self.answer(principal, record, replayed, request, listener)).await
    }
}
