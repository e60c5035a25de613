//! Respelling the patterns that descriptions write for a browser or for Java, and that the regex
//! engines refuse as they stand.

use std::sync::LazyLock;

use regex::Regex;

/// One piece of a pattern: a surrogate pair, an escape, `[^]`, a count, or a character.
static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let pair = r"\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}";
    let escape = r"\\[pPux]\{[^}]*\}|\\u[[:xdigit:]]{4}|\\x[[:xdigit:]]{2}|\\.";
    Regex::new(&format!(r"(?s){pair}|{escape}|\[\^\]|\{{(?:\d+,?\d*|,\d+)\}}|.")).ok()
});

/// Java's classes that Unicode has no name for.
const JAVA_CLASSES: [(&str, &str); 5] = [
    ("{Alnum}", "0-9A-Za-z"),
    ("{Blank}", r" \t"),
    ("{Graph}", "!-~"),
    ("{Print}", " -~"),
    ("{XDigit}", "0-9A-Fa-f"),
];

/// `pattern` with the same meaning, in the spelling that the engines read.
pub(super) fn respelled(pattern: &str) -> String {
    atoms(pattern).concat()
}

/// [`respelled`], with each count of 100 or more kept in a counter.
///
/// An engine copies a class once for each repetition, so `\p{L}{1,2048}` is too large to compile.
/// It counts instead where the repeated part has a look-behind, and this one always holds.
pub(super) fn counted(pattern: &str) -> String {
    let mut atoms = atoms(pattern);
    for at in 1..atoms.len() {
        let is_large = atoms[at].starts_with('{')
            && atoms[at].split(['{', ',', '}']).any(|bound| bound.len() > 2);
        if is_large && atoms[at - 1] != ")" {
            atoms[at - 1] = format!("(?:{}(?<!^))", atoms[at - 1]);
        }
    }
    atoms.concat()
}

/// The respelled pieces of `pattern`, with each class as one piece.
fn atoms(pattern: &str) -> Vec<String> {
    let Some(token) = &*TOKEN else { return vec![pattern.to_owned()] };
    let tokens: Vec<_> = token.find_iter(pattern).map(|it| it.as_str()).collect();
    let is_set = |at: Option<usize>| {
        let escaped = at.and_then(|at| tokens.get(at)?.strip_prefix('\\'));
        escaped.is_some_and(|it| it.starts_with(['d', 'D', 's', 'S', 'w', 'W', 'p', 'P']))
    };
    let (mut atoms, mut in_class) = (Vec::<String>::new(), false);
    for (at, &token) in tokens.iter().enumerate() {
        let text = match (token, in_class) {
            // `[\w-.]` has no range, since a set cannot be the end of one.
            ("-", true) if is_set(at.checked_sub(1)) || is_set(Some(at + 1)) => r"\-".to_owned(),
            ("{", false) => r"\{".to_owned(),
            ("[^]", false) => r"[\s\S]".to_owned(),
            (r"\Z", false) => "$".to_owned(),
            (count, false) if count.starts_with("{,") => count.replace("{,", "{0,"),
            _ => escape(token, in_class).unwrap_or_else(|| token.to_owned()),
        };
        match atoms.last_mut().filter(|_| in_class) {
            Some(class) => class.push_str(&text),
            None => atoms.push(text),
        }
        in_class = if in_class { !matches!(token, "]" | "[^]") } else { token == "[" };
    }
    atoms
}

/// Another spelling for `token`, if it is an escape that needs one.
fn escape(token: &str, in_class: bool) -> Option<String> {
    let escaped = token.strip_prefix('\\')?;
    if !escaped.is_ascii() && escaped.chars().count() == 1 {
        return Some(escaped.to_owned());
    }
    if let Some((high, low)) = escaped.strip_prefix('u').and_then(|it| it.split_once(r"\u")) {
        let units = [u16::from_str_radix(high, 16).ok()?, u16::from_str_radix(low, 16).ok()?];
        return String::from_utf16(&units).ok();
    }
    let (kind, name) = escaped.split_at_checked(1)?;
    let (_, ranges) = JAVA_CLASSES.iter().find(|(known, _)| *known == name)?;
    match (kind, in_class) {
        ("p", true) => Some((*ranges).to_owned()),
        ("p", false) => Some(format!("[{ranges}]")),
        ("P", false) => Some(format!("[^{ranges}]")),
        _ => None,
    }
}
