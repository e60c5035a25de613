//! Slowing down whoever fails to sign in.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

const MAX_FAILURES: u32 = 10;
const WINDOW: Duration = Duration::from_secs(60);

/// The most addresses that are followed. While that many are failing, so does any other.
const MAX_ADDRESSES: usize = 65_536;

/// The failures from each address, and when the first of them was.
#[derive(Default)]
pub(super) struct Throttle(HashMap<IpAddr, (Instant, u32)>);

impl Throttle {
    /// Counts a failure, or says how long to wait.
    pub(super) fn charge(&mut self, address: IpAddr, now: Instant) -> Result<(), Duration> {
        if self.0.len() >= MAX_ADDRESSES {
            self.0.retain(|_, (first, _)| now - *first < WINDOW);
        }
        if self.0.len() >= MAX_ADDRESSES {
            return Err(WINDOW);
        }
        let (first, failures) = self.0.entry(network(address)).or_insert((now, 0));
        if now - *first >= WINDOW {
            (*first, *failures) = (now, 0);
        }
        if *failures >= MAX_FAILURES {
            return Err(WINDOW - (now - *first));
        }
        *failures += 1;
        Ok(())
    }

    /// Takes one back.
    pub(super) fn forgive(&mut self, address: IpAddr) {
        self.0
            .entry(network(address))
            .and_modify(|(_, failures)| *failures = failures.saturating_sub(1));
    }
}

/// One machine may have a whole /64.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_failures_block_their_network_for_the_rest_of_a_minute() {
        let (mut throttle, start) = (Throttle::default(), Instant::now());
        let mut charge = |address: &str, seconds| {
            throttle.charge(address.parse().unwrap(), start + Duration::from_secs(seconds))
        };
        assert!((0..10).all(|host| charge(&format!("2001:db8::{host}"), 0).is_ok()));
        assert_eq!(charge("2001:db8::ff", 20), Err(Duration::from_secs(40)));
        assert_eq!((charge("2001:db8:1::1", 20), charge("2001:db8::1", 60)), (Ok(()), Ok(())));
    }
}
