"""From files and texts to pixels and tokens."""
