"""Garbage collector settings for the command and for workflow jobs."""

import atexit
import gc
import sys


def configure_gc() -> None:
    """Collect less often, and not at exit.

    Importing Numba and Arrow creates many long-lived objects. With the default settings, scanning
    them takes a third of a short job's time.
    """
    gc.set_threshold(50_000)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # Triton reports uncollected objects as leaks.
        gc.freeze()
