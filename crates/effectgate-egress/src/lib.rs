//! The only Effectgate code that dials out: address guard, credentials and sending once.
