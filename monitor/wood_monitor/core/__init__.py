"""Decisions with no I/O. Time is always an argument."""
