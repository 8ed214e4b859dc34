"""The paths of the sidecar files of phrase tables and paraphrase tables.

A phrase table T has `T.sentences`, its aligned corpus. A paraphrase table P has the directory
`P.context`, with the pivots, the corpora and a trigram model, which lookups read.
"""

from pathlib import Path

PIVOTS_FILENAME = "pivots.parquet"
SENTENCES_FILENAME = "sentences.parquet"
NGRAMS_FILENAME = "ngrams.npy"


def get_sentences_path(table_path: Path) -> Path:
    return table_path.with_name(f"{table_path.name}.sentences")


def get_context_directory(table_path: Path) -> Path:
    return table_path.with_name(f"{table_path.name}.context")


def list_paraphrase_table_paths(table_path: Path) -> list[Path]:
    """Return every path that building the paraphrase table `table_path` writes."""
    directory = get_context_directory(table_path)
    filenames = PIVOTS_FILENAME, SENTENCES_FILENAME, NGRAMS_FILENAME
    return [table_path, directory, *(directory / filename for filename in filenames)]
