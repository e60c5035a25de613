//! A read whose reply may be of any size, and is in a protocol that only its source knows.

use bytes::Bytes;
use effectgate_core::error::{Code, Error, error};
use effectgate_core::http::HttpRequest;
use effectgate_core::reply::Head;
use effectgate_core::secret::Scrubber;
use http::StatusCode;
use tokio::time::timeout;

use crate::auth::Keyring;
use crate::exchange::{Decoder, OpenBody, SendError, exchange};
use crate::upstream::{Upstream, head};

/// A reply that is read as it comes. Dropping it closes its connection.
///
/// Its body is as the service sent it. The source must pass whatever is text in it through [`Download::scrubber`].
pub struct Download<'a> {
    upstream: &'a Upstream,
    /// The status and the headers that agents may see.
    pub head: Head,
    /// Removes the secrets that the caller knew of, and the request's credential.
    pub scrubber: Scrubber,
    /// None once it has ended.
    body: Option<OpenBody>,
    decoder: Decoder,
    /// What has come and is still to be decoded.
    pending: Bytes,
}

impl Upstream {
    /// Sends `request` with the tenant's credential. It needs no claim, so it must change nothing.
    pub async fn download(
        &self,
        request: &HttpRequest,
        keyring: &Keyring,
        scrubber: &Scrubber,
    ) -> Result<Download<'_>, Error> {
        let opened = self.open(&request.url, keyring).await?;
        let wire = self.to_wire(request, &opened)?;
        let answer = exchange(opened.connection, wire, self.settings().limits.timeout).await;
        let answer = answer.map_err(|unanswered| match unanswered {
            SendError::NotSent(error) => error,
            SendError::NoReply(why) => error(Code::NoReply, why),
        })?;
        let mut scrubber = scrubber.clone();
        if let Some(credential) = &opened.credential {
            scrubber = scrubber.and(&credential.scrubber);
            if answer.status == StatusCode::UNAUTHORIZED {
                self.refused(credential);
            }
        }
        let mut head = head(&answer);
        head.headers.values_mut().for_each(|value| scrubber.value(value));
        let decoder = Decoder::of(&answer.headers).map_err(cut_short)?;
        let (body, pending) = (Some(answer.body), Bytes::new());
        Ok(Download { upstream: self, head, scrubber, body, decoder, pending })
    }
}

impl Download<'_> {
    /// The next part of the body, or none at its end. The service may be silent for the source's `timeout`.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        while self.pending.is_empty() {
            let Some(body) = &mut self.body else { return Ok(None) };
            let patience = self.upstream.settings().limits.timeout;
            let frame = timeout(patience, body.frame()).await;
            match frame.map_err(|_| cut_short(&format!("nothing came for {patience:?}")))? {
                Some(Ok(frame)) => self.pending = frame.into_data().unwrap_or_default(),
                Some(Err(_)) => return Err(cut_short("the connection closed before its end")),
                None => {
                    self.decoder.finish().map_err(|_| cut_short(UNDECODABLE))?;
                    if let Some(body) = self.body.take() {
                        self.upstream.keep(body);
                    }
                }
            }
        }
        if matches!(self.decoder, Decoder::Identity) {
            return Ok(Some(std::mem::take(&mut self.pending)));
        }
        let piece = self.pending.split_to(self.pending.len().min(Decoder::PIECE));
        let plain = self.decoder.decode(&piece).map_err(|_| cut_short(UNDECODABLE))?;
        Ok(Some(plain.into_owned().into()))
    }

    /// The rest of the body, unless that is over `limit` bytes.
    pub async fn whole(&mut self, limit: usize) -> Result<Vec<u8>, Error> {
        let mut body = Vec::new();
        while let Some(part) = self.next().await? {
            if body.len() + part.len() > limit {
                let message = format!("the reply is over the limit of {} MiB", limit >> 20);
                return Err(error(Code::TooLarge, message));
            }
            body.extend_from_slice(&part);
        }
        Ok(body)
    }
}

const UNDECODABLE: &str = "it could not be decompressed";

fn cut_short(why: &str) -> Error {
    error(Code::NoReply, format!("the reply could not be read: {why}"))
}
