//! What the fuzz targets check. All but `request` are core's own oracles, which its unit tests run
//! from a fixed seed.

#[path = "../../crates/effectgate-core/src/cassette/oracle.rs"]
mod cassette_oracle;
#[path = "../../crates/effectgate-core/src/cost/oracle.rs"]
mod cost_oracle;
#[path = "../../crates/effectgate-core/src/json/oracle.rs"]
mod json_oracle;
#[path = "../../crates/effectgate-core/src/reply/oracle.rs"]
mod reply_oracle;
mod request;
#[path = "../../crates/effectgate-core/src/secret/sample.rs"]
mod sample;
#[path = "../../crates/effectgate-core/src/secret/oracle.rs"]
mod secret_oracle;
#[path = "../../crates/effectgate-core/src/stream/oracle.rs"]
mod stream_oracle;

// The oracles find here what they find in core.
use effectgate_core::{
    call, cassette, cost, expression, http, json, outcome, schema, stream, tool,
};

mod reply {
    pub(crate) use effectgate_core::reply::*;

    pub(crate) use crate::reply_oracle as oracle;
}

mod secret {
    pub(crate) use effectgate_core::secret::*;

    pub(crate) use crate::sample;
}

/// Something that holds for any bytes, and panics if it does not.
pub type Check = fn(&[u8]);

pub const SCRUB: &[Check] = &[
    secret_oracle::a_planted_secret_is_gone,
    secret_oracle::text_without_a_secret_is_unchanged,
    secret_oracle::what_would_be_found_has_a_beginning,
    secret_oracle::a_listing_finds_what_an_automaton_finds,
];

pub const STREAM: &[Check] = &[
    stream_oracle::any_chunking_gives_the_same_events,
    stream_oracle::what_is_written_is_one_event,
    stream_oracle::a_split_secret_leaks_at_most_three_bytes,
    stream_oracle::no_interleaving_lets_a_client_join_a_secret,
    stream_oracle::a_right_guess_at_a_secret_fares_as_a_wrong_one,
    stream_oracle::an_innocent_stream_is_unchanged,
];

pub const REPLY: &[Check] = &[
    reply_oracle::only_what_the_policy_allows_is_passed_on,
    reply_oracle::what_is_not_json_is_withheld_and_keeps_its_state,
    reply_oracle::json_is_read_as_serde_reads_it_or_refused,
    reply_oracle::a_suppressed_string_is_gone_from_the_whole_reply,
    reply_oracle::a_secret_is_gone_in_any_declared_charset,
    cassette_oracle::any_file_is_refused_or_can_be_replayed_and_rewritten,
    cassette_oracle::a_replay_gives_back_what_was_recorded,
];

pub const COST: &[Check] = &[
    cost_oracle::validation_stops_at_its_limit_or_agrees_with_the_plain_validator,
    cost_oracle::an_expression_stops_at_its_limit_or_agrees_with_the_plain_interpreter,
];

pub const REQUEST: &[Check] = &[
    request::what_is_read_is_sent_as_it_was_meant,
    request::any_description_is_refused_or_gives_sound_tools,
    json_oracle::no_value_escapes_the_count,
];

/// Runs the check that the first byte picks on the others.
pub fn run(checks: &[Check], bytes: &[u8]) {
    if let Some((first, others)) = bytes.split_first() {
        checks[usize::from(*first) % checks.len()](others);
    }
}
