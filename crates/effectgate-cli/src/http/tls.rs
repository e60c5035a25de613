//! TLS on the listener.

use std::sync::Arc;
use std::time::Duration;

use effectgate::Config;
use effectgate::internal::{Acceptor, listener_acceptor};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, sink};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::server::Io;
use crate::exit::Failure;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// How often the certificate is looked at, in case it has been renewed.
const RENEWAL_PAUSE: Duration = Duration::from_secs(2);

/// The first byte of every handshake.
const HANDSHAKE: u8 = 0x16;

/// The most of a plain request that is read and thrown away, so that its client gets to see the answer.
const MAX_DISCARDED: u64 = 64 << 10;

const USE_HTTPS: &[u8] = b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-type: application/json\r\n\r\n\
    {\"error\":{\"code\":\"bad_request\",\"message\":\"this port speaks TLS\",\"hint\":\"Use https://.\",\
    \"retryable\":false,\"retry_after\":null}}";

#[derive(Clone)]
pub(crate) struct Tls(Arc<Acceptor>);

impl Tls {
    /// What the configuration asks for. Its certificate is kept up to date from now on.
    pub(crate) async fn of(config: &Config) -> Result<Option<Self>, Failure> {
        let acceptor = listener_acceptor(config).await.map_err(Failure::Usage)?;
        let Some(tls) = acceptor.map(Arc::new).map(Self) else { return Ok(None) };
        tokio::spawn(tls.clone().keep_renewing());
        Ok(Some(tls))
    }

    /// Makes the handshake. A client that speaks plain HTTP is told so.
    pub(super) async fn secure(&self, mut stream: TcpStream) -> Option<Box<dyn Io>> {
        let handshake = async {
            let mut first = [0];
            stream.peek(&mut first).await.ok()?;
            if first == [HANDSHAKE] {
                let accepted = self.0.accept(stream).await;
                return accepted
                    .inspect_err(|error| tracing::debug!(%error, "a handshake failed"))
                    .ok();
            }
            stream.write_all(USE_HTTPS).await.and(stream.shutdown().await).ok()?;
            let _ = copy(&mut stream.take(MAX_DISCARDED), &mut sink()).await;
            None
        };
        Some(Box::new(timeout(HANDSHAKE_TIMEOUT, handshake).await.ok()??))
    }

    async fn keep_renewing(self) {
        let mut last_fault = None;
        loop {
            sleep(RENEWAL_PAUSE).await;
            let renewed = self.0.renew().await;
            match &renewed {
                Ok(true) => tracing::info!("took up a new certificate"),
                Err(fault) if last_fault.as_ref() != Some(fault) => {
                    tracing::warn!("kept the old certificate: {fault}");
                }
                _ => {}
            }
            last_fault = renewed.err();
        }
    }
}
