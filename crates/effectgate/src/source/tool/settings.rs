//! What the operator has set for one tool, and the catalog's tool that this makes of it.

use std::sync::Arc;

use effectgate_core::expression::Expression;
use effectgate_core::lookup::Template;
use effectgate_core::policy::{LEVEL_VARIABLES, LevelRule, Selector, ToolPolicy};
use effectgate_core::reply::{
    ARGUMENT_VARIABLES, Capture, JsonPath, REPLY_VARIABLES, Regex, ReplyRules, ResponsePolicy,
    parse_path, parse_pattern,
};
use effectgate_core::schema::Fixed;
use effectgate_core::text::{nearest, suggest};
use effectgate_core::tool::{Dedupe, Effect, Level};
use serde::Deserialize;
use serde_json::{Value, json};

use super::offer::Offer;
use super::recovery::{RecoveryMethod, Stamp, template};
use super::references::SecretArgument;
use super::{CatalogTool, Confirm, Relation, ToolOverrides, argument_path};
use crate::config::{
    CaptureEntry, Config, ConfirmEntry, ReconcileEntry, RelationEntry, SetupError, Spanned, TextOr,
    ToolEntry, Unattended, is_off,
};
use crate::source::adapter::Adapter;

/// What is set; all else takes its default.
#[derive(Clone, Default)]
pub(crate) struct ToolSettings {
    pub(super) effect: Option<Effect>,
    pub(super) read_when: Option<Expression>,
    pub(crate) level: Option<LevelRule>,
    pub(super) always_ask: Option<bool>,
    pub(super) unattended: Option<Unattended>,
    pub(super) dedupe: Option<Dedupe>,
    pub(super) fixed: Vec<Fixed>,
    pub(super) failed_when: Option<Expression>,
    pub(super) unknown_when: Option<Expression>,
    pub(super) forward: Option<Vec<JsonPath>>,
    pub(super) suppress: Option<Vec<JsonPath>>,
    pub(super) capture: Option<Vec<Capture>>,
    pub(super) patterns: Option<Vec<Regex>>,
    pub(super) secret_arguments: Option<Vec<SecretArgument>>,
    pub(super) next: Option<Vec<Relation>>,
    pub(crate) confirm: Option<Confirm>,
    pub(super) stamp: Option<Stamp>,
    /// `Some(None)` is `off`.
    pub(super) reconcile: Option<Option<RecoveryMethod>>,
}

impl ToolSettings {
    /// The tool under these settings. `derived` is how an unknown outcome is settled where the operator says nothing.
    pub(crate) fn into_catalog_tool<T: Offer>(
        self,
        source: &str,
        tenants: &Selector,
        offer: T,
        derived: Option<RecoveryMethod>,
        adapt: impl FnOnce(T) -> Box<dyn Adapter>,
    ) -> CatalogTool {
        let effect = self.effect.unwrap_or_else(|| offer.effect());
        let default_level = match self.read_when {
            Some(_) => {
                LevelRule::ByEffect { read: offer.level(Effect::Read), write: offer.level(effect) }
            }
            None => LevelRule::Fixed(offer.level(effect)),
        };
        let policy = ToolPolicy {
            name: offer.name().to_owned(),
            route: offer.route().map(|route| format!("{source}:{route}")),
            source: source.to_owned(),
            tenants: tenants.clone(),
            effect,
            read_when: self.read_when,
            level: self.level.unwrap_or(default_level),
            always_ask: self.always_ask.unwrap_or_default(),
            asks_when: Vec::new(),
            is_composite: false,
            needs_attendance: self.unattended == Some(Unattended::Forbidden),
            is_withheld: false,
        };
        let replies = ReplyRules {
            failed_when: self.failed_when,
            unknown_when: self.unknown_when,
            patterns: self.patterns.unwrap_or_default(),
            response: ResponsePolicy {
                forward: self.forward,
                suppress: self.suppress.unwrap_or_default(),
                capture: self.capture.unwrap_or_default(),
            },
        };
        let is_write = effect == Effect::Write;
        let overrides = ToolOverrides {
            fixed: self.fixed,
            stamp: self.stamp.filter(|_| is_write),
            replies: Arc::new(replies),
            secret_arguments: self.secret_arguments.unwrap_or_default(),
            next: self.next.unwrap_or_default(),
            confirm: self.confirm,
        };
        let (dedupe, method) =
            (self.dedupe.unwrap_or_else(|| offer.dedupe()), self.reconcile.unwrap_or(derived));
        CatalogTool::new(policy, dedupe, adapt(offer), Some(overrides), method.filter(|_| is_write))
    }

    pub(crate) fn compile(
        config: &Config,
        entry: &ToolEntry,
        offers: &[&dyn Offer],
    ) -> Result<Self, SetupError> {
        let about_reply = |text: &Spanned<String>| config.expression(text, REPLY_VARIABLES);
        let read_when = |text: &Spanned<String>| match entry.effect {
            Some(_) => {
                Err(config.error(text, "`read_when` gives each call its effect; remove `effect`"))
            }
            None => config.expression(text, ARGUMENT_VARIABLES),
        };
        let level =
            |text: &Spanned<String>| level_rule(&text.value).map_err(|why| config.error(text, why));
        let path =
            |text: &Spanned<String>| parse_path(&text.value).map_err(|why| config.error(text, why));
        let pattern = |text: &Spanned<String>| {
            parse_pattern(&text.value).map_err(|why| config.error(text, why))
        };
        let capture = |written: &Spanned<TextOr<CaptureEntry>>| {
            let (text, required) = match &written.value {
                TextOr::Text(path) => (path, true),
                TextOr::Map(CaptureEntry { path, required }) => (path, required.unwrap_or(true)),
            };
            let path = parse_path(text).map_err(|why| config.error(written, why))?;
            Ok(Capture { path, required })
        };
        let response = entry.response.clone().unwrap_or_default();
        let secret_argument = |written: &Spanned<_>| Ok(SecretArgument::new(&written.value));
        let relation = |entry: &RelationEntry| {
            let arguments =
                entry.arguments.iter().map(|(path, value)| Ok((path.clone(), about_reply(value)?)));
            Ok(Relation {
                tool: named(config, &entry.tool, offers)?.name().to_owned(),
                arguments: Template(arguments.collect::<Result<_, SetupError>>()?),
                when: entry.when.as_ref().map(about_reply).transpose()?,
                description: entry.description.clone(),
            })
        };
        let confirm = |ConfirmEntry { tool, arguments }: &ConfirmEntry| {
            let read = named(config, tool, offers)?;
            let arguments = template(config, arguments, read, ARGUMENT_VARIABLES)?;
            Ok(Confirm { tool: read.name().to_owned(), arguments })
        };
        let method = |written: &Spanned<TextOr<ReconcileEntry>>| match &written.value {
            TextOr::Map(lookup) => {
                RecoveryMethod::compile(config, lookup, named(config, &lookup.tool, offers)?)
                    .map(Some)
            }
            TextOr::Text(word) if is_off(word) => Ok(None),
            TextOr::Text(_) => Err(config.error(
                written,
                "`reconcile` takes a lookup, with `tool` and `happened`, or `off`",
            )),
        };
        Ok(Self {
            stamp: entry.stamp.as_ref().map(|stamp| Stamp::compile(config, stamp)).transpose()?,
            reconcile: entry.reconcile.as_ref().map(method).transpose()?,
            confirm: entry.confirm.as_ref().map(confirm).transpose()?,
            effect: entry.effect.or(entry.read_when.as_ref().map(|_| Effect::Write)),
            read_when: entry.read_when.as_ref().map(read_when).transpose()?,
            level: entry.level.as_ref().map(level).transpose()?,
            always_ask: entry.always_ask,
            unattended: entry.unattended,
            dedupe: entry.dedupe,
            fixed: entry.fixed.iter().flat_map(|(name, value)| fixed(name, value)).collect(),
            failed_when: entry.failed_when.as_ref().map(about_reply).transpose()?,
            unknown_when: entry.unknown_when.as_ref().map(about_reply).transpose()?,
            forward: each(&response.forward, path)?,
            suppress: each(&response.suppress, path)?,
            patterns: each(&response.patterns, pattern)?,
            capture: each(&response.capture, capture)?,
            secret_arguments: each(&entry.secret_arguments, secret_argument)?,
            next: each(&entry.next, relation)?,
        })
    }
}

/// Compiles each item of a list that may be absent.
fn each<T, U>(
    list: &Option<Vec<T>>,
    compile: impl Fn(&T) -> Result<U, SetupError>,
) -> Result<Option<Vec<U>>, SetupError> {
    list.as_ref().map(|items| items.iter().map(compile).collect()).transpose()
}

/// `body.channel: x` and `body: {channel: x}` are the same. Any other name may itself hold dots.
pub(super) fn fixed(name: &Spanned<String>, value: &Value) -> Vec<Fixed> {
    let at = |path, value: &Value| Fixed { path, value: value.clone() };
    match (name.value.as_str(), value) {
        ("body", Value::Object(members)) => {
            members.iter().map(|(key, it)| at(vec!["body".to_owned(), key.clone()], it)).collect()
        }
        (name, _) => vec![at(argument_path(name), value)],
    }
}

pub(super) fn named<'o>(
    config: &Config,
    name: &Spanned<String>,
    offers: &[&'o dyn Offer],
) -> Result<&'o dyn Offer, SetupError> {
    let selector = Selector::new([&name.value]);
    let found = offers.iter().copied().find(|offer| offer.is_selected_by(&selector));
    found.ok_or_else(|| no_such_operation(config, name, offers))
}

pub(super) fn no_such_operation(
    config: &Config,
    name: &Spanned<String>,
    offers: &[&dyn Offer],
) -> SetupError {
    let known: Vec<String> = offers.iter().flat_map(|offer| offer.names()).collect();
    let fix = match nearest(&name.value, known.iter().map(String::as_str)) {
        Some(name) => format!("did you mean `{name}`?"),
        None => {
            "name one by its operationId, as `POST /path`, or as its MCP server does".to_owned()
        }
    };
    config.error(name, format!("the source has no operation `{}`; {fix}", name.value))
}

fn level_rule(text: &str) -> Result<LevelRule, String> {
    if !text.chars().all(char::is_alphanumeric) {
        return Expression::compile(text, LEVEL_VARIABLES).map(LevelRule::Computed);
    }
    let unknown =
        |_| format!("unknown level `{text}`; {}", suggest(text, ["safe", "low", "medium", "high"]));
    Level::deserialize(json!(text)).map(LevelRule::Fixed).map_err(unknown)
}
