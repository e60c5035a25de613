//! What may be a secret, and so stays out of a file that is likely to be committed.

use url::Url;

use super::variables::has_variable;

/// How the names of secrets end.
const SECRET_ENDINGS: &[&str] = &[
    "auth",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "key",
    "pass",
    "passphrase",
    "passwd",
    "password",
    "pat",
    "pin",
    "pwd",
    "secret",
    "sig",
    "signature",
    "token",
];

/// How the names of ordinary settings end.
const PLAIN_ENDINGS: &[&str] = &[
    "dir",
    "directory",
    "env",
    "file",
    "folder",
    "home",
    "host",
    "lang",
    "level",
    "mode",
    "path",
    "port",
    "profile",
    "region",
    "root",
    "timeout",
    "tz",
];

/// Whether a variable is plainly a setting. Any doubt makes it a secret; but not all can be, since
/// the gate removes secrets from results, and a folder's name belongs in those.
pub(super) fn is_setting(name: &str, value: &str) -> bool {
    if value.trim().is_empty() {
        return true;
    }
    if has_variable(value) || words(name).any(|word| is_secret_word(&word)) {
        return false;
    }
    let is_switch = ["true", "false", "0", "1"].contains(&value);
    let is_origin = Url::parse(value)
        .is_ok_and(|url| url.origin().ascii_serialization() == value.trim_end_matches('/'));
    let has_plain_name = words(name).last().is_some_and(|it| PLAIN_ENDINGS.contains(&it.as_str()));
    is_switch
        || is_origin
        || (has_plain_name && !value.contains(['@', '?', '=']) && !has_random_word(value))
}

pub(super) fn names_a_secret(name: &str) -> bool {
    words(name).last().is_some_and(|word| is_secret_word(&word))
}

/// Whether a command line has a password in a URL, `--token VALUE`, `TOKEN=VALUE` or the like.
pub(super) fn is_in_arguments(arguments: &[String]) -> bool {
    let follows_its_flag = arguments.array_windows().any(|[flag, value]| {
        flag.starts_with('-')
            && !flag.contains('=')
            && names_a_secret(flag)
            && !value.starts_with(['-', '/', '.'])
            && !has_variable(value)
    });
    follows_its_flag || arguments.iter().any(|it| !has_variable(it) && is_assigned_in(it))
}

/// Whether `text` is a URL with a user, a password, or what may be a key in its query.
pub(in crate::commands::init) fn is_in_url(text: &str) -> bool {
    Url::parse(text).is_ok_and(|url| {
        !url.username().is_empty()
            || url.password().is_some()
            || url.query_pairs().any(|(name, value)| {
                names_a_secret(&name) || has_random_word(&name) || has_random_word(&value)
            })
    })
}

/// Whether a line of comment may hold one, as a setting that was commented out does.
pub(super) fn is_in_comment(line: &str) -> bool {
    line.contains("\":") || is_assigned_in(line) || has_random_word(line)
}

fn is_assigned_in(text: &str) -> bool {
    let has_password = |word| Url::parse(word).is_ok_and(|url| url.password().is_some());
    text.split([' ', '=', '"']).any(has_password)
        || text.split_inclusive([':', '=']).rev().skip(1).any(names_a_secret)
}

fn has_random_word(text: &str) -> bool {
    let is_random = |word: &str| word.len() >= 16 && word.contains(|it: char| it.is_ascii_digit());
    text.split(|it: char| !it.is_ascii_alphanumeric()).any(is_random)
}

/// A long ending also counts at the end of a word, as in `accessToken`.
fn is_secret_word(word: &str) -> bool {
    word.ends_with("apikey")
        || SECRET_ENDINGS.iter().any(|it| word == *it || (it.len() > 4 && word.ends_with(it)))
}

fn words(name: &str) -> impl Iterator<Item = String> {
    let words = name.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    words.map(str::to_ascii_lowercase)
}
