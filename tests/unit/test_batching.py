from itertools import starmap

from hypothesis import given
from hypothesis import strategies as st

from simulflow.runtimes.batching import run_in_batches


@given(st.lists(st.integers(0, 4), max_size=12), st.integers(1, 4), st.integers(1, 3))
def test_batched_tasks_receive_their_responses_and_return_in_order(
    request_counts, group_size, group_count
):
    def sum_responses(index, request_count):
        total = 0
        for _ in range(request_count):
            total += (yield index) + sum((yield [index, index + 1]))
        return total

    def negate_requests(requests):
        assert len({request % 2 for request in requests}) == 1
        return (-request for request in requests)

    tasks = starmap(sum_responses, enumerate(request_counts))
    results = run_in_batches(
        tasks, group_size, lambda request: request % 2, negate_requests, group_count
    )
    assert list(results) == [-count * (3 * index + 1) for index, count in enumerate(request_counts)]
