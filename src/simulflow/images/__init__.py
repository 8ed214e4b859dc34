"""Extracting and storing the image features that multimodal models read."""
