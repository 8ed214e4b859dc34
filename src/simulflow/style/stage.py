"""The file-level style jobs: training, retuning, and rewriting a corpus shard."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from simulflow.base.files import write_json
from simulflow.base.tables import Shard
from simulflow.corpus.rewriting import rewrite_shard
from simulflow.errors import require
from simulflow.models.pretrained.reference import PretrainedReference
from simulflow.paraphrase.lookup import ParaphraseTable
from simulflow.style.data import assign_speech_ids, build_clean_pairs
from simulflow.style.learning import learn_style, retune_rewriter
from simulflow.style.rewriter import MAX_EXAMPLE_COUNT, Rewriter, sample_examples
from simulflow.text.languages import get_base_language

StyleRows = Sequence[Sequence[str]]  # [translation, interpretation, speech id] rows.


def train_style_model(
    pairs: StyleRows,
    round_trips: StyleRows,
    tuning_rows: StyleRows,
    language: str,
    paraphrase_path: Path | None,
    negations: str | None,
    output_path: Path,
    language_model: str | None = None,
    downloads: Sequence[Path] = (),
) -> None:
    """Clean the rows, train a model with `learn_style`, and save it to `output_path`.

    `downloads` are the download records from which the revision of `language_model` is pinned.
    """
    training_pairs = build_clean_pairs(pairs) + build_clean_pairs(round_trips, is_round_trip=True)
    require(training_pairs, "no pair has words on both sides once the transcripts are cleaned")
    table = ParaphraseTable(paraphrase_path) if paraphrase_path else None
    pinned_model = None
    if language_model:
        reference = PretrainedReference.from_name(language_model, "", None).pin_revision(downloads)
        pinned_model = reference.name, reference.revision
    tuning_pairs, language = build_clean_pairs(tuning_rows), get_base_language(language)
    rewriter = learn_style(training_pairs, language, tuning_pairs, table, negations, pinned_model)
    rewriter.save(output_path)


def retune_style_model(
    model_path: Path, translations: Iterable[str], interpretations: Sequence[str], output_path: Path
) -> None:
    """Save a copy of a model, with its weights tuned for the system that made `translations`.

    Machine translations are shorter and simpler than human ones, so different rules gain on them.
    """
    rows = enumerate([*texts] for texts in zip(translations, interpretations, strict=True))
    pairs = build_clean_pairs(assign_speech_ids(rows, 2))
    retune_rewriter(Rewriter.load(model_path), pairs).save(output_path)


def restyle_shard(
    model_path: Path, corpus_path: Path, shard: Shard, output_path: Path, statistics_path: Path
) -> None:
    """Rewrite the targets of a shard, and write outcome counts and examples as JSON."""
    rewriter, outcomes, examples = Rewriter.load(model_path), Counter[str](), list[list[str]]()

    def rewrite_targets(columns: dict[str, list[Any]]) -> Iterator[str]:
        results = rewriter.rewrite(columns["target"])
        outcomes.update(result.outcome for result in results)
        examples[:] = (examples + sample_examples(columns["target"], results))[:MAX_EXAMPLE_COUNT]
        return (result.text for result in results)

    rewrite_shard(corpus_path, shard, "target", rewrite_targets, "restyling", output_path)
    write_json(statistics_path, {"outcomes": outcomes, "examples": examples})
