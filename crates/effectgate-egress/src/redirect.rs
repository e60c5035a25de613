//! Where a redirect leads. Only reads, and fetches of descriptions, ever follow one.

use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::http::HttpRequest;
use http::header::LOCATION;
use url::Url;

use crate::exchange::OpenReply;

/// The most redirects that one request follows.
const MAX_HOPS: usize = 5;

/// The request that follows `answer`, if that is a redirect. `hops` have been followed already.
pub(crate) fn next_request(
    request: &HttpRequest,
    answer: &OpenReply,
    hops: usize,
) -> Result<Option<HttpRequest>, Error> {
    let status = answer.status.as_u16();
    let Some(location) =
        answer.headers.get(LOCATION).filter(|_| matches!(status, 301..=303 | 307 | 308))
    else {
        return Ok(None);
    };
    let urls = Url::parse(&request.url)
        .ok()
        .and_then(|from| Some((from.join(location.to_str().ok()?).ok()?, from)));
    let (mut to, from) = match urls {
        _ if hops >= MAX_HOPS => return Err(refusal(&format!("more than {MAX_HOPS} times"))),
        Some((to, from)) if to.scheme() == "https" || to.scheme() == from.scheme() => (to, from),
        _ => return Err(refusal("to an address that is malformed, or less secure")),
    };
    to.set_fragment(None);

    let mut next = HttpRequest { url: to.to_string(), ..request.clone() };
    if (status == 303 && next.method != "HEAD") || (status <= 302 && next.method == "POST") {
        (next.method, next.body) = ("GET".to_owned(), Vec::new());
        next.headers.retain(|(name, _)| name != "content-type");
    }
    if to.origin() != from.origin() {
        next.headers
            .retain(|(name, _)| ["accept", "content-type", "range"].contains(&name.as_str()));
    }
    Ok(Some(next))
}

pub(crate) fn refusal(how: &str) -> Error {
    let hint = "The redirect was not followed. Tell the operator.";
    with_hint(Code::AddressRefused, format!("the service redirected {how}"), hint)
}
