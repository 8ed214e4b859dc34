"""Creates a corpus by rewriting one side of another, in shards."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from simulflow.base.progress import Progress, log
from simulflow.base.tables import Shard, open_table, read_row_groups, write_row_groups
from simulflow.corpus.held_out import compute_overlap_mask, read_keys
from simulflow.corpus.selection import PAIR_SCHEMA
from simulflow.errors import require
from simulflow.text.normalise import normalise_text

RewriteFunction = Callable[
    [dict[str, list[Any]]], Iterable[str]
]  # Maps a row group's columns to one text per pair.


def rewrite_shard(
    corpus_path: Path,
    shard: Shard,
    side: str,
    rewrite: RewriteFunction,
    label: str,
    output_path: Path,
    extra_columns: Sequence[str] = (),
) -> None:
    """Replace the column `side` in one shard with the normalised output of `rewrite`.

    `rewrite` receives the columns of `PAIR_SCHEMA` and `extra_columns`.
    """
    progress = Progress(label, open_table(corpus_path).metadata.num_rows / shard.shard_count)

    def rewrite_groups() -> Iterator[pa.Table]:
        for group in read_row_groups([corpus_path], [*PAIR_SCHEMA.names, *extra_columns], shard):
            texts = []
            for text in rewrite(group.to_pydict()):
                texts.append(normalise_text(text))
                progress.advance()
            yield group.set_column(PAIR_SCHEMA.get_field_index(side), side, [texts])

    write_row_groups(output_path, PAIR_SCHEMA, rewrite_groups())


def merge_rewritten_shards(
    corpus_path: Path, shard_paths: Sequence[Path], held_out_keys_path: Path, output_path: Path
) -> None:
    """Concatenate the shards, dropping pairs with an empty side or a dev or test sentence."""
    expected_ids, actual_ids = (
        pa.chunked_array(
            [chunk for group in read_row_groups(paths, ["id"]) for chunk in group["id"].chunks],
            pa.int64(),
        )
        for paths in ([corpus_path], shard_paths)
    )
    require(
        expected_ids.equals(actual_ids),
        f"the shards do not contain exactly the pair ids of {corpus_path}",
    )
    keys = read_keys(held_out_keys_path)
    groups = (
        group.filter(~compute_overlap_mask(group, keys)) for group in read_row_groups(shard_paths)
    )
    is_nonempty = (pc.field("source") != "") & (pc.field("target") != "")
    write_row_groups(output_path, PAIR_SCHEMA, (group.filter(is_nonempty) for group in groups))
    kept_count = open_table(output_path).metadata.num_rows
    require(
        kept_count, "no pair is left after rewriting. If a teacher wrote them, train it for longer"
    )
    log.info(f"kept {kept_count:,} of {len(expected_ids):,} rewritten pairs")
