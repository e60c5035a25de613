//! The catalog, as far as it exists for one session.

use std::sync::Arc;

use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::ledger::Actor;

use super::Session;
use crate::config::CatalogMode;
use crate::revision::Revision;
use crate::revision::catalog::{Hit, ToolDetail, ToolSummary, unknown_tool};
use crate::source::SkippedOperation;
use crate::source::tool::CatalogTool;

/// The most tools that `catalog: auto` lists directly.
const MAX_DIRECT: usize = 40;

/// The most hits of one search.
const MAX_HITS: usize = 100;

/// # Finding tools
impl Session {
    /// The tools that exist for this session, in order of name.
    pub async fn tools(&self) -> Result<Vec<ToolSummary>, Error> {
        let revision = self.check_for_all().await?;
        Ok(self.visible(&revision).map(CatalogTool::summary).collect())
    }

    /// Up to `limit` tools, 100 at most, that best match some words, an identifier or a path.
    pub async fn search(&self, query: &str, limit: usize) -> Result<Vec<Hit>, Error> {
        let query = query.to_owned();
        self.off_thread(self.check_for_all().await?, move |session, revision| {
            Ok(revision.catalog.search(&query, limit.min(MAX_HITS), session.visibility(revision)))
        })
        .await
    }

    /// One tool, by its name or its route. `part` opens one of its arguments, as in `body.items`.
    pub async fn describe(&self, name: &str, part: Option<&str>) -> Result<ToolDetail, Error> {
        let (name, part) =
            (name.to_owned(), part.filter(|part| !part.is_empty()).map(str::to_owned));
        let revision = self.identity.check_for(self.node(), &[&name]).await?;
        self.off_thread(revision, move |session, revision| {
            let tool = revision.catalog.get(session.actor().tenant(), &name);
            let tool = tool.filter(|tool| session.visibility(revision)(tool));
            tool.ok_or_else(unknown_tool)?.describe(part.as_deref())
        })
        .await
    }

    /// The tools to hand a model in advance, or none if by the agent's `catalog` it should search.
    pub async fn direct_tools(&self) -> Result<Option<Vec<ToolDetail>>, Error> {
        self.off_thread(self.check_for_all().await?, |session, revision| {
            // MCP has methods of its own for resources and prompts.
            let listed = || session.visible(revision).filter(|tool| tool.traits.feature.is_none());
            let is_direct =
                match session.agent(revision).map(|agent| agent.catalog).unwrap_or_default() {
                    CatalogMode::Auto => listed().nth(MAX_DIRECT).is_none(),
                    CatalogMode::Direct => true,
                    CatalogMode::Search => false,
                };
            Ok(is_direct.then(|| listed().map(|tool| revision.catalog.listing(tool)).collect()))
        })
        .await
    }

    /// The operations that did not become tools, and what is wrong with MCP servers.
    ///
    /// Only the operator, and admins for their tenant's sources, are told of any.
    pub async fn skipped(&self) -> Result<Vec<SkippedOperation>, Error> {
        let revision = self.check().await?;
        let Ok(only) = self.manages(&revision) else { return Ok(Vec::new()) };
        let is_told = |skipped: &&SkippedOperation| {
            let source = revision.catalog.sources.get(&skipped.source);
            only.is_none_or(|tenant| source.is_some_and(|it| it.tenants.selects(tenant)))
        };
        let mut all: Vec<_> = revision.catalog.skipped.iter().filter(is_told).cloned().collect();
        let is_theirs = |tenant: &str| only.is_none_or(|own| own == tenant);
        let pinned = revision.catalog.pinned.iter().filter(|(id, _)| is_theirs(&id.tenant));
        all.extend(pinned.flat_map(|(_, (_, skipped))| skipped).cloned());
        for (_, server) in revision.catalog.discovered(only) {
            let problems = server.problems().into_iter().filter(|(tenant, _)| is_theirs(tenant));
            all.extend(problems.map(|(_, why)| why));
        }
        all.dedup();
        Ok(all)
    }

    /// Runs `work` off the runtime's threads: the first search, or a huge schema, takes a while.
    pub(super) async fn off_thread<T: Send + 'static>(
        &self,
        revision: Arc<Revision>,
        work: impl FnOnce(&Self, &Revision) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let session = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&session, &revision)).await;
        let hint = "Nothing was sent. If it happens again, the gate's log has the cause.";
        done.unwrap_or_else(|_| Err(with_hint(Code::Unavailable, "the gate was interrupted", hint)))
    }

    pub(super) fn visible<'a>(
        &self,
        revision: &'a Revision,
    ) -> impl Iterator<Item = &'a CatalogTool> {
        let sees = self.visibility(revision);
        // The operator sees every tenant's, and one of a name will do.
        let mut last = None;
        revision.catalog.iter().filter(move |tool| {
            sees(tool) && last.replace(&tool.policy.name) != Some(&tool.policy.name)
        })
    }

    /// Says of any tool whether it exists for this session.
    fn visibility(&self, revision: &Revision) -> impl Fn(&CatalogTool) -> bool {
        let agent = self.agent(revision).ok();
        move |tool| match self.actor() {
            _ if tool.policy.is_withheld => false,
            Actor::Agent { .. } => {
                agent.as_ref().is_some_and(|agent| agent.policy.sees(&tool.policy))
            }
            Actor::Approver { tenant, .. } => tool.policy.tenants.selects(tenant),
            Actor::Operator | Actor::Gate => true,
        }
    }
}
