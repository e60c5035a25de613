//! The `git` source: fetching from and pushing to a server's repositories, over git's smart HTTP protocol.
//!
//! `serve` makes a call of each request from `git`. The tools in `fetch` and `push` send them.

mod ancestry;
mod diff;
mod fetch;
mod objects;
mod pack;
mod packet;
mod push;
mod relay;
mod remote;
mod report;
mod repository;
mod review;
mod serve;
mod updates;

use std::sync::Arc;
use std::time::Duration;

use effectgate_core::digest::Digest;
use effectgate_core::expression::Expression;
use effectgate_core::lookup::{LOOKUP_VARIABLES, Lookup, Template};
use effectgate_core::policy::{LEVEL_VARIABLES, LevelRule};
use effectgate_core::reply::ARGUMENT_VARIABLES;
use effectgate_core::tool::Effect;
use effectgate_egress::Upstream;

use url::Url;

use self::fetch::FetchTool;
use self::push::PushTool;
use super::protocol::Protocol;
use super::tool::CatalogTool;
use super::tool::overrides::Overrides;
use super::tool::recovery::RecoveryMethod;
use super::upstream::{binding, proxy_route, settings};
use super::{Loaded, Loader, ProxyRoute, Source};
use crate::config::{HttpUrl, SetupError, Spanned};

/// The level of a push, where the operator says nothing.
const LEVEL: &str = "args.updates.exists(u, u.kind in ['force', 'delete'] || has(u.unverified)) ? 'high' : 'medium'";

/// The pushes that no rule can vouch for, since their arguments do not say what they do.
const DOUBTS: [(&str, &str); 2] = [
    (
        "args.updates.exists(u, has(u.unverified))",
        "the push is unverified: the gate could not tell whether it drops commits",
    ),
    (
        "has(args.options)",
        "the push has options, by which a server may also change the repository's settings",
    ),
];

/// For how long a push may still land once its time-out has passed.
const ABSENT_AFTER: Duration = Duration::from_secs(30);

/// What the two tools share.
struct GitSource {
    fetch: String,
    push: String,
    /// The URL that the repositories are under.
    url: Url,
    upstream: Upstream,
    /// Covers the credential's reference.
    binding: Digest,
}

impl Source for GitSource {
    fn binding(&self) -> Digest {
        self.binding
    }

    fn upstream(&self) -> Option<&Upstream> {
        Some(&self.upstream)
    }

    fn proxy_route(&self) -> Option<ProxyRoute> {
        Some(proxy_route(&self.upstream, Some(self.url.clone())))
    }

    fn protocol(self: Arc<Self>) -> Option<Arc<dyn Protocol>> {
        Some(self)
    }
}

pub(super) fn load(loader: Loader<'_>, written: &Spanned<HttpUrl>) -> Result<Loaded, SetupError> {
    let (Loader { config, name, entry, .. }, url) = (loader, written.value.0.clone());
    if url.path().trim_end_matches('/').ends_with(".git") {
        return Err(config.error(written, "this is one repository; give the URL that the repositories are under, and limit an agent to one by a rule"));
    }
    let mut settings = settings(loader, Some(url.clone()))?;
    settings.credential_origins.push(url.clone());
    settings.idempotency_header = None;
    let source = Arc::new(GitSource {
        fetch: format!("{name}_fetch"),
        push: format!("{name}_push"),
        url,
        binding: binding(&config.plain["sources"][name], &settings),
        upstream: Upstream::new(settings),
    });
    let (fetch, push) = (FetchTool(Arc::clone(&source)), PushTool(Arc::clone(&source)));
    let (overrides, tenants) =
        (Overrides::compile(config, entry, &[&fetch, &push], &[])?, entry.tenants());

    let fetch =
        overrides.of(&fetch).into_catalog_tool(name, &tenants, fetch, None, |it| Box::new(it));
    let mut settings = overrides.of(&push);
    let level = Expression::compile(LEVEL, LEVEL_VARIABLES).map_err(SetupError::new)?;
    settings.level.get_or_insert(LevelRule::Computed(level));
    let lookup = lookup(&source.fetch).map_err(SetupError::new)?;
    let mut push =
        settings.into_catalog_tool(name, &tenants, push, Some(lookup), |it| Box::new(it));
    for (when, why) in DOUBTS {
        let when = Expression::compile(when, ARGUMENT_VARIABLES).map_err(SetupError::new)?;
        push.policy.asks_when.push((when, why));
    }
    check_settings(&fetch, &push).map_err(|why| config.error(written, why))?;
    Ok(Loaded { source, tools: vec![Arc::new(fetch), Arc::new(push)], skipped: Vec::new() })
}

/// Refuses the settings under `tools` that could not do what they say.
fn check_settings(fetch: &CatalogTool, push: &CatalogTool) -> Result<(), &'static str> {
    if !fetch.replies().describe().is_null() {
        return Err(
            "a clone is compressed, so `response` and conditions cannot apply to `fetch`; remove them",
        );
    }
    if fetch.policy.effect != Effect::Read
        || push.policy.effect != Effect::Write
        || push.policy.read_when.is_some()
    {
        return Err(
            "`fetch` is always a read, and `push` a write; remove `effect` and `read_when`",
        );
    }
    match push.confirm() {
        Some(_) => Err("the approver of a push is shown its commits; remove `confirm`"),
        None => Ok(()),
    }
}

/// Settles a push whose reply was lost, by reading its refs with the tool `fetch`.
fn lookup(fetch: &str) -> Result<RecoveryMethod, String> {
    let compile = |text: &str| Expression::compile(text, LOOKUP_VARIABLES);
    // A server may hide its other refs, so only a branch or a tag is known not to exist.
    let is_absent = "(u.ref.startsWith('refs/heads/') || u.ref.startsWith('refs/tags/'))";
    let all = |if_listed: &str, if_not: &str| {
        compile(&format!(
            "args.updates.all(u, u.ref in result.body.refs ? {if_listed} : {if_not} && {is_absent})"
        ))
    };
    let arguments = [
        ("repository", "args.repository"),
        ("path", "args.path"),
        ("refs", "args.updates.map(u, u.ref)"),
    ];
    let arguments =
        arguments.into_iter().map(|(name, value)| Ok((name.to_owned(), compile(value)?)));
    Ok(RecoveryMethod::Lookup(Box::new(Lookup {
        tool: fetch.to_owned(),
        is_single: false,
        arguments: Template(arguments.collect::<Result<_, String>>()?),
        happened: all("result.body.refs[u.ref] == u.new", "u.kind == 'delete'")?,
        absent: Some(all(
            "result.body.refs[u.ref] == u.old && u.old != u.new",
            "u.kind == 'create'",
        )?),
        result: Some(compile("{'refs': args.updates.map(u, {'ref': u.ref, 'ok': true})}")?),
        next_page: None,
        absent_after: ABSENT_AFTER,
    })))
}
