"""The timing loop of the latency peers."""

import time

import sentencepiece


def time_prefixes(job, translate):
    """`translate(source ids, length)` returns that many ids."""
    tokeniser, times_ms = sentencepiece.SentencePieceProcessor(job["sentencepiece_path"]), []
    for prefix, length in job["prefixes"][:3] + job["prefixes"]:
        start_time = time.perf_counter()
        output = translate(tokeniser.encode(prefix), max(1, length))
        tokeniser.decode([token_id % len(tokeniser) for token_id in output])
        times_ms.append(1000 * (time.perf_counter() - start_time))
    return times_ms[3:]
