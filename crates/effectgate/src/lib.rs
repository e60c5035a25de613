//! A gate between AI agents and what they can change.
//!
//! An agent proposes a call. The gate decides by policy, waits for a person where it must, adds
//! credentials that the agent never sees, sends the call **at most once**, and says truthfully what
//! happened, even after a crash.
//!
//! ```
//! use std::time::Duration;
//!
//! use effectgate::{CallRequest, Config, Gate, Recovery, State, Tool};
//! use serde_json::json;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let schema = json!({"type": "object", "properties": {"amount": {"type": "integer"}}});
//! let refund = Tool::write("bank_refund", schema, Recovery::by_person(), |call| async move {
//!     Ok(json!({"refunded": call.arguments["amount"]}))
//! });
//! let gate = Gate::builder(Config::parse("sources: {}")?).tool(refund).temporary().open().await?;
//!
//! // With no policy, a write waits for a person.
//! let agent = gate.agent("local")?;
//! let call = agent.call(CallRequest::new("bank_refund", json!({"amount": 700}))).await?;
//! assert_eq!(call.state, State::Pending);
//!
//! let digest = &call.approval.as_ref().ok_or("not held")?.digest;
//! gate.operator().approve(call.id, digest, None).await?;
//!
//! let call = agent.wait(call.id, Duration::from_secs(30)).await?;
//! assert_eq!(call.result.ok_or("no result")?.body, json!({"refunded": 700}));
//! gate.close().await;
//! # Ok(())
//! # }
//! ```
//!
//! # Where to look
//!
//! | To | See |
//! |---|---|
//! | Open a gate on the same configuration as the binary's | [`Config`], [`Gate`], [`Builder`] |
//! | Find tools, and hand them to a model | [`Session::search`], [`Session::describe`], [`Session::direct_tools`] |
//! | Make a call, or see what would become of one | [`Session::call`], [`Session::stream`], [`Session::preview`] |
//! | Read what happened | [`Call`], [`State`], [`Delivery`], [`Error`] |
//! | Decide held calls | [`Session::approve`], [`Session::approve_and_grant`], [`Session::submit_plan`] |
//! | Write a tool in Rust | [`Tool`], [`Recovery`], [`ToolCall::ask`] |
//! | Add a check of your own, or tell people of held calls | [`Builder::hook`], [`Notifier`] |
//! | Host agents | [`Session::start_run`], [`Session::create_schedule`] |
//! | Look after the database | [`backup`], [`restore`], [`rotate_key`] |
//!
//! A gate needs a Tokio runtime with its timer and I/O enabled, as `#[tokio::main]` has them.
//!
//! # Stability
//!
//! What these pages show stays. Structs may gain fields and enums may gain variants, so build a request
//! from its `new` or `default`, and give each `match` a wildcard arm. The only types from other crates
//! are JSON, which is [`serde_json`]'s, and times, which are [`jiff::Timestamp`].
//!
//! What is hidden from these pages is for the `effectgate` binary, and may change in any release. So may
//! the other `effectgate-*` crates, the `JsonSchema` implementations, and the words of an error: match on
//! its [`Code`].

// The layers, from the top. Each imports only those below it, which `tests/it/layers.rs` holds them to.

mod api;

mod exec;

mod tooling;

mod features;

mod pipeline;

mod auth;

mod node;

mod revision;

mod source;

mod config;

mod hooks;
mod ids;
mod request;
mod tokens;

pub use effectgate_core::call::{
    Approval, Call, CallId, CallResult, Delivery, EarlierCall, Evidence, NextCall, Resolution,
    ResultKind, ResultPage, Review, State, Verdict,
};
pub use effectgate_core::error::{Code, Error};
pub use effectgate_core::grant::{Grant, GrantId, GrantRequest, GrantState};
pub use effectgate_core::http::RequestView;
pub use effectgate_core::ledger::{Role, SecretInfo, SecretKind, Token, Via, Vote};
pub use effectgate_core::plan::{Plan, PlanBudget, PlanId, PlanState, PlanStep, PlanUsage, Runner};
pub use effectgate_core::policy::{Decision, Origin, Quorum};
pub use effectgate_core::question::Question;
pub use effectgate_core::run::{
    Artifact, Moment, MomentKind, OpenCall, Run, RunBudget, RunId, RunState, RunUsage,
};
pub use effectgate_core::schedule::{Schedule, ScheduleId, ScheduleState};
pub use effectgate_core::schema::Fault;
pub use effectgate_core::shape::Shape;
pub use effectgate_core::stream::{StreamEnd, StreamEvent, StreamSummary};
pub use effectgate_core::tool::{Dedupe, Effect, Level};

pub use crate::api::backup::{backup, restore, rotate_key};
pub use crate::api::builder::Builder;
pub use crate::api::gate::Gate;
#[doc(hidden)]
pub use crate::api::internal;
pub use crate::api::session::{Difference, NewToken, Session, TokenRequest, ToolChange};
pub use crate::config::{Config, SetupError};
pub use crate::hooks::{Notifier, Proposed};
pub use crate::request::{
    CallFilter, CallPage, CallRequest, GrantFilter, GrantPage, PlanFilter, PlanPage, PlanRequest,
    Preview, RunFilter, RunPage, RunRequest, ScheduleFilter, SchedulePage, ScheduleRequest,
    Timeline,
};
pub use crate::revision::catalog::{Hit, Need, ToolDetail, ToolSummary};
pub use crate::source::SkippedOperation;
pub use crate::source::rust::call::{ToolCall, ToolError};
pub use crate::source::rust::{Recovery, Tool};
pub use crate::source::tool::recovery::Finding;
