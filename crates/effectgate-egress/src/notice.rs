//! Telling people that something needs them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use effectgate_core::http::HttpRequest;
use effectgate_core::secret::Secret;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::Sha256;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use url::Url;

use crate::dial::Guard;
use crate::exchange::Limits;
use crate::plain::PlainClient;
use crate::secrets::{SecretSource, Secrets};
use crate::vetting::Use;

const LIMITS: Limits = Limits { timeout: Duration::from_secs(10), max_body: 1 << 20 };

/// How long one channel may take in all, its secrets included.
const TIMEOUT: Duration = Duration::from_secs(30);

/// A notice's contents. They hold no argument, no secret and no authority.
#[derive(Clone, Debug)]
pub struct Message {
    /// An id that every try shares, so that a receiver can tell a repeat.
    pub id: String,
    /// The kind of event, such as `call.held`.
    pub kind: &'static str,
    /// When the subject came to need a person.
    pub at: Timestamp,
    /// A few words.
    pub title: &'static str,
    /// A sentence or two.
    pub summary: String,
    /// The console's page at which a person decides.
    pub url: String,
    /// The subject's `id`, `tenant`, `agent` and `tool`.
    pub data: Value,
}

/// One way to reach people.
#[derive(Clone, Debug)]
pub enum Channel {
    /// A signed Standard Webhook.
    Webhook {
        /// Where the webhook is posted.
        url: Address,
        /// The key that signs the webhook.
        secret: SecretSource,
    },
    /// A Slack incoming webhook.
    Slack(Address),
    /// An ntfy topic.
    Ntfy {
        /// The topic.
        url: Address,
        /// The topic's access token.
        token: Option<SecretSource>,
    },
    /// A program, which reads the webhook's JSON.
    Command {
        /// The program.
        program: PathBuf,
        /// The program's arguments.
        arguments: Vec<String>,
        /// The program's working directory.
        folder: PathBuf,
        /// The program's whole environment, besides `PATH`.
        env: BTreeMap<String, SecretSource>,
    },
}

/// A URL, which may be a secret.
#[derive(Clone, Debug)]
pub enum Address {
    /// The URL as the operator wrote it.
    Plain(Url),
    /// Where to fetch the URL.
    Secret(SecretSource),
}

impl Channel {
    /// The secrets that the channel needs.
    pub fn secrets(&self) -> Vec<&SecretSource> {
        let (address, others) = match self {
            Self::Webhook { url, secret } => (Some(url), vec![secret]),
            Self::Slack(url) => (Some(url), Vec::new()),
            Self::Ntfy { url, token } => (Some(url), token.iter().collect()),
            Self::Command { env, .. } => (None, env.values().collect()),
        };
        let of_address =
            address.and_then(|it| if let Address::Secret(url) = it { Some(url) } else { None });
        of_address.into_iter().chain(others).collect()
    }

    /// Tries once. `gate` is where the gate itself listens. The error has no secret in it.
    pub async fn send(
        &self,
        message: &Message,
        secrets: &Secrets,
        gate: SocketAddr,
    ) -> Result<(), String> {
        let late = |_| Err(format!("it took more than {TIMEOUT:?}"));
        let delivery = self.deliver(message, secrets, gate);
        tokio::time::timeout(TIMEOUT, delivery).await.unwrap_or_else(late)
    }

    async fn deliver(
        &self,
        message: &Message,
        secrets: &Secrets,
        gate: SocketAddr,
    ) -> Result<(), String> {
        let Message { id, title, summary, url: link, .. } = message;
        let as_json = ("content-type", "application/json".to_owned());
        let (address, headers, body) = match self {
            Self::Webhook { url, secret } => {
                let (now, body) = (Timestamp::now().as_second().to_string(), message.payload());
                let signature = sign(&secrets.fetch(secret).await?, &format!("{id}.{now}.{body}"))?;
                let mut headers = vec![as_json, ("webhook-id", id.clone())];
                headers.extend([("webhook-timestamp", now), ("webhook-signature", signature)]);
                (url, headers, body)
            }
            Self::Slack(url) => {
                let [summary, link] = [summary, link]
                    .map(|it| it.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"));
                let text = format!("*{title}*\n{summary}\n<{link}|Open it in the console>");
                (url, vec![as_json], json!({"text": text, "unfurl_links": false}).to_string())
            }
            Self::Ntfy { url, token } => {
                let mut headers = vec![("title", (*title).to_owned()), ("click", link.clone())];
                if let Some(token) = token {
                    let token = secrets.fetch(token).await?;
                    headers.push(("authorization", format!("Bearer {}", token.expose())));
                }
                (url, headers, format!("{summary}\n{link}"))
            }
            Self::Command { program, arguments, folder, env } => {
                let variables = secrets.vet(Use::Notice(self.clone())).await?;
                let mut command = Command::new(program);
                command.args(arguments).current_dir(folder).env_clear();
                command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
                for (name, value) in env {
                    command.env(name, secrets.fetch(value).await?.expose());
                }
                command.envs(variables);
                return run(command, &message.payload()).await;
            }
        };

        let url = match address {
            Address::Plain(url) => url.clone(),
            Address::Secret(source) => {
                let url = secrets.fetch(source).await?;
                url.expose().parse().map_err(|_| format!("{source} is not a URL"))?
            }
        };
        let headers = headers.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let request =
            HttpRequest { method: "POST".into(), url: url.into(), headers, body: body.into() };
        // The address is the operator's own, and no redirect is followed.
        let client =
            PlainClient::new(Guard { allow_private: true, gate: Some(gate), ..Guard::default() });
        match client.send(&request, LIMITS).await.map_err(|error| error.message)?.status() {
            status if status.is_success() => Ok(()),
            status => Err(format!("it answered {status}")),
        }
    }
}

impl Message {
    fn payload(&self) -> String {
        let mut data = self.data.clone();
        (data["summary"], data["url"]) = (json!(self.summary), json!(self.url));
        json!({"type": self.kind, "timestamp": self.at, "data": data}).to_string()
    }
}

fn sign(secret: &Secret, content: &str) -> Result<String, &'static str> {
    let malformed = "its `secret` must be `whsec_` and base64; `echo whsec_$(openssl rand -base64 32)` makes one";
    let key =
        BASE64_STANDARD.decode(secret.expose().strip_prefix("whsec_").unwrap_or(secret.expose()));
    // Anyone could sign with an empty key.
    let key = key.ok().filter(|key| !key.is_empty()).ok_or(malformed)?;
    let mac = Hmac::<Sha256>::new_from_slice(&key).map_err(|_| malformed)?;
    Ok(format!("v1,{}", BASE64_STANDARD.encode(mac.chain_update(content).finalize().into_bytes())))
}

async fn run(mut command: Command, input: &str) -> Result<(), String> {
    // The gate's own output may be an MCP stream.
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    let unstartable = |why| format!("it cannot be started: {why}; check its `command`");
    let mut child = command.spawn().map_err(unstartable)?;
    if let Some(mut stdin) = child.stdin.take() {
        // It need not read that.
        let _ = stdin.write_all(format!("{input}\n").as_bytes()).await;
    }
    match child.wait().await.map_err(|why| why.to_string())? {
        status if status.success() => Ok(()),
        status => Err(format!("it failed ({status}); run it by hand to see why")),
    }
}
