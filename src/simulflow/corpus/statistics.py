"""Cleaning statistics: counts and examples per corpus and rejection reason."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from simulflow.base.tables import read_row_groups
from simulflow.corpus.language_id import has_swapped_languages, identify_language
from simulflow.errors import SimulflowError
from simulflow.text.languages import get_likely_script

CleaningStatistics = dict[
    str, dict[str, dict[str, Any]]
]  # [corpus][reason] has the keys "count" and "examples".
MAX_EXAMPLES = 5
_DUPLICATE_REASONS = ("duplicate", "near_duplicate")
_LIKELY_CAUSES = {
    "empty": "One side is mostly blank: check the files or `columns`",
    "overlap": "It contains the same sentences as a dev or test set",
    "length": "Its lines may be paragraphs, or its line breaks may be missing: see `max_words`",
    "copy": "Source and target are the same text: check the files or `columns`",
    "markup": "It contains HTML or XML tags: remove them, or set `markup: false`",
    "long_word": "Its words are not separated by spaces: see `max_word_length`",
    **dict.fromkeys(
        ("ratio", "numbers", "mismatch"),
        "The two sides do not line up: check for a missing or extra line near the start",
    ),
}


def collect_statistics(kept_path: Path, rejected_path: Path) -> CleaningStatistics:
    """Count the pairs in the two Parquet files. Accepted pairs have the reason "kept"."""
    statistics: CleaningStatistics = {}
    for group in read_row_groups([kept_path], ["corpus"]):
        _accumulate_group(statistics, group.append_column("reason", pa.repeat("kept", len(group))))
    for group in read_row_groups([rejected_path]):
        _accumulate_group(statistics, group)
    return statistics


def _accumulate_group(statistics: CleaningStatistics, group: pa.Table) -> None:
    for corpus in pc.unique(group["corpus"]).to_pylist():
        corpus_rows = group.filter(pc.equal(group["corpus"], corpus))
        for reason, count in (
            entry.values() for entry in pc.value_counts(corpus_rows["reason"]).to_pylist()
        ):
            entry = statistics.setdefault(corpus, {}).setdefault(
                reason, {"count": 0, "examples": []}
            )
            entry["count"] += count
            if reason != "kept" and (free_slots := MAX_EXAMPLES - len(entry["examples"])):
                for row in (
                    corpus_rows.filter(pc.equal(corpus_rows["reason"], reason))
                    .slice(0, free_slots)
                    .to_pylist()
                ):
                    entry["examples"].append(
                        [row["line"], row["source"][:300], row["target"][:300]]
                    )


def format_statistics(statistics: CleaningStatistics) -> Iterable[str]:
    """Yield a summary line per corpus, then a line per reason with its count and an example."""
    for corpus, reasons in statistics.items():
        total = sum(entry["count"] for entry in reasons.values())
        yield f"{corpus}: kept {reasons.get('kept', {}).get('count', 0):,} of {total:,} pairs"
        for reason, entry in sorted(reasons.items(), key=lambda item: -item[1]["count"]):
            for line, source, target in entry["examples"][:1]:
                example = f"line {line}: {source[:45]} | {target[:45]}"
                yield f"  {reason:<15}{entry['count']:>9,}  {example}"


def find_duplicate_corpora(statistics: CleaningStatistics) -> dict[str, int]:
    """Map each corpus that consists mostly of duplicates to its duplicate count.

    The result is empty if there is only one corpus.
    """
    duplicate_counts = {}
    for corpus, reasons in statistics.items():
        counts = Counter({reason: entry["count"] for reason, entry in reasons.items()})
        duplicate_count = sum(counts[reason] for reason in _DUPLICATE_REASONS)
        if len(statistics) > 1 and duplicate_count > counts["kept"] + counts["mismatch"]:
            duplicate_counts[corpus] = duplicate_count
    return duplicate_counts


def check_rejection_rate(
    statistics: CleaningStatistics, languages: Sequence[str], max_rejected: float
) -> None:
    """Raise an error with the likely cause if a corpus's rejection rate exceeds `max_rejected`.

    Duplicates do not count as rejected, because their first occurrence is kept.
    """
    duplicate_counts = find_duplicate_corpora(statistics)
    for corpus, reasons in statistics.items():
        counts = Counter(
            {
                reason_name: entry["count"]
                for reason_name, entry in reasons.items()
                if reason_name not in _DUPLICATE_REASONS
            }
        )
        # In a corpus that repeats another, the rejected pairs are repeats too, so the rate is taken
        # over all its pairs rather than its few distinct ones.
        counts["kept"] += duplicate_counts.get(corpus, 0)
        total, kept_count = counts.total(), counts.pop("kept", 0)
        all_rejected = not any("kept" in entries for entries in statistics.values())
        if counts and (total - kept_count > max_rejected * total or all_rejected):
            reason = counts.most_common(1)[0][0]
            examples = reasons[reason]["examples"]
            cause = _LIKELY_CAUSES.get(reason) or _diagnose_language_error(
                reason, examples, languages
            )
            raise SimulflowError(
                f"{total - kept_count:,} of the {total:,} distinct pairs of {corpus} "
                f"were rejected, mostly for '{reason}'. {cause}. To continue anyway, raise "
                "`max_rejected`.\n" + "\n".join(format_statistics({corpus: reasons}))
            )


def _diagnose_language_error(
    reason: str, examples: list[list[Any]], languages: Sequence[str]
) -> str:
    texts = [" ".join(example[side] for example in examples) for side in (1, 2)]
    detected = f"the text looks like {' to '.join(map(identify_language, texts))}"
    if has_swapped_languages([[text] for text in texts], languages):
        return f"The languages seem to be swapped: {detected}, not {' to '.join(languages)}"
    if reason == "language":
        return f"Check the language codes: {detected}, not {' to '.join(languages)}"
    scripts = " and ".join(f"{code} in {get_likely_script(code) or 'any'}" for code in languages)
    return (
        f"Check the language codes: {detected}, and is not in the expected script "
        f"({scripts}). To specify another script, add its subtag, as in hi-Latn"
    )
