//! A source's `tools`: what the operator says of single operations, and of groups.

use effectgate_core::policy::Selector;
use effectgate_core::schema::Fixed;
use effectgate_core::tool::Effect;

use super::offer::{Offer, Unseen};
use super::references::SecretArgument;
use super::settings::{ToolSettings, fixed, named, no_such_operation};
use crate::config::{Config, SetupError, SourceEntry, TextOr};

/// The entries, the most specific first.
pub(crate) struct Overrides(Vec<(Selector, ToolSettings)>);

impl Overrides {
    /// `skipped` has the names of what did not become a tool.
    pub(crate) fn compile(
        config: &Config,
        source: &SourceEntry,
        offers: &[&dyn Offer],
        skipped: &[String],
    ) -> Result<Self, SetupError> {
        let mut entries: Vec<_> = source.tools.iter().collect();
        entries.sort_by_key(|(key, _)| std::cmp::Reverse(specificity(&key.value)));

        let mut compiled = Vec::new();
        for (key, entry) in entries {
            let selector = Selector::new([&key.value]);
            let settings = ToolSettings::compile(config, entry, offers)?;
            // A slip here would leave a tool without the protection that was meant for it.
            let matching =
                || offers.iter().copied().filter(|offer| offer.is_selected_by(&selector));
            let has_match = matching().next().is_some();
            let is_skipped = || skipped.iter().any(|name| selector.selects(name));
            if !is_pattern(&key.value) && !has_match && !is_skipped() {
                return Err(no_such_operation(config, key, offers));
            }
            for (name, value) in &entry.fixed {
                let declares = |operation: &dyn Offer| {
                    let schema = operation.input_schema();
                    let mut meant =
                        fixed(name, value).into_iter().flat_map(|it| respelled(it, operation));
                    meant.all(|fixed| fixed.is_declared_by(&schema))
                };
                if has_match && !matching().any(declares) {
                    let fix = "`effectgate describe` shows the arguments, and one inside the body is `body.NAME`";
                    let message =
                        format!("no operation here has an argument `{}`; {fix}", name.value);
                    return Err(config.error(name, message));
                }
            }
            let fix = "`effectgate describe` shows them";
            if let (Some(stamp), Some(written)) = (&settings.stamp, &entry.stamp)
                && has_match
                && !matching()
                    .any(|operation| stamp.within(operation).fits(&operation.input_schema()))
            {
                let path = stamp.path.join(".");
                let message = format!("no operation here has an argument `{path}` to stamp; {fix}");
                return Err(config.error(written, message));
            }
            for written in entry.secret_arguments.iter().flatten().filter(|_| has_match) {
                let argument = SecretArgument::new(&written.value);
                if !matching().any(|operation| argument.within(operation).is_some()) {
                    let path = argument.path.join(".");
                    let message = format!("no operation here has an argument `{path}`; {fix}");
                    return Err(config.error(written, message));
                }
            }
            compiled.push((selector, settings));
        }
        let overrides = Self(compiled);
        for entry in source.tools.values() {
            let lookup = match entry.reconcile.as_ref().map(|reconcile| &reconcile.value) {
                Some(TextOr::Map(lookup)) => Some(("a lookup", &lookup.tool)),
                _ => None,
            };
            let confirm = entry.confirm.as_ref().map(|it| ("`confirm`", &it.tool));
            for (what, read) in lookup.into_iter().chain(confirm) {
                if overrides.effect(named(config, read, offers)?) != Effect::Read {
                    let message =
                        format!("{what} must only observe, and this tool is a write; name a read");
                    return Err(config.error(read, message));
                }
            }
        }
        Ok(overrides)
    }

    /// Checks all that does not depend on what the source offers.
    pub(crate) fn check(config: &Config, source: &SourceEntry) -> Result<(), SetupError> {
        let check = |entry| ToolSettings::compile(config, entry, &[&Unseen]).map(drop);
        source.tools.values().try_for_each(check)
    }

    pub(crate) fn effect(&self, operation: &dyn Offer) -> Effect {
        self.of(operation).effect.unwrap_or_else(|| operation.effect())
    }

    /// The more specific entry wins, key by key, and for `fixed`, argument by argument.
    pub(crate) fn of(&self, operation: &dyn Offer) -> ToolSettings {
        let names = if self.0.is_empty() { Vec::new() } else { operation.names() };
        let matching =
            self.0.iter().filter(|(selector, _)| names.iter().any(|name| selector.selects(name)));
        matching.map(|(_, next)| next.clone()).fold(ToolSettings::default(), |mut won, next| {
            for fixed in next.fixed.into_iter().flat_map(|fixed| respelled(fixed, operation)) {
                if won.fixed.iter().all(|earlier| earlier.path != fixed.path) {
                    won.fixed.push(fixed);
                }
            }
            ToolSettings {
                // An entry's `read_when` is its way to set the effect, so the two win together.
                read_when: if won.effect.is_some() { won.read_when } else { next.read_when },
                effect: won.effect.or(next.effect),
                level: won.level.or(next.level),
                always_ask: won.always_ask.or(next.always_ask),
                unattended: won.unattended.or(next.unattended),
                dedupe: won.dedupe.or(next.dedupe),
                fixed: won.fixed,
                failed_when: won.failed_when.or(next.failed_when),
                unknown_when: won.unknown_when.or(next.unknown_when),
                forward: won.forward.or(next.forward),
                suppress: added_up(won.suppress, next.suppress),
                capture: added_up(won.capture, next.capture),
                patterns: added_up(won.patterns, next.patterns),
                secret_arguments: won.secret_arguments.or_else(|| {
                    let arguments = next.secret_arguments?;
                    Some(arguments.iter().filter_map(|it| it.within(operation)).collect())
                }),
                next: won.next.or(next.next),
                confirm: won.confirm.or(next.confirm),
                stamp: won.stamp.or_else(|| Some(next.stamp?.within(operation))),
                reconcile: won.reconcile.or(next.reconcile),
            }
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

/// The operator may name a parameter as the description does, which means it in every place.
fn respelled(fixed: Fixed, operation: &dyn Offer) -> Vec<Fixed> {
    let meant = operation.spellings().into_iter().filter(|(own, _)| fixed.path == [*own]);
    let at = |name: &str| Fixed { path: vec![name.to_owned()], ..fixed.clone() };
    let meant: Vec<_> = meant.map(|(_, advertised)| at(advertised)).collect();
    if meant.is_empty() {
        vec![Fixed { path: operation.keys_of(&fixed.path), ..fixed }]
    } else {
        meant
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
