"""The `/stream` endpoint: it receives source words, and sends the displayed translation."""

import asyncio
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from typing import Any

from simulflow.errors import require
from simulflow.serving.sockets import SocketSession, parse_message
from simulflow.text.word_stream import WordBuffer
from simulflow.translation.translator import Translator

MAX_SENTENCE_WORDS = 2000  # An unsegmented stream has no such limit.


class TextSession(SocketSession):
    """One connection's stream."""

    def __init__(
        self, translator: Translator, unsegmented: bool, executor: ThreadPoolExecutor
    ) -> None:
        self.translator, self.unsegmented, self.executor = translator, unsegmented, executor
        self.stream, self.word_count = translator.stream(unsegmented), 0
        self.buffer = WordBuffer(translator.split_words)

    async def handle_message(self, data: Any) -> AsyncIterator[dict[str, Any]]:
        start_time = time.perf_counter()
        message = parse_message(data, {"text": "", "last": False, "reset": False})
        text, last, reset = message.values()
        # A message that is rejected must change nothing, so it is pushed to a copy of the buffer.
        buffer = WordBuffer(self.translator.split_words) if reset else copy(self.buffer)
        words = buffer.push_text(text)
        word_count = len(words) + self.word_count * (not reset)
        require(
            self.unsegmented or word_count <= MAX_SENTENCE_WORDS,
            f"a sentence may have at most {MAX_SENTENCE_WORDS} words. "
            'Send "last", or connect with ?unsegmented=1',
        )
        if reset:
            self.stream = self.translator.stream(self.unsegmented)
        self.buffer = WordBuffer(self.translator.split_words) if last else buffer
        self.word_count, finished = word_count * (not last), []
        # Word by word, so that a long message does not block the other connections.
        for number, word in enumerate(words or [""], 1):
            future = self.executor.submit(self.stream.push, word, last and number >= len(words))
            output = await asyncio.wrap_future(future)
            finished += self.stream.finished
        elapsed_ms = round(1000 * (time.perf_counter() - start_time), 2)
        yield {"screen": output, "finished": finished, "ms": elapsed_ms}
