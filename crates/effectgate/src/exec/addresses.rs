//! The listeners inside. Many programs ignore a proxy, and most skip it for loopback. So each host that is known in
//! advance also gets an address of its own there, at which the gate answers.

use std::collections::HashMap;
use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use effectgate_egress::HostPort;
use effectgate_sandbox::GATE_ADDRESS;
use url::Host;

use crate::config::SetupError;

/// The most listeners besides the gate's own. Further hosts are reached by the proxy alone.
const MAX_LISTENERS: usize = 200;

/// The address before the first that is given to a name.
const NAMES: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 0);

/// Where the gate listens inside.
pub struct Addresses {
    /// Each address, with the host that it stands for. The first is the gate's own, and stands for none.
    pub listeners: Vec<(SocketAddr, Option<HostPort>)>,
    /// The lines of `/etc/hosts` for those names.
    pub(super) hosts_file: String,
}

impl Addresses {
    /// For `hosts`, of which the earlier ones count first.
    pub(super) fn of(hosts: impl Iterator<Item = HostPort>) -> Result<Self, SetupError> {
        let mut listeners = vec![(GATE_ADDRESS.into(), None)];
        let mut hosts_file = String::new();
        let mut named = HashMap::new();
        for to in hosts {
            let ip = match (to.ip(), &to.host) {
                _ if listeners.len() > MAX_LISTENERS => break,
                (Some(ip), _) if ip.is_loopback() => ip,
                (None, Host::Domain(name)) => {
                    let next = Ipv4Addr::from_bits(NAMES.to_bits() + named.len() as u32 + 1);
                    *named.entry(name.clone()).or_insert_with(|| {
                        let _ = writeln!(hosts_file, "{next} {name}");
                        IpAddr::from(next)
                    })
                }
                _ => continue,
            };
            let address = SocketAddr::new(ip, to.port);
            if address == GATE_ADDRESS.into() {
                let message = format!(
                    "{to} is the gate's own address under `exec`; move that service to another port"
                );
                return Err(SetupError::new(message));
            }
            if listeners.iter().all(|(taken, _)| *taken != address) {
                listeners.push((address, Some(to)));
            }
        }
        Ok(Self { listeners, hosts_file })
    }
}
