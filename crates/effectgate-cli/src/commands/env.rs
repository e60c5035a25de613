//! `env`: what an agent that is confined some other way needs, to have `serve` as its proxy.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use effectgate::internal::{
    Hasher, Opener, certificate_files, data_folder, make_private_folder, proxy_certificate,
    proxy_variables, state_folder, tenant_of,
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
    // One folder for each gate, outside the data folder that the agent must not have.
    let own =
        Hasher::new("certificates").bytes(data_folder(&config).as_os_str().as_encoded_bytes());
    let certificates = match certificates {
        Some(folder) => folder,
        None => {
            let all = state_folder()?.join("certificates");
            make_private_folder(&all)
                .map_err(Failure::because("the state folder cannot be made"))?;
            all.join(hex::encode(&own.finish().as_bytes()[..8]))
        }
    };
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
    let (tenant, name) = tenant_of(&client::agent(gate, global)?);
    let url = proxy.map_or_else(|| Url::parse(&gate.public_url()), Ok);
    let url = url.ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| {
        Failure::usage("--proxy is not an HTTP URL; write it as `http://gate:7710`")
    })?;
    let folder = write_certificates(&proxy_certificate(gate)?, certificates)?;

    let mut request = TokenRequest::new(Role::Agent, &name);
    (request.tenant, request.ttl) = (tenant, Some(ttl));
    let issued = gate.operator().create_token(request).await?;
    let (host, port) =
        (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
    let proxy = format!("{}://agent:{}@{host}:{port}", url.scheme(), issued.token);
    let mut variables = proxy_variables(&proxy, host, &folder);
    variables.push(("EFFECTGATE_URL", url.as_str().trim_end_matches('/').to_owned()));
    variables.push(("EFFECTGATE_TOKEN", issued.token));

    if global.json {
        let members =
            variables.into_iter().map(|(name, value)| (name.to_owned(), Value::from(value)));
        render::print_json(&members.collect::<Map<_, _>>());
    } else {
        variables.iter().for_each(|(name, value)| render::print(&format!("{name}={value}")));
    }
    render::tell(&format!(
        "These hold a new token of {name}'s, which ends in {}, or with: effectgate token revoke {}\nGive the agent {} read-only, at that same path.",
        humantime::format_duration(ttl),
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
