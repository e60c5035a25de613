//! Counting an authenticated request in the budget of bytes in flight, until its client has read the answer.

use axum::body::{Body, Bytes, HttpBody};
use axum::response::Response;
use effectgate::Error;
use effectgate::internal::load::{Account, Part, SMALL, within};
use http_body_util::BodyExt;

/// The answer that `answering` gives on `account`. An error means that it was not begun.
pub(super) async fn accounted(
    account: Account,
    answering: impl Future<Output = Response>,
) -> Result<Response, Error> {
    let admitted = async {
        Part::Request.admit(0)?;
        Ok::<_, Error>(answering.await)
    };
    let response = within(account.clone(), admitted).await?;
    // A stream has no size, and whatever feeds it carries the account.
    if response.body().size_hint().exact().is_none_or(|bytes| bytes <= SMALL as u64) {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    let bytes = body.collect().await.map(|it| it.to_bytes()).unwrap_or_default();
    account.answered(bytes.len());
    let unread = Bytes::from_owner(Unread { bytes, _account: account });
    Ok(Response::from_parts(head, Body::from(unread)))
}

/// An answer, which the connection drops once it has written the last byte.
struct Unread {
    bytes: Bytes,
    _account: Account,
}

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
