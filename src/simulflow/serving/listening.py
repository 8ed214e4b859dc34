"""The `/listen` endpoint: it receives 16-bit samples, and sends captions."""

import asyncio
import json
import math
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from simulflow.errors import require
from simulflow.serving.sockets import SocketSession
from simulflow.speech.audio import AudioConverter, validate_raw_format
from simulflow.speech.listener import Captions, Listener
from simulflow.speech.recognisers.protocols import Recogniser
from simulflow.speech.settings import SAMPLE_RATE
from simulflow.speech.worker import BatchWorker
from simulflow.traces.updates import Update
from simulflow.translation.translator import Translator


class TalkScheduler:
    """Assigns connections to workers, each of which batches the updates of its connections."""

    def __init__(self, recogniser: Recogniser, max_talks: int, threads: int) -> None:
        """A GPU gets one worker, and a CPU one for each of its `threads`."""
        worker_count = min(threads, max_talks) if recogniser.device.type == "cpu" else 1
        talk_count = math.ceil(max_talks / worker_count)
        workers = (BatchWorker(recogniser.create_runtime(talk_count)) for _ in range(worker_count))
        self.recogniser, self.connection_counts = recogniser, dict.fromkeys(workers, 0)

    def acquire_worker(self) -> BatchWorker:
        worker = min(self.connection_counts, key=self.connection_counts.__getitem__)
        self.connection_counts[worker] += 1
        return worker

    def release_worker(self, worker: BatchWorker) -> None:
        self.connection_counts[worker] -= 1

    def stop_workers(self) -> None:
        for worker in self.connection_counts:
            worker.stop()


class TalkSession(SocketSession):
    """One connection's talks, one after another."""

    def __init__(
        self,
        scheduler: TalkScheduler,
        translator: Translator,
        query: Mapping[str, str],
        executor: ThreadPoolExecutor,
    ) -> None:
        language = query.get("language") or translator.backend.source_language or ""
        require(language, "give the spoken language, as in /listen?language=de")
        numbers = query.get("rate", str(SAMPLE_RATE)), query.get("channels", "1")
        require(
            all(n.isdecimal() and len(n) < 9 for n in numbers),
            "`rate` and `channels` must be positive integers",
        )
        self.sample_rate, self.channel_count = map(int, numbers)
        validate_raw_format(self.sample_rate, self.channel_count)
        translators = {translator.backend.target_language or "": translator}
        self.listener = Listener(scheduler.recogniser, language, translators)
        self.executor = executor
        self._start_talk()
        self.scheduler, self.worker = scheduler, scheduler.acquire_worker()
        self.last_update: Future[Update] | None = None

    def _start_talk(self) -> None:
        self.stream, self.converter = self.listener.stream(), AudioConverter()

    async def handle_message(self, data: bytes | str) -> AsyncIterator[dict[str, Any]]:
        if isinstance(data, bytes):
            samples = self.converter.convert_raw(data, self.sample_rate, self.channel_count)
        else:
            message = None
            with suppress(ValueError, RecursionError):
                message = json.loads(data)
            require(message == {"last": True}, 'send audio as binary, and {"last": true} to end it')
            samples = self.converter.convert_frame(None)
        for task in self.stream.add_audio(samples, last=isinstance(data, str)):
            self.last_update = self.worker.submit_task(task)
            update = await asyncio.wrap_future(self.last_update)
            captions = self.executor.submit(self.stream.create_captions, update)
            yield _build_message(await asyncio.wrap_future(captions))
        if self.stream.has_ended:
            self._start_talk()

    def close(self) -> None:
        """Free the talk's caches, after any update that is still running."""
        self.scheduler.release_worker(self.worker)
        if self.last_update:
            task = self.stream.transcriber.release_caches()
            self.last_update.add_done_callback(lambda _: self.worker.submit_task(task))


def _build_message(captions: Captions) -> dict[str, Any]:
    def serialise_text(update: Update) -> dict[str, Any]:
        return {
            "committed": [passage._asdict() for passage in update.committed],
            "tentative": update.tentative,
        }

    transcript, output, behind = captions
    assert transcript
    return {
        "heard": output.heard,
        "behind": round(behind, 3),
        "last": output.last,
        "pause": output.pause,
        "transcript": serialise_text(transcript),
        "translation": serialise_text(output),
    }
