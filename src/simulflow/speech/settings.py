"""The settings and time units of speech recognition. This module does not import torch."""

from dataclasses import dataclass

from simulflow.base.settings import Settings
from simulflow.errors import require

SAMPLE_RATE = 16_000  # In Hz.
FRAME_SAMPLES = 320  # A frame of 20 ms is the unit in which tokens are aligned with the audio.
DEFAULT_RECOGNISER = "openai/whisper-base"
MAX_STEP_SECONDS = 10  # The most audio that one update may add.


@dataclass(frozen=True)
class ListenerSettings(Settings):
    """How often a recogniser updates its transcript, and how much audio it decodes each time."""

    step: float = 1.0  # Seconds of audio between updates.
    pause: float = 2.0  # Seconds of silence after which all tentative words are committed.
    window: float = 16.0  # Seconds of buffered audio above which it is cut at a committed word.
    revisit: float = 1.5  # Seconds of already encoded audio that each update encodes again.
    hypotheses: int = 4  # The recogniser's beam size. 1 is greedy search.

    def __post_init__(self) -> None:
        require(
            0.1 <= self.step <= MAX_STEP_SECONDS, f"step must be from 0.1 to {MAX_STEP_SECONDS}"
        )
        require(3 <= self.window <= 20, "window must be from 3 to 20")
        require(0.3 <= self.pause <= 5, "pause must be from 0.3 to 5")
        require(1 <= self.hypotheses <= 16, "hypotheses must be from 1 to 16")
        self.require_at_least(0, "revisit")
