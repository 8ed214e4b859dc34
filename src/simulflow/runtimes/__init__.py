"""Runtimes compute the responses to a policy's requests: in int8, in torch, or by a function."""
