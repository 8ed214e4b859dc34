"""Answering the requests of many talks in shared passes of one Whisper model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from simulflow.speech.recognisers.whisper.decoder import decode_batch
from simulflow.speech.recognisers.whisper.encoder import encode_batch
from simulflow.speech.recognisers.whisper.requests import (
    DecodeTree,
    EncodeAudio,
    ReleaseCache,
    TokenPrediction,
    WhisperRequest,
)
from simulflow.speech.runtime import SpeechRuntime

if TYPE_CHECKING:
    from simulflow.speech.recognisers.whisper.model import WhisperRecogniser

MAX_ENCODER_BATCH_TALKS = 64  # More would take gigabytes of activations, and gain little speed.


class WhisperRuntime(SpeechRuntime):
    """Keeps each talk's keys and values in a row of one pool."""

    def __init__(self, whisper: "WhisperRecogniser", talk_count: int) -> None:
        super().__init__(whisper.device, talk_count)
        self.whisper, self.pool = whisper, whisper.create_pool(talk_count)

    def answer_network_requests(self, requests: Sequence[WhisperRequest]) -> list[Any]:
        for request in requests:
            if isinstance(request, ReleaseCache) and request.cache.row >= 0:
                self.pool.free_row(request.cache.row)
                request.cache.row = -1
        decodes = [request for request in requests if isinstance(request, DecodeTree)]
        predictions = iter(self.run_decoder(decodes) if decodes else ())
        # Nothing waits for the encoder, so a GPU runs it while the host continues the searches.
        encodes = [request for request in requests if isinstance(request, EncodeAudio)]
        for start in range(0, len(encodes), MAX_ENCODER_BATCH_TALKS):
            self.run_encoder(encodes[start : start + MAX_ENCODER_BATCH_TALKS])
        return [next(predictions) if isinstance(r, DecodeTree) else None for r in requests]

    def run_encoder(self, requests: Sequence[EncodeAudio]) -> None:
        """Run one encoder pass. A talk gets its row of the pool with its first request."""
        for request in requests:
            if request.cache.row < 0:
                request.cache.row = self.pool.allocate_row()
        encode_batch(self.whisper, self.pool, requests)

    def run_decoder(self, requests: Sequence[DecodeTree]) -> list[list[TokenPrediction]]:
        """Run one decoder pass, and return each request's predictions."""
        return decode_batch(self.whisper, self.pool, requests)
