"""Everything that talks to Kafka, Redis or an HTTP client."""
