"""Messages, the run and its records. No I/O, clock or randomness."""
