"""A check of the int8 product, which can run as a script on an emulated CPU without torch."""

import numpy as np

from simulflow.base import int8, tiles


def assert_extreme_products_are_exact():
    """Inputs and weights are at the ends of their ranges, where 16-bit sums would saturate."""
    rng = np.random.default_rng(0)
    matrix = np.vstack([np.ones((1, 2048)), -np.ones((1, 2048)), rng.normal(size=(78, 2048))])
    matrix[2, 1::2] = 0
    matrices = int8.pack_matrices([matrix[:5], matrix])
    weights = matrices.weights[matrices.starts[1, 0] :].reshape(2, -1, 64, 4)
    weights = weights.transpose(0, 2, 1, 3).reshape(128, -1)[:80].astype(np.int64)
    for row_count in range(1, 8):
        inputs = rng.choice(np.array([1, 77, 255], np.uint8), (row_count, 2048))
        inputs[0], actual = 255, np.empty((row_count, 80), np.float32)
        scales = np.ones(row_count, np.float32)
        int8.multiply_quantised((inputs, scales), matrices, 1, actual, int8.WRITE_MODE)
        expected = (inputs.astype(np.int64) - tiles.ZERO_POINT) @ weights.T
        assert (actual == expected.astype(np.float32) * matrices.scales[64:144]).all()


if __name__ == "__main__":
    assert_extreme_products_are_exact()
