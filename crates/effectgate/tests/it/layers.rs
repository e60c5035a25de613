//! The library's modules import only downwards, and so form no cycle.

use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};

/// The top-level modules, from the top. Each may name only those after it.
const LAYERS: &[&str] = &[
    "api", "exec", "tooling", "features", "pipeline", "auth", "node", "revision", "source",
    "config", "hooks", "request", "tokens", "ids",
];

/// The names that `code` takes from the crate's root. It is in a module `depth` levels below that root.
fn names_from_root(code: TokenStream, depth: usize, found: &mut Vec<String>) {
    let is_separator = |it: &TokenTree| matches!(it, TokenTree::Punct(it) if it.as_char() == ':');
    let tokens: Vec<_> = code.into_iter().collect();
    let mut supers = 0;
    for (index, token) in tokens.iter().enumerate().filter(|(_, it)| !is_separator(it)) {
        supers = if token.to_string() == "super" { supers + 1 } else { 0 };
        let is_root = token.to_string() == "crate" || supers == depth;
        match (token, tokens.get(index + 3).filter(|_| is_separator(&tokens[index + 1]))) {
            (TokenTree::Group(group), _) => {
                let is_module = index >= 2 && tokens[index - 2].to_string() == "mod";
                names_from_root(group.stream(), depth + usize::from(is_module), found);
            }
            (_, Some(TokenTree::Group(_))) if is_root => found.push("{...}".into()),
            (_, Some(name)) if is_root => found.push(name.to_string()),
            _ => {}
        }
    }
}

/// What `code`, in the module `layer` or under it, takes from the root that is neither its own nor lower.
/// That includes the root's re-exports, and lists, either of which could hide an upward import.
fn upward(layer: &str, depth: usize, code: &str) -> Vec<String> {
    let own = LAYERS.iter().position(|it| *it == layer);
    let allowed = &LAYERS[own.unwrap_or_else(|| panic!("give `{layer}` its place in LAYERS"))..];
    let mut names = Vec::new();
    names_from_root(code.parse().unwrap(), depth, &mut names);
    names.retain(|name| !allowed.contains(&name.as_str()));
    names
}

fn check(path: &Path, layer: &str, depth: usize, faults: &mut Vec<String>) {
    if path.is_dir() {
        for entry in fs::read_dir(path).unwrap().map(|it| it.unwrap().path()) {
            check(&entry, layer, depth + usize::from(!entry.ends_with("mod.rs")), faults);
        }
    } else if path.extension().is_some_and(|it| it == "rs") {
        let names = upward(layer, depth, &fs::read_to_string(path).unwrap());
        faults.extend(names.iter().map(|name| format!("{}: crate::{name}", path.display())));
    }
}

#[test]
fn each_layer_imports_only_those_below_it() {
    let mut faults = Vec::new();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = entry.unwrap().path();
        if !path.ends_with("lib.rs") {
            check(&path, path.file_stem().unwrap().to_str().unwrap(), 1, &mut faults);
        }
    }
    assert!(faults.is_empty(), "these are not in a lower layer:\n{}", faults.join("\n"));
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    for (code, expected) in [
        ("use crate::pipeline::Pipeline;", &["pipeline"][..]),
        ("fn f() { crate::api::gate::open() }", &["api"]),
        ("use super::super::features::plans;", &["features"]),
        ("mod tests { use super::super::super::auth; use super::super::x; }", &["auth"]),
        ("use crate::Gate;", &["Gate"]),
        ("use crate::{config, api};", &["{...}"]),
        ("pub(crate) fn f(_: crate::node::Node, _: crate::config::Config, _: super::X) {}", &[]),
    ] {
        assert_eq!(upward("node", 2, code), expected, "{code}");
    }
}
