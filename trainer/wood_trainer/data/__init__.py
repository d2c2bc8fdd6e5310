"""Training pairs: their checks, their links and their encodings."""
