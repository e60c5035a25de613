//! Finding what is wrong, or unwise, in a configuration that loads.

mod exposure;
mod inspect;
mod lookups;
mod names;
mod quorums;
mod secrets;
mod servers;
mod writes;

use effectgate_core::policy::Selector;
use serde::Serialize;

pub use self::inspect::{Inspected, Protection};
pub use self::writes::is_write_like_get;
use crate::config::{Config, Name, SetupError, blocking};
use crate::revision::Revision;
use crate::revision::catalog::{Catalog, CatalogSource};
use crate::revision::runtime::Place;
use crate::source::tool::CatalogTool;
use crate::source::{SkippedOperation, Source};

/// Something that the operator should know.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// The check that made the finding.
    pub check: Check,
    /// How much the finding matters.
    pub severity: Severity,
    /// The cause and the fix, after the file and line where there are any.
    pub message: String,
    /// What the finding applies to, where that is a list.
    pub items: Vec<String>,
    /// The lines of configuration that fix it, if there are such.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub lines: String,
}

/// What is looked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    /// A credential, a token, the database's URL or the master key cannot be had, or cannot be used.
    MissingSecret,
    /// Operations did not become tools.
    SkippedOperations,
    /// A name or a pattern matches no tool.
    NoSuchTool,
    /// GETs that flow as reads seem to change something.
    WriteLikeGet,
    /// Every call to these tools is a read, though their preset knows that some can act.
    ActingRead,
    /// Secrets in replies reach agents.
    OpenSecret,
    /// Only a person could settle an unknown outcome of these writes, which go out unasked.
    NoLookup,
    /// A rule wants more approvers than a tenant has.
    UnmetQuorum,
    /// An agent runs as the gate's OS user, and its project holds the gate's data or secrets, or can change its policy.
    UnconfinedAgent,
    /// Other OS users may read a secret or the data.
    ExposedFile,
    /// Whether commands can be isolated, and under which limits.
    Sandbox,
}

/// How much a finding matters, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Something cannot work.
    Error,
    /// Something works, though perhaps not as it was meant to.
    Warning,
    /// Nothing is wrong.
    Note,
}

/// Runs every check, and gives errors first. It changes no database and calls no source.
///
/// `review` adds the caller's findings on each `openapi` source.
pub async fn examine(
    config: Config,
    review: fn(Inspected) -> Vec<Finding>,
) -> Result<Vec<Finding>, SetupError> {
    let gate = config.listen();
    let compile = move || {
        let revision = Revision::compile(config, &[], gate)?;
        let reviewed: Vec<_> =
            inspect::inspections(&revision)?.into_iter().flat_map(review).collect();
        Ok::<_, SetupError>((revision, reviewed))
    };
    let (revision, reviewed) = blocking(compile).await?;
    let Revision { config, catalog, .. } = &revision;

    // Whatever a draft names may be an agent's, so nothing of it is fetched or run.
    let may_try = !config.is_unaccepted();
    let mut findings = if may_try { secrets::missing(&revision).await } else { Vec::new() };
    findings.extend(secrets::unset(config).await);
    findings.extend(reviewed);
    findings.extend(skipped(catalog));
    let unmatched = catalog.unmatched_in_rules(config);
    findings.extend(unmatched.map(|it| Finding::new(Check::NoSuchTool, it)));
    findings.extend(names::in_agents(config, catalog));
    findings.extend(names::in_sources(config, catalog));
    findings.extend(writes::by_get(config, catalog));
    findings.extend(lookups::lacking(&revision));
    findings.extend(quorums::unmet(&revision).await);
    findings.extend(exposure::to_agents(config));
    findings.extend(exposure::secrets_in_project(config));
    findings.extend(exposure::code_in_project(config));
    findings.extend(exposure::to_other_users(config));
    findings.extend(servers::isolation(catalog).await);
    for (name, CatalogSource { source, .. }) in catalog.sources.iter().filter(|_| may_try) {
        let (works, fails) =
            (format!("the sandbox `{name}`"), format!("the tools of `{name}` are refused"));
        findings.extend(self_test(&**source, &works, &fails).await);
    }
    for Name(name) in config.file.agents.keys().filter(|_| may_try) {
        let runtime = revision.agents.get(name).and_then(|agent| agent.runtime.as_ref());
        if let Some(Place::Command(program)) = runtime.map(|it| &it.place) {
            let works = format!("the sandbox of the agent `{name}`");
            let fails = format!("the runs of `{name}` fail");
            findings.extend(self_test(&*program.source, &works, &fails).await);
        }
    }
    findings.sort_by_key(|finding| finding.severity);
    Ok(findings)
}

impl Finding {
    /// A finding with the usual severity of its `check`.
    pub fn new(check: Check, message: impl ToString) -> Self {
        let severity =
            if check == Check::MissingSecret { Severity::Error } else { Severity::Warning };
        let message = message.to_string();
        Self { check, severity, message, items: Vec::new(), lines: String::new() }
    }

    /// One finding for all the `items`, if there are any.
    fn listing(check: Check, message: &str, items: impl Iterator<Item = String>) -> Option<Self> {
        let items: Vec<_> = items.collect();
        (!items.is_empty()).then(|| Self { items, ..Self::new(check, message) })
    }
}

async fn self_test(source: &dyn Source, sandbox: &str, failure: &str) -> Option<Finding> {
    let (severity, message, items) = match source.self_test().await? {
        Ok(limits) => (Severity::Note, format!("{sandbox} works, and has these in force"), limits),
        Err(why) => (Severity::Error, format!("{failure}, because {why}"), Vec::new()),
    };
    Some(Finding { severity, items, ..Finding::new(Check::Sandbox, message) })
}

fn skipped(catalog: &Catalog) -> Option<Finding> {
    let message =
        "these operations did not become tools; if an agent needs one, mend it in the description";
    let line =
        |it: &SkippedOperation| format!("{}:{} {}: {}", it.source, it.method, it.path, it.reason);
    Finding::listing(Check::SkippedOperations, message, catalog.skipped.iter().map(line))
}

/// Whether a key under a source's `tools` applies to `tool`, by any of the names that it may use.
fn applies(key: &Selector, tool: &CatalogTool) -> bool {
    let route = tool.policy.route.as_deref().and_then(|route| route.split_once(':'));
    key.selects_tool(&tool.policy)
        || route.is_some_and(|(_source, route)| key.selects(route))
        || tool.adapter.search_terms().id.is_some_and(|id| key.selects(id))
}

fn tools_of<'a>(catalog: &'a Catalog, source: &'a str) -> impl Iterator<Item = &'a CatalogTool> {
    catalog.iter().filter(move |tool| tool.policy.source == source)
}
