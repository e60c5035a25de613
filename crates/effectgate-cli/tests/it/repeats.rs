//! Whoever approves a repeat is shown the earlier call.
