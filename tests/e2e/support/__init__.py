"""What the end-to-end tests run against, and drive the gate with."""
