//! No request takes the gate down by its size, or by how many like it there are.

mod bytes_in_flight;
mod heads;
mod values;
