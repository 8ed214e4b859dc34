"""Computing image features in batches, with a file cache keyed by each photo's content."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from simulflow.base.arrays import read_arrays, write_arrays
from simulflow.base.files import write_atomically
from simulflow.base.fingerprint import compute_fingerprint
from simulflow.base.parallel import iter_batches
from simulflow.base.progress import log, track_progress
from simulflow.base.ragged import Array
from simulflow.base.tables import Shard
from simulflow.errors import require
from simulflow.images.photos import decode_photo, open_photos
from simulflow.images.settings import VisionSettings
from simulflow.images.table import read_photo_names

BATCH_SIZE = 8


def compute_photo_features(
    photos_path: Path,
    names: Sequence[str],
    settings: VisionSettings,
    threads: int,
    cache_directory: Path,
) -> Iterator[tuple[str, Array]]:
    """Yield (name, features) for each of `names` that is in the collection `photos_path`."""

    @cache
    def load_extractor() -> Any:  # Called only on a cache miss, since loading is slow.
        from simulflow.base.device import choose_device
        from simulflow.images.extractor import ImageFeatureExtractor

        return ImageFeatureExtractor(settings, choose_device("auto", threads))

    key_prefix = repr((settings, compute_fingerprint("simulflow.images.extractor"))).encode()
    with open_photos(photos_path) as read_photo:
        photos = (
            (name, content)
            for name in track_progress(names, "photos", len(names))
            if (content := read_photo(name)) is not None
        )
        for batch in iter_batches(photos, BATCH_SIZE):
            keys = {name: hashlib.sha256(key_prefix + data).hexdigest() for name, data in batch}
            paths = {name: cache_directory / f"{key}.safetensors" for name, key in keys.items()}
            uncached = {
                name: decode_photo(name, data) for name, data in batch if not paths[name].exists()
            }
            if uncached:
                features = load_extractor().extract_features(list(uncached.values()))
                for name, vectors in zip(uncached, features, strict=True):
                    write_arrays(paths[name], {"features": vectors})
            yield from ((name, read_arrays(path)["features"]) for name, path in paths.items())


def extract_feature_shard(
    photos_path: Path,
    name_list_paths: Sequence[Path],
    settings: VisionSettings,
    shard: Shard,
    threads: int,
    cache_directory: Path,
    output_path: Path,
) -> None:
    """Write the features of one shard of the listed photos, keyed by photo name."""
    names = sorted({name for path in name_list_paths for name in read_photo_names(path)} - {""})
    names = names[shard.shard_index :: shard.shard_count]
    features = compute_photo_features(photos_path, names, settings, threads, cache_directory)
    write_arrays(output_path, dict(features))


def write_features(
    photos_path: Path,
    name_list_path: Path,
    settings: VisionSettings,
    threads: int,
    cache_directory: Path,
    output_path: Path,
) -> None:
    """Write a .npy file with a row per line of `name_list_path`. A missing photo gives zeros."""
    names = read_photo_names(name_list_path)
    unique_names = sorted(set(names) - {""})
    features = dict(
        compute_photo_features(photos_path, unique_names, settings, threads, cache_directory)
    )
    require(features, f"none of the photos in {name_list_path} is in {photos_path}")
    zeros = np.zeros_like(next(iter(features.values())))
    log.info(f"{sum(name in features for name in names):,} of {len(names):,} lines have a photo")
    with write_atomically(output_path) as temporary_path, temporary_path.open("wb") as file:
        np.save(file, np.stack([features.get(name, zeros) for name in names]))
