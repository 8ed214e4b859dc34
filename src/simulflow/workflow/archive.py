"""Archives every model that a run may replace, under its system's name.

Snakemake deletes a job's outputs before the job starts. So before any job, each model in `models/`
and `networks/` is stored as `archive/<models or networks>/<system>/<date>-<id>`, which is a model
directory too. Equal weights are hard links to one file.
"""

import filecmp
import json
import shutil
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from simulflow.base.files import compute_sha256, report_write_errors, write_atomically
from simulflow.models.settings import MODEL_CONFIG_FILENAME, WEIGHTS_FILENAME
from simulflow.workflow.cache import link_or_copy
from simulflow.workflow.digests import compute_digest, list_files

ARCHIVE_DIRECTORY = "archive"
MODEL_PARENT_DIRECTORIES = ("models", "networks")
REPORT_FILENAMES = ("report.html", "scores.tsv", "comparisons.tsv")


def list_models(root: Path, pattern: str = "*") -> list[Path]:
    """The complete model directories that match `pattern` in `root`'s models/ and networks/."""
    paths = sorted(
        path for parent in MODEL_PARENT_DIRECTORIES for path in (root / parent).glob(pattern)
    )
    return [
        path
        for path in paths
        if path.name[0] != "."
        and (path / MODEL_CONFIG_FILENAME).is_file()
        and (path / WEIGHTS_FILENAME).is_file()
    ]


def compute_model_id(config_path: Path, weights_path: Path) -> str:
    """A digest of a model's model.json and weights."""
    return compute_digest(
        config_path.read_bytes(), _get_weights_checksum(config_path, weights_path)
    )[:8]


def find_archived_model(model_directory: Path) -> Path | None:
    """The archive's copy of `<experiment>/<models or networks>/<system>`, if there is one."""
    if model_directory not in list_models(model_directory.parents[1]):
        return None
    model_id = compute_model_id(
        model_directory / MODEL_CONFIG_FILENAME, model_directory / WEIGHTS_FILENAME
    )
    return next(_get_versions_directory(model_directory).glob(f"*-{model_id}"), None)


def archive_models(experiment_directory: Path) -> None:
    """Add the experiment's current models to its archive, unless they are there already."""
    for model_directory in list_models(experiment_directory):
        with suppress(FileNotFoundError):  # A concurrent run has archived it, and is replacing it.
            if not find_archived_model(model_directory):
                _archive_model(model_directory)


def archive_report(experiment_directory: Path) -> None:
    """Copy the current report and its tables to `archive/report/`, so that a job that fails to
    write the next ones loses nothing. This replaces the copies of an earlier report."""
    for name in REPORT_FILENAMES:
        path, copy = (
            experiment_directory / name,
            experiment_directory / ARCHIVE_DIRECTORY / "report" / name,
        )
        with suppress(FileNotFoundError):
            if not copy.exists() or not filecmp.cmp(path, copy):
                content = path.read_bytes()
                with write_atomically(copy) as temporary_path:
                    temporary_path.write_bytes(content)


def _archive_model(model_directory: Path) -> None:
    config_path, weights_path = (
        model_directory / MODEL_CONFIG_FILENAME,
        model_directory / WEIGHTS_FILENAME,
    )
    checksum = _get_weights_checksum(config_path, weights_path)
    equal_weights = (
        other / WEIGHTS_FILENAME
        for other in list_models(model_directory.parents[1] / ARCHIVE_DIRECTORY, "*/*")
        if _get_weights_checksum(other / MODEL_CONFIG_FILENAME, other / WEIGHTS_FILENAME)
        == checksum
    )
    modified = datetime.fromtimestamp(config_path.stat().st_mtime)
    name = f"{modified:%Y-%m-%dT%H%M%S}-{compute_model_id(config_path, weights_path)}"
    destination = _get_versions_directory(model_directory) / name
    destination.parent.mkdir(parents=True, exist_ok=True)
    with (
        report_write_errors(destination),
        TemporaryDirectory(dir=destination.parent, prefix=".") as temporary_directory,
    ):
        copy = Path(temporary_directory, "model")
        copy.mkdir()
        link_or_copy(next(equal_weights, weights_path), copy / WEIGHTS_FILENAME)
        for file in set(list_files(model_directory)) - {weights_path}:
            copied_file = copy / file.relative_to(model_directory)
            copied_file.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copied_file)
        if not destination.exists():
            copy.rename(destination)


def _get_versions_directory(model_directory: Path) -> Path:
    return model_directory.parents[1].joinpath(ARCHIVE_DIRECTORY, *model_directory.parts[-2:])


def _get_weights_checksum(config_path: Path, weights_path: Path) -> str:
    try:
        return str(json.loads(config_path.read_bytes())["sha256"][WEIGHTS_FILENAME])
    except (ValueError, LookupError, TypeError):  # Format versions 1 and 2 store no checksum.
        return compute_sha256(weights_path)
