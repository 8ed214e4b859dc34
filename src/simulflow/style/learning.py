"""Training a rewriter on (translation, interpretation) pairs.

A rule's gain is measured on all its matches, not only where an interpreter made the change. The
feature weights are tuned by cross-validation over speeches, so a rule that is specific to the
topic of one speech gains nothing.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from simulflow.base.progress import log, track_progress
from simulflow.base.ragged import Array
from simulflow.corpus.casing import find_most_frequent_spellings
from simulflow.corpus.token_edits import TokenisedText
from simulflow.paraphrase.lookup import ParaphraseTable
from simulflow.paraphrase.settings import SLOT
from simulflow.style.candidates import MIN_SPEECH_COUNT, PhraseChange, find_candidate_changes
from simulflow.style.constraints import MeaningGuard
from simulflow.style.omissions import OmissionModel
from simulflow.style.pairs import StylePair, sample_evenly
from simulflow.style.rewriter import Rewriter
from simulflow.style.rules import (
    FEATURE_NAMES,
    RULE_FEATURE_COUNT,
    Phrase,
    RewriteRule,
    RuleMatch,
    RuleSet,
    compute_context_features,
    flatten_matches,
    format_phrase,
    select_matches,
)
from simulflow.style.thresholds import relax_thresholds
from simulflow.style.tuning import NO_REWRITE_WEIGHTS, HeldOutMatches, compute_bleu_and_chrf
from simulflow.text.ngrams import TrigramModel
from simulflow.text.overlap import BLEU_MAX_ORDER
from simulflow.text.words import TOKEN_PATTERN

FOLD_COUNT = 4
MAX_TRAINING_PAIRS = 20_000
MAX_FILTERED_REPORT_TEXTS = 50  # With a language model filter, the report covers only a sample.
SLOT_WORD_COUNT = 3  # The length of a slot in the feature "words".
# With these weights a rule applies if its gain exceeds its standard error. Deleting punctuation
# is favoured, since speech has none.
_INITIAL_WEIGHTS_BY_NAME = {
    "gain": 1,
    "standard_error": -1,
    "characters": 0.3,
    "habit": 0.01,
    "punctuation": -0.12,
    "unseen": -0.3,
}
INITIAL_WEIGHTS = np.array([_INITIAL_WEIGHTS_BY_NAME.get(name, 0) for name in FEATURE_NAMES], float)


@dataclass(frozen=True)
class _MatchTable:
    """All matches of a rule set in some pairs, with their effects on BLEU and chrF."""

    pairs: Sequence[StylePair]
    matches_by_pair: list[list[RuleMatch]]
    deltas: Array  # [match, statistic]: what applying the match adds to its pair's statistics.
    statistics: Array  # [pair, statistic]
    speech_ids: Array  # [pair]

    @staticmethod
    def from_pairs(
        pairs: Sequence[StylePair], rules: RuleSet, guard: MeaningGuard
    ) -> "_MatchTable":
        matches_by_pair = [
            rules.find_matches(pair.tokens[0], guard.extract_facts(TokenisedText(pair.translation)))
            for pair in pairs
        ]
        delta_rows, statistics = list[list[int]](), []
        for pair, matches in track_progress(
            zip(pairs, matches_by_pair, strict=True), "evaluating rules", len(pairs)
        ):
            pair = replace(pair)  # Use a copy, so that its cached n-gram counts are freed.
            delta_rows += map(pair.compute_statistics_delta, matches)
            statistics.append(pair.compute_statistics())
        speech_ids = np.unique([pair.speech for pair in pairs], return_inverse=True)[1]
        deltas = np.reshape(delta_rows, (-1, len(statistics[0])))
        return _MatchTable(pairs, matches_by_pair, deltas, np.array(statistics), speech_ids)

    def compute_features(
        self, rule_features: Array, models: Sequence[TrigramModel], pair_mask: Array | None = None
    ) -> Array:
        """Return [match, feature] for the pairs in `pair_mask`, or for all pairs."""
        indices = (
            range(len(self.pairs)) if pair_mask is None else np.flatnonzero(pair_mask).tolist()
        )
        matches_by_pair = [self.matches_by_pair[index] for index in indices]
        sentences = [self.pairs[index].tokens[0] for index in indices]
        context_features = compute_context_features(models, sentences, matches_by_pair)
        rule_indices = [match.rule_index for match in flatten_matches(matches_by_pair)[0]]
        return np.hstack([rule_features[rule_indices], context_features])

    def build_held_out(self, features: Array) -> HeldOutMatches:
        """Keep the matches whose `features`, which were fitted on other pairs, are all finite."""
        matches, pair_indices = flatten_matches(self.matches_by_pair)
        is_valid = np.ravel(np.isfinite(features).all(1))
        return HeldOutMatches(
            list(compress(matches, is_valid)),
            pair_indices[is_valid],
            features[is_valid],
            self.deltas[is_valid],
            self.statistics,
            self.speech_ids,
        )


def learn_style(
    pairs: Sequence[StylePair],
    language: str,
    tuning_pairs: Sequence[StylePair] = (),
    paraphrase_table: ParaphraseTable | None = None,
    negations: str | None = None,
    language_model: tuple[str, str | None] | None = None,
) -> Rewriter:
    """Train a style model.

    Args:
        pairs: The pairs from which rules and omissions are learned.
        language: The base language code of both sides of the pairs.
        tuning_pairs: In-domain pairs, which only tune the feature weights.
        paraphrase_table: A source of additional candidate rules.
        negations: Negation words, which replace the built-in list of `language`.
        language_model: The name and revision of a model that rejects ungrammatical edits.

    Returns:
        A rewriter with the rules that apply at least once in `pairs`.
    """
    pairs = sample_evenly(pairs, MAX_TRAINING_PAIRS)
    all_texts = (text for pair in pairs for text in (pair.translation, pair.interpretation))
    vocabulary = {token for text in all_texts for token in TOKEN_PATTERN.findall(text)}
    guard = MeaningGuard.from_language(language, negations, filter(str.islower, vocabulary))
    spellings = find_most_frequent_spellings(pair.interpretation for pair in pairs)
    names = {token for token, cased in spellings.items() if token != cased and token[1:2].isalnum()}
    changes, paraphrases = find_candidate_changes(pairs, paraphrase_table, guard, names)
    candidates = RuleSet(
        [
            RewriteRule(format_phrase(old), format_phrase(new), 0, "", [0] * RULE_FEATURE_COUNT)
            for old, new in changes
        ]
    )
    table = _MatchTable.from_pairs(pairs, candidates, guard)
    matches, pair_indices = flatten_matches(table.matches_by_pair)

    features = np.empty((len(matches), len(FEATURE_NAMES)))
    for fold in range(FOLD_COUNT):
        is_held_out = table.speech_ids % FOLD_COUNT == fold
        rule_features, models = _fit_rule_features(table, changes, paraphrases, ~is_held_out)
        features[is_held_out[pair_indices]] = table.compute_features(
            rule_features, models, is_held_out
        )
    is_real = np.array([not pair.is_round_trip for pair in pairs])
    if is_real.any():  # Round trips are synthetic, so they tune the weights only as a last resort.
        features[~is_real[pair_indices]] = np.nan
        table = replace(table, statistics=table.statistics * is_real[:, None])
    held_out = table.build_held_out(features)
    weights = held_out.tune_weights(INITIAL_WEIGHTS)

    rule_features, models = _fit_rule_features(
        table, changes, paraphrases, np.ones(len(pairs), bool)
    )
    if tuning_pairs:
        tuning_table = _MatchTable.from_pairs(tuning_pairs, candidates, guard)
        held_out = tuning_table.build_held_out(tuning_table.compute_features(rule_features, models))
        weights = held_out.tune_weights(
            INITIAL_WEIGHTS if weights is NO_REWRITE_WEIGHTS else weights
        )
    _log_gain(held_out, weights)
    rules = {}
    for rule_index, (change, indices) in enumerate(changes.items()):
        if np.isfinite(rule_features[rule_index]).all():
            origin = "pairs" if is_real[indices].any() else "round trips"
            origin = "paraphrases" if change in paraphrases else origin
            speech_count = len(set(table.speech_ids[indices]))
            old, new = map(format_phrase, change)
            rounded_features = rule_features[rule_index].round(5).tolist()
            rules[rule_index] = RewriteRule(old, new, speech_count, origin, rounded_features)
    rewriter = Rewriter(
        language,
        list(rules.values()),
        dict(zip(FEATURE_NAMES, weights.tolist(), strict=True)),
        spellings,
        guard,
        models,
        omissions=OmissionModel.from_pairs(pairs, models),
        language_model=language_model,
    )
    rewriter = relax_thresholds(rewriter, tuning_pairs or list(compress(pairs, is_real)))

    weights = np.array([rewriter.weights[name] for name in FEATURE_NAMES])
    scores = np.nan_to_num(table.compute_features(rule_features, models) @ weights)
    selected = select_matches(scores, pair_indices, matches)
    use_counts = Counter(matches[index].rule_index for index in selected)
    ranking = sorted(use_counts, key=lambda rule_index: (-use_counts[rule_index], rule_index))
    used_rules = [rules[rule_index] for rule_index in ranking]
    new_tokens = {token for rule in used_rules for token in rule.new.split()} & spellings.keys()
    spellings = {
        token: spellings[token] for token in sorted(new_tokens) if token != spellings[token]
    }
    texts = [pair.translation for pair in pairs]
    return replace(rewriter, rules=used_rules, spelling=spellings).record_outcomes(
        sample_evenly(texts, MAX_FILTERED_REPORT_TEXTS) if language_model else texts
    )


def retune_rewriter(rewriter: Rewriter, pairs: Sequence[StylePair]) -> Rewriter:
    """Return a copy of `rewriter` with the same rules, and with weights tuned on `pairs`."""
    if not (rewriter.rules and pairs):
        return rewriter
    table = _MatchTable.from_pairs(pairs, RuleSet(rewriter.rules), rewriter.guard)
    rule_features = np.array([rule.features for rule in rewriter.rules])
    held_out = table.build_held_out(table.compute_features(rule_features, rewriter.models))
    weights = held_out.tune_weights(INITIAL_WEIGHTS)
    _log_gain(held_out, weights)
    weights_by_name = dict(zip(FEATURE_NAMES, weights.tolist(), strict=True))
    return relax_thresholds(replace(rewriter, weights=weights_by_name, drop_above=None), pairs)


def _log_gain(held_out: HeldOutMatches, weights: Array) -> None:
    before, after = map(compute_bleu_and_chrf, held_out.sum_statistics(weights))
    log.info(
        "no rule weights give a significant gain on held-out pairs, so the model changes nothing"
        if weights is NO_REWRITE_WEIGHTS
        else f"on held-out pairs, BLEU goes from {before[0]:.1f} to {after[0]:.1f}, and "
        f"chrF from {before[1]:.1f} to {after[1]:.1f}"
    )


def _fit_rule_features(
    table: _MatchTable,
    changes: dict[PhraseChange, list[int]],
    paraphrases: set[PhraseChange],
    pair_mask: Array,
) -> tuple[Array, list[TrigramModel]]:
    """Estimate the context-independent rule features from the pairs in `pair_mask`.

    Returns:
        The features [rule, RULE_FEATURE_COUNT], with a NaN for each rule that occurs in too few
        speeches, and the trigram models of the interpretations and of the translations.
    """
    matches, pair_indices = flatten_matches(table.matches_by_pair)
    match_mask, rule_count = pair_mask[pair_indices], len(changes)
    rule_indices = np.array([match.rule_index for match in matches], np.int64)[match_mask]
    match_counts = np.bincount(rule_indices, minlength=rule_count).clip(1)
    totals = table.statistics[pair_mask].sum(0) + 1
    gains = compute_bleu_and_chrf(totals + table.deltas[match_mask]) - compute_bleu_and_chrf(totals)
    gains *= totals[BLEU_MAX_ORDER] / 100  # Scale by the token count, to cancel the corpus size.
    bleu_gains, chrf_gains = (
        np.bincount(rule_indices, column, rule_count) / match_counts for column in gains.T
    )
    # Cluster-robust standard errors of the mean BLEU gains, with one cluster per (rule, speech).
    cluster_keys, cluster_indices = np.unique(
        rule_indices << 32 | table.speech_ids[pair_indices[match_mask]], return_inverse=True
    )
    residuals = np.bincount(
        cluster_indices, gains[:, 0] - bleu_gains[rule_indices], len(cluster_keys)
    )
    squared_sums = np.bincount(cluster_keys >> 32, residuals**2, rule_count)
    standard_errors = np.sqrt(squared_sums + 0.1) / match_counts
    rows = []
    for rule_index, ((old, new), all_indices) in enumerate(changes.items()):
        indices = [index for index in all_indices if pair_mask[index]]
        is_frequent = len(set(table.speech_ids[indices])) >= MIN_SPEECH_COUNT
        old_words, new_words = _list_words(old), _list_words(new)
        rows.append(
            [  # In the order of FEATURE_NAMES.
                bleu_gains[rule_index],
                standard_errors[rule_index],
                chrf_gains[rule_index],
                np.log(min(1, len(indices) / match_counts[rule_index])) if is_frequent else np.nan,
                len(new_words) - len(old_words),
                len(new) - len(old) if old_words == new_words else 0,
                (old, new) in paraphrases,
                sum(table.pairs[index].is_round_trip for index in indices) / max(1, len(indices)),
                1,
            ]
        )
    pairs = list(compress(table.pairs, pair_mask))
    models = [
        TrigramModel.from_sentences([pair.tokens[side][1:-1] for pair in pairs]) for side in (1, 0)
    ]
    return np.reshape(rows, (-1, RULE_FEATURE_COUNT)), models


def _list_words(phrase: Phrase) -> list[str]:
    words = [token for token in phrase if token[0].isalnum()]
    return words + [SLOT] * (SLOT_WORD_COUNT * phrase.count(SLOT))
