"""Clients, consumers, the producer, and what the topics hold."""
