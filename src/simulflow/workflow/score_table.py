"""The table of main scores that `simulflow run` prints at the end."""

import csv
from pathlib import Path

from simulflow.text.lines import read_lines

_KEY_COLUMNS = ("system", "test_set", "reference")
# The title and the number format of each column, for sets of text and of speech.
_TEXT_COLUMNS = {"laal": ("LAAL", ".2f"), "dal": ("DAL", ".2f"), "frozen": ("Frozen %", ".1f")}
_SPEECH_COLUMNS = {"yaal": ("LongYAAL ms", ".0f"), "wer": ("WER %", ".1f")}


def format_score_table(scores_path: Path) -> str:
    """The tuned rows of a scores.tsv, as aligned text."""
    rows = csv.DictReader(read_lines(scores_path), delimiter="\t")
    tuned_rows = [row for row in rows if row["setting"] == "default" and "+" not in row["test_set"]]
    tables = []
    for is_speech, modality_columns in ((False, _TEXT_COLUMNS), (True, _SPEECH_COLUMNS)):
        columns = {"bleu": ("BLEU", ".1f"), **modality_columns, "ne": ("NE", ".3f")}
        lines = [["System", "Set", "Reference", *(title for title, _ in columns.values())]]
        annotations = [""]
        for row in tuned_rows:
            if ("unit:ms" in row.get("latency_signature", "")) == is_speech:
                cells = (row.get(n) and format(float(row[n]), f) for n, (_, f) in columns.items())
                lines.append(
                    [*(row[name] for name in _KEY_COLUMNS), *(cell or "–" for cell in cells)]
                )
                misses = row.get("budget_misses", "").replace(",", ", ")
                annotations.append(misses and f"  misses the budget: {misses}")
        if lines[1:]:
            table = list(map(str.__add__, _align_columns(lines).splitlines(), annotations))
            table += ["No system is within the budget."] * all(annotations[1:])
            tables.append("\n".join(table))
    return "\n\n".join(tables)


def _align_columns(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    format_specs = [
        f"{'<' if index < len(_KEY_COLUMNS) else '>'}{width}" for index, width in enumerate(widths)
    ]
    return "\n".join("  ".join(map(format, line, format_specs)) for line in lines)
