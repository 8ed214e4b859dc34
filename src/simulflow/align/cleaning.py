"""`simulflow clean`: the workflow's cleaning steps as one command, in bounded memory.

This module is in `align` because the mismatch filter needs the aligner.
"""

import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pyarrow as pa

from simulflow.align import stage
from simulflow.base.files import report_write_errors
from simulflow.base.parallel import map_in_order
from simulflow.base.tables import read_row_groups, write_row_groups
from simulflow.corpus.exclusion import read_excluded_keys
from simulflow.corpus.language_id import load_language_identifier
from simulflow.corpus.scoring import RAW_SCHEMA, SCORED_SCHEMA, read_raw_groups, score_group
from simulflow.corpus.selection import PAIR_SCHEMA, select_pairs
from simulflow.corpus.settings import Filters, Layout
from simulflow.text.normalise import UnicodeForm


def clean_corpus(
    files: Sequence[Path],
    languages: Sequence[str],
    exclude: Sequence[Path],
    layout: Layout,
    form: UnicodeForm,
    filters: Filters,
    threads: int,
    output_directory: Path,
) -> None:
    """Clean a corpus. The files in `output_directory` are replaced only if all steps succeed."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(load_language_identifier)  # Loads the model while the excluded files are read.
        held_out_keys = read_excluded_keys(exclude, languages, layout)
    score = partial(score_group, languages=languages, tokenised=layout.tokenised, form=form)
    # Score one pair first, so that the forked workers inherit the loaded kernels.
    score(pa.table([[1], ["a"], ["b"]], schema=RAW_SCHEMA))
    output_directory.mkdir(parents=True, exist_ok=True)
    with (
        report_write_errors(output_directory),
        tempfile.TemporaryDirectory(dir=output_directory, prefix=".") as temporary_directory,
    ):
        scored_path, candidates_path, rejected_path, staging_directory = (
            Path(temporary_directory, str(index)) for index in range(4)
        )
        groups = map_in_order(
            score, read_raw_groups(files, languages, layout), threads, use_processes=True
        )
        write_row_groups(scored_path, SCORED_SCHEMA, groups)
        select_pairs(
            {files[0].name: [scored_path]},
            held_out_keys,
            languages,
            filters,
            candidates_path,
            rejected_path,
        )
        stage.finish_cleaning(
            read_row_groups([candidates_path]),
            [candidates_path],
            rejected_path,
            PAIR_SCHEMA,
            languages,
            filters,
            threads,
            staging_directory,
        )
        for file in staging_directory.iterdir():
            shutil.move(file, output_directory / file.name)
