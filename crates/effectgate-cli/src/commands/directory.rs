//! `tenant` and `token`.

use effectgate::{NewToken, Token};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Invocation;
use crate::cli::{TenantCommand, TokenCommand};
use crate::exit::{Exit, Outcome};
use crate::render::{self, cells};

pub(super) async fn tenant(gate: &Invocation, command: TenantCommand) -> Outcome {
    match command {
        TenantCommand::Add { name } => {
            let added: Value = gate.client.post(&["tenants"], &json!({"name": name})).await?;
            gate.print(&added, |_| {
                format!("Added {name}. Next: effectgate token create admin NAME --tenant {name}")
            });
        }
        TenantCommand::List => {
            gate.print(&gate.client.get(&["tenants"], &[]).await?, |list: &Value| {
                let tenants = list["tenants"].as_array().into_iter().flatten();
                let names = tenants.filter_map(|tenant| tenant["name"].as_str());
                names.collect::<Vec<_>>().join("\n")
            })
        }
    }
    Ok(Exit::Succeeded)
}

pub(super) async fn token(gate: &Invocation, command: TokenCommand) -> Outcome {
    #[derive(Serialize, Deserialize)]
    struct List {
        tokens: Vec<Token>,
    }
    let one = |token: &Token| table(std::slice::from_ref(token));
    match command {
        TokenCommand::Create { role, name, tenant, ttl } => {
            let wanted = json!({"role": role, "name": name, "tenant": tenant, "ttl": ttl.map(|ttl| ttl.as_secs_f64())});
            let new = gate.client.post(&["tokens"], &wanted).await?;
            gate.print(&new, |NewToken { about, token, .. }| {
                    // The token is alone on standard output, for a script to take.
                    let row = one(about); render::tell(&format!("{row}\nThe token itself is shown only this once."));
                    if !about.counts_as.is_empty() {
                        render::tell(&format!(
                            "Where a rule wants several approvers, it counts as you until another admin or the operator runs: effectgate token confirm {}",
                            about.id
                        ));
                    } token.clone() });
        }
        TokenCommand::List => {
            gate.print(&gate.client.get(&["tokens"], &[]).await?, |List { tokens }| table(tokens))
        }
        TokenCommand::Confirm { id } => {
            gate.print(&gate.client.post(&["tokens", &id, "confirm"], &json!({})).await?, one)
        }
        TokenCommand::Expire { id, after } => {
            let body = json!({"after": after.as_secs_f64()});
            gate.print(&gate.client.post(&["tokens", &id, "expire"], &body).await?, one);
        }
        TokenCommand::Revoke { id } => {
            gate.print(&gate.client.post(&["tokens", &id, "revoke"], &json!({})).await?, one)
        }
    }
    Ok(Exit::Succeeded)
}

fn table(tokens: &[Token]) -> String {
    let row = |token: &Token| {
        let ends = match (token.revoked_at, token.expires_at) {
            (Some(at), _) => format!("revoked {at:.0}"),
            (None, Some(at)) => format!("{at:.0}"),
            (None, None) => "never".to_owned(),
        };
        let suspended = (token.suspended && token.revoked_at.is_none())
            .then(|| "suspended by a restore".to_owned());
        let unconfirmed = (!token.counts_as.is_empty())
            .then(|| format!("counts as {} until confirmed", token.counts_as.join(", ")));
        let note = suspended.into_iter().chain(unconfirmed).collect::<Vec<_>>().join("; ");
        cells![token.id, token.tenant, token.role, token.name, ends, note]
    };
    render::headed(["ID", "TENANT", "ROLE", "NAME", "ENDS", "NOTE"], tokens.iter().map(row))
}
