"""What bench/run does: the gate beside its peers, in one run."""
