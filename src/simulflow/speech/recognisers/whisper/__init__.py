"""Streaming recognition with Whisper models."""
