//! A gate between AI agents and what they can change: policy, approvals, and writes sent at most once.
