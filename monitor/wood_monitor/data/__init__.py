"""Pairs at rest: manifests, images by URI, and which pairs belong together."""
