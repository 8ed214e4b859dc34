"""Two custom metrics. In a config:

metrics: [examples/my_metrics.py:first_word, examples/my_metrics.py:numbers_kept]
budget: {first_word: 3, numbers_kept: 95}
"""

import re

from simulflow.metrics.metric import Metric


def first_word(sentence):
    """The number of source words before the first output. The score is its mean over the
    sentences for which it is not None, and lower is better."""
    counts = (count for count, output in enumerate(sentence.outputs, 1) if output)
    return next(counts, None)


def count_numbers(sentences):
    rows = []
    for sentence in sentences:
        source_numbers = set(re.findall(r"\d+", sentence.source))
        output_numbers = set(re.findall(r"\d+", sentence.final))
        rows.append([len(source_numbers & output_numbers), len(source_numbers)])
    return rows


# The formula gets the sum of each column.
numbers_kept = Metric(
    count_numbers,
    formula=lambda kept_count, total_count: 100 * kept_count / total_count,
    title="Numbers kept %",
    better="higher",
    digits=1,
)
