"""Resumes an interrupted training after its system was renamed or the package was upgraded.

The training loop finds checkpoints only in its own directory, under a key that includes the code.
So before it starts, the checkpoints of an unfinished training with the same data and settings are
moved there. A finished training is never adopted, because changed code must cause retraining.
"""

import hashlib
import shutil
from collections import defaultdict
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from simulflow.base.files import compute_sha256, read_json, write_json
from simulflow.base.fingerprint import compute_fingerprint
from simulflow.base.plugins import is_plugin
from simulflow.base.progress import log
from simulflow.errors import SimulflowError
from simulflow.models.settings import WEIGHTS_FILENAME
from simulflow.training.checkpoints import lock_checkpoint_directory
from simulflow.training.loop import TrainingRun

# Release 0.3.0 wrote no manifests. Its keys had this fingerprint of the training loop.
_RELEASED_FINGERPRINT = "0d933f6cd72c"
# Any other setting enters a key only if it is not at its default, so adding one changes no key.
_RELEASED_SETTINGS = frozenset(
    """width heads feed_forward encoder_layers decoder_layers family image steps batch_pieces
    batches_per_step learning_rate weight_decay dropout label_smoothing prefix_share edit_share
    lag_rate lag_cap lag_weight lora validations seed""".split()  # noqa: SIM905
)


def adopt_checkpoints(
    run: TrainingRun, revision: str, search_directories: Iterable[Path] = ()
) -> None:
    """Prepare `run.checkpoints`, whose lock the caller holds.

    `revision` identifies what affects the weights apart from `run.key`, such as library versions.
    `search_directories` are other systems' checkpoint directories. Locked ones are skipped.
    """
    key, (resume_key, released_key) = run.key, _compute_resume_keys(run)
    _set_aside_outdated(run, key, revision)
    if key not in _group_checkpoints(run.checkpoint_directory):
        candidates = []
        for directory in {run.checkpoint_directory, *search_directories}:
            matching_keys = {
                path.stem
                for path in directory.glob("[!.]*.json")
                if _read_manifest(path).get("resume_key") == resume_key
            }
            if matching_keys and directory != run.checkpoint_directory:
                _move_checkpoints(
                    run, directory, _list_fairseq_runs(directory, run.checkpoint_directory)
                )
            for other_key, paths in _group_checkpoints(directory).items():
                step = _get_step(paths[-1])
                if other_key in (released_key, *matching_keys) and step < run.settings.steps:
                    names = {p: p.name.replace(other_key, key) for p in paths}
                    candidates.append((step, directory, names))
        for _, directory, names in sorted(candidates, key=lambda candidate: -candidate[0]):
            if _move_checkpoints(run, directory, names):
                break
    write_json(
        run.checkpoint_directory / f"{key}.json", {"resume_key": resume_key, "revision": revision}
    )


def _set_aside_outdated(run: TrainingRun, key: str, revision: str) -> None:
    """Give a finished training of another revision another key, so that the loop restarts."""
    paths = _group_checkpoints(run.checkpoint_directory).get(key)
    old_revision = _read_manifest(run.checkpoint_directory / f"{key}.json").get(
        "revision", revision
    )
    if paths and _get_step(paths[-1]) >= run.settings.steps and old_revision != revision:
        for path in paths:
            path.rename(path.with_name(path.name.replace(key, _hash_text(key + old_revision))))


def _move_checkpoints(run: TrainingRun, directory: Path, new_names: dict[Path, str]) -> bool:
    """False if there is nothing to move, or if `directory` is locked or not writable."""
    if not new_names:
        return False
    with (
        suppress(SimulflowError, OSError),
        nullcontext()
        if directory == run.checkpoint_directory
        else lock_checkpoint_directory(directory, 0),
    ):
        for path, name in new_names.items():
            shutil.move(path, run.checkpoint_directory / name)
        log.info(f"taking over the checkpoints of an interrupted training in {directory}")
        return True
    return False


def _list_fairseq_runs(directory: Path, destination: Path) -> dict[Path, str]:
    """fairseq's directories are keyed without code, and a finished one has a seconds.txt."""
    return {
        path: path.name
        for path in directory.glob("*/")
        if not (path / "seconds.txt").exists() and not (destination / path.name).exists()
    }


def _group_checkpoints(directory: Path) -> dict[str, list[Path]]:
    """The checkpoint paths by key, sorted by step."""
    groups = defaultdict(list)
    for path in sorted(directory.glob("[!.]*-[0-9]*[0-9].safetensors")):
        if path.stem.rpartition("-")[2].isdecimal():
            groups[path.stem.rpartition("-")[0]].append(path)
    return groups


def _get_step(checkpoint_path: Path) -> int:
    return int(checkpoint_path.stem.rpartition("-")[2])


def _read_manifest(path: Path) -> dict[str, Any]:
    with suppress(OSError, SimulflowError):
        return read_json(path)
    return {}


def _compute_resume_keys(run: TrainingRun) -> tuple[str, str]:
    """The key without this package's code, and the key that release 0.3.0 gave this training."""
    files = [
        run.vocabulary_path,
        *run.example_paths,
        run.image_features_path,
        run.start_from and run.start_from / WEIGHTS_FILENAME,
    ]
    checksums = [compute_sha256(file) for file in files if file]
    settings = (
        _format_settings("Architecture", run.architecture),
        _format_settings("Training", replace(run.settings, validations=1)),
    )
    prefix = ", ".join([repr(run.kind), *settings, repr(checksums)])
    user_code = (
        compute_fingerprint(run.architecture.family) if is_plugin(run.architecture.family) else ""
    )
    return (
        _hash_text(f"({prefix}, {user_code!r})"),
        _hash_text(f"({prefix}, {_RELEASED_FINGERPRINT!r})"),
    )


def _format_settings(class_name: str, settings: Any) -> str:
    """The repr that `settings` had in release 0.3.0, where its class was `class_name`."""
    values = (
        f"{field.name}={getattr(settings, field.name)!r}"
        for field in fields(settings)
        if field.name in _RELEASED_SETTINGS or getattr(settings, field.name) != field.default
    )
    return f"{class_name}({', '.join(values)})"


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
