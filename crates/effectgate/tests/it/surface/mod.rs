//! The library's public surface, which `tests/surface.txt` lists so that a change shows in review.
//!
//! It is read from the source with `syn`. Rustdoc's JSON would need a nightly toolchain, changes its format
//! every few releases, and takes a build of its own.

mod listing;
mod source;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use effectgate::{
    Builder, Call, CallRequest, Config, Error, Gate, Recovery, Session, SetupError, Tool, ToolCall,
    ToolError,
};

use self::listing::listing;
use self::source::Source;

const UPDATE: &str = "EFFECTGATE_PIN=1 cargo test --workspace library_surface";

/// The crates that a signature may name, besides `std`. A major release of any would be one of ours.
const PUBLIC_DEPENDENCIES: [&str; 3] = ["jiff", "serde", "serde_json"];

static ACTUAL: LazyLock<String> = LazyLock::new(|| {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    listing(&Source::read(&crates, &["effectgate", "effectgate-core"]))
});

/// The items of one listing that the other lacks.
fn only_in(listing: &str, other: &str) -> String {
    let other: BTreeSet<_> = other.lines().collect();
    let items = listing.lines().filter(|line| !line.is_empty() && !line.starts_with("//"));
    items.filter(|line| !other.contains(line)).map(|line| format!("  {line}\n")).collect()
}

#[test]
fn the_library_surface_is_as_listed() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/surface.txt");
    if env::var_os("EFFECTGATE_PIN").is_some() {
        let head = format!(
            "// What `effectgate` exports: see docs/reference/compatibility.md. To rewrite it: {UPDATE}\n"
        );
        return fs::write(path, head + &ACTUAL).unwrap();
    }
    let pinned = fs::read_to_string(&path).unwrap();
    let (gone, new) = (only_in(&pinned, &ACTUAL), only_in(&ACTUAL, &pinned));
    assert!(
        gone.is_empty(),
        "these have gone or changed:\n{gone}New are:\n{new}\
         A documented name may change only where users gain, and needs an upgrade step in CHANGELOG.md. \
         Then run: {UPDATE}"
    );
    assert!(new.is_empty(), "these would be public:\n{new}Hide them, or run: {UPDATE}");
}

#[test]
fn every_type_of_the_library_surface_can_grow() {
    // A type that cannot has neither `#[non_exhaustive]` before it, nor private fields after it.
    let is_type = |line: &&str| line.starts_with("enum ") || line.starts_with("struct ");
    let closed: Vec<_> =
        ACTUAL.lines().filter(is_type).filter(|it| !it.ends_with("{ .. }")).collect();
    assert!(closed.is_empty(), "these need #[non_exhaustive]: {closed:?}");
}

#[test]
fn the_library_surface_names_only_public_types() {
    let words = ACTUAL.split(|it: char| !it.is_alphanumeric() && !"_:".contains(it));
    // What is left of a path is in lower case only where it begins with a crate.
    let is_leak = |path: &&str| {
        path.split_once("::").is_some_and(|(root, _)| {
            root.starts_with(char::is_lowercase)
                && root != "std"
                && !PUBLIC_DEPENDENCIES.contains(&root)
        })
    };
    let leaks: BTreeSet<_> = words.filter(is_leak).collect();
    assert!(leaks.is_empty(), "export these, or hide what names them: {leaks:?}");
}

/// A private field, or a local of an `async fn`, can take `Send` away with no change to the listing.
#[expect(dead_code, reason = "the compiler checks it")]
fn stays_fit_for_threads(builder: Builder, gate: Gate, session: Session, request: CallRequest) {
    fn shared<T: Send + Sync + 'static>() {}
    fn sent(_: impl Send) {}

    shared::<(Builder, Config, Gate, Session, SetupError)>();
    shared::<(Call, Error, Recovery, Tool, ToolCall, ToolError)>();
    sent(builder.open());
    sent((gate.authenticate(""), gate.activate(), gate.reload(), gate.close()));
    sent(session.call(request.clone()));
    sent(session.stream(request, |_| async { std::ops::ControlFlow::Continue(()) }));
}
