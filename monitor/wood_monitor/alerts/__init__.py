"""From incidents to people."""
