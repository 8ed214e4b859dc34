"""Training data, losses, the optimiser, checkpoints and the training loop."""
