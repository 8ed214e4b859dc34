"""The image feature table of an experiment.

It is one array [row, VECTORS_PER_IMAGE, feature], whose row 0 is zeros and stands for a missing
photo. A second file gives the row index of each line of each corpus, dev set and test set.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from simulflow.base.arrays import open_npy, read_arrays, write_arrays
from simulflow.base.files import write_atomically, write_json
from simulflow.base.progress import log
from simulflow.base.ragged import Array
from simulflow.corpus.settings import Layout
from simulflow.errors import SimulflowError, require
from simulflow.images.settings import (
    FEATURES_FILENAME,
    IMAGE_STATISTICS_FILENAME,
    ROW_INDICES_FILENAME,
    VECTORS_PER_IMAGE,
    is_feature_file,
)
from simulflow.text.lines import read_lines

_FLOAT16_MAX = 65504


class ImageTextFiles(NamedTuple):
    images_path: Path  # A photo name per line of the text, or precomputed features in a .npy file.
    text_path: Path
    layout: Layout


def read_photo_names(path: Path) -> list[str]:
    return [line.strip() for line in read_lines(path)]


def read_feature_file(path: Path) -> Array:
    """Read precomputed features as float16 [line, VECTORS_PER_IMAGE, feature].

    A file with one vector per line gives the whole-image vector, and zeros for the regions.
    """
    array = open_npy(path)
    require(
        array.dtype.kind in "fiu"
        and array.ndim > 1
        and array.size
        and array.shape[1:-1] in ((), (VECTORS_PER_IMAGE,)),
        f"{path} must be a numeric array of lines x size or of lines x {VECTORS_PER_IMAGE} x size, "
        f"not {array.dtype} of shape {array.shape}",
    )
    array = array.reshape(len(array), -1, array.shape[-1])
    for row in np.flatnonzero(~(np.abs(array).max((1, 2)) < _FLOAT16_MAX))[:1]:
        raise SimulflowError(f"{path}, row {row + 1}: a value is not finite in half precision")
    padding = (0, 0), (VECTORS_PER_IMAGE - array.shape[1], 0), (0, 0)
    return np.pad(array.astype(np.float16), padding)


def gather_features(
    shard_paths: Sequence[Path], sets: Mapping[str, ImageTextFiles], output_directory: Path
) -> None:
    """Write the table for `sets` from extracted shards and precomputed features."""
    photos = dict(sorted(entry for path in shard_paths for entry in read_arrays(path).items()))
    rows_by_photo = {name: row for row, name in enumerate(photos, 1)}
    features, rows_by_set, statistics = list(photos.values()), {}, {}
    for set_name, (images_path, text_path, layout) in sets.items():
        if is_feature_file(images_path):
            precomputed = read_feature_file(images_path)
            rows = (len(features) + 1 + np.arange(len(precomputed))) * precomputed.any((1, 2))
            features += list(precomputed)
        else:
            names = read_photo_names(images_path)
            rows = np.array([rows_by_photo.get(name, 0) for name in names], np.int64)
        line_count = sum(1 for _ in read_lines(text_path, layout.encoding))
        require(
            len(rows) == line_count,
            f"{images_path} has {len(rows)} lines and {text_path} has {line_count}",
        )
        first_line, last_line = layout.lines or (1, line_count)
        photo_count = int(np.count_nonzero(rows[first_line - 1 : last_line]))
        selected_count = last_line - first_line + 1
        rows_by_set[set_name] = rows
        statistics[set_name] = {"lines": selected_count, "missing": selected_count - photo_count}
        log.info(f"{set_name}: {photo_count:,} of {selected_count:,} lines have a photo")
    require(features, "none of the photos that the lists name was found")
    sizes = sorted({vectors.shape[1] for vectors in features})
    require(len(sizes) == 1, f"the features differ in size: {sizes}")
    with write_atomically(output_directory / FEATURES_FILENAME) as temporary_path:
        np.save(temporary_path, np.stack([np.zeros_like(features[0]), *features]))
    write_arrays(output_directory / ROW_INDICES_FILENAME, rows_by_set)
    write_json(output_directory / IMAGE_STATISTICS_FILENAME, {"sets": statistics})


def load_image_features(
    directory: Path, set_name: str, first_line: int, line_count: int
) -> list[Array | None]:
    """Return the features of a set's lines from the 1-based `first_line`. None means no photo."""
    features = open_npy(directory / FEATURES_FILENAME)
    rows_by_set = read_arrays(directory / ROW_INDICES_FILENAME)
    rows = rows_by_set.get(set_name, np.zeros(first_line + line_count, int))
    return [features[row] if row else None for row in rows[first_line - 1 :][:line_count]]
