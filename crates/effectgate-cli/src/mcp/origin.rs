//! Keeping web pages out: those of another origin, and those whose name has been pointed at this machine.

use std::net::SocketAddr;

use effectgate::internal::{is_loopback, with_hint};
use effectgate::{Code, Error, Gate, internal};
use http::HeaderMap;
use http::header::{HOST, ORIGIN};
use url::{Host, Url};

pub(super) fn check(gate: &Gate, headers: &HeaderMap) -> Result<(), Error> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let own = || Url::parse(&gate.public_url()).ok();
    let is_own_origin = |origin: Url| {
        is_loopback(&origin) || own().is_some_and(|own| own.origin() == origin.origin())
    };
    if text(ORIGIN).is_some_and(|origin| !Url::parse(origin).is_ok_and(is_own_origin)) {
        let hint = "Use the gate's `public_url`.";
        return Err(with_hint(Code::Denied, "pages of this Origin may not use the gate", hint));
    }
    // Only a name can be rebound.
    let is_own_host = |url: Url| match url.host() {
        Some(Host::Domain(name)) if !is_loopback(&url) => {
            own().is_some_and(|own| own.host_str() == Some(name))
                || internal::allowed_hosts(gate).iter().any(|it| it.eq_ignore_ascii_case(name))
        }
        host => host.is_some(),
    };
    let named = text(HOST).filter(|host| host.parse::<SocketAddr>().is_err());
    if named.is_some_and(|host| !Url::parse(&format!("http://{host}")).is_ok_and(is_own_host)) {
        let hint =
            "Use the gate's `public_url`, or have the operator add this name to `allowed_hosts`.";
        return Err(with_hint(Code::Denied, "the gate does not go by this Host", hint));
    }
    Ok(())
}
