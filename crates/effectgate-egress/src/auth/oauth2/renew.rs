//! Having a token that works, with one renewal among all nodes.

use std::time::{Duration, Instant};

use effectgate_core::error::Error;
use effectgate_core::ledger::{BeginRenewal, FailRenewal, Renewal, SecretKind};
use effectgate_store::{Contents, TokenTerms, Vault};
use jiff::Timestamp;
use tokio::time::sleep;

use super::client::Client;
use super::{Authority, Flow, TokenServer};

/// Above the longest that connecting and asking can take. It is also how long others wait. Discovery
/// may outlast it, but comes only before client credentials, which can be used twice.
const LEASE: Duration = Duration::from_secs(30);

/// How often other nodes look whether a renewal has ended.
const POLL: Duration = Duration::from_millis(50);

/// For how long a new token is offered to a database that is away. The old refresh token may be spent.
const PERSISTENCE: Duration = Duration::from_secs(60 * 60);

/// A token as it is in the vault.
pub(crate) struct Token {
    pub(crate) version: u64,
    pub(crate) contents: Contents,
}

impl Token {
    fn has_passed(&self, when: fn(&TokenTerms) -> Option<Timestamp>) -> bool {
        self.contents.token.as_ref().and_then(when).is_some_and(|at| at <= Timestamp::now())
    }
}

impl Authority {
    /// A token to send. `refused` is the version that the upstream has answered 401 to.
    pub(crate) async fn token(&self, refused: Option<u64>) -> Result<Token, String> {
        let (store, id) = (&self.keyring.store, self.id());
        let message = |error: Error| error.message;
        let is_fresh =
            |token: &Token| !token.has_passed(|it| it.renew_at) && refused != Some(token.version);
        let cached = self.stored(&*store.vault(&id.tenant).await.map_err(message)?);
        if let Some(token) = cached.filter(is_fresh) {
            return Ok(token);
        }

        let (started, mut first_seen) = (Instant::now(), None);
        loop {
            let vault = store.fresh_vault(&id.tenant).await.map_err(message)?;
            let version = vault.get(&id.name).map_or(0, |(record, _)| record.version);
            // However short its life, a token that has just come is the one to use.
            let has_changed = *first_seen.get_or_insert(version) != version;
            let old = match self.stored(&vault) {
                Some(token) if has_changed || is_fresh(&token) => return Ok(token),
                old => old,
            };
            let terms = old.as_ref().and_then(|it| it.contents.token.as_ref());
            let can_renew =
                self.consent().is_none() || terms.is_some_and(|it| it.refresh_token.is_some());
            let renewal = if can_renew {
                // In a task of its own: a caller that goes away must neither lose a refresh token, nor leave a
                // lease that nobody uses.
                let old = old.as_ref().map(|it| it.contents.clone());
                let renewal = tokio::spawn(self.clone().renew_if_ours(version, old)).await;
                let interrupted = |_| Ok(Renewal::Failed("the gate was interrupted".into()));
                renewal.unwrap_or_else(interrupted).map_err(message)?
            } else {
                Renewal::Failed(self.log_in())
            };
            let why = match renewal {
                Renewal::Ours => continue,
                Renewal::Failed(why) => why,
                _ if started.elapsed() > LEASE * 2 => {
                    "the OAuth 2 token is still being renewed; try again".to_owned()
                }
                Renewal::Theirs | Renewal::Done => {
                    sleep(POLL).await;
                    continue;
                }
            };
            let still_works = |token: &Token| {
                !token.has_passed(|it| it.expires_at)
                    && (!can_renew || refused != Some(token.version))
            };
            return old.filter(still_works).ok_or(why);
        }
    }

    fn stored(&self, vault: &Vault) -> Option<Token> {
        let (record, contents) = vault.get(&self.id().name)?;
        (contents.token.as_ref()?.basis == self.basis())
            .then(|| Token { version: record.version, contents: contents.clone() })
    }

    /// If it gives [`Renewal::Ours`], the new token has been stored.
    async fn renew_if_ours(self, version: u64, old: Option<Contents>) -> Result<Renewal, Error> {
        let begin = BeginRenewal { id: self.id(), version, lease: LEASE };
        Ok(match self.keyring.store.query(begin).await? {
            Renewal::Ours => {
                self.renew(version, old).await.map_or_else(Renewal::Failed, |()| Renewal::Ours)
            }
            other => other,
        })
    }

    async fn renew(self, version: u64, old: Option<Contents>) -> Result<(), String> {
        let (store, id) = (&self.keyring.store, self.id());
        let contents = match self.ask(old).await {
            Ok(contents) => contents,
            Err(why) => {
                // If this is lost, the others only wait for the lease to end.
                let _ = store.execute(FailRenewal { id, version, why: why.clone() }).await;
                return Err(why);
            }
        };
        let put = async move || {
            let store = &self.keyring.store;
            store.put_secret(id.clone(), SecretKind::Token, "gate", &contents, Some(version)).await
        };
        let Err(error) = put().await else { return Ok(()) };
        tokio::spawn(tokio::time::timeout(PERSISTENCE, async move {
            while put().await.is_err() {
                sleep(POLL).await;
            }
        }));
        Err(error.message)
    }

    async fn ask(&self, old: Option<Contents>) -> Result<Contents, String> {
        let terms = old.and_then(|it| it.token);
        let (refresh_token, registration) =
            terms.map_or((None, None), |it| (it.refresh_token, it.registration));
        let (client, flow) = match (&self.settings.server, registration) {
            (TokenServer::Written { token_url, flow, .. }, _) => {
                (Client::written(self, token_url), Some(flow))
            }
            (TokenServer::Discovered(discovery), _) if discovery.as_client => {
                let found = self.discover(discovery).await?;
                (self.client_at(discovery, &found, None).await?, Some(&Flow::ClientCredentials))
            }
            // A refresh token goes only to where it came from, whatever the MCP server says by now.
            (_, Some(registration)) => (Client::registered(self, registration), None),
            (_, None) => return Err(self.log_in()),
        };
        let wishes = client.wishes();
        let wished = wishes.iter().map(|(name, value)| (*name, value.as_str()));
        let form = match (flow, &refresh_token) {
            (Some(Flow::ClientCredentials), _) => {
                wished.chain([("grant_type", "client_credentials")]).collect()
            }
            (Some(Flow::TokenExchange { subject_token, subject_token_type }), _) => wished
                .chain([
                    ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
                    ("subject_token", self.values.of(subject_token)),
                    ("subject_token_type", subject_token_type),
                ])
                .collect(),
            (_, Some(token)) => {
                vec![("grant_type", "refresh_token"), ("refresh_token", token.expose())]
            }
            (_, None) => return Err(self.log_in()),
        };
        client.grant(form, refresh_token.as_ref()).await.map_err(|refusal| {
            let login_helps = match refusal.code.as_str() {
                "invalid_grant" => self.consent().is_some(),
                // A login registers a new client.
                "invalid_client" => self.settings.client_id().is_none(),
                _ => false,
            };
            let why = String::from(refusal);
            if login_helps { format!("{why}; {}", self.log_in()) } else { why }
        })
    }

    fn log_in(&self) -> String {
        let (source, tenant) = (&self.settings.source, &self.keyring.tenant);
        format!(
            "the operator must log in, with `effectgate secret login {source} --tenant {tenant}`"
        )
    }
}
