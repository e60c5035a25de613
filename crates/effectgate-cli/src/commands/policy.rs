//! `policy`.

use effectgate::internal::{self, Changed, Replayed, Tested};
use serde_json::json;

use super::accepted::draft;
use super::maintenance::report;
use crate::cli::{Global, PolicyCommand};
use crate::exit::{Exit, Outcome};
use crate::render::{self, cells};

pub(super) async fn run(global: &Global, command: PolicyCommand) -> Outcome {
    match command {
        PolicyCommand::Test { file } => {
            let cases = internal::test_policy(draft(global).await?, &file).await?;
            let failed = cases.iter().filter(|case| case.decision != Some(case.expected)).count();
            let table = render::table(cases.iter().map(tested));
            let words = format!("{table}\n{} passed, {failed} failed", cases.len() - failed);
            report(global, &json!({"cases": cases, "failed": failed}), &words)?;
            Ok(if failed == 0 { Exit::Succeeded } else { Exit::Failed })
        }
        PolicyCommand::Replay { since } => {
            let found = internal::replay_policy(draft(global).await?, since).await?;
            report(global, &json!(found), &replayed(&found))
        }
    }
}

fn tested(Tested { name, expected, decision, why }: &Tested) -> [String; 3] {
    let (mark, words) = match decision {
        Some(decision) if decision == expected => ("ok", format!("{decision}: {why}")),
        Some(decision) => ("FAILED", format!("expected {expected}, and got {decision}: {why}")),
        None => ("FAILED", why.replace('\n', "; ")),
    };
    [mark.to_owned(), name.clone(), words]
}

fn replayed(Replayed { calls, skipped, changed }: &Replayed) -> String {
    let row = |it: &Changed| {
        let made = format!("{:.0}", it.created_at);
        cells![it.id, made, it.agent, it.tool, it.was, it.now, it.why.replace('\n', "; ")]
    };
    let head = ["CALL", "MADE", "AGENT", "TOOL", "WAS", "NOW", "WHY"];
    let table = (!changed.is_empty()).then(|| render::headed(head, changed.iter().map(row)));
    let table = table.unwrap_or_default();
    let skipped = (*skipped > 0).then(|| format!(" {skipped} more could not be replayed."));
    format!(
        "{table}{} of {calls} stored calls would be decided differently.{}\nDenied calls and plain reads are not stored.",
        changed.len(),
        skipped.unwrap_or_default()
    )
}
