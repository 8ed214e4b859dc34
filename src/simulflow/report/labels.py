"""Positions the labels of a plot's points without overlaps. All lengths are typographic points."""

import math

import numpy as np

from simulflow.base.ragged import Array

LABEL_HEIGHT, DIGIT_WIDTH = 6.5, 3.9
MIN_DISTANCE = 8  # From a point to the centre of its label.


def position_labels(points: Array, texts: list[str], plot_size: Array) -> Array:
    """Return the centre [point, 2] of each label, within a plot of `plot_size` (width, height).

    Each label in turn takes the nearest candidate position with the fewest overlaps.
    """
    radii, angles = np.meshgrid(np.arange(MIN_DISTANCE, 200, 4), np.arange(16) * math.pi / 8 + 1)
    offsets = np.stack([radii * np.cos(angles), radii * np.sin(angles)], -1)
    offsets = offsets.transpose(1, 0, 2).reshape(-1, 2)
    centres, half_sizes = points, np.full_like(points, 3)  # The boxes of the points and the labels.
    for point, text in zip(points, texts, strict=True):
        half_size = np.array([DIGIT_WIDTH * len(text) + 1, LABEL_HEIGHT]) / 2
        candidates = point + offsets
        overlap_counts = (abs(candidates[:, None] - centres) < half_sizes + half_size).all(2).sum(1)
        is_outside = ((candidates < half_size) | (candidates > plot_size - half_size)).any(1)
        best = candidates[np.argmin(overlap_counts + len(centres) * is_outside)]
        centres, half_sizes = np.vstack([centres, best]), np.vstack([half_sizes, half_size])
    return centres[len(points) :]
