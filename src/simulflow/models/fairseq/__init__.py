"""Imports fairseq checkpoints, and runs inference on them without fairseq."""
