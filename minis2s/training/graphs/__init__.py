"""The training step as a CUDA graph. Training on a CPU runs none of this."""
