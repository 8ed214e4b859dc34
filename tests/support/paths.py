"""Directories of the repository that tests read."""

from pathlib import Path

SUPPORT_DIRECTORY = Path(__file__).parent
REPOSITORY_ROOT = SUPPORT_DIRECTORY.parents[1]
