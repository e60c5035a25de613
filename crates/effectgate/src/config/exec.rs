//! `exec`: what an agent's commands have besides the current folder and the gate.

use std::path::PathBuf;

use effectgate_core::text::clip;
use effectgate_egress::HostPort;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Host;

use super::file::section;
use super::values::{FromText, Spanned};

/// The ports of a host that is written without one.
const WEB_PORTS: [u16; 2] = [443, 80];

/// What the agent has under `effectgate exec`. `pass` and `allow_private` also hold for the forward proxy of `serve`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ExecEntry {
    /// The hosts that the agent reaches unasked, through a tunnel that the gate does not open: `NAME`, `*.NAME` or
    /// `HOST:PORT`. Without a port, that is 443 and 80. A source's host is never passed.
    #[serde(default, deserialize_with = "section")]
    pub(crate) pass: Vec<HostPattern>,
    /// Lets the names in `pass` have private addresses, as a company's own registry has.
    #[serde(default)]
    pub(crate) allow_private: bool,
    /// The folders and files that the agent can read, besides the system's and the programs on the `PATH`. `~` is the home folder.
    #[serde(default, deserialize_with = "section")]
    pub(crate) read: Vec<Spanned<PathBuf>>,
    /// The folders and files that the agent can change, besides the current folder. A missing one is made, as a folder.
    #[serde(default, deserialize_with = "section")]
    pub(crate) write: Vec<Spanned<PathBuf>>,
    /// The variables that the agent inherits, besides `PATH` and those for the terminal and the language.
    #[serde(default, deserialize_with = "section")]
    pub(crate) env: Vec<Spanned<String>>,
}

/// Some hosts and ports.
#[derive(Clone, Debug, Serialize)]
#[serde(into = "String")]
pub(crate) struct HostPattern {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone, Debug)]
enum Hosts {
    One(Host),
    /// The names that end in this text, which is empty or begins with a dot.
    Ending(String),
}

impl HostPattern {
    pub(crate) fn matches(&self, to: &HostPort) -> bool {
        match (&self.hosts, &to.host) {
            (Hosts::One(_), _) => self.addresses().any(|it| it.is_same(to)),
            (Hosts::Ending(end), Host::Domain(name)) => {
                name.ends_with(end) && to.ip().is_none() && self.ports().contains(&to.port)
            }
            (Hosts::Ending(_), _) => false,
        }
    }

    /// All that the pattern matches, unless it has a `*`.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = HostPort> {
        self.ports().iter().filter_map(|port| match &self.hosts {
            Hosts::One(host) => Some(HostPort { host: host.clone(), port: *port }),
            Hosts::Ending(_) => None,
        })
    }

    fn ports(&self) -> &[u16] {
        self.port.as_ref().map_or(&WEB_PORTS, std::slice::from_ref)
    }
}

impl FromText for HostPattern {
    fn from_text(text: &str) -> Result<Self, String> {
        let faulty = || {
            let forms = "`example.com`, `\"*.example.com\"` or `localhost:8080`";
            format!(
                "`{}` is not a host; write it with no scheme or path, as {forms}",
                clip(text, 70)
            )
        };
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().map_err(|_| faulty())?)),
            None => (text, None),
        };
        let read = |host| HostPort::new(host, port.unwrap_or(WEB_PORTS[0])).ok_or_else(faulty);
        let hosts = match host.strip_prefix("*.") {
            _ if host == "*" => Hosts::Ending(String::new()),
            Some(domain) => match read(domain)?.host {
                Host::Domain(name) => Hosts::Ending(format!(".{name}")),
                _ => return Err(faulty()),
            },
            None if port.is_none() && read(host)?.ip().is_some_and(|ip| ip.is_loopback()) => {
                return Err(format!("this machine needs a port, as in `{host}:8080`"));
            }
            None => Hosts::One(read(host)?.host),
        };
        Ok(Self { hosts, port })
    }
}

impl From<HostPattern> for String {
    fn from(HostPattern { hosts, port }: HostPattern) -> Self {
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        match hosts {
            Hosts::One(host) => format!("{host}{port}"),
            Hosts::Ending(end) => format!("*{end}{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_only_what_it_names() {
        for (pattern, to, is_match) in [
            ("Example.com.", "example.com:443", true),
            ("example.com", "example.com:80", true),
            ("example.com", "example.com:22", false),
            ("example.com", "www.example.com:443", false),
            ("example.com:22", "example.com:443", false),
            ("*.example.com", "a.b.example.com:443", true),
            ("*.example.com", "example.com:443", false),
            ("*.example.com", "badexample.com:443", false),
            ("localhost:8080", "127.0.0.1:8080", true),
            ("[::1]:8080", "localhost:8080", true),
            ("localhost:8080", "127.0.0.2:8080", false),
            ("*", "example.com:443", true),
            ("*", "localhost:443", false),
            ("*", "10.0.0.1:443", false),
        ] {
            let read = HostPattern::from_text(pattern).unwrap();
            assert_eq!(
                read.matches(&to.to_owned().try_into().unwrap()),
                is_match,
                "{pattern} {to}"
            );
        }
        for faulty in
            ["", "https://example.com", "example.com/a", "a*.com", "localhost", "a:0", "*.1.2.3.4"]
        {
            assert!(HostPattern::from_text(faulty).is_err(), "{faulty}");
        }
    }
}
