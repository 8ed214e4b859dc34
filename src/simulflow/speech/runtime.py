"""The base of each recogniser family's runtime, which batches the requests of many talks.

A transcriber is a generator, as a policy is: it yields a request and is sent the answer. The same
code therefore serves one talk on a CPU and hundreds of talks on a GPU.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch

from simulflow.runtimes.batching import run_in_batches

MAX_HOST_CALL_THREADS = 8

# Yields a `HostCall` or a request of its recogniser's family, and is sent the answer.
type SpeechTask[T] = Generator[Any, Any, T]


class HostCall(NamedTuple):
    """A request for the result of `function`, which may run in a thread during the network's pass.

    That saves time only if `function` releases the GIL.
    """

    function: Callable[[], Any]


class SpeechRuntime(ABC):
    """Owns the caches of up to `talk_count` talks. One thread at a time may use it."""

    def __init__(self, device: torch.device, talk_count: int) -> None:
        self.talk_count = talk_count
        # On a CPU, the network's pass already occupies the threads that the user allows.
        is_offloaded = device.type != "cpu" and talk_count > 1
        self.executor = ThreadPoolExecutor(MAX_HOST_CALL_THREADS) if is_offloaded else None

    def run_tasks[T](self, tasks: Iterable[SpeechTask[T]]) -> Iterator[T]:
        """Run up to `talk_count` of the `tasks` at a time, and yield their results in order."""
        return run_in_batches(tasks, self.talk_count, lambda _: None, self.answer_requests)

    @torch.inference_mode()
    def answer_requests(self, requests: Sequence[Any]) -> list[Any]:
        """Return the answers to `requests`, of which each talk has at most one."""
        network_requests = []
        getters: list[Callable[[], Any] | None] = []
        for request in requests:
            if not isinstance(request, HostCall):
                network_requests.append(request)
                getters.append(None)
            elif self.executor:
                getters.append(self.executor.submit(request.function).result)
            else:
                getters.append(request.function)
        answers = iter(self.answer_network_requests(network_requests))
        return [get_answer() if get_answer else next(answers) for get_answer in getters]

    @abstractmethod
    def answer_network_requests(self, requests: Sequence[Any]) -> list[Any]:
        """Answer the family's own requests in as few passes of its network as possible.

        Args:
            requests: At most one request from each talk, of any types but `HostCall`.

        Returns:
            One answer for each request, in the same order.
        """
