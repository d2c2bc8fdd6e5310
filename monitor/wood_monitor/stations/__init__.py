"""What each source usually sends: its notes, its things, and the level of its scores."""
