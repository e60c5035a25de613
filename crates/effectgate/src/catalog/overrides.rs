//! A source's `tools`: what the operator says of single operations, and of groups.

use effectgate_core::expression::Expression;
use effectgate_core::lookup::Template;
use effectgate_core::policy::{LEVEL_VARIABLES, LevelRule, Selector};
use effectgate_core::reply::{
    ARGUMENT_VARIABLES, Capture, JsonPath, REPLY_VARIABLES, Regex, parse_path, parse_pattern,
};
use effectgate_core::schema::Fixed;
use effectgate_core::text::{nearest, suggest};
use effectgate_core::tool::{Dedupe, Effect, Level, default_effect};
use effectgate_openapi::{Description, Operation};
use serde::Deserialize;
use serde_json::{Value, json};
use serde_saphyr::Spanned;

use super::entry::{Confirm, Relation};
use super::recovery::{Means, Stamp, template};
use super::references::SecretArgument;
use crate::config::{
    CaptureEntry, Config, ConfirmEntry, ReconcileEntry, RelationEntry, SetupError, SourceEntry,
    TextOr, ToolEntry, is_off,
};

/// The entries, the most specific first.
pub(super) struct Overrides(Vec<(Selector, Chosen)>);

/// What is set; all else takes its default.
#[derive(Clone, Default)]
pub(super) struct Chosen {
    pub(super) effect: Option<Effect>,
    pub(super) level: Option<LevelRule>,
    pub(super) always_ask: Option<bool>,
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
    pub(super) confirm: Option<Confirm>,
    pub(super) stamp: Option<Stamp>,
    /// `Some(None)` is `off`.
    pub(super) reconcile: Option<Option<Means>>,
}

impl Overrides {
    pub(super) fn compile(
        config: &Config,
        source: &SourceEntry,
        description: &Description,
    ) -> Result<Self, SetupError> {
        let mut entries: Vec<_> = source.tools.iter().collect();
        entries.sort_by_key(|(key, _)| std::cmp::Reverse(specificity(&key.value)));

        let operations = || description.operations.iter();
        let mut compiled = Vec::new();
        for (key, entry) in entries {
            let selector = Selector::new([&key.value]);
            let chosen = Chosen::compile(config, entry, description)?;
            // A slip here would leave a tool without the protection that was meant for it.
            let matching = || operations().filter(|operation| is_selected(&selector, operation));
            let is_skipped = || skipped_names(description).any(|name| selector.selects(&name));
            if !is_pattern(&key.value) && matching().next().is_none() && !is_skipped() {
                return Err(no_such_operation(config, key, description));
            }
            for (name, value) in &entry.fixed {
                let declares = |operation: &Operation| {
                    let schema = operation.input_schema();
                    fixed(name, value)
                        .into_iter()
                        .flat_map(|fixed| respelled(fixed, operation))
                        .all(|fixed| fixed.is_declared_by(&schema))
                };
                if matching().next().is_some() && !matching().any(declares) {
                    let cure = "`effectgate describe` shows the arguments, and one inside the body is `body.NAME`";
                    return Err(config.error(
                        name,
                        format!("no operation here has an argument `{}`; {cure}", name.value),
                    ));
                }
            }
            if let (Some(stamp), Some(written)) = (&chosen.stamp, &entry.stamp)
                && matching().next().is_some()
                && !matching().any(|operation| stamp.fits(&operation.input_schema()))
            {
                let message = format!(
                    "no operation here has an argument `{}` to stamp; `effectgate describe` shows them",
                    stamp.path.join(".")
                );
                return Err(config.error(written, message));
            }
            for written in
                entry.secret_arguments.iter().flatten().filter(|_| matching().next().is_some())
            {
                let argument = SecretArgument::new(&written.value);
                if !matching().any(|operation| argument.within(operation).is_some()) {
                    let message = format!(
                        "no operation here has an argument `{}`; `effectgate describe` shows them",
                        argument.path.join(".")
                    );
                    return Err(config.error(written, message));
                }
            }
            compiled.push((selector, chosen));
        }
        let overrides = Self(compiled);
        for entry in source.tools.values() {
            let lookup = match entry.reconcile.as_ref().map(|reconcile| &reconcile.value) {
                Some(TextOr::Map(lookup)) => Some(("a lookup", &lookup.tool)),
                _ => None,
            };
            for (what, read) in
                lookup.into_iter().chain(entry.confirm.iter().map(|it| ("`confirm`", &it.tool)))
            {
                if overrides.effect(named(config, read, description)?) != Effect::Read {
                    return Err(config.error(
                        read,
                        format!("{what} must only observe, and this tool is a write; name a read"),
                    ));
                }
            }
        }
        Ok(overrides)
    }

    pub(super) fn effect(&self, operation: &Operation) -> Effect {
        self.of(operation).effect.unwrap_or_else(|| default_effect(operation.method()))
    }

    /// The more specific entry wins, key by key, and for `fixed`, argument by argument.
    pub(super) fn of(&self, operation: &Operation) -> Chosen {
        let names = if self.0.is_empty() { Vec::new() } else { names(operation).collect() };
        let matching =
            self.0.iter().filter(|(selector, _)| names.iter().any(|name| selector.selects(name)));
        matching.map(|(_, next)| next.clone()).fold(Chosen::default(), |mut won, next| {
            for fixed in next.fixed.into_iter().flat_map(|fixed| respelled(fixed, operation)) {
                if won.fixed.iter().all(|earlier| earlier.path != fixed.path) {
                    won.fixed.push(fixed);
                }
            }
            Chosen {
                effect: won.effect.or(next.effect),
                level: won.level.or(next.level),
                always_ask: won.always_ask.or(next.always_ask),
                dedupe: won.dedupe.or(next.dedupe),
                fixed: won.fixed,
                failed_when: won.failed_when.or(next.failed_when),
                unknown_when: won.unknown_when.or(next.unknown_when),
                forward: won.forward.or(next.forward),
                suppress: added_up(won.suppress, next.suppress),
                capture: added_up(won.capture, next.capture),
                patterns: added_up(won.patterns, next.patterns),
                secret_arguments: won.secret_arguments.or_else(|| {
                    Some(
                        next.secret_arguments?
                            .iter()
                            .filter_map(|it| it.within(operation))
                            .collect(),
                    )
                }),
                next: won.next.or(next.next),
                confirm: won.confirm.or(next.confirm),
                stamp: won.stamp.or(next.stamp),
                reconcile: won.reconcile.or(next.reconcile),
            }
        })
    }
}

impl Chosen {
    fn compile(
        config: &Config,
        entry: &ToolEntry,
        description: &Description,
    ) -> Result<Self, SetupError> {
        let about_reply = |text: &Spanned<String>| {
            Expression::compile(&text.value, REPLY_VARIABLES).map_err(|why| config.error(text, why))
        };
        let level =
            |text: &Spanned<String>| level_rule(&text.value).map_err(|why| config.error(text, why));
        let path =
            |text: &Spanned<String>| parse_path(&text.value).map_err(|why| config.error(text, why));
        let paths =
            |texts: Option<Vec<_>>| texts.map(|all| all.iter().map(path).collect()).transpose();
        let pattern = |text: &Spanned<String>| {
            parse_pattern(&text.value).map_err(|why| config.error(text, why))
        };
        let capture = |written: &Spanned<TextOr<CaptureEntry>>| {
            let (text, required) = match &written.value {
                TextOr::Text(path) => (path, true),
                TextOr::Map(CaptureEntry { path, required }) => (path, required.unwrap_or(true)),
            };
            Ok(Capture {
                path: parse_path(text).map_err(|why| config.error(written, why))?,
                required,
            })
        };
        let response = entry.response.clone().unwrap_or_default();
        let relation = |entry: &RelationEntry| {
            let arguments =
                entry.arguments.iter().map(|(path, value)| Ok((path.clone(), about_reply(value)?)));
            Ok(Relation {
                tool: named(config, &entry.tool, description)?.name().to_owned(),
                arguments: Template(arguments.collect::<Result<_, SetupError>>()?),
                when: entry.when.as_ref().map(about_reply).transpose()?,
                description: entry.description.clone(),
            })
        };
        let confirm = |ConfirmEntry { tool, arguments }: &ConfirmEntry| {
            let read = named(config, tool, description)?;
            Ok(Confirm {
                tool: read.name().to_owned(),
                arguments: template(config, arguments, read, ARGUMENT_VARIABLES)?,
            })
        };
        let means = |written: &Spanned<TextOr<ReconcileEntry>>| match &written.value {
            TextOr::Map(lookup) => {
                Means::compile(config, lookup, named(config, &lookup.tool, description)?).map(Some)
            }
            TextOr::Text(word) if is_off(word) => Ok(None),
            TextOr::Text(_) => Err(config.error(
                written,
                "`reconcile` takes a lookup, with `tool` and `happened`, or `off`",
            )),
        };
        Ok(Self {
            stamp: entry.stamp.as_ref().map(|stamp| Stamp::compile(config, stamp)).transpose()?,
            reconcile: entry.reconcile.as_ref().map(means).transpose()?,
            confirm: entry.confirm.as_ref().map(confirm).transpose()?,
            effect: entry.effect,
            level: entry.level.as_ref().map(level).transpose()?,
            always_ask: entry.always_ask,
            dedupe: entry.dedupe,
            fixed: entry.fixed.iter().flat_map(|(name, value)| fixed(name, value)).collect(),
            failed_when: entry.failed_when.as_ref().map(about_reply).transpose()?,
            unknown_when: entry.unknown_when.as_ref().map(about_reply).transpose()?,
            forward: paths(response.forward)?,
            suppress: paths(response.suppress)?,
            patterns: response.patterns.map(|all| all.iter().map(pattern).collect()).transpose()?,
            capture: response
                .capture
                .map(|all| all.iter().map(capture).collect::<Result<_, SetupError>>())
                .transpose()?,
            secret_arguments: entry
                .secret_arguments
                .as_ref()
                .map(|all| all.iter().map(|it| SecretArgument::new(&it.value)).collect()),
            next: entry
                .next
                .as_ref()
                .map(|all| all.iter().map(relation).collect::<Result<_, SetupError>>())
                .transpose()?,
        })
    }
}

/// Naming one more secret must not reveal the others. Only an empty list does that.
fn added_up<T: Clone>(own: Option<Vec<T>>, more: Option<Vec<T>>) -> Option<Vec<T>> {
    match (own, more) {
        (Some(own), Some(more)) if !own.is_empty() => Some([own, more].concat()),
        (own, more) => own.or(more),
    }
}

/// `body.channel: x` and `body: {channel: x}` are the same. Any other name may itself hold dots.
fn fixed(name: &Spanned<String>, value: &Value) -> Vec<Fixed> {
    let at = |path: Vec<&str>, value: &Value| Fixed {
        path: path.into_iter().map(str::to_owned).collect(),
        value: value.clone(),
    };
    match (name.value.as_str(), value) {
        ("body", Value::Object(members)) => {
            members.iter().map(|(key, member)| at(vec!["body", key], member)).collect()
        }
        (name, _) if name.starts_with("body.") => vec![at(name.split('.').collect(), value)],
        (name, _) => vec![at(vec![name], value)],
    }
}

/// The operator may name a parameter as the description does, which means it in every place.
fn respelled(fixed: Fixed, operation: &Operation) -> Vec<Fixed> {
    let meant = operation.parameters().filter(|parameter| fixed.path == [parameter.name]);
    let meant: Vec<_> = meant
        .map(|parameter| Fixed { path: vec![parameter.argument.to_owned()], ..fixed.clone() })
        .collect();
    if meant.is_empty() { vec![fixed] } else { meant }
}

fn named<'d>(
    config: &Config,
    name: &Spanned<String>,
    description: &'d Description,
) -> Result<&'d Operation, SetupError> {
    let selector = Selector::new([&name.value]);
    let found = description.operations.iter().find(|operation| is_selected(&selector, operation));
    found.ok_or_else(|| no_such_operation(config, name, description))
}

fn no_such_operation(
    config: &Config,
    name: &Spanned<String>,
    description: &Description,
) -> SetupError {
    let known: Vec<String> = description.operations.iter().flat_map(names).collect();
    let cure = match nearest(&name.value, known.iter().map(String::as_str)) {
        Some(name) => format!("did you mean `{name}`?"),
        None => "name one by its operationId, or as `POST /path`".to_owned(),
    };
    config.error(name, format!("the description has no operation `{}`; {cure}", name.value))
}

fn is_selected(selector: &Selector, operation: &Operation) -> bool {
    names(operation).any(|name| selector.selects(&name))
}

fn is_pattern(key: &str) -> bool {
    key.contains('*')
}

/// An exact name beats any pattern, and a longer pattern a shorter one. The key itself breaks ties,
/// so that the order in the file never matters.
fn specificity(key: &str) -> (bool, usize, &str) {
    (!is_pattern(key), key.chars().filter(|it| *it != '*').count(), key)
}

fn names(operation: &Operation) -> impl Iterator<Item = String> {
    let route = format!("{} {}", operation.method(), operation.path());
    let source = operation.name().split('_').next().unwrap_or_default();
    [format!("{source}:{route}"), route, operation.name().to_owned()]
        .into_iter()
        .chain(operation.id().map(str::to_owned))
}

fn skipped_names(description: &Description) -> impl Iterator<Item = String> {
    description
        .skipped
        .iter()
        .flat_map(|it| it.id.clone().into_iter().chain([format!("{} {}", it.method, it.path)]))
}

fn level_rule(text: &str) -> Result<LevelRule, String> {
    if !text.chars().all(char::is_alphanumeric) {
        return Expression::compile(text, LEVEL_VARIABLES).map(LevelRule::Computed);
    }
    let unknown =
        |_| format!("unknown level `{text}`; {}", suggest(text, ["safe", "low", "medium", "high"]));
    Level::deserialize(json!(text)).map(LevelRule::Fixed).map_err(unknown)
}
