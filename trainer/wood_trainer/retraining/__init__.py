"""Training a challenger on recent traffic, and deciding whether it may serve."""
