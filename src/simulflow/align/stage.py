"""The workflow's alignment steps: train one aligner, apply it to shards, and merge the shards.

Applying the aligner adds the token columns and `links`. Merging removes mismatched pairs, and
writes clean.parquet and rejected.parquet.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from simulflow.align.aligner import Aligner
from simulflow.align.bitext import LINKED_SCHEMA, add_token_columns
from simulflow.align.external import PrecomputedLinkReader, run_fast_align
from simulflow.align.mismatch import find_mismatches
from simulflow.align.settings import Alignment
from simulflow.align.training import train_aligner
from simulflow.base.files import write_json
from simulflow.base.parallel import map_in_order
from simulflow.base.progress import log
from simulflow.base.tables import Shard, open_table_writer, read_row_groups, write_row_groups
from simulflow.corpus import statistics
from simulflow.corpus.selection import PAIR_SCHEMA, REJECTED_SCHEMA
from simulflow.corpus.settings import Filters
from simulflow.errors import require

ALIGNED_SCHEMA = pa.unify_schemas([PAIR_SCHEMA, LINKED_SCHEMA])


def train_and_save_aligner(
    table_paths: Sequence[Path], settings: Alignment, threads: int, output_path: Path
) -> None:
    """Train an aligner. For `fast_align`, train an HMM whose links are replaced later."""
    if settings.engine == "fast_align":
        settings = replace(settings, engine="hmm", symmetrise=None)
    groups = map_in_order(
        add_token_columns, read_row_groups(table_paths, ["source", "target"]), threads
    )
    train_aligner(groups, settings, threads).save(output_path)


def align_group(aligner: Aligner, pairs: pa.Table) -> pa.Table:
    pairs = add_token_columns(pairs)
    return pairs.append_column("links", aligner.predict_links(*aligner.encode_pairs(pairs)))


def align_shard(
    aligner_path: Path, table_paths: Sequence[Path], shard: Shard, threads: int, output_path: Path
) -> None:
    groups = read_row_groups(table_paths, PAIR_SCHEMA.names, shard, "aligning")
    aligned = map_in_order(partial(align_group, Aligner.load(aligner_path)), groups, threads)
    write_row_groups(output_path, ALIGNED_SCHEMA, aligned)


def read_aligned_shards(
    shard_paths: Sequence[Path],
    settings: Alignment,
    precomputed_links: Mapping[str, tuple[Path, Path]],
) -> Iterator[pa.Table]:
    """Yield the shards' row groups, with links from fast_align or link files where configured.

    `precomputed_links` maps a corpus name to the paths of its link file and its raw table.
    """
    groups: Iterable[pa.Table] = read_row_groups(shard_paths)
    if settings.engine == "fast_align":
        groups = map(
            _replace_links, groups, run_fast_align(partial(read_row_groups, shard_paths), settings)
        )
    readers = {
        name: PrecomputedLinkReader(links_path, read_row_groups([raw_path]))
        for name, (links_path, raw_path) in precomputed_links.items()
    }
    for group in groups:
        reader = readers.get(group["corpus"][0].as_py())
        yield _replace_links(group, reader.read_links(group)) if reader else group
    for reader in readers.values():
        reader.check_line_count()


def _replace_links(group: pa.Table, links: pa.Array) -> pa.Table:
    return group.drop_columns("links").append_column("links", links)


def finish_cleaning(
    groups: Iterable[pa.Table],
    table_paths: Sequence[Path],
    earlier_rejected_path: Path,
    schema: pa.Schema,
    languages: Sequence[str],
    filters: Filters,
    threads: int,
    output_directory: Path,
) -> None:
    """Apply the mismatch filter, and write clean.parquet, rejected.parquet and cleaning.json.

    `groups` yields the rows of `table_paths` in the form in which they are to be written. Raises an
    error if a corpus exceeds `filters.max_rejected`.
    """
    mismatched_ids = find_mismatches(table_paths, threads) if filters.mismatch else np.zeros(0)
    clean_path = output_directory / "clean.parquet"
    rejected_path = output_directory / "rejected.parquet"
    last_id = -1
    with (
        open_table_writer(clean_path, schema) as clean_writer,
        open_table_writer(rejected_path, REJECTED_SCHEMA) as rejected_writer,
    ):
        for group in read_row_groups([earlier_rejected_path]):
            rejected_writer.write_table(group)
        for group in groups:
            require(group["id"][0].as_py() > last_id, "the shards are out of order")
            last_id = group["id"][-1].as_py()
            ids = group["id"].to_numpy()
            start, stop = np.searchsorted(mismatched_ids, [ids[0], ids[-1] + 1])
            is_mismatch = np.isin(ids, mismatched_ids[start:stop])
            clean_writer.write_table(group.select(schema.names).filter(~is_mismatch).cast(schema))
            if is_mismatch.any():
                pairs = group.select(PAIR_SCHEMA.names).filter(is_mismatch)
                rejected_writer.write_table(
                    pairs.add_column(3, "reason", pa.repeat("mismatch", len(pairs)))
                )
    corpus_statistics = statistics.collect_statistics(clean_path, rejected_path)
    statistics.check_rejection_rate(corpus_statistics, languages, filters.max_rejected)
    write_json(output_directory / "cleaning.json", {"corpora": corpus_statistics})
    log.info("\n".join(statistics.format_statistics(corpus_statistics)))
