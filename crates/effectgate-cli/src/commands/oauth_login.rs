//! `secret login`.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use axum::Router;
use axum::extract::RawQuery;
use effectgate::internal::{Authority, Consent, with_hint};
use effectgate::{Code, internal};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::maintenance;
use crate::cli::Global;
use crate::exit::{Failure, Outcome};
use crate::render;

/// How long a person has to give their consent in a browser.
const PATIENCE: Duration = Duration::from_secs(15 * 60);

pub(super) async fn run(
    global: &Global,
    source: &str,
    tenant: Option<&str>,
    more_scopes: &[String],
) -> Outcome {
    let gate = maintenance::open(global, internal::Opener::Act).await?;
    let authority = internal::authority(&gate, source, tenant).await?;
    if !more_scopes.is_empty() && !authority.takes_more_scopes() {
        return Err(Failure::usage(format!(
            "--scope is for a login whose server is discovered; add to the `scopes` of `{source}` instead"
        )));
    }
    let outcome = match authority.consent() {
        Some(Consent::InBrowser { redirect_url }) => {
            in_browser(&authority, redirect_url, more_scopes).await
        }
        Some(Consent::OnDevice) => on_device(&authority).await,
        None => {
            return Err(Failure::usage(format!(
                "`{source}` needs no login: the gate gets its tokens by itself"
            )));
        }
    };
    gate.close().await;
    let hint = "Nothing has changed. Check the source's `oauth2`, and try again.";
    outcome.map_err(|why| with_hint(Code::CredentialUnavailable, why, hint))?;
    let summary = "Logged in. The tokens are in the vault, and the gate renews them.";
    maintenance::report(global, &json!({"source": source, "logged_in": true}), summary)
}

async fn on_device(authority: &Authority) -> Result<(), String> {
    let login = authority.on_device().await?;
    let (url, code) = (&login.url, &login.user_code);
    render::tell(&format!("On any device, open\n\n  {url}\n\nand enter the code {code}"));
    login.finish().await
}

async fn in_browser(
    authority: &Authority,
    redirect_url: Option<&Url>,
    more_scopes: &[String],
) -> Result<(), String> {
    let (listener, redirect_url) = listen(redirect_url).await?;
    let login = authority.in_browser(&redirect_url, more_scopes).await?;
    let elsewhere = "If it is on another machine, paste here the address that it ends up at.";
    render::tell(&format!("In a browser, open\n\n  {}\n\n{elsewhere}", login.url));

    let (queries, mut answers) = mpsc::channel(16);
    let _receiving = listener
        .map(|listener| AbortOnDropHandle::new(tokio::spawn(receive(listener, queries.clone()))));
    std::thread::spawn(move || {
        for line in io::stdin().lines().map_while(Result::ok) {
            let query = line.trim().split_once('?').map_or("", |(_, query)| query);
            let _ = queries.blocking_send(query.to_owned());
        }
    });
    let answered = async {
        while let Some(query) = answers.recv().await {
            if login.is_answered_by(&query) {
                return login.finish(&query).await;
            }
            // A browser also asks for such things as an icon.
            if !query.is_empty() {
                render::tell(
                    "That address is not this login's answer. Open the link above, and paste where it leads.",
                );
            }
        }
        Err("no address was pasted".to_owned())
    };
    let late = |_| Err("nobody logged in within 15 minutes".into());
    tokio::time::timeout(PATIENCE, answered).await.unwrap_or_else(late)
}

/// Listens for the redirect if it comes to this machine, as it does unless the operator has named another.
async fn listen(redirect_url: Option<&Url>) -> Result<(Option<TcpListener>, Url), String> {
    let url = redirect_url.cloned().map_or_else(|| Url::parse("http://127.0.0.1:0/callback"), Ok);
    let mut url = url.map_err(|why| why.to_string())?;
    if url.scheme() != "http" || !matches!(url.host_str(), Some("127.0.0.1" | "localhost")) {
        return Ok((None, url));
    }
    let in_use =
        |why| format!("cannot listen for the redirect: {why}; free the port of `redirect_url`");
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, url.port().unwrap_or(80))).await.map_err(in_use)?;
    let _ = url.set_port(Some(listener.local_addr().map_err(in_use)?.port()));
    Ok((Some(listener), url))
}

async fn receive(listener: TcpListener, queries: mpsc::Sender<String>) {
    while let Ok((stream, _)) = listener.accept().await {
        tokio::spawn(answer(stream, queries.clone()));
    }
}

/// The query is passed on only once the browser has its page, since it may end this process.
async fn answer(stream: TcpStream, queries: mpsc::Sender<String>) {
    let (seen, mut query) = mpsc::channel(1);
    let page = Router::new().fallback(move |RawQuery(query)| async move {
        let _ = seen.try_send(query.unwrap_or_default());
        "Effectgate has the answer. Go back to the terminal to see how the login went.\n"
    });
    let (stream, service) = (TokioIo::new(stream), TowerToHyperService::new(page));
    let _ = http1::Builder::new().keep_alive(false).serve_connection(stream, service).await;
    if let Ok(query) = query.try_recv() {
        let _ = queries.send(query).await;
    }
}
