//! When a schedule fires.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::tz::{self, TimeZone};
use jiff::{SignedDuration, Timestamp, civil};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::{clip, nearest};

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(10 * 365 * 86_400);

/// The longest time, interval, pattern or zone, in bytes.
const MAX_TEXT: usize = 512;

/// When a schedule fires, and in which zone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    rhythm: Rhythm,
    /// The zone's name, as the IANA spells it.
    pub timezone: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Rhythm {
    At(Timestamp),
    Every(Duration),
    Cron(String),
}

/// A timing, as people write it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Written<'a> {
    /// A time.
    pub at: Option<&'a str>,
    /// An interval.
    pub every: Option<&'a str>,
    /// A pattern.
    pub cron: Option<&'a str>,
    /// A zone.
    pub timezone: Option<&'a str>,
}

impl Timing {
    /// What is `written`, with whatever that leaves out taken from `earlier`.
    pub fn read(written: Written<'_>, earlier: Option<&Self>) -> Result<Self, String> {
        let Written { at, every, cron, timezone } = written;
        if [at, every, cron, timezone].into_iter().flatten().any(|text| text.len() > MAX_TEXT) {
            return Err(format!("a time, interval, pattern or zone has at most {MAX_TEXT} bytes"));
        }
        let zone = zone(timezone.or(earlier.map(|it| &*it.timezone)).unwrap_or("UTC").trim())?;
        let rhythm = match (at, every, cron, earlier) {
            (Some(at), None, None, _) => Rhythm::At(time(at.trim(), &zone)?),
            (None, Some(every), None, _) => Rhythm::Every(interval(every.trim())?),
            (None, None, Some(cron), _) => {
                pattern(cron).map(|_| Rhythm::Cron(cron.trim().to_owned()))?
            }
            (None, None, None, Some(earlier)) => earlier.rhythm.clone(),
            _ => return Err("give exactly one of `at`, `every` and `cron`".into()),
        };
        Ok(Self { rhythm, timezone: zone.iana_name().unwrap_or("UTC").to_owned() })
    }

    /// The timing's `at`, `every` and `cron`, of which exactly one is set.
    pub fn fields(&self) -> (Option<Timestamp>, Option<String>, Option<String>) {
        match &self.rhythm {
            Rhythm::At(at) => (Some(*at), None, None),
            Rhythm::Every(every) => {
                (None, Some(humantime::format_duration(*every).to_string()), None)
            }
            Rhythm::Cron(cron) => (None, None, Some(cron.clone())),
        }
    }

    /// The first firing of a schedule that begins `now`. A single time is given even if it has passed.
    pub fn first(&self, now: Timestamp) -> Option<Timestamp> {
        match self.rhythm {
            Rhythm::At(at) => Some(at),
            _ => self.next(now, now),
        }
    }

    /// The first firing after `now`, where `last` was one.
    pub fn next(&self, last: Timestamp, now: Timestamp) -> Option<Timestamp> {
        match &self.rhythm {
            Rhythm::At(_) => None,
            Rhythm::Every(every) => {
                let behind = now.duration_since(last).max(SignedDuration::ZERO).unsigned_abs();
                let steps = u32::try_from(behind.as_nanos() / every.as_nanos() + 1).ok()?;
                last.checked_add(every.checked_mul(steps)?).ok()
            }
            Rhythm::Cron(cron) => {
                let now = Timestamp::from_second(now.as_second()).ok()?;
                let now = now.to_zoned_datetime(zone(&self.timezone).ok()?);
                Some(pattern(cron).ok()?.find_next_occurrence(&now, false).ok()?.timestamp())
            }
        }
    }
}

fn zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let known: Vec<_> = tz::db().available().map(|name| name.to_string()).collect();
        let names = known.iter().map(String::as_str);
        let city = format!("/{}", name.to_lowercase().replace(' ', "_"));
        let of_city = names.clone().find(|known| known.to_lowercase().ends_with(&city));
        let like = of_city.or_else(|| nearest(name, names)).unwrap_or("Europe/Berlin");
        format!("`{}` is not a time zone; give an IANA name, such as `{like}`", clip(name, 60))
    })
}

fn time(text: &str, zone: &TimeZone) -> Result<Timestamp, String> {
    let local = |_| zone.to_timestamp(text.parse::<civil::DateTime>()?);
    text.parse().or_else(local).map_err(|_| {
        let text = clip(text, 60);
        format!("`{text}` is not a time; write `2027-01-04T09:00:00Z`, or `2027-01-04 09:00`")
    })
}

fn interval(text: &str) -> Result<Duration, String> {
    let every = humantime::parse_duration(text).ok();
    every.filter(|it| (MIN_INTERVAL..=MAX_INTERVAL).contains(it)).ok_or_else(|| {
        format!(
            "`{}` is not an interval from `1s` to ten years; write `30s`, `15m`, `24h` or `7d`",
            clip(text, 40)
        )
    })
}

fn pattern(text: &str) -> Result<Cron, String> {
    // So that `30 2,14 * * *` is two times of day, each of which comes once.
    let parser =
        CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).year(Year::Disallowed);
    parser.build().parse(text).map_err(|why| {
        format!("`{}` is not a cron pattern ({why}); write minute, hour, day, month and weekday, as in `0 3 * * *`", clip(text, 60))
    })
}

/// Stands for a `Timestamp` in schemas, since schemars does not know this version of jiff.
#[derive(JsonSchema)]
#[schemars(inline, description = "", extend("format" = "date-time"))]
pub struct Rfc3339(pub String);

#[cfg(test)]
mod tests {
    use super::*;

    fn firings(written: Written<'_>, from: &str, count: usize) -> Vec<String> {
        let timing = Timing::read(written, None).unwrap();
        let all =
            std::iter::successors(timing.first(from.parse().unwrap()), |at| timing.next(*at, *at));
        all.take(count).map(|at| at.to_string()).collect()
    }

    fn in_berlin(cron: &str) -> Written<'_> {
        Written { cron: Some(cron), timezone: Some("europe/berlin"), ..Written::default() }
    }

    #[test]
    fn a_time_of_day_in_a_gap_fires_once_when_the_gap_ends() {
        assert_eq!(
            firings(in_berlin("30 2 * * *"), "2027-03-27T00:00:00Z", 3),
            ["2027-03-27T01:30:00Z", "2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]
        );
    }

    #[test]
    fn a_time_of_day_that_comes_twice_fires_the_first_time() {
        assert_eq!(
            firings(in_berlin("30 2,14 * * *"), "2027-10-31T00:00:00Z", 3),
            ["2027-10-31T00:30:00Z", "2027-10-31T13:30:00Z", "2027-11-01T01:30:00Z"]
        );
        // Nor does a gate that fires it late, in the second pass, fire it again.
        let timing = Timing::read(in_berlin("30 2 * * *"), None).unwrap();
        let next = timing.next(
            "2027-10-31T00:30:00Z".parse().unwrap(),
            "2027-10-31T01:10:00.5Z".parse().unwrap(),
        );
        assert_eq!(next.unwrap().to_string(), "2027-11-01T01:30:00Z");
    }

    #[test]
    fn a_pattern_for_every_hour_follows_the_real_hours() {
        assert_eq!(
            firings(in_berlin("30 * * * *"), "2027-10-31T00:00:00Z", 3),
            ["2027-10-31T00:30:00Z", "2027-10-31T01:30:00Z", "2027-10-31T02:30:00Z"]
        );
    }

    #[test]
    fn an_interval_keeps_its_rhythm_over_missed_firings() {
        let timing =
            Timing::read(Written { every: Some("15m"), ..Written::default() }, None).unwrap();
        let next = timing
            .next("2027-01-01T00:05:00Z".parse().unwrap(), "2027-01-01T00:51:00Z".parse().unwrap());
        assert_eq!(next.unwrap().to_string(), "2027-01-01T01:05:00Z");
    }

    #[test]
    fn a_time_with_no_offset_is_read_in_the_zone() {
        let written = Written {
            at: Some("2027-07-01 09:00"),
            timezone: Some("Asia/Tokyo"),
            ..Written::default()
        };
        assert_eq!(firings(written, "2027-01-01T00:00:00Z", 2), ["2027-07-01T00:00:00Z"]);
    }

    #[test]
    fn a_misspelled_zone_is_refused_with_the_nearest() {
        let written = Written { timezone: Some("America/New_Yrok"), ..in_berlin("0 3 * * *") };
        assert!(Timing::read(written, None).unwrap_err().contains("`America/New_York`"));
    }
}
