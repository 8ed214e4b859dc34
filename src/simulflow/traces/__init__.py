"""Traces, timed updates, and the logs of other evaluation tools."""
