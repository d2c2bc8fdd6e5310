"""The long-running monitor."""
