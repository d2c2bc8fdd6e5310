"""The evidence that the default preset weighs on top of WOOD's heads. docs/model.md gives the method."""
