"""Generated faults."""
