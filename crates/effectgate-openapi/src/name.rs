//! Tool names.
//!
//! Policies and approvals refer to a tool by name, so a name depends on its own operation alone,
//! with one exception. `getUser` and `get-user` must each be `get_user` when alone, and a pure
//! function cannot know which came first. Where they meet, neither keeps the name and both get a
//! hash: whatever used it then fails as an unknown tool, rather than reach the newcomer. Only a
//! revision that removes the one and adds the other hands the name on.

use std::collections::HashMap;
use std::hash::Hash;

use effectgate_core::digest::Hasher;
use effectgate_core::tool::MAX_NAME_LENGTH;
use heck::ToSnakeCase;

/// How many bytes of a digest end a name, as two hexadecimal digits each.
const HASH_BYTES: usize = 4;

/// What a description calls an operation.
pub(crate) struct Identity {
    pub(crate) id: Option<String>,
    pub(crate) method: String,
    pub(crate) path: String,
}

/// A distinct name for each operation, or none where even the hashed names clash.
pub(crate) fn assign<'i>(
    source: &str,
    operations: impl Iterator<Item = &'i Identity>,
) -> Vec<Option<String>> {
    let (operations, mut names): (Vec<_>, Vec<_>) =
        operations.map(|operation| (operation, operation.usual_name(source))).unzip();
    let contested = repeated(&names);
    for ((name, operation), contested) in names.iter_mut().zip(operations).zip(contested) {
        if contested {
            *name = operation.fallback_name(source);
        }
    }
    let contested = repeated(&names);
    names.into_iter().zip(contested).map(|(name, contested)| (!contested).then_some(name)).collect()
}

/// The name for the tool that an MCP server calls `own`, and one for when that is taken.
pub fn tool_names(source: &str, own: &str) -> [String; 2] {
    let tool = Identity { id: Some(own.to_owned()), method: "tool".into(), path: own.to_owned() };
    [tool.usual_name(source), tool.fallback_name(source)]
}

impl Identity {
    fn usual_name(&self, source: &str) -> String {
        let words = self.words(source);
        if words.len() <= MAX_NAME_LENGTH {
            return words;
        }
        // An operation with an id keeps its name when its path moves.
        let hasher = Hasher::new("tool name").text(source);
        match &self.id {
            Some(id) => with_hash(&words, hasher.text(id), MAX_NAME_LENGTH),
            None => with_hash(&words, hasher.text(&self.method).text(&self.path), MAX_NAME_LENGTH),
        }
    }

    /// Ids may repeat in a faulty description, but method and path cannot.
    fn fallback_name(&self, source: &str) -> String {
        let hasher = Hasher::new("contested tool name").text(source);
        with_hash(&self.words(source), hasher.text(&self.method).text(&self.path), MAX_NAME_LENGTH)
    }

    fn words(&self, source: &str) -> String {
        let id = self.id.as_deref().map(snake_case).filter(|id| !id.is_empty());
        let operation = id.unwrap_or_else(|| snake_case(&format!("{} {}", self.method, self.path)));
        snake_case(&format!("{source} {operation}"))
    }
}

fn snake_case(text: &str) -> String {
    text.replace(|character: char| !character.is_ascii(), " ").to_snake_case()
}

/// Ends `words`, which are ASCII, with a hash, and cuts them to leave room for it.
pub(crate) fn with_hash(words: &str, hasher: Hasher, max_length: usize) -> String {
    let hash = hex_prefix(hasher, HASH_BYTES);
    let kept = words.len().min(max_length - hash.len() - 1);
    format!("{}_{hash}", words[..kept].trim_end_matches('_'))
}

/// The first `bytes` of a digest, in hexadecimal.
pub(crate) fn hex_prefix(hasher: Hasher, bytes: usize) -> String {
    hasher.finish().as_bytes()[..bytes].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// How often each name is used.
pub(crate) fn count<N: Eq + Hash>(names: impl Iterator<Item = N>) -> HashMap<N, usize> {
    let mut uses = HashMap::new();
    for name in names {
        *uses.entry(name).or_default() += 1;
    }
    uses
}

/// For each name, whether it occurs more than once.
fn repeated(names: &[String]) -> Vec<bool> {
    let uses = count(names.iter());
    names.iter().map(|name| uses[name] > 1).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names of operations given as `(id, path)`.
    fn names(operations: &[(&str, &str)]) -> Vec<String> {
        let identity = |&(id, path): &(&str, &str)| Identity {
            id: (!id.is_empty()).then(|| id.to_owned()),
            method: "GET".to_owned(),
            path: path.to_owned(),
        };
        let operations: Vec<_> = operations.iter().map(identity).collect();
        assign("shop", operations.iter()).into_iter().map(Option::unwrap_or_default).collect()
    }

    #[test]
    fn a_name_comes_from_the_id_or_else_from_method_and_path() {
        assert_eq!(
            names(&[("orders/listV2Items", "/a"), ("", "/orders/{orderId}"), ("一覧", "/b")]),
            ["shop_orders_list_v2_items", "shop_get_orders_order_id", "shop_get_b"]
        );
    }

    #[test]
    fn long_ids_that_differ_only_at_the_end_keep_their_own_names() {
        let [one, two] = ["One", "Two"].map(|end| format!("{}{end}", "list".repeat(15)));
        let both = names(&[(&one, "/a"), (&two, "/b")]);
        assert_ne!(both[0], both[1]);
        assert_eq!(names(&[(&one, "/moved")]), both[..1]);
        // Policies hold these names, so the hash may never change.
        assert_eq!(both[0], "shop_listlistlistlistlistlistlistlistli_75d2201a");
    }

    #[test]
    fn a_contested_name_goes_to_nobody() {
        let all = names(&[("getUser", "/a"), ("get_user", "/b"), ("getUser", "/c"), ("x", "/d")]);
        assert!(all[..3].iter().all(|name| name.starts_with("shop_get_user_")));
        assert_eq!(repeated(&all), [false; 4]);
        assert_eq!(names(&[("get_user", "/b"), ("getUser", "/a")]), [&*all[1], &*all[0]]);
        assert_eq!(all[3], "shop_x");
    }

    #[test]
    fn an_id_that_spells_a_hashed_name_does_not_take_it_over() {
        let hashed = names(&[("a", "/a"), ("a", "/b")]).remove(0);
        let all = names(&[("a", "/a"), ("a", "/b"), (&hashed["shop_".len()..], "/c")]);
        assert!(!all.contains(&hashed));
    }
}
