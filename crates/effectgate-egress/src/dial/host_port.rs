//! The host and port that a client asks a proxy for.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};
use url::{Host, Url};

/// The longest name that DNS has, in bytes.
const MAX_NAME: usize = 253;

/// A host and a port, with one spelling for each host.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostPort {
    /// A name in lower case with no final dot, or an address.
    pub host: Host,
    /// The port.
    pub port: u16,
}

impl HostPort {
    /// None unless `host` is a name that DNS could have, or an address in any spelling.
    pub fn new(host: &str, port: u16) -> Option<Self> {
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
        };
        let host = match Host::parse(host.strip_suffix('.').unwrap_or(host)).ok()? {
            Host::Domain(name) if name.len() > MAX_NAME || !name.split('.').all(is_label) => {
                return None;
            }
            Host::Ipv6(ip) => ip.to_ipv4_mapped().map_or(Host::Ipv6(ip), Host::Ipv4),
            host => host,
        };
        (port != 0).then_some(Self { host, port })
    }

    /// Where requests to `url` go.
    pub fn of(url: &Url) -> Option<Self> {
        Self::new(url.host_str()?, url.port_or_known_default()?)
    }

    /// The host's address, where that is known without asking DNS.
    pub fn ip(&self) -> Option<IpAddr> {
        match &self.host {
            Host::Domain(name) => (name == "localhost").then_some(Ipv4Addr::LOCALHOST.into()),
            Host::Ipv4(ip) => Some((*ip).into()),
            Host::Ipv6(ip) => Some((*ip).into()),
        }
    }

    /// Whether both stand for one server. `localhost` is one with both of its addresses.
    pub fn is_same(&self, other: &Self) -> bool {
        let is_localhost = |it: &Self| {
            it.ip().is_some_and(|ip| ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST)
        };
        self == other || (self.port == other.port && is_localhost(self) && is_localhost(other))
    }

    /// The host as a certificate has it, which is without brackets.
    pub(super) fn bare_host(&self) -> String {
        self.host.to_string().trim_matches(['[', ']']).to_owned()
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl TryFrom<String> for HostPort {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let read =
            text.rsplit_once(':').and_then(|(host, port)| Self::new(host, port.parse().ok()?));
        read.ok_or("it is not a host and a port")
    }
}

impl From<HostPort> for String {
    fn from(address: HostPort) -> Self {
        address.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_has_one_spelling() {
        let read = |host| HostPort::new(host, 443).map(|it| it.to_string());
        for host in ["api.example.com", "API.Example.COM.", "api%2Eexample.com"] {
            assert_eq!(read(host).as_deref(), Some("api.example.com:443"), "{host}");
        }
        for host in ["127.0.0.1", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"] {
            assert_eq!(read(host).as_deref(), Some("127.0.0.1:443"), "{host}");
        }
        for host in ["", "a..b", "a.b..", "*.example.com", "a b", "a`b", &"a.".repeat(200)] {
            assert_eq!(read(host), None, "{host}");
        }
    }
}
