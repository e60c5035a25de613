//! Reaching a PostgreSQL server, and hearing what other nodes commit to it.

use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use effectgate_core::secret::Secret;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::runtime::Runtime;
use tokio::time::{sleep, timeout};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{DbError, DbResult};
use crate::watch::Watchers;

pub(super) const CHANNEL: &str = "effectgate";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How often the listening connection is checked, and tried again while it is down.
const LISTEN_CHECK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Server {
    config: Config,
    tls: MakeRustlsConnect,
    /// The oids of the table `format` and of the database, as any connection of this process first saw them.
    pub(super) first_oids: Arc<OnceLock<(i64, i64)>>,
}

impl Server {
    /// Reads a `postgres://` URL. No error quotes it, since it may hold a password.
    ///
    /// TLS always checks the certificate and the name. It is used unless `sslmode=disable` says
    /// otherwise or, with no `sslmode`, the server is on this machine.
    pub(crate) fn parse(url: &Secret) -> Result<Self, String> {
        let (base, query) = url.expose().split_once('?').unwrap_or((url.expose(), ""));
        let malformed = || {
            "it is not a PostgreSQL URL; write it as `postgres://USER:PASSWORD@HOST/DATABASE`"
                .to_owned()
        };
        if !base.starts_with("postgres") || !base.contains("://") {
            return Err(malformed());
        }
        let is_ours =
            |pair: &&str| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert=");
        let (ours, others): (Vec<_>, Vec<_>) = query.split('&').partition(is_ours);
        let option = |name: &str| ours.iter().find_map(|pair| pair.strip_prefix(name));
        let mut config: Config =
            format!("{base}?{}", others.join("&")).parse().map_err(|_| malformed())?;

        let is_local = |host: &Host| match host {
            Host::Tcp(name) => {
                name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
            }
            #[cfg(unix)]
            Host::Unix(_) => true,
        };
        let secure = match option("sslmode=") {
            Some("disable") => false,
            Some("require" | "verify-ca" | "verify-full") => true,
            None | Some("allow" | "prefer") => {
                option("sslrootcert=").is_some() || !config.get_hosts().iter().all(is_local)
            }
            Some(_) => {
                return Err("its `sslmode` is unknown; use `verify-full` or `disable`".into());
            }
        };
        config.ssl_mode(if secure { SslMode::Require } else { SslMode::Disable });
        if config.get_application_name().is_none() {
            config.application_name("effectgate");
        }
        let roots = option("sslrootcert=")
            .map(|path| percent_encoding::percent_decode_str(path).decode_utf8_lossy());
        let tls = tls(secure, roots.as_deref())
            .map_err(|why| format!("TLS cannot be set up: {why}; check `sslrootcert`"))?;
        Ok(Self { config, tls: MakeRustlsConnect::new(tls), first_oids: Arc::default() })
    }

    /// A client, and the task that drives it and hands each notification's payload to `hear`.
    pub(super) async fn connect(
        &self,
        hear: impl Fn(&str) + Send + 'static,
    ) -> DbResult<(Client, AbortOnDropHandle<()>)> {
        let connected = timeout(CONNECT_TIMEOUT, self.config.connect(self.tls.clone())).await;
        let (client, mut connection) =
            connected.map_err(|_| DbError::Away("connecting timed out".into()))??;
        let drive = async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await
            {
                if let AsyncMessage::Notification(notification) = message {
                    hear(notification.payload());
                }
            }
        };
        Ok((client, AbortOnDropHandle::new(tokio::spawn(drive))))
    }

    /// Wakes `watchers` for the calls that any node announces, for as long as `is_wanted`.
    pub(crate) fn listen(
        self,
        watchers: Watchers,
        is_wanted: impl Fn() -> bool + Send + 'static,
    ) -> DbResult<()> {
        let runtime = runtime()?;
        let listen = async move {
            while is_wanted() {
                let woken = watchers.clone();
                let connected = self.connect(move |id| woken.wake(id.parse().ok())).await;
                let Ok((client, _connection)) = connected else {
                    sleep(LISTEN_CHECK).await;
                    continue;
                };
                let ask = async |sql: &str| {
                    matches!(timeout(CONNECT_TIMEOUT, client.batch_execute(sql)).await, Ok(Ok(())))
                };
                let mut is_up = ask(&format!("LISTEN {CHANNEL}")).await;
                // Whatever was announced while nobody listened is lost.
                watchers.wake_all();
                while is_up && is_wanted() {
                    sleep(LISTEN_CHECK).await;
                    is_up = ask("").await;
                }
            }
        };
        let thread = thread::Builder::new().name("effectgate-listener".into());
        thread.spawn(move || runtime.block_on(listen)).map(drop).map_err(DbError::other)
    }
}

/// Each connection has a runtime of its own, so that it can block wherever it is used.
pub(super) fn runtime() -> DbResult<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(DbError::other)
}

fn tls(is_used: bool, roots: Option<&str>) -> Result<ClientConfig, Box<dyn std::error::Error>> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let mut trusted = RootCertStore::empty();
    match roots {
        _ if !is_used => {}
        None | Some("system") => {
            return Ok(builder.with_platform_verifier()?.with_no_client_auth());
        }
        Some(path) => {
            for certificate in CertificateDer::pem_file_iter(path)? {
                trusted.add(certificate?)?;
            }
        }
    }
    Ok(builder.with_root_certificates(trusted).with_no_client_auth())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mode(url: &str) -> Result<SslMode, String> {
        Server::parse(&Secret::new(url.into())).map(|server| server.config.get_ssl_mode())
    }

    #[test]
    fn only_this_machine_or_the_operators_word_goes_without_tls() {
        assert_eq!(mode("postgres://u@127.0.0.1/d"), Ok(SslMode::Disable));
        assert_eq!(
            mode("postgres://u@db.example/d?sslmode=disable&connect_timeout=3"),
            Ok(SslMode::Disable)
        );
        assert_ne!(mode("postgres://u@db.example/d?sslmode=prefer"), Ok(SslMode::Disable));
        assert_ne!(mode("postgres://u@localhost/d?sslmode=verify-full"), Ok(SslMode::Disable));
    }

    #[test]
    fn a_faulty_url_is_not_quoted() {
        for url in ["mysql://u:hunter2@h/d", "postgres://u:hunter2@h:port/d", "password=hunter2"] {
            assert!(!mode(url).unwrap_err().contains("hunter2"));
        }
    }
}
