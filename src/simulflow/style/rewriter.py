"""The style model: applying it to texts, and storing it as style.json."""

import base64
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simulflow.base.files import parse_json, write_json
from simulflow.base.parallel import iter_batches, map_in_order
from simulflow.base.ragged import Array
from simulflow.corpus.token_edits import TokenEdit
from simulflow.errors import SimulflowError, require
from simulflow.streaming.processors import StyleSettings
from simulflow.style.constraints import MeaningGuard
from simulflow.style.deletion import apply_default_deletions, shorten_texts
from simulflow.style.editor import CHANGED, SentenceEditor
from simulflow.style.omissions import FEATURE_HASH_BITS, DeletionSpans, OmissionModel
from simulflow.style.rules import (
    FEATURE_NAMES,
    RULE_FEATURE_COUNT,
    RewriteRule,
    RuleSet,
    compute_context_features,
    flatten_matches,
    pad_tokens,
    select_matches,
)
from simulflow.style.wordlists import NEGATIONS
from simulflow.text.ngrams import TrigramModel
from simulflow.text.normalise import normalise_text

STYLE_FORMAT_VERSION = 4
MAX_EXAMPLE_COUNT = 5
MAX_FILTERED_BATCH_LINES = 100  # The language model filter is slow, so workers get small batches.
MAX_INDIVIDUAL_EDITS = 16  # Per line. Trying one edit takes time linear in the length of the line.


class RewriteResult(NamedTuple):
    text: str
    outcome: str  # CHANGED, UNCHANGED, or the reason why the last edit was rejected.


@dataclass(frozen=True)
class Rewriter:
    """A trained style model. The field names are the keys of style.json."""

    language: str
    rules: list[RewriteRule]  # In descending order of use in the training data.
    weights: dict[str, float]  # Keyed by FEATURE_NAMES. A missing weight is 0.
    spelling: dict[str, str]  # The cased form of each lower-cased token that a rule inserts.
    guard: MeaningGuard
    models: list[TrigramModel]  # [interpretations, translations], or empty in version 1.
    examples: list[list[str]] = field(default_factory=list)  # [original, rewritten] pairs.
    outcomes: dict[str, int] = field(default_factory=dict)  # Counts on the training translations.
    omissions: OmissionModel | None = None
    drop_above: float | None = None  # The threshold of `apply_default_deletions`, if it applies.
    language_model: tuple[str, str | None] | None = None  # The filter's model name and revision.

    __pydantic_config__ = {"arbitrary_types_allowed": True, "allow_inf_nan": False}  # noqa: RUF012

    def __post_init__(self) -> None:
        if unknown_names := sorted(self.weights.keys() - FEATURE_NAMES):
            raise ValueError(f"`weights` has unknown features: {', '.join(unknown_names)}")
        if len(self.models) not in (0, 2):
            raise ValueError(f"`models` must have 0 or 2 entries, not {len(self.models)}")
        if self.omissions and not self.models:
            raise ValueError("`omissions` needs `models`, which is empty")

    def rewrite(self, texts: Sequence[str], brevity: float = 1.0) -> list[RewriteResult]:
        """Apply the rules to complete texts, and then delete words.

        Args:
            texts: The sentences to rewrite.
            brevity: The fraction of the words to keep, over all of `texts`.

        Returns:
            One result per text.
        """
        editors = list(map(self.create_editor, texts))
        self._apply_rules(editors)
        rewritten = [editor.text for editor in editors]
        if brevity < 1:
            rewritten = shorten_texts(self, texts, rewritten, brevity)
        elif self.drop_above is not None:
            rewritten = apply_default_deletions(self, rewritten, self.drop_above)
        return [
            RewriteResult(text, editor.outcome if text == original else CHANGED)
            for original, text, editor in zip(texts, rewritten, editors, strict=True)
        ]

    def create_editor(self, text: str) -> SentenceEditor:
        edit_filter = self._is_edit_allowed if self.language_model else None
        return SentenceEditor(text, self.guard, self.spelling, edit_filter)

    def find_deletion_spans(self, editors: Sequence[SentenceEditor]) -> DeletionSpans:
        self.require_omissions()
        assert self.omissions
        return self.omissions.score_spans([editor.facts.tokens for editor in editors], self.models)

    def require_omissions(self) -> None:
        require(self.omissions, "this style model is too old for brevity. Train it again")

    def _is_edit_allowed(self, old: str, new: str, is_contraction: bool) -> bool:
        from simulflow.style.lm_filter import load_language_model_filter

        assert self.language_model
        lm_filter = load_language_model_filter(*self.language_model)
        return lm_filter.is_edit_allowed(old, new, is_contraction)

    def propose_edits(self, editors: Sequence[SentenceEditor]) -> list[list[TokenEdit]]:
        """Return, per sentence, the edits of the selected rule matches, highest score first."""
        sentences = [pad_tokens(editor.original.tokens) for editor in editors]
        facts = (editor.facts for editor in editors)
        matches_by_sentence = list(map(self._rule_set.find_matches, sentences, facts))
        matches, sentence_indices = flatten_matches(matches_by_sentence)
        scores = self._rule_scores[[match.rule_index for match in matches]]
        if self.models:
            weights = [self.weights.get(name, 0) for name in FEATURE_NAMES[RULE_FEATURE_COUNT:]]
            features = compute_context_features(self.models, sentences, matches_by_sentence)
            scores = scores + features @ weights
        edits: list[list[TokenEdit]] = [[] for _ in editors]
        for index in select_matches(scores, sentence_indices, matches):
            edits[sentence_indices[index]].append(matches[index].edit)
        return edits

    def _apply_rules(self, editors: Sequence[SentenceEditor]) -> None:
        for editor, edits in zip(editors, self.propose_edits(editors), strict=True):
            if edits and (self.language_model or not editor.try_edits(*edits)):
                # Word changes come first, so that the filter sees them with the original commas.
                best_edits = edits[:MAX_INDIVIDUAL_EDITS]
                for edit in sorted(best_edits, key=editor.is_word_change, reverse=True):
                    editor.try_edits(edit)

    @cached_property
    def _rule_set(self) -> RuleSet:
        return RuleSet(self.rules)

    @cached_property
    def _rule_scores(self) -> Array:
        weights = [self.weights.get(name, 0) for name in FEATURE_NAMES[:RULE_FEATURE_COUNT]]
        return np.array([np.dot(rule.features, weights) for rule in self.rules])

    def record_outcomes(self, texts: Sequence[str]) -> "Rewriter":
        """Return a copy whose `examples` and `outcomes` come from rewriting `texts`."""
        results = self.rewrite(texts)
        outcomes = dict(Counter(result.outcome for result in results))
        return replace(self, examples=sample_examples(texts, results), outcomes=outcomes)

    def save(self, path: Path) -> None:
        content = asdict(replace(self, models=[], omissions=None))
        content["models"] = [_encode_array(model.table.astype("<u8")) for model in self.models]
        content["omissions"] = self.omissions and _encode_array(
            self.omissions.weights.astype("<f2")
        )
        write_json(path, content, STYLE_FORMAT_VERSION)

    @staticmethod
    def load(path: Path) -> "Rewriter":
        return Rewriter.from_bytes(path.read_bytes(), path)

    @staticmethod
    def from_bytes(data: bytes, path: Path) -> "Rewriter":
        """Parse the content of a style.json of any version. `path` is for error messages."""
        from simulflow.base.validation import validate_settings

        try:
            content = parse_json(data, path, [_migrate_v1, _migrate_v2, _migrate_v3])
            content["models"] = list(map(_decode_trigram_model, content["models"]))
            content["omissions"] = content["omissions"] and _decode_omissions(content["omissions"])
        except SimulflowError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise SimulflowError(f"{path} is not a style model, or is damaged: {error!r}") from None
        return validate_settings(Rewriter, content, f"{path} is damaged")


def _encode_array(array: Array) -> str:
    return base64.b64encode(array.tobytes()).decode()


def _decode_omissions(encoded: str) -> OmissionModel:
    data = base64.b64decode(encoded, validate=True)
    weights = np.frombuffer(data, "<f2").reshape(1 << FEATURE_HASH_BITS)
    if not np.isfinite(weights).all():
        raise ValueError("`omissions` has a weight that is not finite")
    return OmissionModel(weights)


def _decode_trigram_model(encoded: str) -> TrigramModel:
    table = np.frombuffer(base64.b64decode(encoded, validate=True), "<u8").reshape(2, -1)
    keys, counts = table
    if not (len(keys) and keys[0] == 0 and counts.all() and (keys[1:] >= keys[:-1]).all()):
        raise ValueError("an entry of `models` is not a sorted table of n-gram counts")
    return TrigramModel(table)


def rewrite_lines(
    model_path: Path,
    lines: Iterator[str],
    batch_size: int,
    process_count: int,
    brevity: float = 1.0,
) -> Iterator[str]:
    """Rewrite `lines` lazily and in order. `brevity` applies to each batch separately."""
    _load_cached.cache_clear()  # The file may have changed since an earlier call.
    # Loading here reports a bad model before any input is read, and forked workers inherit it.
    rewriter = _load_cached(model_path)
    if StyleSettings(brevity=brevity).needs_model:
        rewriter.require_omissions()
    worker_count = process_count if batch_size > 1 else 1
    if rewriter.language_model:
        batch_size = min(batch_size, MAX_FILTERED_BATCH_LINES)
    rewrite_batch, batches = (
        partial(_rewrite_batch, model_path, brevity),
        iter_batches(lines, batch_size),
    )
    return chain.from_iterable(map_in_order(rewrite_batch, batches, worker_count, True))


_load_cached = cache(Rewriter.load)


def _rewrite_batch(model_path: Path, brevity: float, lines: list[str]) -> list[str]:
    results = _load_cached(model_path).rewrite(list(map(normalise_text, lines)), brevity)
    return [result.text for result in results]


def sample_examples(texts: Sequence[str], results: Sequence[RewriteResult]) -> list[list[str]]:
    """Return up to MAX_EXAMPLE_COUNT evenly spaced [original, rewritten] pairs that differ."""
    changed = [
        [text, result.text]
        for text, result in zip(texts, results, strict=True)
        if result.outcome == CHANGED
    ]
    return changed[:: max(1, len(changed) // MAX_EXAMPLE_COUNT)][:MAX_EXAMPLE_COUNT]


def _migrate_v1(content: dict[str, Any]) -> dict[str, Any]:
    """Version 1 applied every rule, longest first, so a rule's score becomes its length."""
    rules = []
    for rule in content["rules"]:
        values = {"gain": rule["gain"], "constant": len(rule["old"].split())}
        features = [values.get(name, 0) for name in FEATURE_NAMES[:RULE_FEATURE_COUNT]]
        fields = {key: rule[key] for key in ("old", "new", "speeches", "origin")}
        rules.append(fields | {"features": features})
    words = {token for rule in rules for token in f"{rule['old']} {rule['new']}".split()}
    guard = {"negations": [], "common": sorted(words)}
    return content | {"rules": rules, "weights": {"constant": 1}, "guard": guard, "models": []}


def _migrate_v2(content: dict[str, Any]) -> dict[str, Any]:
    """Add the built-in negations, drop the stored number words, and rename the weight "doubt"."""
    language, old_guard = content["language"], content["guard"]
    negations = sorted({*old_guard["negations"], *NEGATIONS.get(language, "").split()})
    weights = dict(content["weights"])
    weights["standard_error"] = weights.pop("doubt", 0)
    guard = {"language": language, "negations": negations, "common": old_guard["common"]}
    return content | {"weights": weights, "guard": guard}


def _migrate_v3(content: dict[str, Any]) -> dict[str, Any]:
    return content | {"omissions": None}
