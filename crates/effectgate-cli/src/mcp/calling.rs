//! Making a call, and waiting for a person in whichever way the client supports.

use std::time::Duration;

use effectgate::internal::load::boxed;
use effectgate::internal::mcp::{InputRequest, meta};
use effectgate::internal::{error, with_hint};
use effectgate::{Call, CallId, CallRequest, Code, Error, Shape, State, internal};
use serde_json::{Value, json};

use super::message::{Era, Outgoing};
use super::result::McpResult;
use super::{Exchange, tasks};

/// How long an answered call is waited for, at the least. It no longer waits for a person.
const ANSWERED_WAIT: Duration = Duration::from_secs(30);

/// What a client gets for a call.
pub(super) enum CallReply {
    /// The call, as it stands.
    Call(Box<Call>),
    /// A result that has the client come back: a task, or `input_required`.
    Deferred(McpResult),
}

/// How a client waits for a call that has no outcome yet.
struct WaitMode {
    /// The call that the client has come back for.
    state: Option<CallId>,
    hold: Duration,
    /// The client gets a task to poll.
    as_task: bool,
    /// The client's user is offered the link to the approval.
    offers_link: bool,
}

impl Exchange {
    pub(super) async fn make(&self, mut request: CallRequest) -> Result<CallReply, Error> {
        let (state, hold) = (self.state()?, self.session().hold().unwrap_or_default());
        let as_task = self.capabilities.tasks && self.request.method == "tools/call";
        let offers_link =
            self.capabilities.links && !as_task && state.is_none() && self.agent.user_approves();
        request.wait = if as_task || offers_link { Duration::ZERO } else { hold };
        // The ledger checks that the state is this agent's, and of this very tool and these arguments.
        (request.approval_id, request.idempotency_key) = (state, self.idempotency_key()?);
        let shape = request.shape.clone();

        let call = self
            .reporting(|listener| internal::call_live(self.session(), request, listener))
            .await?;
        if call.state.is_final() && call.followed_by.is_none() {
            return Ok(CallReply::Call(call));
        }
        boxed(|| self.await_outcome(*call, WaitMode { state, hold, as_task, offers_link }, &shape))
            .await
    }

    /// The reply for a call that has not ended, or that a question or another call continues.
    async fn await_outcome(
        &self,
        call: Call,
        mode: WaitMode,
        shape: &Shape,
    ) -> Result<CallReply, Error> {
        let WaitMode { state, hold, as_task, offers_link } = mode;
        let (first, mut call) = (call.id, self.last_continuation(call, shape).await?);
        if self.input_request(&call).await?.is_some()
            && state.is_none_or(|state| state == call.id)
            && self.agent.fill(call.id, &self.request.params["inputResponses"]).await?
        {
            let wait = if as_task { Duration::ZERO } else { hold.max(ANSWERED_WAIT) };
            call = self.wait(call.id, wait, shape).await?;
        }
        if let Some(input_request) = self.input_request(&call).await? {
            let forms = input_request.open_forms().map(|(key, form)| (key, form.clone()));
            return Ok(input_required(call.id, forms.collect()));
        }
        if as_task && is_under_way(&call) {
            return Ok(CallReply::Deferred(tasks::created(first, &call)));
        }
        if offers_link && is_under_way(&call) {
            match (invitation(&call), self.request.era) {
                (Some(params), Era::Modern) => {
                    let review = json!({"method": "elicitation/create", "params": params});
                    return Ok(input_required(call.id, json!({"review": review})));
                }
                (Some(mut params), Era::Legacy) => {
                    // Its answer may reach another node, and says only that the link was opened. Nothing waits for it.
                    params["elicitationId"] = json!(call.id);
                    let id = format!("{} {}", call.id, self.request.id).into();
                    self.send(Outgoing::Request(id, "elicitation/create".into(), params)).await;
                }
                (None, _) => {}
            }
            let replayed = call.replayed;
            call = self.wait(call.id, hold, shape).await?;
            call.replayed = replayed;
        }
        Ok(CallReply::Call(Box::new(call)))
    }

    /// The call, or whatever has come to continue it, once that has ended or `wait` is over.
    pub(super) async fn wait(
        &self,
        id: CallId,
        wait: Duration,
        shape: &Shape,
    ) -> Result<Call, Error> {
        let call = self.reporting(|_| Box::pin(self.agent.pursue(id, wait, shape))).await?;
        self.last_continuation(call, shape).await
    }

    /// The forms that this client could fill in for `call`, if that is a server's question.
    pub(super) async fn input_request(&self, call: &Call) -> Result<Option<InputRequest>, Error> {
        let is_asked =
            self.capabilities.forms && call.follows.is_some() && call.state == State::Pending;
        if is_asked { self.agent.input_request(call.id).await } else { Ok(None) }
    }

    pub(super) fn idempotency_key(&self) -> Result<Option<String>, Error> {
        match &self.request.params["_meta"][meta::IDEMPOTENCY_KEY] {
            Value::Null => Ok(None),
            Value::String(key) => Ok(Some(key.clone())),
            _ => Err(error(
                Code::BadRequest,
                format!("`_meta[\"{}\"]` must be a string", meta::IDEMPOTENCY_KEY),
            )),
        }
    }

    /// The last of the calls and questions that continue `call`.
    async fn last_continuation(&self, mut call: Call, shape: &Shape) -> Result<Call, Error> {
        while let Some(next) = call.followed_by {
            call = Box::pin(self.session().fetch(next, Duration::ZERO, shape)).await?;
        }
        Ok(call)
    }

    /// The call that the client comes back for. Its id is all the state there is.
    fn state(&self) -> Result<Option<CallId>, Error> {
        let state = Some(&self.request.params["requestState"]).filter(|it| !it.is_null());
        let message = "`requestState` is not one that the gate gave";
        let foreign = || with_hint(Code::InvalidApproval, message, "Send it back unchanged.");
        state
            .map(|state| state.as_str().and_then(|it| it.parse().ok()).ok_or_else(foreign))
            .transpose()
    }
}

pub(super) fn is_under_way(call: &Call) -> bool {
    matches!(call.state, State::Pending | State::Ready | State::Sending)
}

fn input_required(call: CallId, requests: Value) -> CallReply {
    let result = McpResult::from(json!({"requestState": call, "inputRequests": requests}));
    CallReply::Deferred(result.with_type("input_required"))
}

/// The link carries no authority: the console has its visitor sign in.
fn invitation(call: &Call) -> Option<Value> {
    let approval = call.approval.as_ref().filter(|_| call.state == State::Pending)?;
    let mut message = format!("{} waits for your decision.", call.tool);
    message.extend(approval.repeats.iter().map(|earlier| format!(" {}", earlier.summary)));
    Some(json!({"mode": "url", "url": approval.url, "message": message}))
}
