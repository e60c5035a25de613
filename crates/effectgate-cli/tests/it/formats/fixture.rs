//! One format's folder, and copies of what is in it.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::age::Shift;
use super::world::World;

/// The latest format that has been released. Its migrations and fixtures, and the earlier ones, never change.
const RELEASED: usize = 1;

pub(super) struct Fixture {
    pub(super) format: usize,
    pub(super) folder: PathBuf,
}

/// A copy of one of a fixture's databases, in a world of its own.
pub(super) struct FixtureCopy {
    pub(super) world: World,
    /// What the generator noted: ids, tokens and the head of the audit log.
    pub(super) facts: Value,
    /// The fixture's folder for this kind of database.
    pub(super) folder: PathBuf,
    pub(super) shift: Shift,
}

impl Fixture {
    pub(super) fn of(format: usize) -> Self {
        let all = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/formats");
        Self { format, folder: all.join(format.to_string()) }
    }

    /// That of the format which this release writes.
    pub(super) fn latest() -> Self {
        let world = World::new(&Self::of(1).folder, "sqlite");
        world.store();
        Self::of(world.database.format())
    }

    pub(super) fn is_released(&self) -> bool {
        self.format <= RELEASED
    }

    /// What to do about code that stores something other than this fixture has.
    pub(super) fn remedy(&self) -> String {
        let format = self.format;
        match self.is_released() {
            true => {
                format!("format {format} is released, so undo that or put it in a later format")
            }
            false => format!("format {format} is still open, so run `formats::generate` again"),
        }
    }

    /// Those of all formats, so that a format without one fails.
    pub(super) fn all() -> impl Iterator<Item = Self> {
        (1..=Self::latest().format).map(Self::of)
    }

    /// Its database of this kind, exactly as it was written.
    pub(super) fn untouched(&self, kind: &str) -> FixtureCopy {
        self.copy(kind, |_| Shift::default())
    }

    /// Its database of this kind, as if it had been written just now.
    pub(super) fn young(&self, kind: &str) -> FixtureCopy {
        let shift = |facts: &Value| Shift::to_lately(text(facts, "killed_at").parse().unwrap());
        self.copy(kind, shift)
    }

    /// Its database of this kind, as if the clock had then been set back by an hour or two.
    pub(super) fn ahead_of_the_clock(&self, kind: &str) -> FixtureCopy {
        let shift = |facts: &Value| Shift::to_later(text(facts, "killed_at").parse().unwrap());
        self.copy(kind, shift)
    }

    fn copy(&self, kind: &str, shift: impl Fn(&Value) -> Shift) -> FixtureCopy {
        eprintln!("format {} on {kind}", self.format);
        let (mut world, folder) = (World::new(&self.folder, kind), self.folder.join(kind));
        let facts = read_json(&folder.join("facts.json"));
        let shift = shift(&facts);
        world.use_key(&self.folder.join("master.key"));
        world.database.load_from(&folder, shift);
        copy_files(&folder.join("sandboxes"), &world.site.path(".effectgate/sandboxes"));
        world.move_on();
        FixtureCopy { world, facts, folder, shift }
    }
}

impl FixtureCopy {
    #[track_caller]
    pub(super) fn fact(&self, name: &str) -> &str {
        text(&self.facts, name)
    }
}

#[track_caller]
fn text<'f>(facts: &'f Value, name: &str) -> &'f str {
    let Some(text) = facts[name].as_str() else { panic!("the fixture has no `{name}`") };
    text
}

#[track_caller]
pub(super) fn read_json(file: &Path) -> Value {
    let text = fs::read_to_string(file).unwrap_or_else(|why| panic!("{}: {why}", file.display()));
    serde_json::from_str(&text).unwrap()
}

pub(super) fn copy_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::write(to.join(file.file_name()), fs::read(file.path()).unwrap()).unwrap();
    }
}

/// Asserts that `now` has all that there was `then`. An object may have gained members.
#[track_caller]
pub(super) fn assert_keeps(then: &Value, now: &Value, place: &str) {
    match (then, now) {
        (Value::Object(then), Value::Object(now)) => {
            for (key, then) in then {
                let Some(now) = now.get(key) else { panic!("{place}.{key} is gone") };
                assert_keeps(then, now, &format!("{place}.{key}"));
            }
        }
        (Value::Array(then), Value::Array(now)) if then.len() == now.len() => {
            for (index, (then, now)) in then.iter().zip(now).enumerate() {
                assert_keeps(then, now, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(then, now, "{place} has changed"),
    }
}
