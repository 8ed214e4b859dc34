"""Querying a paraphrase table, optionally in the context of a sentence."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from simulflow.base.tables import open_table, report_read_errors
from simulflow.errors import SimulflowError, require
from simulflow.paraphrase.concordance import Concordance
from simulflow.paraphrase.matching import (
    PhraseMatch,
    find_all_matches,
    find_matches,
    tokenise_for_phrase,
)
from simulflow.paraphrase.settings import LM_WEIGHT, SLOT
from simulflow.paraphrase.sidecars import (
    NGRAMS_FILENAME,
    PIVOTS_FILENAME,
    SENTENCES_FILENAME,
    get_context_directory,
)
from simulflow.text.ngrams import TrigramModel
from simulflow.text.words import tokenise_text

# Score per unit of log(p(e2|f) / p(e2|e1)): about the sum of the ranking's probability weights.
SENSE_WEIGHT = 0.3
MAX_SENTENCE_TOKENS = 200


@dataclass
class Paraphrase:
    """One result of a query.

    Attributes:
        phrase: The phrase e1, as it is spelled in the table.
        paraphrase: Its paraphrase e2.
        probability: p(e2|e1), or p(e2|f) if a translation selected the pivot f.
        score: The ranking score, including the adjustments for a sentence or a translation.
        pivots: Up to three pivots that contribute most to p(e2|e1).
        sentence: The query's sentence, tokenised, with e2 in place of e1.
    """

    phrase: str
    paraphrase: str
    probability: float
    score: float
    pivots: list[str] = field(default_factory=list)
    sentence: str | None = None


class _SortedTable:
    """A Parquet file sorted by the column "phrase". A query reads only one row group."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self.path, self.file, self.columns = path, open_table(path, columns), list(columns)
        column_index = self.file.schema_arrow.names.index("phrase")
        groups = map(self.file.metadata.row_group, range(self.file.num_row_groups))
        with report_read_errors(path):
            statistics = [group.column(column_index).statistics for group in groups]
            self.last_phrases: list[Any] = [
                entry.max if entry and entry.has_min_max else None for entry in statistics
            ]
        self._get_group = lru_cache(256)(self._read_group)

    def _read_group(self, group_index: int) -> pa.Table:
        with report_read_errors(self.path):
            return self.file.read_row_group(group_index, self.columns, use_threads=False)

    def find_rows(self, phrase: str) -> pa.Table:
        group_indices = range(len(self.last_phrases))
        if None not in self.last_phrases:  # Without statistics, all row groups are searched.
            group_indices = group_indices[bisect_left(self.last_phrases, phrase) :][:1]
        groups = list(map(self._get_group, group_indices))
        table = pa.concat_tables(groups) if groups else self.file.read_row_groups([], self.columns)
        return table.filter(pc.equal(table["phrase"], phrase))


class ParaphraseTable:
    """A table written by `simulflow paraphrases` or `simulflow patterns`.

    Args:
        path: The Parquet file. Pivots, examples and ranking in a sentence also need the directory
            `<path>.context`.
    """

    def __init__(self, path: Path | str) -> None:
        self.table = _SortedTable(Path(path), ["phrase", "paraphrase", "probability", "score"])
        self.context_directory = get_context_directory(Path(path))

    def normalise_phrase(self, phrase: str) -> str:
        """Return `phrase` with the table's case and tokenisation. The word "X" becomes a slot."""
        words = [SLOT if word in ("X", SLOT, "[x]") else word for word in phrase.split()]
        tokenised = " ".join(
            token for word in words for token in ([word] if word == SLOT else tokenise_text(word))
        )
        variants = [" ".join(phrase.split()), " ".join(words), tokenised, phrase.lower().strip()]
        return next((text for text in variants if len(self.table.find_rows(text))), tokenised)

    def get_top_paraphrases(self, phrase: str, limit: int) -> list[str]:
        """Return the texts of up to `limit` best paraphrases of an already normalised `phrase`."""
        texts: list[str] = self.table.find_rows(phrase)["paraphrase"][:limit].to_pylist()
        return texts

    def lookup(
        self,
        phrase: str,
        sentence: str | None = None,
        translation: str | None = None,
        limit: int = 10,
        lm_weight: float = LM_WEIGHT,
    ) -> list[Paraphrase]:
        """Find the paraphrases of a phrase.

        Args:
            phrase: The phrase, or a pattern with "X" for its slot.
            sentence: A sentence that contains `phrase`. The trigram model re-ranks the paraphrases
                in this context.
            translation: A sentence in a pivot language that contains a translation of `phrase`.
                Only paraphrases that share this pivot are returned.
            limit: The maximum number of results.
            lm_weight: The score per unit of log-probability that `sentence` gains.

        Returns:
            The paraphrases in descending order of score.
        """
        phrase = self.normalise_phrase(phrase)
        entries = [Paraphrase(**row) for row in self.table.find_rows(phrase).to_pylist()]
        if translation and entries:
            entries = self._filter_by_sense(phrase, entries, translation)
        if sentence and entries:
            tokens = tokenise_for_phrase(sentence, phrase)
            matches = list(find_matches(tokens, phrase.split()))
            require(matches, f"'{phrase}' does not occur in the sentence")
            for entry in entries:
                self._score_in_sentence(entry, tokens, matches, lm_weight)
        entries = sorted(entries, key=lambda entry: -entry.score)[:limit]
        if self._pivots:
            edges = self._pivots.find_rows(phrase).select(["pivot", "table", "p_pivot"])
            for entry in entries:
                entry.pivots = _rank_shared_pivots(edges, self._pivots.find_rows(entry.paraphrase))
        return entries

    def rephrase(
        self, sentence: str, limit: int = 10, lm_weight: float = LM_WEIGHT
    ) -> list[Paraphrase]:
        """Find rewordings of a sentence that each replace one phrase or pattern.

        Args:
            sentence: The sentence, of at most 200 tokens.
            limit: The maximum number of results.
            lm_weight: The score per unit of log-probability that `sentence` gains.

        Returns:
            One paraphrase per distinct new sentence, in descending order of score.
        """
        tokens = tokenise_text(sentence)
        require(
            len(tokens) <= MAX_SENTENCE_TOKENS,
            f"the sentence may have up to {MAX_SENTENCE_TOKENS} tokens, not {len(tokens)}",
        )
        best_by_sentence: dict[str | None, Paraphrase] = {}
        for phrase, matches in sorted(find_all_matches(tokens).items()):
            for row in self.table.find_rows(phrase)[:3].to_pylist():
                self._score_in_sentence(entry := Paraphrase(**row), tokens, matches, lm_weight)
                if entry.score > best_by_sentence.setdefault(entry.sentence, entry).score:
                    best_by_sentence[entry.sentence] = entry
        best_by_sentence.pop(" ".join(tokens), None)
        return sorted(best_by_sentence.values(), key=lambda entry: -entry.score)[:limit]

    def examples(self, phrase: str, limit: int = 3) -> list[tuple[str, str]]:
        """Find sentence pairs of the table's corpus that contain a phrase.

        Args:
            phrase: The phrase, or a pattern with "X" for its slot.
            limit: The maximum number of results.

        Returns:
            (sentence, translation) pairs, with the phrase and its aligned words in [brackets].
        """
        return list(islice(self._concordance.find_examples(self.normalise_phrase(phrase)), limit))

    def _filter_by_sense(
        self, phrase: str, entries: list[Paraphrase], translation: str
    ) -> list[Paraphrase]:
        """Keep and rescore the entries that share the best pivot found in `translation`."""
        pivots = self._pivots
        if not pivots:
            raise SimulflowError(
                f"selecting by a translation needs {self.context_directory / PIVOTS_FILENAME}"
            )
        rows = [
            row
            for row in pivots.find_rows(phrase).to_pylist()
            if any(
                find_matches(tokenise_for_phrase(translation, row["pivot"]), row["pivot"].split())
            )
        ]
        require(rows, f"no known translation of '{phrase}' occurs in '{translation}'")
        best = max(rows, key=lambda row: row["p_pivot"] * row["p_phrase"])
        kept_entries = []
        for entry in entries:
            edges = pivots.find_rows(entry.paraphrase)
            is_same_pivot = pc.and_(
                pc.equal(edges["pivot"], best["pivot"]), pc.equal(edges["table"], best["table"])
            )
            for probability in edges["p_phrase"].filter(is_same_pivot).to_pylist():
                entry.score += SENSE_WEIGHT * math.log(probability / entry.probability)
                entry.probability = probability
                kept_entries.append(entry)
        return kept_entries

    def _score_in_sentence(
        self, entry: Paraphrase, tokens: list[str], matches: list[PhraseMatch], lm_weight: float
    ) -> None:
        """Set `entry.sentence` to the most probable substitution, and add its gain to the score."""
        candidates = []
        for start, stop, filler in matches:
            replacement = chain.from_iterable(
                filler if token == SLOT else [token] for token in entry.paraphrase.split()
            )
            new_tokens = [*tokens[:start], *replacement, *tokens[stop:]]
            # Normalise to the original length, since shorter sentences are more probable.
            log_prob = self._trigram_model.score_sentence(new_tokens)
            log_prob = log_prob * (len(tokens) + 1) / (len(new_tokens) + 1)
            candidates.append((log_prob, " ".join(new_tokens)))
        log_prob, entry.sentence = max(candidates)
        entry.score += lm_weight * (log_prob - self._trigram_model.score_sentence(tokens))

    @cached_property
    def _pivots(self) -> _SortedTable | None:
        path = self.context_directory / PIVOTS_FILENAME
        columns = ["phrase", "pivot", "table", "p_pivot", "p_phrase"]
        return _SortedTable(path, columns) if path.exists() else None

    @cached_property
    def _concordance(self) -> Concordance:
        return Concordance(self.context_directory / SENTENCES_FILENAME)

    @cached_property
    def _trigram_model(self) -> TrigramModel:
        require(
            self._concordance.group_count,
            f"ranking in a sentence needs a corpus, and {self.context_directory} has none",
        )
        return TrigramModel.from_file(self.context_directory / NGRAMS_FILENAME)


def _rank_shared_pivots(phrase_edges: pa.Table, paraphrase_edges: pa.Table) -> list[str]:
    """Return up to three pivots f with the highest p(f|e1) p(e2|f)."""
    paraphrase_edges = paraphrase_edges.filter(
        pc.is_in(paraphrase_edges["pivot"], phrase_edges["pivot"])
    ).select(["pivot", "table", "p_phrase"])
    phrase_edges = phrase_edges.filter(pc.is_in(phrase_edges["pivot"], paraphrase_edges["pivot"]))
    phrase_rows, paraphrase_rows = (
        zip(*edges.to_pydict().values(), strict=True) for edges in (phrase_edges, paraphrase_edges)
    )
    pivot_probs = {(pivot, table): prob for pivot, table, prob in phrase_rows}
    ranked = sorted(
        (-pivot_probs.get((pivot, table), 0) * prob, pivot)
        for pivot, table, prob in paraphrase_rows
    )
    return [pivot for contribution, pivot in ranked[:3] if contribution]
