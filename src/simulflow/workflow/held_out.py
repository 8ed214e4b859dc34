"""The held-out sentences, which are removed from the training data.

If the dev and test sets were ordinary inputs of the filtering jobs, a new test set would cause
retraining. Instead each filtering job writes a screening record with the keys of the sentences that
it kept and dropped. It is out of date only if the current sets would change that split.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from simulflow.base.files import write_atomically
from simulflow.base.fingerprint import compute_fingerprint
from simulflow.config.sources import HeldOutEntry
from simulflow.errors import SimulflowError
from simulflow.text.normalise import UnicodeForm
from simulflow.workflow.digests import STATE_DIRECTORY, compute_content_digest, compute_digest
from simulflow.workflow.inputs import get_local_path

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class HeldOutSets:
    sets: tuple[HeldOutEntry, ...]
    languages: tuple[str, str]
    form: UnicodeForm

    def write_set(self, index: int, output_path: Path) -> None:
        """Write `sets[index]` as a table."""
        from simulflow.corpus.held_out import prepare_references, prepare_test_set

        entry = self.sets[index]
        paths, names, layout = _list_paths(entry), entry.reference_names, entry.layout
        if entry.is_untranscribed:
            prepare_references(paths, names, self.languages[1], layout, self.form, output_path)
        else:
            is_raw = entry.condition != "written"
            prepare_test_set(paths, names, self.languages, layout, self.form, output_path, is_raw)

    def ensure_keys_file(self) -> Path:
        """Return the path of a Parquet file with the keys of all held-out sentences."""
        return self._ensure_keys_array().with_suffix(".parquet")

    def write_screening_record(
        self, unfiltered_pairs: Iterable["pa.Table"], output_path: Path
    ) -> None:
        import numpy as np
        from safetensors.numpy import save_file

        from simulflow.corpus.held_out import collect_unique_keys

        keys = collect_unique_keys(table.select(["source", "target"]) for table in unfiltered_pairs)
        is_dropped = np.isin(keys, np.load(self._ensure_keys_array()))
        with write_atomically(output_path) as temporary_path:
            save_file({"kept": keys[~is_dropped], "dropped": keys[is_dropped]}, temporary_path)

    def matches_screening_record(self, record_path: Path) -> bool:
        """Whether these sets contain all the dropped sentences, and none of the kept ones.

        It is also False if the sets cannot be read, so that the filtering job reports the error.
        """
        import numpy as np
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

        try:
            record, keys = load_file(record_path), np.load(self._ensure_keys_array())
        except (OSError, SafetensorError, SimulflowError):
            return False
        kept_keys = record["kept"]
        leak_counts = np.searchsorted(kept_keys, keys, "right") - np.searchsorted(kept_keys, keys)
        return bool(np.isin(record["dropped"], keys).all() and not leak_counts.any())

    def _ensure_keys_array(self) -> Path:
        """The keys are also cached as a .npy file, which planning can read without pyarrow."""
        digests = [
            compute_content_digest(path) for entry in self.sets for path in _list_paths(entry)
        ]
        key = compute_digest(self, digests, compute_fingerprint(__name__))
        array_path = STATE_DIRECTORY / "held-out" / f"{key}.npy"
        if array_path.exists():
            return array_path
        import numpy as np

        from simulflow.corpus.held_out import read_keys, write_keys

        with TemporaryDirectory() as directory:
            table_paths = [Path(directory, f"{index}.parquet") for index in range(len(self.sets))]
            for index, table_path in enumerate(table_paths):
                self.write_set(index, table_path)
            write_keys(table_paths, array_path.with_suffix(".parquet"))
        with write_atomically(array_path) as temporary_path:
            np.save(temporary_path, read_keys(array_path.with_suffix(".parquet")))
        return array_path


def _list_paths(entry: HeldOutEntry) -> list[Path]:
    """A file that is not downloaded yet may have a copy under SIMULFLOW_DATA."""
    paths = [Path(get_local_path(file)) for file in entry.files]
    return [
        path if path.exists() else file.find_in_data_directory() or path
        for file, path in zip(entry.files, paths, strict=True)
    ]
