//! Effectgate's durable memory, and the only maker of claims.
