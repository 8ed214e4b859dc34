"""Helpers that several test modules share. The shared fixtures are in tests/conftest.py."""
