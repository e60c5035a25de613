//! The rate gate of one node.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use effectgate_core::error::{Code, Error, try_later};

use crate::config::Rate;

/// For how long a call makes its agent count as active.
const ACTIVE: Duration = Duration::from_secs(1);

/// The longest period that a rate can have.
const LONGEST_PERIOD: Duration = Duration::from_secs(3600);

/// A tenant, and an agent of it.
type Who = (String, String);

/// A refused call does not count, so an agent that hammers the gate still gets its share.
#[derive(Default)]
pub(crate) struct RateGate {
    /// The times of each limited agent's calls within its period, the oldest first.
    calls: HashMap<Who, VecDeque<Instant>>,
    /// The time of each active agent's last call.
    active: HashMap<Who, Instant>,
    /// When idle agents were last forgotten.
    swept: Option<Instant>,
}

impl RateGate {
    pub(crate) fn admit(
        &mut self,
        (tenant, agent): (&str, &str),
        rate: Option<Rate>,
        max_active: usize,
        now: Instant,
    ) -> Result<(), Error> {
        self.forget_idle(now);
        let who = (tenant.to_owned(), agent.to_owned());
        if !self.active.contains_key(&who) && self.active.len() >= max_active {
            self.active.retain(|_, last| now < *last + ACTIVE);
            if self.active.len() >= max_active && !self.is_below_its_share(tenant, max_active) {
                return Err(refusal("too many agents are calling at once".into(), ACTIVE));
            }
        }
        if let Some(Rate { calls: limit, period }) = rate {
            let calls = self.calls.entry(who.clone()).or_default();
            while calls.pop_front_if(|at| now >= *at + period).is_some() {}
            if let Some(oldest) = calls.front().filter(|_| calls.len() >= limit) {
                return Err(refusal(
                    format!("the limit is {limit} calls in {period:?}"),
                    *oldest + period - now,
                ));
            }
            calls.push_back(now);
        }
        self.active.insert(who, now);
        Ok(())
    }

    /// An identity provider can name new agents without end.
    fn forget_idle(&mut self, now: Instant) {
        if self.swept.is_none_or(|at| now >= at + LONGEST_PERIOD) {
            self.swept = Some(now);
            self.calls.retain(|_, calls| calls.back().is_some_and(|at| now < *at + LONGEST_PERIOD));
        }
    }

    /// One tenant may fill the node, but not keep another from an equal share of it.
    fn is_below_its_share(&self, tenant: &str, max_active: usize) -> bool {
        let tenants: HashSet<&str> =
            self.active.keys().map(|(tenant, _)| tenant.as_str()).chain([tenant]).collect();
        self.active.keys().filter(|(of, _)| of == tenant).count() < max_active / tenants.len()
    }
}

fn refusal(message: String, wait: Duration) -> Error {
    try_later(Code::RateLimited, message, wait.as_secs_f64().ceil() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_period_holds_more_calls_than_the_limit() {
        let (mut gate, start) = (RateGate::default(), Instant::now());
        let rate = Some(Rate { calls: 2, period: Duration::from_secs(60) });
        let mut call = |agent, second| {
            gate.admit(("t", agent), rate, 9, start + Duration::from_secs(second))
                .map_err(|error| error.retry_after)
        };
        assert_eq!(
            [call("a", 0), call("a", 30), call("a", 45), call("b", 45)],
            [Ok(()), Ok(()), Err(Some(15)), Ok(())]
        );
        assert_eq!([call("a", 60), call("a", 61)], [Ok(()), Err(Some(29))]);
    }

    #[test]
    fn an_agent_is_forgotten_only_once_its_calls_no_longer_count() {
        let (mut gate, start) = (RateGate::default(), Instant::now());
        let rate = Some(Rate { calls: 1, period: LONGEST_PERIOD });
        gate.admit(("t", "gone"), rate, 9, start).unwrap();
        gate.admit(("t", "recent"), rate, 9, start + ACTIVE).unwrap();
        gate.admit(("t", "recent"), rate, 9, start + LONGEST_PERIOD).unwrap_err();
        assert_eq!(gate.calls.len(), 1);
    }

    #[test]
    fn a_newcomer_waits_while_the_node_is_full_of_agents() {
        let (mut gate, start) = (RateGate::default(), Instant::now());
        for agent in 0..256 {
            gate.admit(("t", &agent.to_string()), None, 256, start).unwrap();
        }
        assert_eq!(
            gate.admit(("t", "newcomer"), None, 256, start).unwrap_err().retry_after,
            Some(1)
        );
        gate.admit(("t", "7"), None, 256, start).unwrap();
        gate.admit(("another tenant", "newcomer"), None, 256, start).unwrap();
        gate.admit(("t", "newcomer"), None, 256, start + ACTIVE).unwrap();
    }
}
