//! One `exec`, as the gate that serves it has it.

use std::path::PathBuf;

use effectgate_core::call::{CallId, State};
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::{Code, Error, error};
use effectgate_core::ledger::Record;
use effectgate_core::tool::Effect;
use effectgate_egress::{CertificateAuthority, HostPort};
use effectgate_store::Filter;
use serde::{Deserialize, Serialize};

use super::network::Network;
use super::paging::MAX_PAGE;
use crate::api::gate::Gate;
use crate::auth::inferred_session::Refused;
use crate::exec::Exec;
use crate::features::hosts::ClientHosts;
use crate::ids;
use crate::source::connect::CONNECT;

/// The most calls that an account has, which are the latest.
const MAX_CALLS: usize = 10_000;

/// All that a gate needs to serve one `exec`. A second gate that is given it goes on where the first stopped.
#[derive(Clone, Serialize, Deserialize)]
pub struct ExecSession {
    /// The configuration's file, which must be the gate's.
    file: Option<PathBuf>,
    agent: String,
    /// An id from just before the session's first call.
    began: CallId,
    client: ClientHosts,
    /// The secret of the session's certificate authority, which is stored nowhere.
    authority: Digest,
}

/// What a session did.
#[derive(Debug, Serialize, Deserialize)]
pub struct ExecAccount {
    /// Its writes, and the reads that were held, the oldest first.
    pub calls: Vec<AccountedCall>,
    /// What made no call.
    pub refusals: Vec<Refused>,
}

/// One call in an [`ExecAccount`].
#[derive(Debug, Serialize, Deserialize)]
pub struct AccountedCall {
    /// The call's id.
    pub id: CallId,
    /// The call's tool, or the host that it asks for.
    pub what: String,
    /// Where the call stands.
    pub state: State,
    /// Whether the call may change anything.
    pub effect: Effect,
}

impl ExecSession {
    /// A new session for `exec`.
    pub fn new(exec: &Exec) -> Result<Self, Error> {
        let (_, secret) = crate::tokens::generate()?;
        Ok(Self {
            file: exec.config.file_path(),
            agent: exec.agent.clone(),
            began: ids::call(),
            client: exec.client_hosts(),
            authority: Hasher::new("exec").text(&secret).finish(),
        })
    }

    /// The session's name in the record.
    pub fn name(&self) -> String {
        self.began.to_string().replacen("call", "exec", 1)
    }

    /// The certificate that the session's programs must trust, in PEM.
    pub fn certificate(&self) -> std::io::Result<String> {
        CertificateAuthority::of(self.authority).map(|it| it.certificate())
    }

    /// The session's network at `gate`, and where its sources are.
    pub async fn open(&self, gate: &Gate) -> Result<(Network, Vec<HostPort>), Error> {
        let real = |file: Option<PathBuf>| file.as_deref().map(crate::config::real);
        if real(gate.node().revision().config.file_path()) != real(self.file.clone()) {
            return Err(error(Code::Unavailable, "the gate has another configuration file"));
        }
        // This takes up an activation, which may be what has added the agent.
        gate.check_ready().await?;
        let session = gate.agent(&self.agent)?;
        let network = Network::new(session, self.name(), self.client.clone(), self.authority);
        let principal = network.principal().await?;
        Ok((network, principal.revision.catalog.addresses(principal.tenant())))
    }

    /// What the session has done so far. The calls come from the database, so those that another gate took count too.
    pub async fn account(&self, Network { session, .. }: &Network) -> Result<ExecAccount, Error> {
        let (store, name) = (session.store(), Some(self.name()));
        let tenant = session.actor().tenant().map(str::to_owned);
        let mut filter = Filter { tenant, agent: Some(self.agent.clone()), ..Filter::default() };
        let is_of_note = |call: &Record| {
            call.inferred_session == name && (call.effect == Effect::Write || call.hold.is_some())
        };
        let (mut calls, mut limit) = (Vec::new(), 16);
        while calls.len() < MAX_CALLS {
            let page = store.list(filter.clone(), limit).await?;
            filter.before = page.last().map(|last| last.id).filter(|id| *id > self.began);
            for Record { id, tool, state, effect, .. } in page.into_iter().filter(is_of_note) {
                let input = if tool == CONNECT { store.input(id).await? } else { None };
                let host = input
                    .map(|it| it.arguments)
                    .and_then(|it| Some(format!("{}:{}", it["host"].as_str()?, it["port"])));
                calls.push(AccountedCall { id, what: host.unwrap_or(tool), state, effect });
            }
            if filter.before.is_none() {
                break;
            }
            limit = MAX_PAGE;
        }
        calls.reverse();
        let refusals = session.identity.inferred_session.iter().flat_map(|it| it.refusals());
        Ok(ExecAccount { calls, refusals: refusals.collect() })
    }
}
