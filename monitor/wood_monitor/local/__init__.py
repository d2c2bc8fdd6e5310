"""Real servers and a demo on the local machine."""
