//! Going through an outbound proxy.
//!
//! It is always by `CONNECT`, for plain HTTP too. A proxy that is handed the request itself could repeat
//! it, and its errors would look like the upstream's.

use base64::prelude::{BASE64_STANDARD, Engine};
use effectgate_core::secret::Secret;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use url::Url;

use super::Stream;
use crate::secrets::{SecretSource, Secrets};

/// The longest head of the proxy's answer, in bytes.
const MAX_HEAD: usize = 16 << 10;

/// An outbound proxy.
#[derive(Clone, Debug)]
pub struct Proxy {
    /// The proxy's URL.
    pub url: Url,
    /// The proxy's user and password.
    pub login: Option<(String, SecretSource)>,
}

impl Proxy {
    /// Has the proxy at the other end of `stream` connect it to `target`, a host and port.
    pub(super) async fn tunnel(
        &self,
        stream: &mut Stream,
        target: &str,
        secrets: &Secrets,
    ) -> Result<(), String> {
        let authorization = match &self.login {
            Some((user, password)) => {
                let pair =
                    Secret::new(format!("{user}:{}", secrets.fetch(password).await?.expose()));
                format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(pair.expose()))
            }
            None => String::new(),
        };
        let request = Secret::new(format!(
            "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{authorization}\r\n"
        ));
        let closed = |_| "it closed the connection";
        stream.write_all(request.expose().as_bytes()).await.map_err(closed)?;
        stream.flush().await.map_err(closed)?;

        // Byte by byte, since whatever follows the head is the upstream's.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") && !head.ends_with(b"\n\n") && head.len() < MAX_HEAD {
            head.push(stream.read_u8().await.map_err(closed)?);
        }
        let status = head
            .strip_prefix(b"HTTP/1.")
            .and_then(|rest| str::from_utf8(rest.get(2..5)?).ok()?.parse::<u16>().ok());
        match status.filter(|_| head.len() < MAX_HEAD) {
            Some(200..=299) => Ok(()),
            Some(407) => Err("it answered 407; check its `username` and `password`".into()),
            Some(status) => Err(format!(
                "it answered {status} to CONNECT; check that it allows this host and port"
            )),
            None => Err("its answer is not HTTP; check its `url`".into()),
        }
    }
}
