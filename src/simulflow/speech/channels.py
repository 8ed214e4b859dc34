"""Downmixing to mono without phase cancellation."""

import math

import numpy as np

from simulflow.base.ragged import Array
from simulflow.speech.settings import SAMPLE_RATE

CHUNK_SAMPLES = 1024  # The polarities are constant within a chunk.
TIME_CONSTANT_SECONDS = 0.1  # The time constant of the covariance's exponential moving average.
INVERSION_CORRELATION = -0.5


class ChannelMixer:
    """Averages all the channels of one stream, and inverts those that would cancel the others.

    A downmix for loudspeakers would omit some channels. A channel is inverted when its correlation
    with the sum of the others falls below INVERSION_CORRELATION. That reverses the correlation's
    sign, so polarities do not alternate between chunks.
    """

    def __init__(self, channel_count: int) -> None:
        self.polarities = np.ones(channel_count, np.float32)
        self.covariance = np.zeros((channel_count, channel_count))

    def mix_channels(self, samples: Array) -> Array:
        """Return the mono mix [time] of `samples` [time, channels], both at SAMPLE_RATE."""
        channel_count = len(self.polarities)
        if channel_count == 1:
            return samples[:, 0]
        mono = np.empty(len(samples), np.float32)
        for start in range(0, len(samples), CHUNK_SAMPLES):
            chunk = samples[start : start + CHUNK_SAMPLES]
            self._update_polarities(chunk)
            mono[start : start + CHUNK_SAMPLES] = chunk @ self.polarities / channel_count
        return mono

    def _update_polarities(self, chunk: Array) -> None:
        centred = chunk - chunk.mean(0, np.float64)
        covariance = centred.T @ centred
        # Dividing by the power keeps a loud chunk from outweighing the quiet ones after it.
        if power := covariance.trace():
            weight = -math.expm1(-len(chunk) / SAMPLE_RATE / TIME_CONSTANT_SECONDS)
            self.covariance += weight * (covariance / power - self.covariance)
        if (self.covariance * np.outer(self.polarities, self.polarities)).min() >= 0:
            return
        for index in reversed(range(len(self.polarities))):
            others = self.polarities.copy()
            others[index] = 0
            products = self.covariance @ others
            scale = math.sqrt(max(0, self.covariance[index, index] * (others @ products)))
            if self.polarities[index] * products[index] < INVERSION_CORRELATION * scale:
                self.polarities[index] *= -1
