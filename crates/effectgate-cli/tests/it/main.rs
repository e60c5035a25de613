//! The binary, as its users meet it. What was sent is counted at the upstream, never in our tables.
#![cfg(unix)]
#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a test fails by panicking, in its helpers too"
)]

mod agent_tokens;
mod approvals;
mod arguments;
mod audit;
mod bad_input;
mod budgets;
mod canary;
mod capturing;
mod cassettes;
mod cluster;
mod confirming;
mod crash_points;
mod crashes;
mod credentials;
mod data_loss;
mod deciding;
mod defaults;
mod discovery;
mod doctor;
mod drill;
mod evidence;
mod exact_arguments;
mod first_run;
mod formats;
mod grants;
mod harness;
mod importing;
mod interfaces;
mod key_rotation;
mod network;
mod notices;
mod oauth;
mod oauth_discovery;
mod outbound_proxy;
mod plan_limits;
mod plan_turns;
mod plans;
mod presets;
mod proxy;
mod questions;
mod quorums;
mod reconciling;
mod redirects;
mod references;
mod rehearsing;
mod repeats;
mod retries;
mod revisions;
mod schedules;
mod sending;
mod setting_up;
mod shaping;
mod signing_in;
mod storage;
mod streams;
mod tenants;
mod tls;
mod tuning;
mod unattended;
mod upkeep;
mod vault;
mod waiting;
