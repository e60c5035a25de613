//! Trying a policy out: on the operator's own cases, and on the calls of the past. It activates nothing.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::{CallId, id_from_bits};
use effectgate_core::error::invalid_arguments;
use effectgate_core::ledger::Record;
use effectgate_core::policy::{Decision, Origin};
use effectgate_core::question::ASK;
use effectgate_core::text::suggest;
use effectgate_store::{Filter, Store};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::auth::principal::Principal;
use crate::config::{Config, SetupError, blocking, read_yaml};
use crate::pipeline::check::{Checked, resolve};
use crate::pipeline::decide::Decided;
use crate::revision::{Revision, default_agent, no_such_agent};
use crate::source::tool::CatalogTool;

/// How many calls are replayed at a time.
const PAGE: usize = 64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TestCase {
    name: Option<String>,
    agent: Option<String>,
    tool: String,
    arguments: Option<Value>,
    origin: Option<Origin>,
    now: Option<Timestamp>,
    expect: Decision,
}

/// How one case went.
#[derive(Debug, Serialize)]
pub struct Tested {
    /// The case's name, or else its number and tool.
    pub name: String,
    /// What the case expected.
    pub expected: Decision,
    /// What was decided; none if the case is faulty.
    pub decision: Option<Decision>,
    /// The grounds of the decision, or what is wrong with the case.
    pub why: String,
}

/// What a replay found.
#[derive(Debug, Default, Serialize)]
pub struct Replayed {
    /// How many calls were decided again.
    pub calls: usize,
    /// How many could not be: their arguments are no longer kept, or their tool is another program's.
    pub skipped: usize,
    /// The calls that are decided differently, the newest first.
    pub changed: Vec<Changed>,
}

/// A past call that is decided differently.
#[derive(Debug, Serialize)]
pub struct Changed {
    /// The call.
    pub id: CallId,
    /// When the call was made.
    pub created_at: Timestamp,
    /// The agent that made the call.
    pub agent: String,
    /// The call's tool.
    pub tool: String,
    /// What the policy said then.
    pub was: Decision,
    /// What the policy says now.
    pub now: Decision,
    /// The grounds of the new decision.
    pub why: String,
}

/// Decides each case in `file`.
pub async fn test_policy(config: Config, file: &Path) -> Result<Vec<Tested>, SetupError> {
    let (cases, revision): (Vec<TestCase>, _) = (read_yaml(file)?, compile(config).await?);
    let has_servers = revision.catalog.discovered(None).next().is_some();
    let revision = if has_servers { with_store(revision).await?.0 } else { Arc::new(revision) };
    if cases.is_empty() {
        let why = "it has no cases; each has `tool`, `arguments` and `expect`";
        return Err(SetupError::new(format!("{}: {why}", file.display())));
    }
    let run = |(case, number): (TestCase, usize)| {
        let name = case.agent.as_deref().unwrap_or(default_agent(&revision.config));
        let no_agent = || no_such_agent(name, revision.agents.keys().map(String::as_str));
        let decided = revision.agents.get(name).ok_or_else(no_agent).and_then(|agent| {
            if revision.catalog.get(Some(&agent.policy.tenant), &case.tool).is_none() {
                let names = revision.catalog.iter().map(|tool| tool.policy.name.as_str());
                let fix = suggest(&case.tool, names);
                return Err(format!("there is no tool `{}`; {fix}", case.tool));
            }
            let origin = case.origin.unwrap_or(Origin::Rest);
            let principal = Principal::new(Arc::clone(&revision), Arc::clone(agent), origin, None);
            let now = case.now.unwrap_or_else(Timestamp::now);
            decide(&principal, &case.tool, now, |_| case.arguments.unwrap_or(json!({})))
        });
        let (decision, why) =
            decided.map_or_else(|why| (None, why), |(decision, why)| (Some(decision), why));
        let name = case.name.unwrap_or(format!("case {number}, {}", case.tool));
        Tested { name, expected: case.expect, decision, why }
    };
    Ok(cases.into_iter().zip(1..).map(run).collect())
}

/// Decides again each stored call of the last `span`, as of when it was made.
pub async fn replay_policy(config: Config, span: Duration) -> Result<Replayed, SetupError> {
    let (revision, store) = with_store(compile(config).await?).await?;
    let since = Timestamp::now().checked_sub(span).unwrap_or(Timestamp::MIN);
    let (mut replayed, mut filter) = (Replayed::default(), Filter::default());
    loop {
        let mut page = store.list(filter.clone(), PAGE).await.map_err(SetupError::new)?;
        page.retain(|call| call.created_at >= since);
        let Some(last) = page.last() else { return Ok(replayed) };
        filter.before = Some(last.id);
        page.retain(|call| call.tool != ASK);
        let ids = page.iter().map(|call| call.id).collect();
        let inputs = store.inputs(ids, u32::MAX).await.map_err(SetupError::new)?;
        for (call, input) in page.into_iter().zip(inputs) {
            match input.filter(|_| call.source.is_some()) {
                Some(input) => replayed.add(&revision, call, input.arguments),
                None => replayed.skipped += 1,
            }
        }
    }
}

impl Replayed {
    fn add(&mut self, revision: &Arc<Revision>, call: Record, stored: Value) {
        let principal = Principal::of_call(revision, &call)
            .ok_or_else(|| "the agent no longer exists".to_owned());
        let given = |tool: &CatalogTool| tool.full_schema().without_fixed(stored);
        let decided = principal.and_then(|it| decide(&it, &call.tool, call.created_at, given));
        let (now, why) = decided.unwrap_or_else(|why| (Decision::Deny, why));
        self.calls += 1;
        if now != call.decision {
            let Record { id, created_at, agent, tool, decision: was, .. } = call;
            self.changed.push(Changed { id, created_at, agent, tool, was, now, why });
        }
    }
}

/// Opens the database without activating `revision`, which gains the tools that are pinned there.
async fn with_store(revision: Revision) -> Result<(Arc<Revision>, Store), SetupError> {
    let place = revision.config.place().await?;
    let store = blocking(move || Store::open(&place, |_| {})).await?;
    let pins = store.pins(0).await.map_err(SetupError::new)?;
    let pins = pins.into_iter().map(|pins| (pins.id.clone(), pins.into())).collect();
    Ok((Arc::new(revision.with_pins(&pins, 0)), store))
}

/// The decision at `now` and its grounds. An error is a call that would not get as far as that.
fn decide(
    principal: &Principal,
    name: &str,
    now: Timestamp,
    arguments: impl FnOnce(&CatalogTool) -> Value,
) -> Result<(Decision, String), String> {
    if principal.revision.catalog.get(Some(principal.tenant()), name).is_none() {
        return Err(format!("there is no tool `{name}`"));
    }
    let Ok(tool) = resolve(principal, name) else {
        return Ok((Decision::Deny, "the tool does not exist for this agent".into()));
    };
    let checked = Checked::new(principal, tool, None, arguments(tool), id_from_bits(0));
    let Decided { ruling, .. } =
        Decided::at(checked.map_err(|faults| invalid_arguments(&faults).message)?, now);
    Ok((ruling.decision, ruling.grounds.to_string()))
}

async fn compile(config: Config) -> Result<Revision, SetupError> {
    let gate = config.listen();
    blocking(move || Revision::compile(config, &[], gate)).await
}
