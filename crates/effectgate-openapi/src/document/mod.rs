//! A description's files, and the references within and between them.

mod files;
mod node;
mod parse;
mod tree;

use std::cell::Cell;

use effectgate_core::text::clip;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::error::{ImportError, Unusable};
use files::{Files, Load};
pub(crate) use node::{Node, NodeId};
use tree::Tree;

/// The largest file, unpacked.
pub(crate) const MAX_BYTES: usize = 128 << 20;

/// The most that references to path items, parameters, bodies and responses may stand for in all.
/// Each use reads its target anew, so a small file could otherwise ask for any amount of work.
pub(crate) const MAX_EXPANSION_BYTES: usize = 512 << 20;

/// The longest chain of references that lead only to another reference.
const MAX_HOPS: usize = 64;

/// A description while it is being imported.
pub(crate) struct Document<'l> {
    pub(crate) version: Version,
    root: Tree,
    others: Files<'l>,
    expansion_left: Cell<usize>,
}

/// The versions that are read differently.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Version {
    Swagger,
    OpenApi30,
    /// 3.1 and later, whose schemas are JSON Schema 2020-12.
    OpenApi31,
}

/// How far a reference is followed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RefScope {
    AnyFile,
    /// The file that it stands in, and the root.
    Nearby,
}

impl<'l> Document<'l> {
    pub(crate) fn new(
        bytes: &[u8],
        location: Option<&Url>,
        load: Load<'l>,
    ) -> Result<Self, ImportError> {
        let mut root = parse::parse_root(&parse::unpack(bytes)?)?;
        root.location = location.cloned().map(without_fragment);
        let stated = ["openapi", "swagger"].iter().find_map(|key| root.root().get(key).scalar());
        let stated = stated.ok_or(ImportError::NotADescription)?;
        let mut numbers = stated.trim().split('.');
        let version = match (numbers.next(), numbers.next()) {
            (Some("2"), _) => Version::Swagger,
            (Some("3"), Some("0") | None) => Version::OpenApi30,
            (Some("3"), _) => Version::OpenApi31,
            _ => return Err(ImportError::Version(clip(&stated, 40).into_owned())),
        };
        let expansion_left = Cell::new(MAX_EXPANSION_BYTES);
        Ok(Self { version, root, others: Files::new(load), expansion_left })
    }

    pub(crate) fn root(&self) -> Node<'_> {
        self.root.root()
    }

    /// What a reference, which is the string at `reference`, points at.
    pub(crate) fn target<'d>(&'d self, reference: Node<'d>) -> Result<Node<'d>, Unusable> {
        self.step(reference, RefScope::AnyFile)
    }

    /// As [`target`](Self::target), for what no request needs: nothing is loaded, and nothing fails.
    pub(crate) fn target_nearby<'d>(&'d self, reference: Node<'d>) -> Option<Node<'d>> {
        self.step(reference, RefScope::Nearby).ok()
    }

    /// The object that `node` is or refers to. Not for schemas, which are shared instead.
    pub(crate) fn resolve<'d>(&'d self, node: Node<'d>) -> Result<Node<'d>, Unusable> {
        self.follow(node, RefScope::AnyFile)
    }

    /// As [`resolve`](Self::resolve), for what no request needs.
    pub(crate) fn resolve_nearby<'d>(&'d self, node: Node<'d>) -> Option<Node<'d>> {
        self.follow(node, RefScope::Nearby).ok()
    }

    fn follow<'d>(&'d self, mut node: Node<'d>, reach: RefScope) -> Result<Node<'d>, Unusable> {
        let mut hops = 0;
        while let Some(reference) = node.reference() {
            hops += 1;
            if hops > MAX_HOPS {
                return Err(Unusable::Endless(quote(reference)));
            }
            if self.expansion_left.get() == 0 {
                return Err(Unusable::Expansion);
            }
            node = self.step(reference, reach)?;
            self.expansion_left.update(|left| left.saturating_sub(node.weight()));
        }
        Ok(node)
    }

    fn step<'d>(&'d self, reference: Node<'d>, reach: RefScope) -> Result<Node<'d>, Unusable> {
        let (address, fragment) =
            reference.text().split_once('#').unwrap_or((reference.text(), ""));
        let file = self.file(reference.tree, address, reach).map_err(|why| Unusable::External {
            reference: quote(reference),
            why: clip(&why, 500).into_owned(),
        })?;
        let within = |file: &'d Tree| {
            let decoded = percent_decode_str(fragment).decode_utf8_lossy();
            file.root().pointer(&decoded).or_else(|| file.root().pointer(fragment))
        };
        // A file that was cut out of a description often still counts on the root's components.
        within(file)
            .or_else(|| address.is_empty().then(|| within(&self.root))?)
            .ok_or_else(|| Unusable::Dangling(quote(reference)))
    }

    /// The file at `address`, as seen from the file `from`.
    fn file<'d>(
        &'d self,
        from: &'d Tree,
        address: &str,
        reach: RefScope,
    ) -> Result<&'d Tree, String> {
        if address.is_empty() {
            return Ok(from);
        }
        let base = from.location.as_ref();
        let url = Url::options().base_url(base).parse(address).map_err(|why| match base {
            Some(_) => why.to_string(),
            None => "it is not known where the description is; bundle it into one file".to_owned(),
        })?;
        match [from, &self.root].into_iter().find(|file| file.location.as_ref() == Some(&url)) {
            Some(file) => Ok(file),
            None if reach == RefScope::Nearby => Err("no request needs it".to_owned()),
            // Whoever serves a description has no say over what is read from this machine.
            None if url.scheme() == "file" && base.is_some_and(|it| it.scheme() != "file") => {
                Err("a remote file cannot refer to a local one; download the description, and name its file".to_owned())
            }
            None => self.others.get(&url),
        }
    }
}

fn without_fragment(mut url: Url) -> Url {
    url.set_fragment(None);
    url
}

/// Enough of a reference to find it by. A reason is copied to every operation that it stops.
fn quote(reference: Node<'_>) -> String {
    clip(reference.text(), 200).into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn document(root: Value) -> Document<'static> {
        Document::new(root.to_string().as_bytes(), None, &|_| Err(String::new())).unwrap()
    }

    #[test]
    fn a_pointer_is_unescaped_as_a_url_and_then_as_a_pointer() {
        let document = document(json!({
            "openapi": "3.1.0", "/a/{b}": 1, "5%25": [0, 2], "to": ["#/~1a~1%7Bb%7D", "#/5%25/1"],
        }));
        let targets = document.root().get("to").items().map(|it| document.target(it).unwrap());
        assert_eq!(targets.map(Node::to_value).collect::<Vec<_>>(), [1, 2]);
    }

    #[test]
    fn references_cannot_expand_without_bound() {
        let document =
            document(json!({"swagger": 2, "big": "x".repeat(1 << 20), "to": {"$ref": "#/big"}}));
        let reference = document.root().get("to");
        let followed = (0..1000).take_while(|_| document.resolve(reference).is_ok()).count();
        assert_eq!(followed, MAX_EXPANSION_BYTES >> 20);
    }
}
