"""Runs many tasks at once, so that requests of one kind are computed in a batch."""

from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from typing import Any

# A task of any runtime, which need not make the requests of a translation policy.
type AnyTask[T] = Generator[object, Any, T]
BatchKey = Callable[[Any], Hashable]
BatchHandler = Callable[[Sequence[Any]], Iterable[Any]]
# Each task with its index, and an iterable of the responses to the tasks' pending requests.
_Group = tuple[list[tuple[int, AnyTask[Any]]], Iterable[Any]]


def run_in_batches[T](
    tasks: Iterable[AnyTask[T]],
    group_size: int,
    get_batch_key: BatchKey,
    answer_batch: BatchHandler,
    group_count: int = 1,
) -> Iterator[T]:
    """Yield the results of `tasks` in order.

    Args:
        tasks: Generators that each yield one request, or a list of them, at a time.
        group_size: The maximum number of tasks whose requests are batched together.
        get_batch_key: Requests of a group that have equal keys form a batch.
        answer_batch: Returns a batch's responses. They are iterated only in the group's next turn,
            so it may compute them asynchronously.
        group_count: The maximum number of groups, which take turns.
    """
    unstarted = enumerate(tasks)
    groups: deque[_Group] = deque()
    results: dict[int, T] = {}
    next_index = 0
    while True:
        members, responses = ([], ()) if len(groups) < group_count else groups.popleft()
        resumable = [
            (*member, response) for member, response in zip(members, responses, strict=True)
        ]
        while len(resumable) < group_size and (member := next(unstarted, None)):
            resumable.append((*member, None))
        if not resumable and not groups:
            return
        if not resumable:  # There are no tasks left for a further group.
            group_count = len(groups)
        members, requests = [], []
        for index, task, response in resumable:
            try:
                requests.append(task.send(response))
                members.append((index, task))
            except StopIteration as stop:
                results[index] = stop.value
        if members:
            groups.append((members, _start_batches(requests, get_batch_key, answer_batch)))
        while next_index in results:
            yield results.pop(next_index)
            next_index += 1


def _start_batches(
    requests: list[Any], get_batch_key: BatchKey, answer_batch: BatchHandler
) -> Iterator[Any]:
    """Start all batches now, and return a lazy iterator of the responses to `requests`."""
    flat_requests = [
        r for request in requests for r in (request if type(request) is list else (request,))
    ]
    keys = list(map(get_batch_key, flat_requests))
    batches: dict[Hashable, list[Any]] = {}
    for batch_key, request in zip(keys, flat_requests, strict=True):
        batches.setdefault(batch_key, []).append(request)
    started = {batch_key: answer_batch(batch) for batch_key, batch in batches.items()}

    def read_responses() -> Iterator[Any]:
        finished = {batch_key: iter(list(responses)) for batch_key, responses in started.items()}
        responses = map(next, map(finished.__getitem__, keys))
        for request in requests:
            yield [next(responses) for _ in request] if type(request) is list else next(responses)

    return read_responses()
