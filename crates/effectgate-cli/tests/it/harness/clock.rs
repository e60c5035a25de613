//! Schedules of single calls, and the runs that they start.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::client::{Answer, Client};
use super::site::{REFUND, Site, merge, refund};
use super::wait::{PATIENCE, eventually};

/// Makes `ops` and `outsider` admins.
pub(crate) fn with_admins(mut site: Site) -> Site {
    site.edit(json!({"approvers": {"ops": {"admin": true}, "outsider": {"admin": true}}}));
    site
}

/// A schedule for a refund that `trusted` may make, after a JSON merge patch.
pub(crate) fn refunding(patch: Value) -> Value {
    let mut schedule =
        json!({"agent": "trusted", "tool": REFUND, "arguments": refund(7), "ceiling": "medium"});
    merge(&mut schedule, patch);
    schedule
}

impl Client {
    #[track_caller]
    pub(crate) fn schedule(&self, request: Value) -> Answer {
        self.post("/v1/schedules", request).schedule_is("active")
    }

    /// Schedules one firing, soon. A time that has passed on the way is tried again, further off.
    #[track_caller]
    pub(crate) fn schedule_soon(&self, mut request: Value) -> Answer {
        let mut lead = SignedDuration::from_millis(500);
        let answer = eventually("a time that is still to come", || {
            lead *= 2;
            let at = Timestamp::now() + lead;
            request["at"] = at.to_string().into();
            Some(self.post("/v1/schedules", &request))
                .filter(|answer| answer.status != 400 || Timestamp::now() < at)
        });
        answer.schedule_is("active")
    }

    pub(crate) fn show_schedule(&self, schedule: &Answer) -> Answer {
        self.get(&format!("/v1/schedules/{}", schedule.id()))
    }

    pub(crate) fn update_schedule(&self, schedule: &Answer, changes: Value) -> Answer {
        let path = format!("/v1/schedules/{}", schedule.id());
        self.begin("PATCH", &path, &changes.to_string()).unwrap().answer().unwrap()
    }

    /// `pause`, `resume` or `cancel`.
    pub(crate) fn steer(&self, command: &str, schedule: &Answer) -> Answer {
        self.post(&format!("/v1/schedules/{}/{command}", schedule.id()), "")
    }

    /// The schedule once `counter`, which is `fired` or `skipped`, has reached `least`.
    #[track_caller]
    pub(crate) fn await_schedule(&self, schedule: &Answer, counter: &str, least: u64) -> Answer {
        eventually(counter, || {
            Some(self.show_schedule(schedule)).filter(|it| it[counter].as_u64() >= Some(least))
        })
    }

    /// The schedule's runs so far, the oldest first, each once it has ended.
    #[track_caller]
    pub(crate) fn firings(&self, schedule: &Answer) -> Vec<Answer> {
        let page = self.get(&format!("/v1/runs?schedule={}", schedule.id()));
        let ended = |run: &Value| {
            let (id, wait) = (run["id"].as_str().unwrap(), PATIENCE.as_secs() / 2);
            let run = self.get(&format!("/v1/runs/{id}?wait={wait}"));
            assert_eq!(run.status, 200, "{run:?}");
            run
        };
        page["runs"].as_array().unwrap().iter().rev().map(ended).collect()
    }

    /// The run of the schedule's first firing, once that has ended.
    #[track_caller]
    pub(crate) fn first_firing(&self, schedule: &Answer) -> Answer {
        self.await_schedule(schedule, "fired", 1);
        self.firings(schedule).remove(0)
    }
}

impl Answer {
    #[track_caller]
    pub(crate) fn schedule_is(self, state: &str) -> Self {
        assert_eq!((self.status, self.text("/state")), (200, state), "{}", *self);
        self
    }

    #[track_caller]
    pub(crate) fn time(&self, pointer: &str) -> Timestamp {
        self.text(pointer).parse().unwrap()
    }
}
