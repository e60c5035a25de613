//! What an earlier release has stored keeps opening. The fixtures are in `tests/formats`, one folder for
//! each format, and `docs/reference/compatibility.md` says when and how to add one.

mod age;
mod cassette;
mod chain;
mod contents;
mod database;
mod fixture;
mod generate;
mod host;
mod migrating;
mod names;
mod resuming;
mod scenario;
mod services;
mod world;
