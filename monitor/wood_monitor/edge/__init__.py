"""Kafka, Redis, the webhook, metrics and images by URI."""
