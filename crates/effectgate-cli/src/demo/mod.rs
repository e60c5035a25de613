//! `demo`: the whole story, with a real gate and a small shop. Every line of it is observed.

mod shop;

use std::fs;
use std::io::{self, IsTerminal};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use effectgate::internal::Overview;
use effectgate::{Call, CallId, CallRequest, Config, Gate, Session, State, Verdict};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use self::shop::Shop;
use crate::commands::console::open_in_browser;
use crate::exit::{Exit, Failure};
use crate::render::{self, print};

pub(crate) async fn run() -> Result<Exit, Failure> {
    let cannot_start = |why| {
        Failure::usage(format!("the demo needs a temporary folder and a loopback port: {why}"))
    };
    let (folder, shop) =
        (tempfile::tempdir().map_err(cannot_start)?, Shop::start().await.map_err(cannot_start)?);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(cannot_start)?;
    let config = Config::load_temporary(&configure(folder.path(), &shop).map_err(cannot_start)?)?;
    let gate =
        Gate::builder(config).address(listener.local_addr().map_err(cannot_start)?).open().await?;
    tokio::spawn(crate::http::serve(gate.clone(), listener, None, CancellationToken::new()));
    print(
        "A shop is running, behind a gate with no policy at all: reads flow, and writes wait for a person.",
    );

    let mut terminal = None;
    let told = tell(&gate.default_agent()?, &gate.operator(), &mut terminal).await;
    if told.is_err() {
        gate.close().await;
    }
    told?;
    print(&format!("\nThe shop's own count of refunds: {}", shop.refunds()));
    print("\nTo put your own API behind a gate: effectgate init openapi.yaml");
    if let Some(unanswered) = terminal {
        print("\nThe console stays open until you press Enter.");
        let _ = unanswered.await;
    }
    gate.close().await;
    Ok(Exit::Succeeded)
}

fn configure(folder: &Path, shop: &Shop) -> io::Result<PathBuf> {
    let source = json!({"openapi": "shop.yaml", "url": format!("http://{}", shop.address), "auth": {"bearer": {"file": "token"}}});
    let config = folder.join("effectgate.yaml");
    let settings = json!({"sources": {"shop": source}, "agents": {"support": {}}});
    fs::write(&config, settings.to_string())?;
    fs::write(folder.join("shop.yaml"), include_str!("shop.yaml"))?;
    fs::write(folder.join("token"), &shop.token)?;
    Ok(config)
}

/// If the person decides in the console, it leaves in `terminal` the question that is still open there.
async fn tell(
    agent: &Session,
    person: &Session,
    terminal: &mut Option<JoinHandle<bool>>,
) -> Result<(), Failure> {
    let refund = || {
        CallRequest::new("shop_create_refund", json!({"body": {"order": "A-1042", "amount": 4900}}))
    };

    print(
        "\n1. The agent reads an order. The gate adds the shop's token, and removes it from the reply.",
    );
    observe(&agent.call(CallRequest::new("shop_get_order", json!({"id": "A-1042"}))).await?);

    print("\n2. The agent asks for a refund. It is a write, so it is held.");
    let held = agent.call(refund()).await?;
    observe(&held);

    print("\n3. A person sees exactly what would be sent.\n\n");
    let shown = person.get(held.id).await?;
    let request = shown.request.as_ref().map(render::request).unwrap_or_default();
    print(&render::indented(&render::indented(&request)));
    print("");
    let is_approved = if io::stdin().is_terminal() {
        ask(person, held.id, terminal).await?
    } else {
        print("    There is no terminal to ask on, so the demo approves it.");
        Some(true)
    };
    let decided = match is_approved {
        Some(true) => {
            let digest = shown.approval.map(|it| it.digest).unwrap_or_default();
            person.approve(held.id, &digest, None).await?
        }
        Some(false) => person.reject(held.id, Some("not today")).await?,
        None => person.get(held.id).await?,
    };
    if decided.state == State::Rejected {
        print(
            "\n4. You said no. The agent tries again and gets the same answer, and nobody is asked twice.",
        );
        observe(&agent.call(refund()).await?);
        return Ok(());
    }

    print("\n4. The gate sends it. The shop pays, and its reply is lost. The gate does not guess.");
    let mut sent = agent.get(held.id).await?;
    while matches!(sent.state, State::Ready | State::Sending) && sent.error.is_none() {
        sent = agent.wait(held.id, Duration::from_millis(100)).await?;
    }
    observe(&sent);

    print("\n5. The agent retries, as agents do. It gets the same call back, and nothing is sent.");
    observe(&agent.call(refund()).await?);

    print("\n6. A read shows what became of the refund, and the person records that.");
    let refunds = agent.call(CallRequest::new("shop_list_refunds", json!({}))).await?;
    observe(&refunds);
    let is_paid =
        refunds.result.is_some_and(|result| result.body.get(0).is_some_and(Value::is_object));
    if sent.state == State::Unknown {
        let verdict = if is_paid { Verdict::Happened } else { Verdict::DidNotHappen };
        observe(&person.resolve(held.id, verdict, None).await?);
    }
    Ok(())
}

/// The person's answer on the terminal, or none if they have given it in the console.
async fn ask(
    person: &Session,
    id: CallId,
    terminal: &mut Option<JoinHandle<bool>>,
) -> Result<Option<bool>, Failure> {
    let link = Overview::new(person.clone())?.link().await?;
    print(&format!("    Decide here, or in the console: {link}"));
    open_in_browser(&link);
    let mut answer = tokio::spawn(render::confirm("    Approve this refund?"));
    while person.get(id).await?.state == State::Pending {
        if let Ok(answer) = tokio::time::timeout(Duration::from_millis(200), &mut answer).await {
            return Ok(Some(answer.unwrap_or_default()));
        }
    }
    *terminal = Some(answer);
    Ok(None)
}

fn observe(call: &Call) {
    let replayed = if call.replayed { ", replayed" } else { "" };
    let body = call.result.as_ref().map(|result| format!("  {}", result.body)).unwrap_or_default();
    print(&format!("    {} -> {} ({}{replayed}){body}", call.tool, call.state, call.delivery));
}
