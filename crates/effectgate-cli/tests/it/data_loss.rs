//! Nothing that was stored is lost without a word.
