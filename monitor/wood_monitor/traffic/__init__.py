"""Writing to the input topics and reading the output ones, as a user of the monitor."""
