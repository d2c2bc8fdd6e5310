"""Trains and calibrates WOOD's heads."""
