//! What shows that a field is a secret: a mark in its schema, or its name.
//!
//! A suppressed value goes from the whole reply, so to take an id or a cursor for a secret breaks ordinary use.

use heck::ToSnakeCase;

use super::graph::Property;
use crate::document::{Document, Node};
use crate::schema::Shape;

/// The last words of secrets' names.
const SECRETS: &str = "apikey clientsecret connectionstring cvc cvv kubeconfig passphrase passwd \
    password privatekey psk pwd secret";

/// The last two words of secrets' names, where the last alone says nothing.
const PAIRS: &str = "authorization_header backup_codes bind_credential connection_string \
    recovery_codes";

/// Words after a secret's name that only say in what form it comes.
const FORMS: &str = "base64 binary data pem string text value";

/// The words before `key` that make it a secret.
const SECRET_KEYS: &str = "account admin api auth client encryption license master primary_access \
    private recovery secondary_access secret secret_access shared signing stream unlock";

/// Words in the names of tokens that page through a list, make a request idempotent, or are a language model's.
const PLAIN_TOKENS: &str = "after before bos change continuation continue cursor delta eos filter \
    idempotence idempotency next offset pad page pagination paging prev previous query request \
    resume scroll search skip stop sync unk";

/// What the descriptions of those tokens speak of.
const PLAIN_PURPOSES: [&str; 7] =
    ["continuation", "cursor", "idempoten", "next page", "next set", "paginat", "paging"];

/// Words that say that a value is meant to be shown.
const PUBLIC: &str = "has is masked public publishable redacted";

/// The last words of ordinary fields, which some descriptions call `writeOnly` only because a client may set them.
const ORDINARY: &str = "address color date description email id ids label name position status \
    title type uri url";

pub(super) fn is_secret<'d>(document: &'d Document<'d>, property: &Property<'d>) -> bool {
    let Property { name, schema, owner, owner_name, .. } = *property;
    let shape = Shape::of(document, schema);
    if shape.keywords().any(|(keyword, value)| is_mark(keyword, value)) {
        return !types(&shape).any(|it| it == "boolean");
    }
    let words = words(name);
    let has_sibling = |name| owner.get("properties").find(name).is_some();
    let last = words.last().map_or("", String::as_str);
    let is_suspect = match last {
        _ if shape.stated("writeOnly").any(Node::is_set) && !is_in(last, ORDINARY) => true,
        // A language model's tokens are pieces of text.
        "token" if has_sibling("logprob") || has_plain_purpose(&shape) => false,
        // The `value` of an `ApiKey`. A `key` beside a `value` is only its name.
        "value" | "key" if words.len() == 1 => {
            (last == "value" || !has_sibling("value")) && names_a_secret(&self::words(owner_name))
        }
        _ => names_a_secret(&words),
    };
    is_suspect && holds_free_text(document, &shape)
}

/// Whether a name means a secret wherever it stands. `token` and `secret` have other meanings too.
pub(super) fn is_telling(name: &str) -> bool {
    let words = words(name);
    names_a_secret(&words) && !matches!(&words[..], [only] if only == "token" || only == "secret")
}

fn is_mark(keyword: &str, value: Node<'_>) -> bool {
    match keyword {
        "format" => value.text() == "password",
        // `x-ms-secret`, `x-sensitive`, `x-speakeasy-param-sensitive` and the like.
        _ if keyword.starts_with("x-") && value.is_set() => {
            let words = words(keyword);
            words.iter().any(|it| is_in(it, "secret sensitive"))
                && !words.iter().any(|it| is_in(it, "case non not"))
        }
        _ => false,
    }
}

fn names_a_secret(words: &[String]) -> bool {
    let Some((last, before)) = words.split_last() else { return false };
    let ending =
        |words: &[String], count: usize| words[words.len().saturating_sub(count)..].join("_");
    let is_secret = match last.as_str() {
        "token" => !before.iter().any(|it| is_in(it, PLAIN_TOKENS)),
        // What a service keeps of a user's SSH or GPG signing key is its public half.
        "key" if is_in(&ending(before, 2), "gpg_signing pgp_signing ssh_signing") => false,
        // `client_key_data`, `secretText`, `private_key_pem`.
        _ if is_in(last, FORMS) && !before.is_empty() => {
            names_a_secret(before) || is_in(&ending(words, 2), PAIRS)
        }
        "key" => [1, 2].iter().any(|count| is_in(&ending(before, *count), SECRET_KEYS)),
        _ => is_in(last, SECRETS) || is_in(&ending(words, 2), PAIRS),
    };
    is_secret && !before.iter().any(|it| is_in(it, PUBLIC))
}

fn has_plain_purpose(shape: &Shape<'_>) -> bool {
    let mut descriptions =
        shape.stated("description").map(|it| beginning(it.text()).to_lowercase());
    descriptions.any(|text| PLAIN_PURPOSES.iter().any(|purpose| text.contains(purpose)))
}

/// Whether the value is a string, or a list of strings, that is neither a date nor one of a few choices.
fn holds_free_text<'d>(document: &'d Document<'d>, shape: &Shape<'d>) -> bool {
    let is_text = |shape: &Shape<'_>| {
        types(shape).all(|it| matches!(it, "string" | "null"))
            && shape.stated("format").all(|it| !it.text().starts_with("date"))
            && ["enum", "const", "properties"].iter().all(|it| shape.stated(it).next().is_none())
    };
    match shape.stated("items").next() {
        Some(items) => is_text(&Shape::of(document, items)),
        None => is_text(shape),
    }
}

fn types<'d>(shape: &Shape<'d>) -> impl Iterator<Item = &'d str> {
    shape.stated("type").flat_map(|it| it.items().take(8).chain([it])).filter_map(Node::as_str)
}

fn words(name: &str) -> Vec<String> {
    beginning(name).to_snake_case().split('_').map(str::to_owned).collect()
}

/// A text is read again for each use of its schema, so only so much of it.
fn beginning(text: &str) -> &str {
    &text[..text.floor_char_boundary(300)]
}

fn is_in(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}
