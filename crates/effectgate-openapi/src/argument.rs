//! The names that parameters go by among a tool's arguments.

use effectgate_core::digest::Hasher;

use crate::body::BODY;
use crate::name::{count, with_hash};
use crate::parameter::{Location, Parameter};

/// The longest name that model providers take.
const MAX_LENGTH: usize = 64;

/// Gives each parameter a name of its own that providers take, whatever the parameters' order.
pub(crate) fn assign(parameters: &mut [Parameter]) {
    qualify(parameters);
    let names: Vec<_> = parameters.iter().map(|it| it.argument.as_str()).chain([BODY]).collect();
    for (spelling, parameter) in spellings(names.into_iter()).into_iter().zip(parameters) {
        parameter.argument = spelling;
    }
}

/// A name for one more parameter. The others keep theirs, since policy may speak of them.
pub(crate) fn beside(others: &[Parameter], place: Location, name: &str) -> String {
    let is_taken = |name: &str| name == BODY || others.iter().any(|it| it.argument == name);
    let mut spelling = safe(name);
    if is_taken(&spelling) {
        spelling = format!("{}_{spelling}", place.name());
    }
    while is_taken(&spelling) || spelling.len() > MAX_LENGTH {
        let hasher = Hasher::new("argument name").text(name).text(&spelling);
        spelling = with_hash(&spelling, hasher, MAX_LENGTH);
    }
    spelling
}

/// Puts its place before each name that is not one parameter's alone.
fn qualify(parameters: &mut [Parameter]) {
    let mut uses = count(parameters.iter().map(|it| it.name.clone()).chain([BODY.to_owned()]));
    for parameter in parameters {
        if uses[&parameter.name] > 1 {
            parameter.argument = format!("{}_{}", parameter.place.name(), parameter.name);
            while uses.contains_key(&parameter.argument) {
                parameter.argument.push('_');
            }
            uses.insert(parameter.argument.clone(), 1);
        }
    }
}

/// Turns `$filter` into `filter` and `page[size]` into `page_size`. A spelling that another has too
/// gets a hash, and a name that was safe all along never changes.
pub(crate) fn spellings<'n>(names: impl Iterator<Item = &'n str> + Clone) -> Vec<String> {
    let mut uses = count(names.clone().map(safe));
    let spell = |name: &str| {
        let mut spelling = safe(name);
        if spelling.len() > MAX_LENGTH || (spelling != name && uses[&spelling] > 1) {
            while uses.contains_key(&spelling) {
                let hasher = Hasher::new("argument name").text(name).text(&spelling);
                spelling = with_hash(&spelling, hasher, MAX_LENGTH);
            }
            uses.insert(spelling.clone(), 1);
        }
        spelling
    };
    names.map(spell).collect()
}

fn safe(name: &str) -> String {
    let is_refused = |it: char| !it.is_ascii_alphanumeric() && !matches!(it, '_' | '-' | '.');
    let words: Vec<_> = name.split(is_refused).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { "argument".to_owned() } else { words.join("_") }
}
