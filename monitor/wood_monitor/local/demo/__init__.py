"""The whole product on one machine, with staged faults."""
