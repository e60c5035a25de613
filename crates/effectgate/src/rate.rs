//! The rate gate of one node.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use effectgate_core::error::{Code, Error, try_later};

use crate::config::Rate;

/// For how long a call makes its agent count as active.
const ACTIVE: Duration = Duration::from_secs(1);

/// A refused call does not count, so an agent that hammers the gate still gets its share.
#[derive(Default)]
pub(crate) struct RateGate {
    /// The times of each limited agent's calls within its period, the oldest first.
    calls: HashMap<String, VecDeque<Instant>>,
    /// The time of each active agent's last call.
    active: HashMap<String, Instant>,
}

impl RateGate {
    pub(crate) fn admit(
        &mut self,
        agent: &str,
        rate: Option<Rate>,
        max_active: usize,
        now: Instant,
    ) -> Result<(), Error> {
        if !self.active.contains_key(agent) && self.active.len() >= max_active {
            self.active.retain(|_, last| now < *last + ACTIVE);
            if self.active.len() >= max_active {
                return Err(refusal("too many agents are calling at once".into(), ACTIVE));
            }
        }
        if let Some(Rate { calls: limit, period }) = rate {
            let calls = self.calls.entry(agent.to_owned()).or_default();
            while calls.pop_front_if(|at| now >= *at + period).is_some() {}
            if let Some(oldest) = calls.front().filter(|_| calls.len() >= limit) {
                return Err(refusal(
                    format!("the limit is {limit} calls in {period:?}"),
                    *oldest + period - now,
                ));
            }
            calls.push_back(now);
        }
        self.active.insert(agent.to_owned(), now);
        Ok(())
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
            gate.admit(agent, rate, 9, start + Duration::from_secs(second))
                .map_err(|error| error.retry_after)
        };
        assert_eq!(
            [call("a", 0), call("a", 30), call("a", 45), call("b", 45)],
            [Ok(()), Ok(()), Err(Some(15)), Ok(())]
        );
        assert_eq!([call("a", 60), call("a", 61)], [Ok(()), Err(Some(29))]);
    }

    #[test]
    fn a_newcomer_waits_while_the_node_is_full_of_agents() {
        let (mut gate, start) = (RateGate::default(), Instant::now());
        for agent in 0..256 {
            gate.admit(&agent.to_string(), None, 256, start).unwrap();
        }
        assert_eq!(gate.admit("newcomer", None, 256, start).unwrap_err().retry_after, Some(1));
        gate.admit("7", None, 256, start).unwrap();
        gate.admit("newcomer", None, 256, start + ACTIVE).unwrap();
    }
}
