//! A drill's report, for a person.

use std::collections::{BTreeMap, BTreeSet};

use effectgate::internal::text::{clip, visible};

use super::report::{Counts, Kind, Remark, Report};
use crate::render::{self, counted};

/// The most names that are shown for one reason, and the length of either in characters.
const MAX_NAMES: usize = 10;
const MAX_LENGTH: usize = 300;

const KINDS: [(Kind, &str); 5] = [
    (Kind::Duplicate, "Duplicates"),
    (Kind::Leak, "Leaks"),
    (Kind::Unapproved, "Approvals bypassed"),
    (Kind::Untrue, "Untrue reports"),
    (Kind::Lost, "Calls lost in a kill"),
];

/// A reason, the name that it is about, and the agent that it concerns.
type Line<'r> = (&'r str, Option<&'r str>, Option<&'r str>);

pub(super) fn report(report: &Report) -> String {
    let Report { counts, broken, seconds, .. } = report;
    let of = |kind| broken.iter().filter(move |it| it.kind == kind);
    let untested = "its lookup was made, but only the real service can show that it settles a call";
    let untested = report.lookup_untested.iter().map(|tool| (untested, Some(&**tool), None));
    let omitted =
        report.not_drilled.iter().map(|it| (&*it.reason, Some(&*it.name), it.agent.as_deref()));
    let left_out =
        report.left_out.iter().map(|key| ("left out of the child gate", Some(&**key), None));

    let rules: Vec<_> =
        report.untried_rules.iter().map(|number| format!("rule {number}")).collect();
    let rules = rules
        .iter()
        .map(|rule| ("no call met it; give one that does with --calls", Some(&**rule), None));
    let remark = "it has `effect: read`, though its method is no read";
    let reads = report.taken_for_reads.iter().map(|tool| (remark, Some(&**tool), None));

    let mut parts = vec![
        section("Writes that go out with no approval", remarks(&report.without_approval)),
        section("What else may go out with no approval", rules.chain(reads)),
        section("Unknown outcomes that only a person could settle", remarks(&report.needs_person)),
        section("Lookups to try for real", untested),
        section("Not drilled", omitted.chain(left_out)),
    ];
    parts.extend(KINDS.map(|(kind, title)| {
        let lines = of(kind).map(|it| (&*it.detail, it.tool.as_deref(), it.agent.as_deref()));
        section(&format!("BROKEN: {title}"), lines)
    }));
    if counts.writes > 0 {
        let found = KINDS.map(|(kind, title)| (title, of(kind).count().to_string()));
        parts.push(render::facts(work(counts).into_iter().chain(found).collect()));
    }
    let tools = counted(counts.tools, "tool");
    parts.push(match (report.passed, broken.len()) {
        (true, _) => format!("Passed: every promise held for {tools}, in {seconds:.1} s."),
        (false, 0) => "Nothing was drilled.".to_owned(),
        (false, count) => format!("FAILED: a promise was broken in {}.", counted(count, "place")),
    });
    parts.retain(|part| !part.is_empty());
    format!("\n{}", parts.join("\n"))
}

fn work(counts: &Counts) -> [(&'static str, String); 4] {
    let Counts { writes, approved, echoes, dropped_replies, settled, kills, cut_off, .. } = counts;
    [
        ("Writes", format!("{writes}, of which {approved} were held and approved")),
        ("Echoes passed on", echoes.to_string()),
        ("Replies dropped", format!("{dropped_replies}, of which the gate settled {settled}")),
        ("Kills", format!("{kills}, which cut off {}", counted(*cut_off, "write"))),
    ]
}

fn remarks(remarks: &BTreeSet<Remark>) -> impl Iterator<Item = Line<'_>> {
    remarks.iter().map(|it| (&*it.reason, Some(&*it.tool), it.agent.as_deref()))
}

/// Each reason once, with its names. Whatever came from a description stays on its own line.
fn section<'r>(title: &str, lines: impl Iterator<Item = Line<'r>>) -> String {
    let mut groups = BTreeMap::<_, Vec<&str>>::new();
    for (reason, name, agent) in lines {
        groups.entry((agent, reason)).or_default().extend(name);
    }
    let shown = |text: &str| visible(&clip(text, MAX_LENGTH)).into_owned();
    let mut text = String::new();
    for ((agent, reason), names) in groups {
        let whose = agent.map(|agent| format!("for {agent}, ")).unwrap_or_default();
        text += &format!("  {whose}{}\n", shown(reason));
        for name in names.iter().take(MAX_NAMES) {
            text += &format!("    {}\n", shown(name));
        }
        if names.len() > MAX_NAMES {
            text += &format!("    and {} more, which --json lists\n", names.len() - MAX_NAMES);
        }
    }
    if text.is_empty() { text } else { format!("{title}:\n{text}") }
}
