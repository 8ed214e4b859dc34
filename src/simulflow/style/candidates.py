"""Candidate rules: phrase changes that occur in the (translation, interpretation) pairs of several
speeches, found by diffing each pair or by looking up paraphrases."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise, product

from rapidfuzz.distance import Indel

from simulflow.paraphrase.lookup import ParaphraseTable
from simulflow.paraphrase.settings import SLOT
from simulflow.style.constraints import MeaningGuard, is_contraction
from simulflow.style.pairs import StylePair
from simulflow.style.rules import Phrase, find_slot_ends
from simulflow.text.ngrams import SENTENCE_BOUNDARY

MAX_PHRASE_TOKENS = 4
MIN_SPEECH_COUNT = 3
# No rule may contain a sentence terminator, or a lone apostrophe, which may mark a possessive.
_FORBIDDEN_TOKENS = frozenset(".?!。？！'")
PhraseChange = tuple[Phrase, Phrase]  # (old phrase, new phrase)


def find_candidate_changes(
    pairs: Sequence[StylePair],
    paraphrase_table: ParaphraseTable | None,
    guard: MeaningGuard,
    names: set[str],
) -> tuple[dict[PhraseChange, list[int]], set[PhraseChange]]:
    """Collect the phrase changes that may become rules. None may add a token in `names`.

    Returns:
        The indices of the pairs in which each change occurs, and the subset of the changes that
        were found only through `paraphrase_table`.
    """
    observed: dict[PhraseChange, list[int]] = defaultdict(list)
    for index, pair in enumerate(pairs):
        for change in _extract_changes(*pair.tokens):
            observed[change].append(index)
    observed.update(_find_contractions(pairs))

    def is_usable(change: PhraseChange, indices: list[int]) -> bool:
        is_frequent = len({pairs[index].speech for index in indices}) >= MIN_SPEECH_COUNT
        added_names = names.intersection(change[1]).difference(change[0])
        return (
            is_frequent
            and not added_names
            and _is_valid_rewording(*change)
            and guard.is_rule_allowed(*change)
        )

    changes = {
        change: indices for change, indices in observed.items() if is_usable(change, indices)
    }
    paraphrases = {
        change: indices
        for change, indices in (
            _find_paraphrases(pairs, paraphrase_table) if paraphrase_table else ()
        )
        if change not in changes and is_usable(change, indices)
    }
    return dict(sorted((changes | paraphrases).items())), set(paraphrases)


def _extract_changes(written: Phrase, spoken: Phrase) -> Iterator[PhraseChange]:
    """Yield the changes in the token diff of a translation and its interpretation.

    These are each short hunk, with and without one token of context on each side; deleted
    punctuation; a deleted parenthetical, as a slot between its punctuation; and two consecutive
    hunks with a slot between them.
    """
    blocks = Indel.opcodes(written, spoken).as_matching_blocks()
    hunks = [
        (left.a + left.size, right.a, left.b + left.size, right.b)
        for left, right in pairwise(blocks)
    ][:-1]
    for start, stop, spoken_start, spoken_stop in hunks:
        for left, right in product((0, 1), (0, 1)):
            old = written[start - left : stop + right]
            new = spoken[spoken_start - left : spoken_stop + right]
            if max(len(old), len(new)) <= MAX_PHRASE_TOKENS and old[-1:] != (SENTENCE_BOUNDARY,):
                yield old, new
        # A hunk of any length that shortens the text counts as a deletion of its punctuation.
        for index in range(start, stop) if spoken_stop - spoken_start < stop - start else ():
            if not written[index][0].isalnum():
                yield written[index : index + 1], ()
                yield written[index : index + 2], written[index + 1 : index + 2]
        if (
            spoken_start == spoken_stop
            and not (written[start][0].isalnum() or written[stop - 1][0].isalnum())
            and stop - 1 in find_slot_ends(written, start + 1)
        ):
            yield (written[start], SLOT, written[stop - 1]), ()
    for first, second in pairwise(hunks):
        old_left, old_right = written[first[0] : first[1]], written[second[0] : second[1]]
        new_left, new_right = spoken[first[2] : first[3]], spoken[second[2] : second[3]]
        is_short = max(len(old_left + old_right), len(new_left + new_right)) <= MAX_PHRASE_TOKENS
        if is_short and old_left and old_right and second[0] in find_slot_ends(written, first[1]):
            yield (*old_left, SLOT, *old_right), (*new_left, SLOT, *new_right)


def _find_contractions(pairs: Sequence[StylePair]) -> Iterator[tuple[PhraseChange, list[int]]]:
    """Yield each contraction with the indices of its pairs, ignoring positions within a pair.

    Only the most frequent expansion of a contraction is kept, so "it was" never becomes "it's".
    """
    expansions: dict[str, dict[Phrase, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, pair in enumerate(pairs):
        written, spoken = pair.tokens
        for contraction in sorted({token for token in spoken if "'" in token[1:]}):
            for bigram in dict.fromkeys(pairwise(written)):
                if is_contraction(bigram, [contraction]):
                    expansions[contraction][bigram].append(index)
    for contraction, indices_by_expansion in expansions.items():
        expansion, indices = max(indices_by_expansion.items(), key=lambda entry: len(entry[1]))
        yield (expansion, (contraction,)), indices


def _find_paraphrases(
    pairs: Sequence[StylePair], table: ParaphraseTable
) -> Iterator[tuple[PhraseChange, list[int]]]:
    """Yield paraphrases, each with the pairs whose interpretation has it instead of the phrase."""

    def collect_ngrams(tokens: Phrase) -> set[Phrase]:
        lengths = range(1, MAX_PHRASE_TOKENS + 1)
        return {
            tokens[start : start + length] for length in lengths for start in range(len(tokens))
        }

    spoken_ngrams = [collect_ngrams(pair.tokens[1]) for pair in pairs]
    indices_by_phrase: dict[Phrase, list[int]] = defaultdict(list)
    for index, pair in enumerate(pairs):
        for phrase in collect_ngrams(pair.tokens[0][1:-1]) - spoken_ngrams[index]:
            indices_by_phrase[phrase].append(index)
    for old, indices in sorted(indices_by_phrase.items()):
        if len(indices) < MIN_SPEECH_COUNT:
            continue
        for paraphrase in table.get_top_paraphrases(" ".join(old), 5):
            new = tuple(paraphrase.split())
            if not Counter(new) < Counter(old):  # Skip paraphrases that only delete tokens.
                yield (old, new), [index for index in indices if new in spoken_ngrams[index]]


def _is_valid_rewording(old: Phrase, new: Phrase) -> bool:
    """Whether the change removes a token, adds no punctuation and contains no sentence end."""
    added = Counter(new) - Counter(old)
    return (
        bool(Counter(old) - Counter(new))
        and _FORBIDDEN_TOKENS.isdisjoint(old + new)
        and all(token[0].isalnum() for token in added)
        and SENTENCE_BOUNDARY not in old[1:] + new[1:]
    )
