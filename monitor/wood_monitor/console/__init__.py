"""The HTTP port: probes, metrics and the console."""
