//! `env`: what an agent that is confined some other way needs, to have `serve` as its proxy.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use effectgate::internal::{
    Opener, certificate_files, in_state_folder, proxy_certificate, proxy_variables, tenant_of,
};
use effectgate::{Gate, Role, TokenRequest};
use serde_json::{Map, Value};
use url::Url;

use super::maintenance;
use crate::cli::{EnvArgs, Global};
use crate::client;
use crate::exit::{Exit, Failure, Outcome};
use crate::render;

pub(super) async fn run(global: &Global, EnvArgs { proxy, certificates, ttl }: EnvArgs) -> Outcome {
    let config = maintenance::config(global)?;
    let certificates = certificates.map_or_else(|| in_state_folder(&config, "certificates"), Ok)?;
    let builder = Gate::builder(config);
    let gate = client::open_for_command(global, builder, Opener::Act).await?;
    let outcome = print(global, &gate, proxy, &certificates, ttl).await;
    gate.close().await;
    outcome
}

async fn print(
    global: &Global,
    gate: &Gate,
    proxy: Option<Url>,
    certificates: &Path,
    ttl: Duration,
) -> Outcome {
    let agent = client::agent(gate, global)?;
    let (tenant, name) = tenant_of(&agent);
    let url = proxy.map_or_else(|| Url::parse(&gate.public_url()), Ok);
    let url = url.ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| {
        Failure::usage("--proxy is not an HTTP URL; write it as `http://gate:7710`")
    })?;
    let folder = write_certificates(&proxy_certificate(gate)?, certificates)?;

    let mut request = TokenRequest::new(Role::Agent, &name);
    (request.tenant, request.ttl) = (tenant, Some(ttl));
    let issued = gate.operator().create_token(request).await?;
    let variables = proxy_variables(&agent, &url, &issued.token, &folder)?;

    if global.json {
        let members = variables.into_iter().map(|(name, value)| (name, Value::from(value)));
        render::print_json(&members.collect::<Map<_, _>>());
    } else {
        variables.iter().for_each(|(name, value)| render::print(&format!("{name}={value}")));
    }
    render::tell(&format!(
        "These hold a new token of {name}'s, which works until {}. To end it sooner: effectgate token revoke {}\nGive the agent {} read-only, at that same path.",
        issued.about.expires_at.map(|at| format!("{at:.0}")).unwrap_or_default(),
        issued.about.id,
        folder.display()
    ));
    Ok(Exit::Succeeded)
}

/// Gives the folder that they are in.
fn write_certificates(authority: &str, folder: &Path) -> Result<PathBuf, Failure> {
    let write = || {
        fs::create_dir_all(folder)?;
        for (name, contents) in certificate_files(authority) {
            fs::write(folder.join(name), contents)?;
        }
        std::path::absolute(folder)
    };
    write().map_err(|why| {
        Failure::usage(format!(
            "{} cannot be written: {why}; name another folder with --certificates",
            folder.display()
        ))
    })
}
