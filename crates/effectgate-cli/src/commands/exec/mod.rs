//! `exec`: running a command with the gate as its only way out.

mod account;
mod link;

use std::io::{self, IsTerminal};

use effectgate::internal::confine::Confinement;
use effectgate::internal::{Exec, ExecSession};

use self::link::Link;
use super::{accepted, maintenance};
use crate::cli::{ExecArgs, Global};
use crate::exit::{Exit, Failure, Outcome};
use crate::render;

pub(super) async fn run(global: &Global, ExecArgs { client, command }: ExecArgs) -> Outcome {
    maintenance::refuse_url(global)?;
    // Before the file is guarded and a gate is started, for which there is no need if this fails.
    Exec::check_folder()?;
    let config = accepted::guard(global).await?;
    let exec = Exec::new(config, global.agent.as_deref(), client.as_deref(), &command[0])?;
    let session = ExecSession::new(&exec)?;
    let certificate =
        session.certificate().map_err(Failure::because("no certificate can be made"))?;
    let mut layout = exec.layout()?;
    effectgate::internal::note_exposed(&layout.folder)?;

    let has_person = io::stderr().is_terminal();
    let (mut link, opened) = Link::open(&exec, &session, has_person).await?;
    let running = async {
        let (variables, addresses) =
            (exec.variables(&opened.sources)?, exec.addresses(&opened.sources)?);
        exec.add_network(&mut layout, &addresses, &certificate);
        let (places, hosts): (Vec<_>, _) = addresses.listeners.into_iter().unzip();
        let (confinement, listeners) = Confinement::new(layout, &places).await.map_err(not_run)?;
        link.hand_over(hosts, listeners).await?;
        if let Some(url) = opened.link {
            render::tell(&format!(
                "Decide what the agent asks for with `effectgate approve` in another terminal, or in the console:\n{url}\n"
            ));
        }
        let ending =
            link.while_serving(confinement.run(&command, &variables)).await.map_err(not_run)?;
        let moved = exec.undo_bare_repository();
        let account = link.account().await;
        render::tell(&account::words(&session.name(), account, &ending, moved));
        Ok(Exit::Command(ending.code))
    };
    let outcome = running.await;
    link.close().await;
    outcome
}

/// The error's own hint is meant for an agent.
fn not_run(error: effectgate::Error) -> Failure {
    Failure::usage(error.message)
}
