"""Quality, latency and flicker, computed from traces."""
