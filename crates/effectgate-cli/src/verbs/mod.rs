//! What each verb does.

mod arguments;
mod audit;
mod calls;
pub(crate) mod console;
mod directory;
mod doctor;
mod grants;
mod init;
mod login;
mod pins;
mod plans;
mod policy;
mod runs;
mod schedules;
mod secrets;
mod serve;
mod signals;
mod tooling;
mod tools;
mod upkeep;

use std::io::{self, IsTerminal};

use serde::Serialize;

use crate::cli::{Cli, Global, PlanVerb, RunVerb, ScheduleVerb, Verb};
use crate::client::{Client, Purpose};
use crate::exit::{Exit, Failure};
use crate::{demo, render};

pub(crate) async fn run(Cli { verb, mut global }: Cli) -> Result<Exit, Failure> {
    // These are an admin's lists, which `--agent` narrows.
    let narrows =
        matches!(verb, Verb::Run(RunVerb::List { .. }) | Verb::Schedule(ScheduleVerb::List { .. }));
    let whose = global.agent.take_if(|_| narrows);
    let global = &global;
    match verb {
        Verb::Demo => demo::run().await,
        Verb::Init(init) => init::run(&global.config, &init),
        Verb::Doctor => doctor::run(&global.config, global.json).await,
        Verb::Schema => Ok(tooling::schema()),
        Verb::Completions { shell } => tooling::completions(shell),
        Verb::Activate => upkeep::activate(global).await,
        Verb::Backup { file } => upkeep::backup(global, &file).await,
        Verb::Restore { file: Some(file), replace, .. } => {
            upkeep::restore(global, &file, replace).await
        }
        Verb::Restore { file: None, .. } => upkeep::release(global).await,
        Verb::Tenant(verb) => {
            visit(global, Purpose::Oversee, async |gate| directory::tenant(gate, verb).await).await
        }
        Verb::Token(verb) => {
            visit(global, Purpose::Oversee, async |gate| directory::token(gate, verb).await).await
        }
        Verb::Secret { verb, tenant } => secrets::run(global, verb, tenant).await,
        Verb::Plan(verb) => {
            let purpose = if matches!(verb, PlanVerb::Submit { .. }) {
                Purpose::Call
            } else {
                Purpose::Oversee
            };
            visit(global, purpose, async |gate| plans::run(gate, verb).await).await
        }
        Verb::Run(verb) => {
            let verb = async |gate: &Visit| runs::run(gate, verb, whose).await;
            visit_about("run list", global, Purpose::Oversee, verb).await
        }
        Verb::Schedule(verb) => {
            let verb = async |gate: &Visit| schedules::run(gate, verb, whose).await;
            visit_about("schedule list", global, Purpose::Oversee, verb).await
        }
        Verb::Serve { listen } => serve::http(global, listen).await,
        Verb::Mcp { listen } => serve::stdio(global, listen).await,
        Verb::Tools => visit(global, Purpose::Browse, tools::list).await,
        Verb::Search { words, limit } => {
            visit(global, Purpose::Browse, async |gate| tools::search(gate, &words, limit).await)
                .await
        }
        Verb::Describe { tool, part } => {
            visit(global, Purpose::Browse, async |gate| tools::describe(gate, &tool, part).await)
                .await
        }
        Verb::Preview(proposed) => {
            let body = arguments::body(&proposed)?;
            visit(global, Purpose::Preview, async |gate| tools::preview(gate, &body).await).await
        }
        Verb::Call { proposed, key, repeat_of, wait, read_only, portion } => {
            let mut body = arguments::body(&proposed)?;
            body["idempotency_key"] = key.into();
            body["repeat_of"] = repeat_of.map(String::from).into();
            body["wait"] = wait.as_secs_f64().into();
            body["read_only"] = read_only.into();
            (body["fields"], body["offset"], body["limit"]) =
                (portion.fields.into(), portion.offset.into(), portion.limit.into());
            visit(global, Purpose::Call, async |gate| calls::call(gate, &body).await).await
        }
        Verb::Calls(listing) => {
            visit(global, Purpose::Oversee, async |gate| calls::list(gate, listing).await).await
        }
        Verb::Show { id, portion } => {
            visit(global, Purpose::Oversee, async |gate| calls::show(gate, &id, portion).await)
                .await
        }
        Verb::Wait { id, timeout } => {
            visit(global, Purpose::Oversee, async |gate| calls::wait(gate, &id, timeout).await)
                .await
        }
        Verb::Approve { approval, grant } => {
            visit(global, Purpose::Oversee, async |gate| {
                calls::approve(gate, approval, grant).await
            })
            .await
        }
        Verb::Respond { id, answer } => {
            visit(global, Purpose::Oversee, async |gate| calls::respond(gate, &id, answer).await)
                .await
        }
        Verb::Login { qr } => {
            visit(global, Purpose::Oversee, async |gate| console::login(gate, qr).await).await
        }
        Verb::Grant(verb) => {
            visit(global, Purpose::Oversee, async |gate| grants::run(gate, verb).await).await
        }
        Verb::Pin(verb) => {
            visit(global, Purpose::Oversee, async |gate| pins::run(gate, verb).await).await
        }
        Verb::Audit(verb) => {
            visit(global, Purpose::Oversee, async |gate| audit::run(gate, verb).await).await
        }
        Verb::Policy(verb) => policy::run(global, verb).await,
        Verb::Reject(call) => {
            visit(global, Purpose::Oversee, async |gate| {
                calls::end(gate, "reject", call, None).await
            })
            .await
        }
        Verb::Cancel(call) => {
            visit(global, Purpose::Oversee, async |gate| {
                calls::end(gate, "cancel", call, None).await
            })
            .await
        }
        Verb::Resolve { call, outcome } => {
            visit(global, Purpose::Oversee, async |gate| {
                calls::end(gate, "resolve", call, Some(outcome)).await
            })
            .await
        }
    }
}

/// A gate for the length of one verb, and the manner in which its answers are printed.
struct Visit {
    client: Client,
    json: bool,
}

impl Visit {
    /// Prints an answer as JSON, or else in `words`.
    fn print<T: Serialize>(&self, answer: &T, words: impl FnOnce(&T) -> String) {
        if self.json { render::print_json(answer) } else { render::print(&words(answer)) }
    }

    /// Shows what is about to be approved and, on a terminal, asks unless the answer is `yes` already.
    async fn confirm(&self, shown: &str, question: &str, yes: bool) -> bool {
        let asks = !yes && io::stdin().is_terminal();
        // It goes where the question does, so that no redirection can hide it.
        if asks || self.json {
            render::tell(shown)
        } else {
            render::print(shown)
        }
        !asks || render::confirm(question).await
    }
}

/// Runs a verb that is about calls.
async fn visit(
    global: &Global,
    purpose: Purpose,
    verb: impl AsyncFnOnce(&Visit) -> Result<Exit, Failure>,
) -> Result<Exit, Failure> {
    visit_about("calls", global, purpose, verb).await
}

/// Runs a verb. If it is interrupted, a call that this process is sending still gets recorded, and
/// the user is pointed to the verb `listing`.
async fn visit_about(
    listing: &str,
    global: &Global,
    purpose: Purpose,
    verb: impl AsyncFnOnce(&Visit) -> Result<Exit, Failure>,
) -> Result<Exit, Failure> {
    let gate = Visit { client: Client::open(global, purpose).await?, json: global.json };
    let mut stop = signals::Stop::listen()?;
    let outcome = tokio::select! {
        outcome = verb(&gate) => outcome,
        () = stop.requested() => {
            render::tell(&format!("\nInterrupted. `effectgate {listing}` shows how things stand."));
            Ok(Exit::Waiting)
        }
    };
    stop.unless_requested(gate.client.close()).await;
    outcome
}
