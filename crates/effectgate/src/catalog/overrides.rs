//! A source's `tools`: what the operator says of single operations, and of groups.

use effectgate_core::expression::Expression;
use effectgate_core::policy::{LEVEL_VARIABLES, LevelRule, Selector};
use effectgate_core::text::{nearest, suggest};
use effectgate_core::tool::{Dedupe, Effect, Level};
use effectgate_openapi::{Description, Operation};
use serde::Deserialize;
use serde_json::json;

use crate::config::{Config, SetupError, SourceEntry};

/// The entries, the most specific first.
pub(super) struct Overrides(Vec<(Selector, Chosen)>);

/// What is set; all else takes its default.
#[derive(Clone, Default)]
pub(super) struct Chosen {
    pub(super) effect: Option<Effect>,
    pub(super) level: Option<LevelRule>,
    pub(super) always_ask: Option<bool>,
    pub(super) dedupe: Option<Dedupe>,
}

impl Overrides {
    pub(super) fn compile(
        config: &Config,
        source: &SourceEntry,
        description: &Description,
    ) -> Result<Self, SetupError> {
        let mut entries: Vec<_> = source.tools.iter().collect();
        entries.sort_by_key(|(key, _)| std::cmp::Reverse(specificity(&key.value)));

        let mut compiled = Vec::new();
        for (key, entry) in entries {
            let selector = Selector::new([&key.value]);
            // A slip here would leave a tool without the protection that was meant for it.
            if !is_pattern(&key.value)
                && !known_names(description).any(|name| selector.selects(&name))
            {
                let known: Vec<String> = known_names(description).collect();
                let cure = match nearest(&key.value, known.iter().map(String::as_str)) {
                    Some(name) => format!("did you mean `{name}`?"),
                    None => "name one by its operationId, or as `POST /path`".to_owned(),
                };
                return Err(config.error(
                    key,
                    format!("the description has no operation `{}`; {cure}", key.value),
                ));
            }
            let level = entry
                .level
                .as_ref()
                .map(|level| level_rule(&level.value).map_err(|why| config.error(level, why)));
            let level = level.transpose()?;
            compiled.push((
                selector,
                Chosen {
                    effect: entry.effect,
                    level,
                    always_ask: entry.always_ask,
                    dedupe: entry.dedupe,
                },
            ));
        }
        Ok(Self(compiled))
    }

    /// The more specific entry wins, key by key.
    pub(super) fn of(&self, operation: &Operation) -> Chosen {
        let matching = self
            .0
            .iter()
            .filter(|(selector, _)| names(operation).any(|name| selector.selects(&name)));
        matching.fold(Chosen::default(), |won, (_, next)| Chosen {
            effect: won.effect.or(next.effect),
            level: won.level.or_else(|| next.level.clone()),
            always_ask: won.always_ask.or(next.always_ask),
            dedupe: won.dedupe.or(next.dedupe),
        })
    }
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

fn known_names(description: &Description) -> impl Iterator<Item = String> {
    let skipped = description
        .skipped
        .iter()
        .flat_map(|it| it.id.clone().into_iter().chain([format!("{} {}", it.method, it.path)]));
    description.operations.iter().flat_map(names).chain(skipped)
}

fn level_rule(text: &str) -> Result<LevelRule, String> {
    if !text.chars().all(char::is_alphanumeric) {
        return Expression::compile(text, LEVEL_VARIABLES).map(LevelRule::Computed);
    }
    let unknown =
        |_| format!("unknown level `{text}`; {}", suggest(text, ["safe", "low", "medium", "high"]));
    Level::deserialize(json!(text)).map(LevelRule::Fixed).map_err(unknown)
}
