//! What each verb does.

mod activate;
mod arguments;
mod audit;
mod calls;
mod consent;
pub(crate) mod console;
mod directory;
mod doctor;
mod grants;
mod init;
mod pins;
mod plans;
mod policy;
mod purpose;
mod runs;
mod schedules;
mod secrets;
mod serve;
pub(crate) mod signals;
mod tooling;
mod tools;
mod upkeep;

use std::io::{self, IsTerminal};

use serde::Serialize;

use crate::cli::{Cli, Global, RunVerb, ScheduleVerb, Verb};
use crate::client::Purpose::{Browse, Call, Decide, Look, Preview};
use crate::client::{Client, Purpose};
use crate::exit::{Exit, Failure};
use crate::{demo, drill, render};

pub(crate) async fn run(Cli { verb, mut global }: Cli) -> Result<Exit, Failure> {
    // These are an admin's lists, which `--agent` narrows.
    let narrows =
        matches!(verb, Verb::Run(RunVerb::List { .. }) | Verb::Schedule(ScheduleVerb::List { .. }));
    let whose = global.agent.take_if(|_| narrows);
    let global = &global;
    macro_rules! as_client {
        ($purpose:expr, |$gate:ident| $work:expr) => {
            visit(global, $purpose, async |$gate| $work.await).await
        };
    }
    match verb {
        Verb::Demo => demo::run().await,
        Verb::Init(init) => init::run(&global.config, &init),
        Verb::Schema => Ok(tooling::schema()),
        Verb::Completions { shell } => Ok(tooling::completions(shell)),
        Verb::Doctor => doctor::run(global).await,
        Verb::Drill(asked) => Box::pin(drill::run(global, asked)).await,
        Verb::Policy(verb) => policy::run(global, verb).await,
        Verb::Activate { yes } => activate::run(global, yes).await,
        Verb::Backup { file } => upkeep::backup(global, &file).await,
        Verb::Restore { file: Some(file), replace, .. } => {
            upkeep::restore(global, &file, replace).await
        }
        Verb::Restore { file: None, .. } => upkeep::release(global).await,
        Verb::Secret { verb, tenant } => secrets::run(global, verb, tenant).await,
        Verb::Serve { listen } => serve::http(global, listen).await,
        Verb::Mcp { listen } => serve::stdio(global, listen).await,

        Verb::Tools => as_client!(Browse, |gate| tools::list(gate)),
        Verb::Search { words, limit } => {
            as_client!(Browse, |gate| tools::search(gate, &words, limit))
        }
        Verb::Describe { tool, part } => {
            as_client!(Browse, |gate| tools::describe(gate, &tool, part))
        }
        Verb::Preview(proposed) => {
            let body = arguments::body(&proposed)?;
            as_client!(Preview, |gate| tools::preview(gate, &body))
        }
        Verb::Call { proposed, key, repeat_of, wait, read_only, portion } => {
            let mut body = arguments::body(&proposed)?;
            body["idempotency_key"] = key.into();
            body["repeat_of"] = repeat_of.map(String::from).into();
            body["wait"] = wait.as_secs_f64().into();
            body["read_only"] = read_only.into();
            (body["fields"], body["offset"], body["limit"]) =
                (portion.fields.into(), portion.offset.into(), portion.limit.into());
            as_client!(Call, |gate| calls::call(gate, &body))
        }

        Verb::Calls(listing) => as_client!(Look, |gate| calls::list(gate, listing)),
        Verb::Show { id, portion } => as_client!(Look, |gate| calls::show(gate, &id, portion)),
        Verb::Wait { id, timeout } => as_client!(Decide, |gate| calls::wait(gate, &id, timeout)),
        Verb::Approve { approval, grant } => {
            as_client!(Decide, |gate| calls::approve(gate, approval, grant))
        }
        Verb::Respond { id, answer } => {
            as_client!(Decide, |gate| calls::respond(gate, &id, answer))
        }
        Verb::Reject(call) => as_client!(Decide, |gate| calls::end(gate, "reject", call, None)),
        Verb::Cancel(call) => as_client!(Decide, |gate| calls::end(gate, "cancel", call, None)),
        Verb::Resolve { call, outcome } => {
            as_client!(Decide, |gate| calls::end(gate, "resolve", call, Some(outcome)))
        }
        Verb::Login { qr } => as_client!(Decide, |gate| console::login(gate, qr)),
        Verb::Plan(verb) => as_client!(purpose::of_plan(&verb), |gate| plans::run(gate, verb)),
        Verb::Grant(verb) => as_client!(purpose::of_grant(&verb), |gate| grants::run(gate, verb)),
        Verb::Pin(verb) => as_client!(purpose::of_pin(&verb), |gate| pins::run(gate, verb)),
        Verb::Audit(verb) => as_client!(Look, |gate| audit::run(gate, verb)),
        Verb::Tenant(verb) => {
            as_client!(purpose::of_tenant(&verb), |gate| directory::tenant(gate, verb))
        }
        Verb::Token(verb) => {
            as_client!(purpose::of_token(&verb), |gate| directory::token(gate, verb))
        }
        Verb::Run(verb) => {
            let purpose = purpose::of_run(&verb);
            let verb = async |gate: &Visit| runs::run(gate, verb, whose).await;
            visit_about("run list", global, purpose, verb).await
        }
        Verb::Schedule(verb) => {
            let purpose = purpose::of_schedule(&verb);
            let verb = async |gate: &Visit| schedules::run(gate, verb, whose).await;
            visit_about("schedule list", global, purpose, verb).await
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
