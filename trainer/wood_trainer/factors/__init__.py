"""Fits the factors that `wood_monitor.model.factors` serves."""
