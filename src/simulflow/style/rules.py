"""Rewrite rules, their matches in a sentence, and the features by which a match is scored.

A sentence is a tuple of tokens with SENTENCE_BOUNDARY at both ends, so that a rule can be anchored
to the start of the sentence.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from simulflow.base.ragged import Array
from simulflow.corpus.token_edits import TokenEdit
from simulflow.paraphrase.settings import SLOT
from simulflow.style.constraints import SentenceFacts
from simulflow.text.ngrams import SENTENCE_BOUNDARY, TrigramModel, hash_words

Phrase = tuple[str, ...]
START_MARKER = "[start]"  # Stands for SENTENCE_BOUNDARY in a stored rule.
MAX_SLOT_WORDS = 8
# Smaller gains in log-odds are ignored, since near-synonyms ("must", "should") differ by less.
LOG_ODDS_MARGIN = 1.5
SMOOTHING_COUNT = 5  # Additive smoothing, which keeps the log-odds of a rare word near 0.
# These names are the keys of `weights` in style.json, and their order is that of `features`.
FEATURE_NAMES = (
    "gain",  # The rule's mean BLEU gain per match, with the interpretation as reference.
    "standard_error",  # The standard error of "gain", clustered by speech.
    "characters",  # The rule's mean chrF gain per match.
    "habit",  # The log of the fraction of matches at which an interpreter made the change.
    "words",  # The change in the word count.
    "punctuation",  # The change in the punctuation count, if no word changes.
    "paraphrase",  # 1 for a rule from the paraphrase table.
    "round_trip",  # The fraction of the rule's occurrences that are in round-trip pairs.
    "constant",
    "spoken",  # The change in log-probability under the trigram model of interpretations.
    "written",  # The change in log-probability under the trigram model of translations.
    "unseen",  # The number of new bigrams that are in neither trigram model.
    "interpreted",  # The gain in unigram log-odds of interpretation, above LOG_ODDS_MARGIN.
)
RULE_FEATURE_COUNT = FEATURE_NAMES.index("spoken")  # The later features depend on the sentence.


def pad_tokens(tokens: Iterable[str]) -> Phrase:
    """Add SENTENCE_BOUNDARY at both ends, and convert apostrophes to ASCII."""
    return (SENTENCE_BOUNDARY, *(token.replace("’", "'") for token in tokens), SENTENCE_BOUNDARY)


def format_phrase(phrase: Phrase) -> str:
    return " ".join(START_MARKER if token == SENTENCE_BOUNDARY else token for token in phrase)


@dataclass(frozen=True)
class RewriteRule:
    """Replaces the phrase `old` by `new`. The field names are keys of style.json."""

    old: str
    new: str
    speeches: int  # The number of speeches in which an interpreter made this change.
    origin: str  # "pairs", "round trips" or "paraphrases".
    features: list[float]  # The first RULE_FEATURE_COUNT features.

    def __post_init__(self) -> None:
        old, new = self.phrases
        if len(self.features) != RULE_FEATURE_COUNT:
            raise ValueError(
                f"a rule must have {RULE_FEATURE_COUNT} features, not {len(self.features)}"
            )
        if (
            not set(old) - {SENTENCE_BOUNDARY}
            or new.count(SLOT) > old.count(SLOT)
            or SENTENCE_BOUNDARY in old[1:] + new[1:]
        ):
            raise ValueError(f"the rule from '{self.old}' to '{self.new}' is invalid")

    @cached_property
    def phrases(self) -> list[Phrase]:
        """The tokens of `old` and of `new`."""
        return [
            tuple(SENTENCE_BOUNDARY if token == START_MARKER else token for token in text.split())
            for text in (self.old, self.new)
        ]

    @cached_property
    def minimal_edit(self) -> tuple[int, int, Phrase]:
        """The lengths of the unchanged prefix and suffix, and the replacement between them."""
        old, new = self.phrases
        max_length = min(len(old) - 1, len(new))
        prefix_length = suffix_length = 0
        while prefix_length < max_length and old[prefix_length] == new[prefix_length] != SLOT:
            prefix_length += 1
        while (
            prefix_length + suffix_length < max_length
            and old[-1 - suffix_length] == new[-1 - suffix_length] != SLOT
        ):
            suffix_length += 1
        return prefix_length, suffix_length, new[prefix_length : len(new) - suffix_length]


class RuleMatch(NamedTuple):
    """A possible application of a rule to the tokens `start:stop` of a padded sentence."""

    rule_index: int
    start: int
    stop: int
    replacement: Phrase

    @property
    def edit(self) -> TokenEdit:
        """The same replacement, with indices into the unpadded sentence."""
        tokens = [token for token in self.replacement if token != SENTENCE_BOUNDARY]
        return max(self.start - 1, 0), self.stop - 1, tokens

    def get_context_windows(self, sentence: Phrase, context_length: int) -> tuple[Phrase, Phrase]:
        """Return the matched tokens and their replacement, each with context on both sides."""
        left = sentence[max(0, self.start - context_length) : self.start]
        right = sentence[self.stop : self.stop + context_length]
        return left + sentence[self.start : self.stop] + right, left + self.replacement + right


class RuleSet:
    """A trie over the `old` tokens of rules. A node lists the rules that end there under None."""

    def __init__(self, rules: Sequence[RewriteRule]) -> None:
        self.trie: dict[str | None, Any] = {}
        for rule_index, rule in enumerate(rules):
            node = self.trie
            for token in rule.phrases[0]:
                node = node.setdefault(token, {})
            node.setdefault(None, []).append((rule_index, *rule.minimal_edit))

    def find_matches(self, sentence: Phrase, facts: SentenceFacts) -> list[RuleMatch]:
        """Return all rule matches in the padded `sentence` that change no protected token."""
        matches: list[RuleMatch] = []
        for start, token in enumerate(sentence):
            if node := self.trie.get(token):
                self._walk_trie(node, sentence, start, start + 1, (), matches)
        return [match for match in matches if not facts.find_violated_constraint(*match.edit)]

    def _walk_trie(
        self,
        node: Any,
        sentence: Phrase,
        start: int,
        index: int,
        filler: Phrase,
        matches: list[RuleMatch],
    ) -> None:
        """Append to `matches` those at or below `node`, which has matched `start:index`."""
        while node:
            for rule_index, prefix_length, suffix_length, new in node.get(None, ()):
                if filler and SLOT in new:
                    new = (*new[: new.index(SLOT)], *filler, *new[new.index(SLOT) + 1 :])
                matches.append(
                    RuleMatch(rule_index, start + prefix_length, index - suffix_length, new)
                )
            if slot_node := node.get(SLOT):
                for stop in find_slot_ends(sentence, index):
                    if child := slot_node.get(sentence[stop]):
                        slot_tokens = sentence[index:stop]
                        self._walk_trie(child, sentence, start, stop + 1, slot_tokens, matches)
            node, index = index < len(sentence) and node.get(sentence[index]), index + 1


def find_slot_ends(sentence: Phrase, start: int) -> Iterator[int]:
    """Yield the possible stop indices of a slot at `start`. A slot matches no punctuation."""
    for index in range(start, min(start + MAX_SLOT_WORDS, len(sentence) - 1)):
        if not sentence[index][0].isalnum():
            return
        yield index + 1


def compute_context_features(
    models: Sequence[TrigramModel],
    sentences: Sequence[Phrase],
    matches_by_sentence: Sequence[list[RuleMatch]],
) -> Array:
    """Return [match, feature] for the features "spoken", "written", "unseen" and "interpreted"."""
    windows = [  # The old and the new window of each match, interleaved.
        window
        for sentence, matches in zip(sentences, matches_by_sentence, strict=True)
        for match in matches
        for window in match.get_context_windows(sentence, 2)
    ]
    log_prob_gains = [np.diff(model.score_continuations(windows))[::2] for model in models]
    bigrams, match_indices = list[tuple[str, str]](), []
    for index, (old, new) in enumerate(zip(windows[::2], windows[1::2], strict=True)):
        if not set(old).issuperset(new):
            new_bigrams = set(pairwise(new)).difference(pairwise(old))
            bigrams += new_bigrams
            match_indices += [index] * len(new_bigrams)
    is_unseen = ~np.any([model.has_bigrams(bigrams) for model in models], 0)
    unseen_counts = np.bincount(np.array(match_indices, int), is_unseen, len(windows) // 2)
    log_odds_gains = np.diff(_compute_log_odds(models, windows))[::2]
    return np.stack([*log_prob_gains, unseen_counts, (log_odds_gains - LOG_ODDS_MARGIN).clip(0)], 1)


def _compute_log_odds(models: Sequence[TrigramModel], phrases: Sequence[Phrase]) -> Array:
    """Return the naive Bayes log-odds that each phrase is interpreted rather than translated."""
    word_rows = [[token for token in phrase if token[0].isalnum()] for phrase in phrases]
    hashes = hash_words([word for words in word_rows for word in words])
    spoken_probs, written_probs = (model.get_counts(hashes) / model.token_count for model in models)
    smoothing = SMOOTHING_COUNT / models[0].token_count
    log_odds = np.log((spoken_probs + smoothing) / (written_probs + smoothing))
    return np.bincount(_get_row_indices(word_rows), log_odds, len(phrases))


def select_matches(
    scores: Array, sentence_indices: Array, matches: Sequence[RuleMatch]
) -> list[int]:
    """Greedily select matches with a positive score, and return their indices, best first.

    A match that overlaps or adjoins a selected match in the same sentence is skipped.
    """
    indices = np.flatnonzero(scores > 0)
    indices = indices[np.argsort(-scores[indices], kind="stable")]
    selected, used_masks = [], dict[int, int]()
    for index, sentence in zip(indices.tolist(), sentence_indices[indices].tolist(), strict=True):
        mask = (2 << matches[index].stop) - (1 << matches[index].start)  # Bits start to stop.
        if not mask & used_masks.get(sentence, 0):
            used_masks[sentence] = mask | used_masks.get(sentence, 0)
            selected.append(index)
    return selected


def flatten_matches(
    matches_by_sentence: Sequence[list[RuleMatch]],
) -> tuple[list[RuleMatch], Array]:
    """Return all matches in one list, and the sentence index of each."""
    matches = [match for row in matches_by_sentence for match in row]
    return matches, _get_row_indices(matches_by_sentence)


def _get_row_indices(rows: Sequence[Sequence[object]]) -> Array:
    """Return the row index of each item of the concatenated `rows`."""
    return np.repeat(np.arange(len(rows)), np.fromiter(map(len, rows), np.int64))
