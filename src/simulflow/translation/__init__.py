"""The public translator, which assembles a backend, a policy and text processors."""
