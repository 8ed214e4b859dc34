"""Reading a pipe in a thread, since a recorder drops audio when its pipe is full."""

import queue
import threading
import time
from collections.abc import Iterator

from simulflow.base.ragged import Array
from simulflow.speech.settings import SAMPLE_RATE

MAX_QUEUED_BLOCKS = 20_000  # Several minutes.
MAX_LIVE_LEAD_SECONDS = 30  # A live source may have buffered this much audio before it is read.


class AudioPrefetcher:
    """Iterates over `blocks`, which a thread reads ahead. Its errors are raised in order."""

    def __init__(self, blocks: Iterator[Array]) -> None:
        self.queue: queue.Queue[Array | Exception | None] = queue.Queue(MAX_QUEUED_BLOCKS)
        self.start_time, self.sample_count, self.has_ended = time.monotonic(), 0, False
        threading.Thread(target=self._read_blocks, args=[blocks], daemon=True).start()

    def is_live(self) -> bool:
        """Return False if the source has ended or is faster than real time, as a piped file is."""
        lead_seconds = self.sample_count / SAMPLE_RATE - (time.monotonic() - self.start_time)
        return not self.has_ended and lead_seconds < MAX_LIVE_LEAD_SECONDS

    def __iter__(self) -> Iterator[Array]:
        while (block := self.queue.get()) is not None:
            if isinstance(block, Exception):
                raise block
            yield block

    def _read_blocks(self, blocks: Iterator[Array]) -> None:
        failure = None
        try:
            for block in blocks:
                self.sample_count += len(block)
                self.queue.put(block)
        except Exception as error:
            failure = error
        self.has_ended = True
        self.queue.put(failure)
