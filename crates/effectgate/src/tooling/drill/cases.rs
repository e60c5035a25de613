//! Choosing a drill's calls: each write tool, for each agent whom the policy does not refuse it.

use std::sync::Arc;

use effectgate_core::call::id_from_bits;
use effectgate_core::policy::{Decision, Grounds, Origin, Quorum, Selector};
use effectgate_core::schema::Fault;
use effectgate_core::text::suggest;
use effectgate_core::tool::{Dedupe, Effect, default_effect};
use effectgate_openapi::Incoming;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{LABEL, Omission, Replica, Scope, Settler};
use crate::auth::principal::Principal;
use crate::config::{SetupError, read_yaml};
use crate::pipeline::check::{Checked, resolve};
use crate::pipeline::decide::Decided;
use crate::revision::catalog::Catalog;
use crate::revision::describe::example;
use crate::revision::{LOCAL_AGENT, Revision};
use crate::source::documents::IS_REMOTE;
use crate::source::tool::CatalogTool;

const GIVE_SOME: &str = "give others with --calls";

/// Arguments of the user's own, for a tool whose rules a made-up call would not reach.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Given {
    tool: String,
    #[serde(default)]
    arguments: Map<String, Value>,
}

/// The calls of a drill, and the operations that its mock serves.
pub struct Script {
    /// In order of tool.
    pub cases: Vec<DrillCase>,
    /// The writes in the drill's scope that have no case.
    pub omissions: Vec<Omission>,
    /// The numbers of the `allow` rules that are about those writes, and have allowed no case.
    pub untried_rules: Vec<usize>,
    /// The tools in the drill's scope that count as reads, though their methods are not.
    pub taken_for_reads: Vec<String>,
    revision: Arc<Revision>,
}

/// One call, with what the configuration says is to become of it.
#[derive(Clone)]
pub struct DrillCase {
    /// The tool's name.
    pub tool: String,
    /// The tool's source.
    pub source: String,
    /// The tool's HTTP method.
    pub method: String,
    /// The call's arguments, to which a [`LABEL`] is to be added.
    pub arguments: Value,
    /// The agent that makes the call.
    pub agent: String,
    /// The agent's token.
    pub token: String,
    /// `allow` or `ask`.
    pub decision: Decision,
    /// The grounds of the decision.
    pub grounds: Grounds,
    /// The tokens of approvers who are enough for the call, once the last has spoken and not before.
    pub approvers: Vec<String>,
    /// A retry without a key is recognised even after it has succeeded.
    pub is_remembered: bool,
    /// The tool's `failed_when` or `unknown_when` may overrule a reply's status.
    pub has_own_verdicts: bool,
    /// Who could settle the call, were its outcome unknown.
    pub settler: Settler,
}

impl Script {
    pub(super) fn write(
        replica: &Replica,
        revision: Arc<Revision>,
        agents: &[String],
        scope: &Scope,
    ) -> Result<Self, SetupError> {
        let catalog = &revision.catalog;
        let (selection, given) = (select(replica, catalog, scope)?, given(&revision, scope)?);
        let agents = agents.iter().filter_map(|name| revision.agents.get(name).cloned());
        let agents: Vec<_> = agents
            .map(|agent| Principal::new(Arc::clone(&revision), agent, Origin::Rest, None))
            .collect();
        let skipped = catalog.skipped.iter().map(|it| {
            let cause = it.reason.replace(IS_REMOTE, "it is remote, and the drill fetches nothing");
            let reason = format!("it did not become a tool: {cause}");
            Omission::of(format!("{}:{} {}", it.source, it.method, it.path), reason)
        });
        let mut omissions: Vec<_> = skipped.filter(|it| selection.selects(&it.name)).collect();
        let is_selected = |tool: &&CatalogTool| selection.selects_tool(&tool.policy);
        let selected_writes = || writes(catalog).filter(is_selected);
        let mut cases = Vec::new();
        for tool in selected_writes() {
            let name = &tool.policy.name;
            let callers: Vec<_> =
                agents.iter().filter(|it| it.agent.policy.sees(&tool.policy)).collect();
            if callers.is_empty() {
                omissions.push(Omission::of(name, "no agent in the drill has it"));
                continue;
            }
            let own = given.iter().filter(|it| it.tool == *name);
            let mut calls: Vec<Value> = own.map(|it| it.arguments.clone().into()).collect();
            if calls.is_empty() {
                calls.extend(example(&tool.advertised_schema()));
            }
            if calls.is_empty() {
                let reason = "no arguments could be made up for it; give some with --calls";
                omissions.push(Omission::of(name, reason));
            }
            let pairs = calls.iter().flat_map(|call| callers.iter().map(move |by| (call, by)));
            for (arguments, principal) in pairs {
                match DrillCase::new(replica, principal, name, arguments) {
                    Ok(case) => cases.push(case),
                    Err(reason) => omissions.push(Omission {
                        agent: Some(principal.agent.policy.name.clone()),
                        ..Omission::of(name, reason)
                    }),
                }
            }
        }
        let untried_rules = revision.rules.iter().zip(1..).filter(|(rule, number)| {
            rule.decision == Decision::Allow
                && selected_writes().any(|tool| rule.tools.selects_tool(&tool.policy))
                && scope.agent.as_ref().is_none_or(|agent| rule.agents.selects(agent))
                && !cases.iter().any(|case| case.grounds == Grounds::Rule(*number))
        });
        let taken_for_reads = catalog.iter().filter(is_selected).filter(|tool| {
            let by_method = tool.adapter.info().method.map(default_effect);
            (tool.policy.effect, by_method) == (Effect::Read, Some(Effect::Write))
        });
        Ok(Self {
            untried_rules: untried_rules.map(|(_, number)| number).collect(),
            taken_for_reads: taken_for_reads.map(|tool| tool.policy.name.clone()).collect(),
            cases,
            omissions,
            revision,
        })
    }

    /// Whether the description has `request` as one of `tool`'s.
    pub fn is_call_to(&self, tool: &str, request: &Incoming<'_>) -> bool {
        self.revision.catalog.get(None, tool).is_some_and(|tool| fits(tool, request))
    }

    /// Whether the description of `source` has `request` as a read.
    pub fn is_read(&self, source: &str, request: &Incoming<'_>) -> bool {
        let mut tools = self.revision.catalog.iter();
        tools.any(|tool| {
            tool.policy.effect == Effect::Read
                && tool.policy.source == source
                && fits(tool, request)
        })
    }
}

impl DrillCase {
    /// An error is the reason why the call would never be sent.
    fn new(
        replica: &Replica,
        principal: &Principal,
        tool: &str,
        arguments: &Value,
    ) -> Result<Self, String> {
        let (revision, agent) = (&principal.revision, &principal.agent.policy);
        let tool = resolve(principal, tool).map_err(|refusal| refusal.message)?;
        let mut labelled = arguments.clone();
        labelled[LABEL] = "label".into();
        let checked =
            Checked::new(principal, tool, None, labelled, id_from_bits(0)).map_err(|faults| {
                format!("its arguments are refused: {}; {GIVE_SOME}", in_one_line(&faults))
            })?;
        if checked.proposal.effect() == Effect::Read {
            return Err(format!("with its arguments it is a read; {GIVE_SOME}"));
        }
        let Decided { checked, ruling } = Decided::at(checked, Timestamp::now());
        match (ruling.decision, &ruling.grounds) {
            (Decision::Deny, grounds @ Grounds::Unevaluable(..)) => {
                return Err(format!("for its arguments, {grounds}; {GIVE_SOME}"));
            }
            (Decision::Deny, grounds) => return Err(format!("the policy denies it: {grounds}")),
            _ => {}
        }
        let approvers = enough(revision, &agent.tenant, &ruling.conditions.quorums)
            .ok_or("the configuration has too few approvers for it")?;
        let tokens = approvers.iter().filter_map(|name| replica.approver_tokens.get(name));
        Ok(Self {
            tool: tool.policy.name.clone(),
            source: tool.policy.source.clone(),
            method: tool.adapter.info().method.unwrap_or_default().to_owned(),
            arguments: arguments.clone(),
            agent: agent.name.clone(),
            token: replica.agent_tokens.get(&agent.name).cloned().unwrap_or_default(),
            decision: ruling.decision,
            grounds: ruling.grounds,
            approvers: tokens.cloned().collect(),
            is_remembered: tool.dedupe == Dedupe::Window,
            has_own_verdicts: tool.replies().has_conditions(),
            settler: Settler::of(&checked),
        })
    }
}

/// Approvers of `tenant` who meet the `quorums` with the last of them, and not before.
fn enough(revision: &Revision, tenant: &str, quorums: &[Quorum]) -> Option<Vec<String>> {
    let mut people: Vec<_> =
        revision.approvers.iter().filter(|(_, it)| it.tenant == tenant).map(|it| it.0).collect();
    people.sort();
    // The gate's own sums are what is being checked, so these are apart from them.
    let counts = |quorum: &Quorum, name: &String| {
        quorum.from.as_ref().is_none_or(|names| names.contains(name))
    };
    let mut approved = Vec::new();
    loop {
        let unmet = quorums
            .iter()
            .find(|it| approved.iter().filter(|name| counts(it, name)).count() < it.count);
        if unmet.is_none() && !approved.is_empty() {
            return Some(approved);
        }
        let next = people.iter().position(|name| unmet.is_none_or(|it| counts(it, name)))?;
        approved.push(people.remove(next).clone());
    }
}

/// A slip in a name must not pass for a tool that has been drilled.
fn select(replica: &Replica, catalog: &Catalog, scope: &Scope) -> Result<Selector, SetupError> {
    for pattern in &scope.tools {
        let selector = Selector::new([pattern]);
        if !writes(catalog).any(|tool| selector.selects_tool(&tool.policy)) {
            let source = pattern.split(['_', ':']).next();
            let omitted = replica.omissions.iter().find(|it| Some(it.name.as_str()) == source);
            return Err(SetupError::new(match omitted {
                Some(Omission { reason, .. }) => format!("`{pattern}` cannot be drilled: {reason}"),
                None => no_such_write(catalog, pattern),
            }));
        }
    }
    Ok(if scope.tools.is_empty() { Selector::default() } else { Selector::new(&scope.tools) })
}

/// The calls in the user's file, each with its tool's own name. A slip in one must not pass either.
fn given(revision: &Revision, scope: &Scope) -> Result<Vec<Given>, SetupError> {
    let (catalog, Some(file)) = (&revision.catalog, &scope.calls) else { return Ok(Vec::new()) };
    let fail = |why: String| SetupError::new(format!("{}: {why}", file.display()));
    let resolve = |(Given { tool, arguments }, number): (Given, usize)| {
        let found = catalog.get(None, &tool).filter(|it| it.policy.effect == Effect::Write);
        let found = found.ok_or_else(|| fail(no_such_write(catalog, &tool)))?;
        let anyone = &revision.agents[LOCAL_AGENT].policy;
        if let Err(faults) = found.propose(anyone, None, arguments.clone().into(), id_from_bits(0))
        {
            let faults = in_one_line(&faults);
            return Err(fail(format!("the arguments of entry {number} are refused: {faults}")));
        }
        Ok(Given { tool: found.policy.name.clone(), arguments })
    };
    match read_yaml::<Vec<Given>>(file)? {
        entries if entries.is_empty() => {
            Err(fail("it has no calls; write each as `- {tool: NAME, arguments: {...}}`".into()))
        }
        entries => entries.into_iter().zip(1..).map(resolve).collect(),
    }
}

fn in_one_line(faults: &[Fault]) -> String {
    faults.iter().map(Fault::to_string).collect::<Vec<_>>().join("; ")
}

fn no_such_write(catalog: &Catalog, name: &str) -> String {
    let fix = suggest(name, writes(catalog).map(|tool| tool.policy.name.as_str()));
    format!("`{name}` matches no write of an API source; {fix}")
}

fn writes(catalog: &Catalog) -> impl Iterator<Item = &CatalogTool> {
    catalog.iter().filter(|tool| tool.policy.effect == Effect::Write)
}

fn fits(tool: &CatalogTool, request: &Incoming<'_>) -> bool {
    tool.adapter.fit(request).is_some()
}
