"""The detector, from image bytes and text to a score."""
