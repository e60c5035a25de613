//! Which addresses may be dialled.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use effectgate_core::error::{Code, Error, error, with_hint};
use ipnet::{Ipv4Net, Ipv6Net};
use url::{Host, Url};

/// The rules for one source. The default allows public addresses alone.
#[derive(Clone, Debug, Default)]
pub struct Guard {
    /// The URLs that the operator wrote. A private literal or `localhost` is allowed at such a host and port.
    pub written: Vec<Url>,
    /// Private addresses are allowed, whoever names them.
    pub allow_private: bool,
    /// Where the gate itself listens. A call to there could approve itself.
    pub gate: Option<SocketAddr>,
}

impl Guard {
    /// Whether the internet routes to `ip`.
    pub fn is_public(ip: IpAddr) -> bool {
        reach(ip) == Reach::Public
    }

    /// Judges every address that `host` has. One bad address refuses them all, since an honest name
    /// does not mix them.
    pub(crate) fn check(&self, host: &Host, addresses: &[SocketAddr]) -> Result<(), Error> {
        let as_written = |address: &SocketAddr| {
            self.is_written(host, address.port())
                && match host {
                    Host::Domain(name) => name == "localhost" && address.ip().is_loopback(),
                    Host::Ipv4(_) | Host::Ipv6(_) => true,
                }
        };
        for address in addresses {
            match reach(address.ip()) {
                Reach::Public => {}
                Reach::Private if self.allow_private || as_written(address) => {}
                Reach::Private => {
                    let message = format!("{host} has a private address");
                    return Err(error(Code::AddressRefused, message));
                }
                Reach::Never => {
                    let message =
                        format!("{host} has a link-local, multicast or unspecified address");
                    return Err(with_hint(Code::AddressRefused, message, CORRECT_THE_URL));
                }
            }
            self.check_not_gate(*address, address.ip().to_canonical().is_loopback())?;
        }
        Ok(())
    }

    /// Whether the operator wrote this host and port.
    pub(super) fn is_written(&self, host: &Host, port: u16) -> bool {
        self.written.iter().any(|url| {
            url.host().is_some_and(|it| it == *host) && url.port_or_known_default() == Some(port)
        })
    }

    /// A gate that listens on every interface is behind any address that is `local` to this machine.
    pub(crate) fn check_not_gate(&self, address: SocketAddr, local: bool) -> Result<(), Error> {
        let is_gate = self.gate.is_some_and(|gate| {
            gate.port() == address.port()
                && (gate.ip() == address.ip().to_canonical()
                    || (gate.ip().is_unspecified() && local))
        });
        if is_gate {
            let message = "the address is the gate's own";
            return Err(with_hint(Code::AddressRefused, message, CORRECT_THE_URL));
        }
        Ok(())
    }
}

/// Why a connection could not be had, for a caller that shows no hint. It names `allow_private` only
/// where that would help.
pub(crate) fn with_fix(Error { code, message, hint, .. }: Error) -> String {
    let is_private = code == Code::AddressRefused && hint != CORRECT_THE_URL;
    if is_private { message + ", which needs `allow_private: true`" } else { message }
}

const CORRECT_THE_URL: &str = "Nothing was sent. The operator must correct the source's `url`.";

#[derive(Debug, PartialEq, Eq)]
enum Reach {
    Public,
    /// Loopback, private, and the other ranges that the internet does not route.
    Private,
    /// No API lives here, and cloud metadata services do.
    Never,
}

const fn v4(a: u8, b: u8, c: u8, prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, 0), prefix)
}

const fn v6(a: u16, b: u16, prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0), prefix)
}

const NEVER_V4: &[Ipv4Net] =
    &[v4(0, 0, 0, 8), v4(169, 254, 0, 16), v4(224, 0, 0, 4), v4(240, 0, 0, 4)];
const PRIVATE_V4: &[Ipv4Net] = &[
    v4(10, 0, 0, 8),
    v4(100, 64, 0, 10),
    v4(127, 0, 0, 8),
    v4(172, 16, 0, 12),
    v4(192, 0, 0, 24),
    v4(192, 0, 2, 24),
    v4(192, 88, 99, 24),
    v4(192, 168, 0, 16),
    v4(198, 18, 0, 15),
    v4(198, 51, 100, 24),
    v4(203, 0, 113, 24),
];

const GLOBAL_V6: Ipv6Net = v6(0x2000, 0, 3);
const PRIVATE_V6: &[Ipv6Net] =
    &[v6(0x2001, 0, 23), v6(0x2001, 0xdb8, 32), v6(0x2002, 0, 16), v6(0x3fff, 0, 20)];
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 96);

fn reach(ip: IpAddr) -> Reach {
    match ip.to_canonical() {
        IpAddr::V4(ip) if NEVER_V4.iter().any(|net| net.contains(&ip)) => Reach::Never,
        IpAddr::V4(ip) if PRIVATE_V4.iter().any(|net| net.contains(&ip)) => Reach::Private,
        IpAddr::V4(_) => Reach::Public,
        IpAddr::V6(ip) if NAT64.contains(&ip) => {
            reach(Ipv4Addr::from_bits(ip.to_bits() as u32).into())
        }
        IpAddr::V6(ip)
            if ip.is_unspecified() || ip.is_multicast() || ip.is_unicast_link_local() =>
        {
            Reach::Never
        }
        IpAddr::V6(ip)
            if GLOBAL_V6.contains(&ip) && !PRIVATE_V6.iter().any(|net| net.contains(&ip)) =>
        {
            Reach::Public
        }
        IpAddr::V6(_) => Reach::Private,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(guard: &Guard, host: &str, addresses: &[&str]) -> bool {
        let addresses: Vec<_> =
            addresses.iter().map(|ip| SocketAddr::new(ip.parse().unwrap(), 443)).collect();
        guard.check(&Host::parse(host).unwrap(), &addresses).is_ok()
    }

    fn written(host: &str) -> Guard {
        Guard { written: vec![format!("https://{host}").parse().unwrap()], ..Guard::default() }
    }

    #[test]
    fn addresses_are_judged_by_range_and_by_the_ipv4_inside_them() {
        for (expected, addresses) in [
            (
                Reach::Public,
                "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808",
            ),
            (
                Reach::Private,
                "127.0.0.1 10.1.2.3 172.31.255.255 192.168.0.1 100.64.0.1 198.19.0.1 203.0.113.9",
            ),
            (
                Reach::Private,
                "::1 fd00::1 2001:db8::1 2002:a00:1::1 ::ffff:10.0.0.1 64:ff9b::7f00:1 ::10.0.0.1",
            ),
            (
                Reach::Never,
                "0.0.0.0 169.254.0.1 224.0.0.1 255.255.255.255 :: fe80::1 ff02::1 ::ffff:169.254.0.1",
            ),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(reach(address.parse().unwrap()), expected, "{address}");
            }
        }
    }

    #[test]
    fn one_private_address_refuses_the_name() {
        assert!(allows(&Guard::default(), "api.example", &["8.8.8.8"]));
        assert!(!allows(&Guard::default(), "api.example", &["8.8.8.8", "10.0.0.1"]));
    }

    #[test]
    fn only_a_literal_or_localhost_is_allowed_as_written() {
        assert!(allows(&written("10.0.0.1"), "10.0.0.1", &["10.0.0.1"]));
        assert!(!allows(&written("10.0.0.1"), "10.0.0.2", &["10.0.0.2"]));
        assert!(!allows(&written("10.0.0.1:8443"), "10.0.0.1", &["10.0.0.1"]));
        assert!(allows(&written("localhost"), "localhost", &["::1", "127.0.0.1"]));
        assert!(!allows(&written("localhost"), "localhost", &["10.0.0.1"]));
        assert!(!allows(&written("api.example"), "api.example", &["127.0.0.1"]));
    }

    #[test]
    fn nothing_allows_a_link_local_address() {
        let guard = Guard { allow_private: true, ..written("169.254.0.1") };
        assert!(allows(&guard, "intranet.example", &["10.0.0.1"]));
        assert!(!allows(&guard, "169.254.0.1", &["169.254.0.1"]));
    }

    #[test]
    fn no_source_may_dial_the_gate() {
        let listening_on = |gate: &str| Guard {
            allow_private: true,
            gate: gate.parse().ok(),
            written: Vec::new(),
        };
        assert!(!allows(&listening_on("127.0.0.1:443"), "a.example", &["::ffff:127.0.0.1"]));
        assert!(!allows(&listening_on("0.0.0.0:443"), "a.example", &["127.0.0.2"]));
        assert!(allows(&listening_on("0.0.0.0:443"), "a.example", &["8.8.8.8"]));
        assert!(allows(&listening_on("127.0.0.1:7710"), "a.example", &["127.0.0.1"]));
    }
}
