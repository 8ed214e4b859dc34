"""Identifies a pretrained model, its revision and its prompt. Importing this needs no torch."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from simulflow.base.files import FORMAT_VERSION, compute_sha256, read_json
from simulflow.base.hub import resolve_model_directory, resolve_snapshot
from simulflow.errors import require, require_extra, wrap_library_errors

REFERENCE_FILENAME = "pretrained.json"


@dataclass(frozen=True)
class PretrainedReference:
    name: str  # A name on the hub, or the absolute path of a directory.
    prompt: str = ""
    languages: Sequence[str] | None = None
    revision: str | None = None  # A commit on the hub, or the digest of the directory.

    @staticmethod
    def from_name(name: str, prompt: str, languages: Sequence[str] | None) -> "PretrainedReference":
        require(
            languages is None or (len(languages) == 2 and not isinstance(languages, str)),
            "languages must be two codes: the source's and the target's",
        )
        directory = Path(name).expanduser()
        return PretrainedReference(
            str(directory.resolve()) if directory.is_dir() else name, prompt, languages
        )

    @staticmethod
    def from_file(path: Path) -> "PretrainedReference":
        return PretrainedReference(**read_json(path))

    @property
    def serialized(self) -> bytes:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=1).encode()

    def pin_revision(self, downloads: Sequence[Path] = ()) -> "PretrainedReference":
        """Return a copy with `revision` set. `downloads` may hold the model's download record."""
        if Path(self.name).is_absolute():
            return replace(self, revision=_compute_directory_digest(self.directory))
        directory = (
            Path(resolve_model_directory(self.name, downloads)) if downloads else self.directory
        )
        return replace(self, revision=directory.name)

    @cached_property
    def directory(self) -> Path:
        if not (directory := Path(self.name)).is_absolute():
            return resolve_snapshot(self.name, self.revision)
        require(directory.is_dir(), f"the pretrained model {directory} does not exist")
        require(
            not self.revision or self.revision == _compute_directory_digest(directory),
            f"the pretrained model {directory} has changed since this model was made from it",
        )
        return directory

    def load_component(self, auto_class: str, **options: Any) -> Any:
        """Call `from_pretrained` of transformers' `auto_class`. No code of the model's repository
        is run, and weights are read only as plain tensors."""
        with require_extra("huggingface"):
            import transformers

        directory = self.directory
        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()
        with wrap_library_errors(f"cannot open the model {self.name}"):
            loader = getattr(transformers, auto_class)
            return loader.from_pretrained(directory, trust_remote_code=False, **options)


def _compute_directory_digest(directory: Path) -> str:
    files = sorted(f for f in directory.iterdir() if f.is_file() and not f.name.startswith("."))
    return hashlib.sha256(repr([(f.name, compute_sha256(f)) for f in files]).encode()).hexdigest()
