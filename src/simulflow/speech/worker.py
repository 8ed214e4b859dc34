"""Continuous batching: a thread whose passes serve whichever updates are due."""

import queue
import threading
from concurrent.futures import Future
from typing import Any, NamedTuple

from simulflow.speech.runtime import SpeechRuntime, SpeechTask


class _PendingTask(NamedTuple):
    task: SpeechTask[Any]
    future: Future[Any]


class BatchWorker:
    """Runs tasks from any thread on one runtime. A new task joins the next pass."""

    def __init__(self, runtime: SpeechRuntime) -> None:
        self.runtime = runtime
        self.queue: queue.SimpleQueue[_PendingTask | None] = queue.SimpleQueue()
        self.thread = threading.Thread(target=self._run_tasks, daemon=True)
        self.thread.start()

    def submit_task[T](self, task: SpeechTask[T]) -> Future[T]:
        """Queue `task`, and return the future of its result, which cannot be cancelled."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        self.queue.put(_PendingTask(task, future))
        return future

    def stop(self) -> None:
        """End the thread after its current pass. Unfinished tasks are abandoned."""
        self.queue.put(None)
        self.thread.join()

    def _run_tasks(self) -> None:
        ready: list[tuple[_PendingTask, Any]] = []  # Each with the answer to its last request.
        while True:
            while not ready or not self.queue.empty():
                if not (pending := self.queue.get()):
                    return
                ready.append((pending, None))
            ready = self._run_pass(ready)

    def _run_pass(self, ready: list[tuple[_PendingTask, Any]]) -> list[tuple[_PendingTask, Any]]:
        unfinished, requests = [], []
        for pending, answer in ready:
            try:
                requests.append(pending.task.send(answer))
                unfinished.append(pending)
            except StopIteration as stop:
                pending.future.set_result(stop.value)
            except Exception as error:
                pending.future.set_exception(error)
        try:
            return list(zip(unfinished, self.runtime.answer_requests(requests), strict=True))
        except Exception as error:
            for pending in unfinished:
                pending.future.set_exception(error)
            return []
