"""Kernels that select a phrase's candidate paraphrases and compute their ranking features."""

import numpy as np

from simulflow.base.jit import inline_kernel, kernel
from simulflow.base.ragged import Array
from simulflow.paraphrase.graph import CONTENT, PUNCTUATION, GraphArrays

SHORT_DEPTH_FACTOR = 10  # Multiplies `max_per_pivot` for a phrase that takes short candidates.
# For a phrase e1 and a candidate e2, the first seven features are sums over the shared pivots f.
FEATURE_NAMES = (
    "probability",  # p(f|e1) p(e2|f) (Bannard and Callison-Burch 2005).
    "reverse_probability",  # p(f|e2) p(e1|f)
    "weighted",  # "probability" times both per-token lexical weights (Zhao et al. 2008).
    "reverse_weighted",
    "overlap",  # sqrt(p(f|e1) p(f|e2)): the Bhattacharyya coefficient.
    "shared_count",  # min(count(e1, f), count(e2, f))
    "pivots",  # The number of shared pivots.
    "phrase_count",  # count(e1)
    "paraphrase_count",  # count(e2)
    "shorter_length",  # In tokens.
    "length_difference",
    "spelling",  # The Dice coefficient of the byte trigrams.
    "content_swapped",  # The minimum, over both sides, of the content words that only it has.
    "content_added",  # The absolute difference of those two counts.
    "function_swapped",  # Likewise for function words.
    "function_added",
    "punctuation",  # The punctuation tokens that only one side has.
    "padded",  # 1 if one side only adds function words or punctuation to the other.
)


@kernel
def select_candidates(
    graph: GraphArrays, phrase_ids: Array, limits: Array, max_per_pivot: int, probs: Array
) -> tuple[Array, Array]:
    """Return the (phrase id, candidate id) pairs of the most probable candidates, by phrase.

    `limits` [phrase, 2] gives the number of candidates of any length, and the number of additional
    short ones. `probs` is a work buffer with a zero per phrase of the graph, and is left zeroed.
    """
    pair_phrases, pair_candidates = (
        np.empty(limits.sum(), np.int32),
        np.empty(limits.sum(), np.int32),
    )
    visited, pair_count = np.empty(1024, np.int32), 0
    for row, phrase_id in enumerate(phrase_ids):
        visited_count, depth = 0, max_per_pivot * (SHORT_DEPTH_FACTOR if limits[row, 1] else 1)
        first_edge, stop_edge = graph.phrase_offsets[phrase_id], graph.phrase_offsets[phrase_id + 1]
        if stop_edge - first_edge == 1 and not limits[row, 1]:
            depth = min(depth, limits[row, 0] + 1)  # With one pivot, its order is the final order.
        for edge in range(first_edge, stop_edge):
            start = graph.pivot_offsets[graph.pivot_ids[edge]]
            stop = min(graph.pivot_offsets[graph.pivot_ids[edge] + 1], start + depth)
            while visited_count + stop - start > len(visited):
                visited = np.concatenate((visited, visited))
            for index in range(start, stop):
                candidate_id = graph.phrase_ids_by_pivot[index]
                if candidate_id != phrase_id:
                    if not probs[candidate_id]:
                        visited[visited_count], visited_count = candidate_id, visited_count + 1
                    probs[candidate_id] += max(
                        1e-30, graph.p_pivot[edge] * graph.p_phrase_by_pivot[index]
                    )
        scores = np.empty(visited_count, np.float32)
        for index in range(visited_count):
            scores[index], probs[visited[index]] = probs[visited[index]], 0
        for limit in limits[row]:
            rank = visited_count - limit
            threshold = np.partition(scores, rank)[rank] if 0 < limit < visited_count else 0
            tie_count = limit - (scores > threshold).sum()
            for index in range(visited_count if limit else 0):
                if scores[index] > threshold or (scores[index] == threshold > 0 and tie_count > 0):
                    tie_count -= scores[index] == threshold
                    pair_phrases[pair_count], pair_candidates[pair_count] = (
                        phrase_id,
                        visited[index],
                    )
                    scores[index], pair_count = 0, pair_count + 1
            # The second limit admits single tokens, and frequent bigrams at a lower priority.
            for index in range(visited_count if limits[row, 1] else 0):
                candidate_id = visited[index]
                length = graph.token_offsets[candidate_id + 1] - graph.token_offsets[candidate_id]
                is_frequent_bigram = length == 2 and graph.phrase_counts[candidate_id] > 4
                scores[index] *= 1 if length == 1 else 0.01 * is_frequent_bigram
    return pair_phrases[:pair_count], pair_candidates[:pair_count]


@kernel
def compute_features(
    graph: GraphArrays, phrase_ids: Array, candidate_ids: Array, features: Array
) -> None:
    """Fill the zeroed `features` [pair, feature], in the order of FEATURE_NAMES."""
    trigram_sets = np.zeros((2, 8), np.uint64)
    for row in range(len(features)):
        phrase_id, candidate_id = phrase_ids[row], candidate_ids[row]
        _sum_over_pivots(graph, phrase_id, candidate_id, features, row)
        features[row, 7] = graph.phrase_counts[phrase_id]
        features[row, 8] = graph.phrase_counts[candidate_id]
        length = graph.token_offsets[phrase_id + 1] - graph.token_offsets[phrase_id]
        other_length = graph.token_offsets[candidate_id + 1] - graph.token_offsets[candidate_id]
        features[row, 9], features[row, 10] = min(length, other_length), abs(length - other_length)
        if not row or phrase_id != phrase_ids[row - 1]:
            _hash_trigrams(graph, phrase_id, trigram_sets, 0)
        _hash_trigrams(graph, candidate_id, trigram_sets, 1)
        shared_count = total_count = 0
        for index in range(8):
            shared_count += _count_bits(trigram_sets[0, index] & trigram_sets[1, index])
            total_count += _count_bits(trigram_sets[0, index]) + _count_bits(trigram_sets[1, index])
        features[row, 11] = 2 * shared_count / total_count
        content, function, punctuation = _count_unshared_tokens(graph, phrase_id, candidate_id)
        other_content, other_function, other_punctuation = _count_unshared_tokens(
            graph, candidate_id, phrase_id
        )
        features[row, 12] = min(content, other_content)
        features[row, 13] = abs(content - other_content)
        features[row, 14] = min(function, other_function)
        features[row, 15] = abs(function - other_function)
        features[row, 16] = punctuation + other_punctuation
        features[row, 17] = (
            content + other_content == 0
            and min(function, other_function) == 0
            and (length != other_length or function + other_function == 0 < punctuation)
        )


@inline_kernel
def _sum_over_pivots(
    graph: GraphArrays, phrase_id: int, candidate_id: int, features: Array, row: int
) -> None:
    """Accumulate the first seven features. Each pivot of the phrase with fewer pivots is found
    among those of the other by binary search."""
    offsets, pivot_ids = graph.phrase_offsets, graph.pivot_ids
    is_swapped = (
        offsets[phrase_id + 1] - offsets[phrase_id]
        > offsets[candidate_id + 1] - offsets[candidate_id]
    )
    scanned_id, searched_id = (candidate_id, phrase_id) if is_swapped else (phrase_id, candidate_id)
    low = offsets[searched_id]
    for edge in range(offsets[scanned_id], offsets[scanned_id + 1]):
        high = offsets[searched_id + 1]
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if pivot_ids[middle] < pivot_ids[edge] else (low, middle)
        if low < offsets[searched_id + 1] and pivot_ids[low] == pivot_ids[edge]:
            e1_edge, e2_edge = (low, edge) if is_swapped else (edge, low)
            forward = graph.p_pivot[e1_edge] * graph.p_phrase[e2_edge]
            reverse = graph.p_pivot[e2_edge] * graph.p_phrase[e1_edge]
            features[row, 0] += forward
            features[row, 1] += reverse
            features[row, 2] += forward * graph.lex_pivot[e1_edge] * graph.lex_phrase[e2_edge]
            features[row, 3] += reverse * graph.lex_pivot[e2_edge] * graph.lex_phrase[e1_edge]
            features[row, 4] += np.sqrt(graph.p_pivot[e1_edge] * graph.p_pivot[e2_edge])
            features[row, 5] += min(graph.edge_counts[e1_edge], graph.edge_counts[e2_edge])
            features[row, 6] += 1


@inline_kernel
def _hash_trigrams(graph: GraphArrays, phrase_id: int, bit_sets: Array, row: int) -> None:
    """Set `bit_sets[row]` to the 512-bit hash set of the byte trigrams of a phrase's tokens."""
    for index in range(8):
        bit_sets[row, index] = 0
    for position in range(graph.token_offsets[phrase_id], graph.token_offsets[phrase_id + 1]):
        token_id, trigram = graph.token_ids[position], 32  # Each token starts with a space.
        for index in range(graph.byte_offsets[token_id], graph.byte_offsets[token_id + 1]):
            trigram = (trigram << 8 | graph.token_bytes[index]) & 0xFFFFFF
            bit = (trigram * 0x9E3779B1 >> 23) & 511
            bit_sets[row, bit >> 6] |= np.uint64(1) << np.uint64(bit & 63)


@inline_kernel
def _count_bits(value: np.uint64) -> int:
    count = 0
    while value:
        value &= value - np.uint64(1)
        count += 1
    return count


@inline_kernel
def _count_unshared_tokens(
    graph: GraphArrays, phrase_id: int, other_id: int
) -> tuple[int, int, int]:
    """Count the content words, function words and punctuation that only `phrase_id` has."""
    content = function = punctuation = 0
    for position in range(graph.token_offsets[phrase_id], graph.token_offsets[phrase_id + 1]):
        token_id, is_shared = graph.token_ids[position], False
        for index in range(graph.token_offsets[other_id], graph.token_offsets[other_id + 1]):
            is_shared |= graph.token_ids[index] == token_id
        if not is_shared:
            content += graph.token_classes[token_id] == CONTENT
            punctuation += graph.token_classes[token_id] == PUNCTUATION
            function += PUNCTUATION < graph.token_classes[token_id] < CONTENT
    return content, function, punctuation
