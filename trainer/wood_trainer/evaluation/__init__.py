"""`wood-trainer evaluate`: how well a model, and simpler methods, tell faulty pairs from normal ones."""
