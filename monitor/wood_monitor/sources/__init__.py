"""From scores to verdicts and incidents, for each source."""
