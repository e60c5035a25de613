//! `secret`.

use std::fs::File;
use std::io::{self, IsTerminal, Read};

use effectgate::internal::{MAX_SECRET_BYTES, text};
use effectgate::{SecretInfo, internal};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{maintenance, oauth_login, with_gate};
use crate::cli::{Global, SecretCommand};
use crate::client::Purpose;
use crate::exit::{Exit, Failure, Outcome};
use crate::render::{self, cells};

#[derive(Serialize, Deserialize)]
struct List {
    secrets: Vec<SecretInfo>,
}

pub(super) async fn run(
    global: &Global,
    command: SecretCommand,
    tenant: Option<String>,
) -> Outcome {
    let change = async |path: &[&str], body, done: &str| {
        with_gate("calls", global, Purpose::Decide, async |gate| {
            let secret = gate.client.post(path, &body).await?;
            gate.print(&secret, |SecretInfo { name, tenant, .. }| {
                format!("{done} {name} of the tenant {tenant}.")
            });
            Ok(Exit::Succeeded)
        })
        .await
    };
    match command {
        SecretCommand::Set { name } => {
            let body = json!({"name": name, "value": read_secret("Value")?, "tenant": tenant});
            change(&["secrets"], body, "Set").await
        }
        SecretCommand::Remove { name } => {
            change(&["secrets", &name, "remove"], json!({"tenant": tenant}), "Removed").await
        }
        SecretCommand::List => {
            with_gate("calls", global, Purpose::Look, async |gate| {
                gate.print(&gate.client.get(&["secrets"], &[("tenant", tenant)]).await?, table);
                Ok(Exit::Succeeded)
            })
            .await
        }
        SecretCommand::Login { source, scopes } => {
            oauth_login::run(global, &source, tenant.as_deref(), &scopes).await
        }
        SecretCommand::Salvage { call } => {
            let gate = maintenance::open(global, internal::Opener::Look).await?;
            render::print_exactly(&internal::salvage(&gate, call).await?);
            Ok(Exit::Succeeded)
        }
        SecretCommand::RotateKey { stdin } => {
            let new = stdin.then(|| read_secret("New key")).transpose()?;
            maintenance::rotate_key(global, new).await
        }
    }
}

/// Never from the command line, which other users and the shell's history can see.
fn read_secret(prompt: &str) -> Result<String, Failure> {
    let unreadable =
        |why: &dyn std::fmt::Display| Failure::usage(format!("the value cannot be read: {why}"));
    if io::stdin().is_terminal() {
        return ask_for_secret(&format!("{prompt} (not shown): ")).map_err(|why| unreadable(&why));
    }
    let mut bytes = Vec::new();
    // UTF-16 takes twice the room.
    let limit = 2 * MAX_SECRET_BYTES + 16;
    let read = io::stdin().take(limit as u64).read_to_end(&mut bytes);
    if read.map_err(|why| unreadable(&why))? == limit {
        return Err(unreadable(&format!("it is over the limit of {MAX_SECRET_BYTES} bytes")));
    }
    Ok(text::decode(&bytes).map_err(|why| unreadable(&why))?.into_owned())
}

/// Asks on the terminal that standard input is, with no echo.
pub(super) fn ask_for_secret(prompt: &str) -> io::Result<String> {
    let terminal = rpassword::ConfigBuilder::new().output_writer(io::stderr());
    render::prompt(prompt);
    // After `su`, only the controlling terminal can be opened. Under `setsid` there is none.
    let has_own = File::open("/dev/tty").is_ok();
    let terminal = if has_own { terminal } else { terminal.input_file_path("/dev/stdin") };
    rpassword::read_password_with_config(terminal.build())
}

fn table(List { secrets }: &List) -> String {
    if secrets.is_empty() {
        return "There are no secrets.".to_owned();
    }
    let row = |SecretInfo { name, kind, by, tool, updated_at, .. }: &SecretInfo| {
        cells![name, kind, by, tool.as_deref().unwrap_or_default(), format!("{updated_at:.0}")]
    };
    render::headed(["NAME", "KIND", "BY", "FROM", "CHANGED"], secrets.iter().map(row))
}
