//! The commits and changes of a held push, in words.
//!
//! All that the agent wrote stays on lines that begin with the gate's own marks, so it cannot forge another line.

use effectgate::internal::text::visible;
use serde_json::Value;

use super::{counted, indented};

/// `review` is the push's confirmation.
pub(super) fn words(review: &Value) -> String {
    let mut text = list(&review["updates"]).map(update).collect::<Vec<_>>().join("\n");
    if let more @ 1.. = number(&review["more_updates"]) {
        text += &format!("\nNot shown: {}, which the arguments list.\n", counted(more, "more ref"));
    }
    text
}

fn update(update: &Value) -> String {
    let kind = match (update["kind"].as_str(), update["unverified"] == true) {
        (_, true) => "UNVERIFIED update, which may drop commits",
        (Some("force"), _) => "FORCED update",
        (Some("delete"), _) => {
            return format!("{}: DELETED, from {}\n", line(&update["ref"]), line(&update["old"]));
        }
        (Some("create"), _) => "new",
        _ => "fast-forward",
    };
    let mut text = commits("Adds", &update["added"]);
    if update["kind"] == "force" {
        text += &commits("Drops", &update["dropped"]);
    }
    format!(
        "{}: {kind}\n{}",
        line(&update["ref"]),
        indented(&(text + &changes(&update["changes"])))
    )
}

fn commits(verb: &str, commits: &Value) -> String {
    if commits.is_null() {
        return format!("{verb} commits that the gate could not read.\n");
    }
    let count = number(&commits["count"]);
    let mut text = format!("{verb} {}.\n", counted(count, "commit"));
    for commit in list(&commits["commits"]) {
        text += &format!("  {:.12} {}\n", line(&commit["id"]), line(&commit["author"]));
        let message = commit["message"].as_str().unwrap_or_default().split('\n');
        text.extend(message.map(|it| format!("  | {}\n", visible(it))));
    }
    if let more @ 1.. = count.saturating_sub(list(&commits["commits"]).count()) {
        text += &format!("  and {more} more\n");
    }
    text
}

fn changes(changes: &Value) -> String {
    if changes.is_null() {
        return "The gate could not read how the files change.\n".to_owned();
    }
    let file = |file: &Value| {
        let becomes = file["becomes"].as_str().map(|it| format!(" ({it})")).unwrap_or_default();
        let diff: String = match &file["diff"] {
            Value::Null => {
                "  (no diff: it is not text, is too large, or could not be read)\n".to_owned()
            }
            diff => list(diff).map(|it| format!("  {}\n", line(it))).collect(),
        };
        format!("{} {}{becomes}\n{diff}", line(&file["status"]), line(&file["path"]))
    };
    let more = (changes["has_more_files"] == true)
        .then(|| "More files may change than are shown.\n".to_owned());
    list(&changes["files"]).map(file).chain(more).collect()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn line(value: &Value) -> String {
    visible(value.as_str().unwrap_or_default()).into_owned()
}

fn number(value: &Value) -> usize {
    value.as_u64().unwrap_or_default() as usize
}
