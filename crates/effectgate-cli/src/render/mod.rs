//! Writing for a terminal. Whatever an agent or an upstream wrote stays visible text.

mod push;

use effectgate::Review;
use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;

use effectgate::internal::json::long;
use effectgate::internal::text::{clip, visible};
use effectgate::{Approval, Call, EarlierCall, Error, Plan, PlanState, RequestView, State, Via};
use serde::Serialize;
use serde_json::Value;

/// A request that is longer or wider than this is followed by a recap, so that padding cannot push
/// a field off the screen.
const SCREEN_LINES: usize = 24;
const SCREEN_WIDTH: usize = 160;

/// Goes beside the state of a call that is `possibly_effective`.
pub(crate) const POSSIBLY_EFFECTIVE: &str = "but it may have had its effect";

/// The first failure to write to standard output.
static UNWRITTEN: OnceLock<io::Error> = OnceLock::new();

/// Writes to standard output.
pub(crate) fn print(text: &str) {
    write_out(format!("{}\n", harmless(text)).as_bytes());
}

/// Why standard output has taken no more, if it has not. A command goes on regardless, since it may be sending a call.
pub(crate) fn unwritten() -> Option<&'static io::Error> {
    UNWRITTEN.get()
}

fn write_out(bytes: &[u8]) {
    let mut stdout = io::stdout().lock();
    if let Err(why) = stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        let _ = UNWRITTEN.set(why);
    }
}

/// Writes to standard error.
pub(crate) fn tell(text: &str) {
    let _ = writeln!(io::stderr(), "{}", harmless(text));
}

/// Shows a line on a terminal's standard error, where the next one overwrites it.
pub(crate) fn tell_in_passing(line: &str) {
    if io::stderr().is_terminal() {
        let _ = write!(io::stderr(), "{}\r", visible(line));
    }
}

pub(crate) fn print_json(value: &impl Serialize) {
    print(&pretty(value));
}

/// Gives a file or a pipe these very bytes, so that their checksum holds. A terminal gets them as text.
pub(crate) fn print_exactly(bytes: &[u8]) {
    if io::stdout().is_terminal() {
        print(&String::from_utf8_lossy(bytes))
    } else {
        write_out(bytes)
    }
}

/// Writes to standard error, and leaves the line open for an answer.
pub(crate) fn prompt(question: &str) {
    let _ = write!(io::stderr(), "{}", harmless(question));
}

/// Asks a question to which the answer is no, unless the user types yes.
pub(crate) async fn confirm(question: &str) -> bool {
    prompt(&format!("{question} [y/N] "));
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await;
    matches!(answer, Ok(Some(Ok(line))) if matches!(line.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Every line that reaches a terminal passes through here.
fn harmless(text: &str) -> String {
    text.strip_suffix('\n').unwrap_or(text).split('\n').map(visible).collect::<Vec<_>>().join("\n")
}

pub(crate) fn pretty(value: &impl Serialize) -> String {
    long::restore(&serde_json::to_string_pretty(value).unwrap_or_default()).into_owned()
}

pub(crate) fn indented(text: &str) -> String {
    text.lines()
        .map(|line| if line.is_empty() { "\n".to_owned() } else { format!("  {line}\n") })
        .collect()
}

/// One row of a [`table`], of values that can be displayed.
macro_rules! cells {
    ($($cell:expr),+) => { [$($cell.to_string()),+] };
}
pub(crate) use cells;

/// Rows with their columns aligned.
pub(crate) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> =
        rows.into_iter().map(|row| row.map(|cell| visible(&cell).into_owned())).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths);
        let cells =
            cells.map(|(it, width)| it.clone() + &" ".repeat(width - it.chars().count() + 2));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A [`table`] under a row of headings.
pub(crate) fn headed<const N: usize>(
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    table([head.map(String::from)].into_iter().chain(rows))
}

/// One page of a list of `things`, and how to get the next.
pub(crate) fn page<const N: usize>(
    things: &str,
    head: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
    next_cursor: Option<&str>,
) -> String {
    if rows.len() == 0 {
        return format!("There are no such {things}.");
    }
    let more = next_cursor.map(|cursor| format!("\nFor older ones, add --cursor {cursor}"));
    headed(head, rows) + &more.unwrap_or_default()
}

/// Names and their values, one to a line.
pub(crate) fn facts(facts: Vec<(&str, String)>) -> String {
    table(facts.into_iter().map(|(name, value)| [name.to_owned(), value]))
}

/// An error among [`facts`]. Its reason may be an agent's, so it gets no lines of its own to forge.
pub(crate) fn error_facts<'a>(
    name: &'a str,
    error: Option<&Error>,
) -> impl Iterator<Item = (&'a str, String)> {
    error
        .into_iter()
        .flat_map(move |it| [(name, format!("{}: {}", it.code, it.message)), ("", it.hint.clone())])
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// How much of a budget is used.
pub(crate) fn used(used: u64, most: Option<u64>) -> String {
    most.map_or(format!("{used}, with no limit"), |most| format!("{used} of {most}"))
}

/// A title and the text under it, if there is any.
pub(crate) fn section(title: &str, text: Option<&str>) -> String {
    text.map(|text| format!("\n{title}:\n{}", indented(text))).unwrap_or_default()
}

/// A [`section`] for JSON. Null and `{}` give no section.
pub(crate) fn json_section(title: &str, value: &Value) -> String {
    let is_empty = value.is_null() || value.as_object().is_some_and(|it| it.is_empty());
    section(title, (!is_empty).then(|| pretty(value)).as_deref())
}

pub(crate) fn error(error: &Error) -> String {
    format!("{}: {}\n  {}", error.code, error.message.replace('\n', "\n  "), error.hint)
}

pub(crate) fn request(request: &RequestView) -> String {
    let mut text = format!("{} {}\n", request.method, visible(&request.url));
    for (name, value) in &request.headers {
        let _ = writeln!(text, "{name}: {}", visible(value.as_str().unwrap_or_default()));
    }
    if !request.body.is_null() {
        let _ = writeln!(text, "\n{}", pretty(&request.body));
    }
    text
}

/// A call's state, where a bare `failed` would be taken to mean that nothing happened.
pub(crate) fn state(call: &Call) -> String {
    match call.possibly_effective {
        true => format!("{}, {POSSIBLY_EFFECTIVE}", call.state),
        false => call.state.to_string(),
    }
}

/// The identical call that `call` repeats.
pub(crate) fn repeated(call: &Call) -> Option<&EarlierCall> {
    call.approval.as_ref()?.repeats.as_ref()
}

/// A call with all that is known of it.
pub(crate) fn call(call: &Call) -> String {
    let mut facts = vec![
        ("call", call.id.to_string()),
        ("tool", call.tool.clone()),
        ("agent", call.agent.clone()),
        ("state", format!("{} ({})", state(call), call.delivery)),
    ];
    facts.extend(call.plan.map(|place| ("plan", format!("step {} of {}", place.step, place.id))));
    facts.extend(call.run.map(|id| ("run", id.to_string())));
    if let Some(review) = &call.review {
        facts.extend([("what", review.summary.clone()), ("why", review.why.clone())]);
    }
    facts.extend(call.follows.map(|id| ("follows", id.to_string())));
    facts.extend(call.followed_by.map(|id| ("followed by", id.to_string())));
    if call.replayed {
        facts.push(("replayed", "this is an earlier call; nothing new was sent".into()));
    }
    match &call.approval {
        Some(approval) if call.state == State::Pending => facts.extend(awaited(approval)),
        Some(approval) => facts.extend(votes("decided by", approval)),
        None => {}
    }
    if let Some(it) = &call.resolution {
        let (by, reason) =
            (person(&it.by, it.via), it.reason.as_deref().unwrap_or("no reason given"));
        facts.push(("resolved", format!("{} by {by}: {reason}", it.outcome)));
    }
    facts.extend(error_facts("error", call.error.as_ref()));
    let mut text = self::facts(facts);

    text += &confirmed(call);
    if let Some(arguments) = &call.arguments {
        // The request of a push is in git's own framing, and its arguments say the same.
        let is_push = call.review.as_ref().is_some_and(|review| review.is_push);
        text += &asked_for(arguments, call.request.as_ref().filter(|_| !is_push));
    }
    if let Some(result) = &call.result {
        let status = result.status.map(|status| format!(" ({status})")).unwrap_or_default();
        let _ = write!(text, "\nResult{status}:\n{}", indented(&pretty(&result.body)));
        text.extend(result.note.as_deref().map(indented));
        for next in &result.next_calls {
            let _ = write!(text, "\nCan be followed by: {} {}", next.tool, next.arguments);
        }
    }
    // Last, so that no request is long enough to push it off the screen.
    text.extend(repeated(call).map(|earlier| format!("\nWARNING: {}\n", earlier.summary)));
    text
}

/// A plan: its calls first, so that however many there are, the summary is what stays on the screen.
pub(crate) fn plan(plan: &Plan) -> String {
    let mut text = String::new();
    for (call, step) in plan.calls.iter().zip(1..) {
        let _ = writeln!(text, "Step {step}: {}  {}  {}", call.tool, state(call), call.id);
        text += &indented(&confirmed(call));
        text.extend(
            call.arguments.iter().map(|it| indented(&asked_for(it, call.request.as_ref())) + "\n"),
        );
    }
    let Plan { budget, approval, .. } = plan;
    let mut tools = BTreeMap::<_, usize>::new();
    plan.calls.iter().for_each(|call| *tools.entry(&call.tool).or_default() += 1);
    let mut facts = vec![
        ("plan", plan.id.to_string()),
        ("agent", plan.agent.clone()),
        ("state", format!("{}; {} of {} steps have succeeded", plan.state, plan.done, plan.steps)),
        ("run by", format!("the {}", plan.run)),
        ("requests", used(plan.used.requests, budget.requests)),
        ("bytes out", used(plan.used.bytes_out, budget.bytes_out)),
        ("bytes in", used(plan.used.bytes_in, budget.bytes_in)),
    ];
    let deadline = budget.deadline.map(|seconds| format!("{seconds} s after the approval"));
    facts.extend(deadline.map(|deadline| ("deadline", deadline)));
    facts.extend(tools.iter().map(|(tool, count)| ("calls", format!("{count} to {tool}"))));
    for (call, step) in plan.calls.iter().zip(1..) {
        facts.extend(repeated(call).map(|it| ("WARNING", format!("step {step}: {}", it.summary))));
    }
    if plan.replayed {
        facts.push(("replayed", "this is an earlier plan; nothing new was submitted".into()));
    }
    if plan.state == PlanState::Pending {
        facts.extend(awaited(approval));
    } else {
        facts.extend(votes("decided by", approval));
    }
    facts.extend(error_facts("error", plan.error.as_ref()));
    format!("{text}\n{}", self::facts(facts))
}

fn awaited(approval: &Approval) -> Vec<(&'static str, String)> {
    let expires = format!("{:.0}", approval.expires_at);
    let mut facts = vec![("expires", expires), ("digest", approval.digest.clone())];
    for quorum in &approval.quorums {
        let from =
            quorum.from.as_ref().map_or("any approvers".to_owned(), |names| names.join(", "));
        facts.push(("needs", format!("{} of {from}", quorum.count)));
    }
    facts.extend(votes("approved by", approval));
    if approval.voided > 0 {
        let voided = counted(approval.voided, "approval");
        facts.push(("voided", format!("{voided}, of people who may no longer approve")));
    }
    facts.extend(approval.shortfall.clone().map(|shortfall| ("WARNING", shortfall)));
    facts
}

fn votes<'a>(label: &'a str, approval: &Approval) -> impl Iterator<Item = (&'a str, String)> {
    approval.votes.iter().map(move |vote| (label, person(&vote.by, vote.via)))
}

fn person(name: &str, via: Option<Via>) -> String {
    via.map_or(name.to_owned(), |via| format!("{name} ({via})"))
}

fn confirmed(call: &Call) -> String {
    let Some(Review { confirmation: Some(confirmation), is_push, .. }) = &call.review else {
        return String::new();
    };
    let words = if *is_push { push::words(confirmation) } else { pretty(confirmation) };
    section("What it is about, as read when it was made", Some(&words))
}

fn asked_for(arguments: &Value, view: Option<&RequestView>) -> String {
    let whole = view.map_or_else(|| pretty(arguments), request);
    let mut text = section(if view.is_some() { "Request" } else { "Arguments" }, Some(&whole));
    if whole.lines().count() > SCREEN_LINES || whole.lines().any(|line| line.len() > SCREEN_WIDTH) {
        text += "\nIn short, with long values cut:\n";
        for (path, value) in leaves(arguments) {
            let _ = writeln!(
                text,
                "  {} = {}",
                clip(&path, 200),
                clip(&visible(&value.to_string()), 70)
            );
        }
    }
    text
}

/// Each value in `value`, however deep it lies, with its path.
pub(crate) fn leaves(value: &Value) -> Vec<(String, &Value)> {
    fn collect<'v>(value: &'v Value, path: String, found: &mut Vec<(String, &'v Value)>) {
        match value {
            Value::Object(members) if !members.is_empty() => {
                let dot = if path.is_empty() { "" } else { "." };
                for (key, member) in members {
                    collect(member, format!("{path}{dot}{}", visible(&clip(key, 40))), found);
                }
            }
            Value::Array(items) if !items.is_empty() => {
                for (index, item) in items.iter().enumerate() {
                    collect(item, format!("{path}[{index}]"), found);
                }
            }
            _ => found.push((path, value)),
        }
    }
    let mut found = Vec::new();
    collect(value, String::new(), &mut found);
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_inside_a_list_hides_no_field_from_the_recap() {
        let arguments = serde_json::json!({"items": [{"about": "x".repeat(80), "amount": 999999, "pad": " ".repeat(100_000)}]});
        let text = asked_for(&arguments, None);
        assert!(text[text.len() - 300..].contains("  items[0].amount = 999999\n"));
    }
}
