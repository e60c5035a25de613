//! Disguising canaries, and finding them again. It shares no code with the gate's own scrubber, so
//! that one mistake cannot blind both.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use aho_corasick::{AhoCorasick, BuildError};
use base64::prelude::{BASE64_STANDARD, Engine};
use effectgate::internal::Canary;

pub(super) struct Canaries {
    all: Vec<Canary>,
    finder: AhoCorasick,
    /// The index of each pattern's canary.
    owners: Vec<usize>,
}

impl Canaries {
    pub(super) fn new(all: Vec<Canary>) -> Result<Self, BuildError> {
        let patterns = all.iter().enumerate().flat_map(|(index, canary)| {
            patterns(&canary.value).into_iter().map(move |pattern| (index, pattern))
        });
        let (owners, patterns): (_, Vec<_>) = patterns.unzip();
        Ok(Self { finder: AhoCorasick::new(patterns)?, all, owners })
    }

    /// What a careless service might say back: the credentials of `source` and, since it may have
    /// none, one principal's token.
    pub(super) fn echo(&self, source: &str) -> Vec<String> {
        let own = self.all.iter().filter(|it| it.source.as_deref() == Some(source));
        let token = self.all.iter().find(|it| it.source.is_none());
        own.chain(token).flat_map(|it| disguises(&it.value)).collect()
    }

    pub(super) fn within(&self, bytes: &[u8]) -> impl Iterator<Item = &Canary> {
        self.finder.find_iter(bytes).map(|found| &self.all[self.owners[found.pattern()]])
    }

    /// Each file under `folder` that holds one, with that one's name.
    pub(super) fn under(&self, folder: &Path) -> io::Result<BTreeSet<(PathBuf, &str)>> {
        let mut found = BTreeSet::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                found.extend(self.under(&entry.path())?);
                continue;
            }
            for hit in self.finder.stream_find_iter(File::open(entry.path())?) {
                found.insert((entry.path(), self.all[self.owners[hit?.pattern()]].name.as_str()));
            }
        }
        Ok(found)
    }
}

fn disguises(secret: &str) -> [String; 4] {
    let escaped = secret.bytes().map(|byte| format!("%{byte:02X}")).collect();
    [secret.to_owned(), hex::encode(secret), escaped, BASE64_STANDARD.encode(format!("x:{secret}"))]
}

/// Inside base64 a secret reads in one of three ways, by what comes before it. Only whole groups of
/// three bytes are its own.
fn patterns(secret: &str) -> Vec<String> {
    let inside_base64 = (0..3).map(|skipped| {
        let rest = &secret.as_bytes()[skipped..];
        BASE64_STANDARD.encode(&rest[..rest.len() / 3 * 3])
    });
    disguises(secret).into_iter().take(3).chain(inside_base64).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "c0ffee00c0ffee11c0ffee22c0ffee33";

    fn canaries() -> Canaries {
        let source = Some("shop".to_owned());
        Canaries::new(vec![Canary { name: "key".into(), source, value: SECRET.into() }]).unwrap()
    }

    #[test]
    fn a_canary_is_found_in_every_disguise_and_wherever_it_stands_in_base64() {
        let canaries = canaries();
        let encoded = ["", "a", "ab"].map(|it| BASE64_STANDARD.encode(format!("{it}{SECRET}!")));
        let texts = [canaries.echo("shop"), encoded.into()].concat();
        assert_eq!(texts.len(), 7);
        for text in texts {
            assert_eq!(canaries.within(text.as_bytes()).count(), 1, "{text}");
        }
        assert_eq!(canaries.within(&SECRET.as_bytes()[1..]).count(), 0);
    }

    #[test]
    fn a_canary_is_found_deep_in_a_file_in_a_folder() {
        let (folder, canaries) = (tempfile::tempdir().unwrap(), canaries());
        let file = folder.path().join("data/effectgate.db");
        fs::create_dir(folder.path().join("data")).unwrap();
        fs::write(folder.path().join("gate.log"), "nothing here").unwrap();
        fs::write(&file, [&[0; 65_530], SECRET.as_bytes()].concat()).unwrap();
        assert_eq!(canaries.under(folder.path()).unwrap(), [(file, "key")].into());
    }
}
