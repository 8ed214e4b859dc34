"""Audio in, timed source updates out. It needs the extra `speech`."""
