"""Voice activity detection with Silero's model, since Whisper invents text for non-speech audio.

The model has two faults that this module compensates for. It rejects a speaker who is quieter than
the previous one, so its input is level-normalised. It accepts the first 200 ms of a low tone, so
blocks with a tone's spectrum need a higher probability. Whisper skips quiet speech too, so the
output is amplified.
"""

from collections.abc import Iterator
from functools import cache
from importlib.metadata import distribution
from typing import Any

import numpy as np

from simulflow.base.ragged import Array
from simulflow.errors import require_extra
from simulflow.speech.settings import SAMPLE_RATE

BLOCK_SAMPLES = 512  # Samples that are classified together.
CONTEXT_SAMPLES = 64  # The model's input includes this many samples before each block.
ONSET_PROBABILITY, OFFSET_PROBABILITY = 0.5, 0.25
TONE_LIKE_PROBABILITY = 0.85  # The threshold for a stationary block, and for a tonal onset.

# The RMS level of the loudest blocks after normalisation, and how fast the gain may rise.
DETECTOR_LEVEL_DB, DETECTOR_RELEASE_DB_PER_SECOND = -12, 30
OUTPUT_LEVEL_DB, OUTPUT_RELEASE_DB_PER_SECOND = -20, 10
MIN_LEVEL_DB = -90  # One step of 16-bit audio. It bounds the gains.

PEAK_BIN_COUNT = 12  # Frequency bins that three sinusoids occupy.
MAX_PEAK_POWER_SHARE = 0.99  # A block with more power in those bins is tonal.
STATIONARITY_LAG_BLOCKS = 2
MAX_SPECTRAL_SIMILARITY = 0.97  # A block with a higher cosine similarity at that lag is stationary.
_HANN_WINDOW = np.hanning(BLOCK_SAMPLES).astype(np.float32)
_RAMP = np.linspace(0, 1, BLOCK_SAMPLES, dtype=np.float32)


@cache
def _load_model() -> Any:
    with require_extra("speech"):
        import onnxruntime

        # Importing Silero's package would set torch's threads to one.
        data = distribution("silero-vad").locate_file("silero_vad/data")
    options = onnxruntime.SessionOptions()
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    file = f"{data}/silero_vad_16k_sequence.onnx"
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])


class AutomaticGain:
    """The gain that brings an envelope with an instant attack to `target_level_db`."""

    def __init__(self, target_level_db: float, release_db_per_second: float) -> None:
        self.target_level_db = target_level_db
        self.release_db = release_db_per_second * BLOCK_SAMPLES / SAMPLE_RATE
        self.envelope_db = float(MIN_LEVEL_DB)

    def compute_gains(self, levels_db: list[float]) -> list[float]:
        """Return the linear gain for each of the next blocks, from their RMS levels."""
        gains = []
        for level_db in levels_db:
            self.envelope_db = max(level_db, self.envelope_db - self.release_db)
            gains.append(10 ** ((self.target_level_db - self.envelope_db) / 20))
        return gains


class VoiceDetector:
    """The state of voice activity detection for one stream."""

    def __init__(self) -> None:
        self.model, self.is_voiced = _load_model(), False
        self.hidden = self.cell = np.zeros((1, 1, 128), np.float32)
        self.pending_samples = np.zeros(CONTEXT_SAMPLES, np.float32)
        self.detector_control = AutomaticGain(DETECTOR_LEVEL_DB, DETECTOR_RELEASE_DB_PER_SECOND)
        self.output_control = AutomaticGain(OUTPUT_LEVEL_DB, OUTPUT_RELEASE_DB_PER_SECOND)
        self.output_gain = self.speech_gain = 1.0
        self.recent_spectra = np.zeros(
            (STATIONARITY_LAG_BLOCKS, BLOCK_SAMPLES // 2 + 1), np.float32
        )

    def classify_blocks(self, samples: Array, last: bool) -> Iterator[tuple[Array, bool]]:
        """Classify the blocks that `samples` completes.

        Args:
            samples: Mono samples at SAMPLE_RATE, of any length.
            last: Whether the stream ends here. The final block is then padded with zeros.

        Yields:
            Each block, amplified if it is quiet, and whether it contains speech.
        """
        samples = np.concatenate([self.pending_samples, samples], dtype=np.float32)
        if last:
            samples = np.pad(samples, (0, (CONTEXT_SAMPLES - len(samples)) % BLOCK_SAMPLES))
        block_count = (len(samples) - CONTEXT_SAMPLES) // BLOCK_SAMPLES
        self.pending_samples = samples[block_count * BLOCK_SAMPLES :]
        if not block_count:
            return
        windows = np.lib.stride_tricks.sliding_window_view(samples, CONTEXT_SAMPLES + BLOCK_SAMPLES)
        centred = windows[::BLOCK_SAMPLES] - windows[::BLOCK_SAMPLES].mean(1, keepdims=True)
        levels_db = (10 * np.log10(centred.var(1) + 10 ** (MIN_LEVEL_DB / 10))).tolist()
        detector_gains = np.array(self.detector_control.compute_gains(levels_db), np.float32)
        output_gains = self.output_control.compute_gains(levels_db)
        normalised = centred * detector_gains[:, None]
        probabilities, self.hidden, self.cell = self.model.run(
            ["speech_probs", "hn", "cn"], {"input": normalised, "h": self.hidden, "c": self.cell}
        )
        tonal, stationary = self._classify_spectra(normalised[:, CONTEXT_SAMPLES:])
        for index, probability in enumerate(probabilities.ravel().tolist()):
            if stationary[index] or (tonal[index] and not self.is_voiced):
                self.is_voiced = probability > TONE_LIKE_PROBABILITY
            else:
                self.is_voiced = probability > (
                    OFFSET_PROBABILITY if self.is_voiced else ONSET_PROBABILITY
                )
            # Only the centred signal is amplified, so that a DC offset does not grow.
            added = centred[index, CONTEXT_SAMPLES:] * (self._ramp_gain(output_gains[index]) - 1)
            yield windows[index * BLOCK_SAMPLES, CONTEXT_SAMPLES:] + added, self.is_voiced

    def _ramp_gain(self, gain: float) -> Array:
        """Return a block's gain per sample, which ends at `gain` and is never below 1.

        A pause gets at most the gain of the last voiced block, so its noise does not swell.
        """
        if self.is_voiced:
            self.speech_gain = gain
        end_gain = max(1, min(gain, self.speech_gain))
        start_gain, self.output_gain = min(self.output_gain, 2 * end_gain), end_gain
        return start_gain + (end_gain - start_gain) * _RAMP

    def _classify_spectra(self, blocks: Array) -> tuple[list[bool], list[bool]]:
        """Return, for each block, whether it is a few sinusoids and whether it is stationary."""
        spectra = np.abs(np.fft.rfft(blocks * _HANN_WINDOW)) + 1e-9
        spectra /= np.linalg.norm(spectra, axis=1, keepdims=True)
        peak_shares = np.square(np.sort(spectra)[:, -PEAK_BIN_COUNT:]).sum(1)
        history = np.concatenate([self.recent_spectra, spectra])
        self.recent_spectra = history[-STATIONARITY_LAG_BLOCKS:]
        similarities = (spectra * history[:-STATIONARITY_LAG_BLOCKS]).sum(1)
        return (
            (peak_shares > MAX_PEAK_POWER_SHARE).tolist(),
            (similarities > MAX_SPECTRAL_SIMILARITY).tolist(),
        )
