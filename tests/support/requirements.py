"""Skipping of tests whose external programs or data are not installed."""

import os

import pytest

needs_hub = pytest.mark.usefixtures("hub_access")


def skip_if_missing(is_present, name):
    """Skip the test unless `is_present`. With SIMULFLOW_REQUIRE_ALL set, as in CI, fail instead."""
    if not is_present:
        assert not os.getenv("SIMULFLOW_REQUIRE_ALL"), f"{name} is missing"
        pytest.skip(f"needs {name}")
