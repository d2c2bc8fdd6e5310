"""The evidence that the default preset weighs on top of WOOD's heads. docs/model.md gives the method.

A cue is one measurement of a pair. Model folders store a weight for each, so adding or moving one takes a migration.
"""
