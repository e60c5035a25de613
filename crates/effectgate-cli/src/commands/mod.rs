//! What each command does.

pub(crate) mod accepted;
mod activate;
mod arguments;
mod audit;
mod calls;
mod changes;
mod config_file;
pub(crate) mod console;
mod directory;
mod doctor;
mod env;
#[cfg(target_os = "linux")]
mod exec;
mod grants;
mod ids;
mod init;
mod maintenance;
mod move_data;
mod oauth_login;
mod pins;
mod plans;
mod policy;
mod purpose;
mod runs;
mod schedules;
mod secrets;
mod serve;
pub(crate) mod signals;
mod snippet;
mod tooling;
mod tools;
mod waiting;

use std::io::{self, IsTerminal};

use serde::Serialize;

use crate::cli::{Cli, Command, Global, RunCommand, ScheduleCommand};
use crate::client::{Client, Purpose};
use crate::exit::{Exit, Outcome};
use crate::{demo, drill, render};

pub(crate) async fn run(Cli { command, mut global }: Cli) -> Outcome {
    // These are an admin's lists, which `--agent` narrows.
    let narrows = matches!(command, Command::Run(RunCommand::List { .. }))
        || matches!(command, Command::Schedule(ScheduleCommand::List { .. }));
    let whose = global.agent.take_if(|_| narrows);
    let global = &global;
    let purpose = purpose::of(&command);
    let listing = match command {
        Command::Run(_) => "run list",
        Command::Schedule(_) => "schedule list",
        _ => "calls",
    };
    macro_rules! as_client {
        (|$gate:ident| $work:expr) => {
            with_gate(listing, global, purpose, async |$gate| $work.await).await
        };
    }
    match command {
        Command::Demo => demo::run().await,
        Command::Init { import, client } => Box::pin(init::run(global, &import, &client)).await,
        Command::Add(import) => Box::pin(init::add(global, &import)).await,
        Command::Snippet(client) => snippet::run(global, &client),
        Command::MoveData { folder } => move_data::run(global, folder).await,
        Command::Schema => Ok(tooling::schema()),
        Command::Completions { shell } => Ok(tooling::completions(shell)),
        Command::Doctor => doctor::run(global).await,
        Command::Drill(asked) => Box::pin(drill::run(global, asked)).await,
        Command::Policy(command) => policy::run(global, command).await,
        Command::Activate { yes, full } => activate::run(global, yes, full).await,
        Command::Backup { file } => maintenance::backup(global, &file).await,
        Command::Restore { file: Some(file), replace, .. } => {
            maintenance::restore(global, &file, replace).await
        }
        Command::Restore { file: None, .. } => maintenance::release(global).await,
        Command::Secret { command, tenant } => secrets::run(global, command, tenant).await,
        #[cfg(target_os = "linux")]
        Command::Exec(asked) => Box::pin(exec::run(global, asked)).await,
        #[cfg(not(target_os = "linux"))]
        Command::Exec(_) => Err(crate::exit::Failure::usage(
            "commands cannot be isolated: that needs Linux. Run the agent in a container, with what `effectgate env` prints",
        )),
        Command::Env(asked) => env::run(global, asked).await,
        Command::Serve { listen } => serve::http(global, listen).await,
        Command::Mcp { listen } => serve::stdio(global, listen).await,

        Command::Tools => as_client!(|gate| tools::list(gate)),
        Command::Search { words, limit } => as_client!(|gate| tools::search(gate, &words, limit)),
        Command::Describe { tool, part } => as_client!(|gate| tools::describe(gate, &tool, part)),
        Command::Preview(call_args) => {
            let body = arguments::body(&call_args)?;
            as_client!(|gate| tools::preview(gate, &body))
        }
        Command::Call { call_args, key, repeat_of, wait, read_only, shape } => {
            let mut body = arguments::body(&call_args)?;
            body["idempotency_key"] = key.into();
            body["repeat_of"] = repeat_of.map(String::from).into();
            body["wait"] = wait.as_secs_f64().into();
            body["read_only"] = read_only.into();
            (body["fields"], body["offset"], body["limit"]) =
                (shape.fields.into(), shape.offset.into(), shape.limit.into());
            as_client!(|gate| calls::call(gate, &body))
        }

        Command::Calls(listing) => as_client!(|gate| calls::list(gate, listing)),
        Command::Show { id, shape } => as_client!(|gate| calls::show(gate, &id, shape)),
        Command::Wait { id, timeout } => as_client!(|gate| calls::wait(gate, &id, timeout)),
        Command::Approve { approval, grant } => {
            as_client!(|gate| calls::approve(gate, approval, grant))
        }
        Command::Respond { id, answer } => as_client!(|gate| calls::respond(gate, &id, answer)),
        Command::Reject(call) => as_client!(|gate| calls::end(gate, "reject", call, None)),
        Command::Cancel(call) => as_client!(|gate| calls::end(gate, "cancel", call, None)),
        Command::Resolve { call, outcome } => {
            as_client!(|gate| calls::end(gate, "resolve", call, Some(outcome)))
        }
        Command::Login { qr } => as_client!(|gate| console::login(gate, qr)),
        Command::Plan(command) => as_client!(|gate| plans::run(gate, command)),
        Command::Grant(command) => as_client!(|gate| grants::run(gate, command)),
        Command::Pin(command) => as_client!(|gate| pins::run(gate, command)),
        Command::Audit(command) => as_client!(|gate| audit::run(gate, command)),
        Command::Tenant(command) => as_client!(|gate| directory::tenant(gate, command)),
        Command::Token(command) => as_client!(|gate| directory::token(gate, command)),
        Command::Run(command) => as_client!(|gate| runs::run(gate, command, whose)),
        Command::Schedule(command) => as_client!(|gate| schedules::run(gate, command, whose)),
    }
}

/// The gate that one command works on, and whether the command prints JSON.
struct Invocation {
    client: Client,
    json: bool,
    /// How a command line for the same gate begins.
    command: String,
}

impl Invocation {
    /// Prints an answer as JSON, or else as its `summary`.
    fn print<T: Serialize>(&self, answer: &T, summary: impl FnOnce(&T) -> String) {
        if self.json { render::print_json(answer) } else { render::print(&summary(answer)) }
    }

    /// Shows what is about to be approved and, on a terminal, asks unless the answer is `yes` already.
    async fn confirm(&self, shown: &str, question: &str, yes: bool) -> bool {
        let asks = !yes && io::stdin().is_terminal();
        // It goes where the question does, so that no redirection can hide it.
        let show = if asks || self.json { render::tell } else { render::print };
        show(shown);
        !asks || render::confirm(question).await
    }
}

/// Runs a command. If it is interrupted, a call that this process is sending still gets recorded, and
/// the user is pointed to the command `listing`.
async fn with_gate(
    listing: &str,
    global: &Global,
    purpose: Purpose,
    command: impl AsyncFnOnce(&Invocation) -> Outcome,
) -> Outcome {
    let client = Client::open(global, purpose).await?;
    let gate =
        Invocation { client, json: global.json, command: config_file::command_for_gate(global) };
    let mut stop = signals::Stop::listen()?;
    let outcome = tokio::select! {
        outcome = command(&gate) => outcome,
        () = stop.requested() => {
            render::tell(&format!("\nInterrupted. `{} {listing}` shows how things stand.", gate.command));
            Ok(Exit::Waiting)
        }
    };
    stop.unless_requested(gate.client.close()).await;
    outcome
}
