use Decision::{Allow, Ask, Deny};

use super::*;

fn agent(level: Level) -> Agent {
    Agent { name: "support".into(), tenant: "default".into(), level, ..Agent::default() }
}

fn refund() -> ToolPolicy {
    ToolPolicy {
        name: "shop_create_refund".into(),
        route: Some("shop:POST /refunds".into()),
        source: "shop".into(),
        tenants: Selector::new(["default"]),
        effect: Effect::Write,
        read_when: None,
        level: LevelRule::Fixed(Level::Medium),
        always_ask: false,
        asks_when: Vec::new(),
        is_composite: false,
        needs_attendance: false,
        is_withheld: false,
    }
}

fn rule(when: &str, decision: Decision) -> Rule {
    Rule {
        tools: Selector::new(["shop_*"]),
        agents: Selector::default(),
        tenants: Selector::default(),
        when: Some(Expression::compile(when, RULE_VARIABLES).unwrap()),
        decision,
        message: Some(format!("{decision} it")),
        id: crate::digest::Hasher::new(when).finish(),
        approvals: None,
        budget: None,
    }
}

fn rule_on(rules: &[Rule], agent: &Agent, tool: &ToolPolicy, amount: i64) -> Ruling {
    let (arguments, now) = (&json!({"amount": amount}), "2026-03-01T12:00:00Z".parse().unwrap());
    decide(rules, Case { agent, tool, arguments, origin: Origin::Mcp, now })
}

#[test]
fn without_rules_the_levels_decide() {
    let decisions = [Level::Safe, Level::Low, Level::Medium, Level::High]
        .map(|level| rule_on(&[], &agent(level), &refund(), 1).decision);
    assert_eq!(decisions, [Ask, Ask, Allow, Allow]);
}

#[test]
fn the_strictest_matching_rule_wins_in_any_order() {
    let mut rules =
        [rule("true", Allow), rule("args.amount > 10", Ask), rule("args.amount > 100", Deny)];
    for _ in 0..rules.len() {
        let decisions = [5, 50, 500]
            .map(|amount| rule_on(&rules, &agent(Level::Safe), &refund(), amount).decision);
        assert_eq!(decisions, [Allow, Ask, Deny]);
        rules.rotate_left(1);
    }
}

#[test]
fn a_rule_that_cannot_be_evaluated_denies_without_its_message() {
    let ruling = rule_on(&[rule("args.missing > 1", Allow)], &agent(Level::High), &refund(), 1);
    assert_eq!((ruling.decision, ruling.message), (Deny, None));
    let rules = [rule("args.missing > 1", Allow), rule("true", Deny)];
    assert_eq!(rule_on(&rules, &agent(Level::High), &refund(), 1).message.unwrap(), "deny it");
}

#[test]
fn no_allow_rule_lifts_always_ask_or_read_only() {
    let rules = [rule("true", Allow)];
    let asking = ToolPolicy { always_ask: true, ..refund() };
    assert_eq!(rule_on(&rules, &agent(Level::High), &asking, 1).decision, Ask);
    let reader = Agent { read_only: true, ..agent(Level::High) };
    assert_eq!(rule_on(&rules, &reader, &asking, 1).decision, Deny);
}

#[test]
fn a_level_can_be_computed_and_denies_where_it_cannot() {
    let source = "args.amount > 5000 ? 'high' : args.amount > 0 ? 'low' : 'lowest'";
    let level = LevelRule::Computed(Expression::compile(source, LEVEL_VARIABLES).unwrap());
    let tool = ToolPolicy { level, ..refund() };
    let decisions =
        [1, 5001, 0].map(|amount| rule_on(&[], &agent(Level::Low), &tool, amount).decision);
    assert_eq!(decisions, [Allow, Ask, Deny]);
}

#[test]
fn a_rule_sees_tool_agent_origin_and_time() {
    let when = "tool.level == 'medium' && tool.source == 'shop' && agent.tenant == 'default' \
                && origin == 'mcp' && now.getHours('Europe/Berlin') == 13";
    assert_eq!(rule_on(&[rule(when, Allow)], &agent(Level::Safe), &refund(), 1).decision, Allow);
}

#[test]
fn a_rule_applies_only_to_its_tools_agents_and_tenants() {
    let others = || Selector::new(["other"]);
    let decision = |rule| rule_on(&[rule], &agent(Level::High), &refund(), 1).decision;
    assert_eq!(decision(Rule { tools: others(), ..rule("true", Deny) }), Allow);
    assert_eq!(decision(Rule { agents: others(), ..rule("true", Deny) }), Allow);
    assert_eq!(decision(Rule { tenants: others(), ..rule("true", Deny) }), Allow);
    assert_eq!(
        decision(Rule { tools: Selector::new(["shop:post /refunds"]), ..rule("true", Deny) }),
        Deny
    );
}

#[test]
fn a_tool_outside_the_agents_list_or_tenant_does_not_exist() {
    assert!(agent(Level::High).sees(&refund()));
    assert!(!Agent { tenant: "other".into(), ..agent(Level::High) }.sees(&refund()));
    assert!(!Agent { tools: Selector::new(["shop_get_*"]), ..agent(Level::High) }.sees(&refund()));
}
