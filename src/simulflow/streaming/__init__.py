"""Incremental translation: streams, text processors, policies and stabilisers."""
