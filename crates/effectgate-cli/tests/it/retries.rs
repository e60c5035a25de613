//! Telling a retry from a new write.
