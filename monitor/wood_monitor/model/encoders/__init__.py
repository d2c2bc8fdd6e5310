"""The backbone's forward pass, rebuilt for inference, and the threads or CUDA graphs that run it."""
