//! What holds with no setting changed: authority cannot be borrowed, secrets do not leak, and no
//! request takes the gate down.

mod accepted;
mod activation;
mod chain;
mod cost;
mod load;
mod people;
mod presets;
mod sandbox;
mod secrets;
mod servers;
