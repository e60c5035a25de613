//! Arguments are checked in full, and sent as they were given.
