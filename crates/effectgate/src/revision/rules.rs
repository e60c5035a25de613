//! Compiling the configuration's `policy`.

use std::collections::HashSet;

use effectgate_core::digest::Hasher;
use effectgate_core::policy::{
    Amount, BudgetRule, Decision, Limit, Quorum, RULE_VARIABLES, Rule, Selector,
};
use effectgate_core::text::suggest;
use serde_json::{Value, json};

use super::no_such_agent;
use crate::config::{BudgetEntry, Config, RuleEntry, SetupError, Spanned};

/// `agents` are the names of those that exist.
pub(crate) fn compile(config: &Config, agents: &[&str]) -> Result<Vec<Rule>, SetupError> {
    let (mut rules, mut budgets) = (Vec::new(), HashSet::new());
    for (index, entry) in config.file.policy.iter().enumerate() {
        let rule = rule(config, entry, &config.plain["policy"][index], agents)?;
        if let Some((budget, written)) = rule.budget.as_ref().zip(entry.budget.as_ref())
            && !budgets.insert(budget.limit.id)
        {
            let message = "an earlier rule counts the same thing; give each a `name` of its own";
            return Err(config.error(written, message));
        }
        rules.push(rule);
    }
    Ok(rules)
}

fn rule(
    config: &Config,
    entry: &RuleEntry,
    written: &Value,
    agents: &[&str],
) -> Result<Rule, SetupError> {
    for name in entry.agents.iter().flatten() {
        let selector = Selector::new([&name.value]);
        // An identity provider's agents are not known until they call.
        let is_vouched_for =
            config.file.agent_issuers.iter().any(|issuer| issuer.value.may_name(&name.value));
        if !name.value.contains('*')
            && !is_vouched_for
            && !agents.iter().any(|agent| selector.selects(agent))
        {
            return Err(config.error(name, no_such_agent(&name.value, agents.iter().copied())));
        }
    }
    let selector = |names: &Option<Vec<Spanned<String>>>| {
        let Some(names) = names else { return Selector::default() };
        Selector::new(names.iter().map(|name| &name.value))
    };
    let about = json!(["tools", "agents", "tenants", "when"].map(|key| &written[key]));
    // A budget with a name keeps its count when its rule is edited.
    let counted = json!([
        entry.name.as_ref().map_or(about.clone(), |name| json!(name)),
        written["budget"]["sum"]
    ]);
    let RuleEntry { when, approvals, budget: limit, decision, .. } = entry;
    Ok(Rule {
        id: Hasher::new("rule").json(&about).json(&written["approvals"]).finish(),
        tools: selector(&entry.tools),
        agents: selector(&entry.agents),
        tenants: selector(&entry.tenants),
        when: when.as_ref().map(|when| config.expression(when, RULE_VARIABLES)).transpose()?,
        decision: *decision,
        message: entry.message.clone(),
        approvals: approvals.as_ref().map(|it| quorum(config, it, *decision)).transpose()?,
        budget: limit.as_ref().map(|it| budget(config, it, *decision, &counted)).transpose()?,
    })
}

fn quorum(
    config: &Config,
    written: &Spanned<Quorum>,
    decision: Decision,
) -> Result<Quorum, SetupError> {
    let Quorum { count, from, .. } = &written.value;
    let configured = config.file.approvers.keys().map(|name| name.value.0.as_str());
    let known: Vec<&str> = configured.chain(["operator"]).collect();
    let names: HashSet<&str> = from.iter().flatten().map(String::as_str).collect();
    let fault = match names.iter().find(|name| !known.contains(name)) {
        _ if decision != Decision::Ask => "only a rule that asks takes `approvals`".to_owned(),
        Some(name) => format!("there is no approver `{name}`; {}", suggest(name, known)),
        None if *count == 0 || (from.is_some() && *count > names.len()) => {
            "`count` must be from 1 to the number of approvers in `from`".into()
        }
        None => return Ok(written.value.clone()),
    };
    Err(config.error(written, fault))
}

fn budget(
    config: &Config,
    written: &Spanned<BudgetEntry>,
    decision: Decision,
    counted: &Value,
) -> Result<BudgetRule, SetupError> {
    let (BudgetEntry { count, sum, max, per, over }, fail) =
        (&written.value, |why| config.error(written, why));
    let max = match (count, sum, max) {
        (Some(count), None, None) => json!(count),
        (None, Some(_), Some(max)) => max.clone(),
        _ => {
            return Err(fail(
                "a budget is `{count: N, per: 24h}` or `{sum: EXPRESSION, max: N, per: 24h}`",
            ));
        }
    };
    let over = match (decision, over) {
        (Decision::Allow, None | Some(Decision::Ask)) => Decision::Ask,
        (Decision::Allow | Decision::Ask, None | Some(Decision::Deny)) => Decision::Deny,
        (Decision::Allow, _) => return Err(fail("`over` is `ask` or `deny`")),
        (Decision::Ask, _) => return Err(fail("a rule that asks anyway takes only `over: deny`")),
        _ => return Err(fail("a rule that denies has no use for a budget; remove it")),
    };
    let max = Amount::of(&max).filter(|max| *max <= Amount::MAX);
    let limit = Limit {
        id: Hasher::new("budget").json(counted).text(&per.0.as_millis().to_string()).finish(),
        max: max.ok_or_else(|| fail("a budget is a number from 0 to 9,000,000,000,000"))?,
        per: per.0,
        over,
    };
    let sum = sum.as_ref().map(|sum| config.expression(sum, RULE_VARIABLES)).transpose()?;
    Ok(BudgetRule { sum, limit })
}
