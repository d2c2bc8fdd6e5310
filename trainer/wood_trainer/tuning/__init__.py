"""The `light` and `paper` presets, which train the encoders together with the heads."""
