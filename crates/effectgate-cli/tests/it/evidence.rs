//! A success, and an error that had no effect, each need evidence.
