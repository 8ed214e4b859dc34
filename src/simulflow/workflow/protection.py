"""The paths that a config names as inputs, which no job, cleanup or pruning may delete.

A config may name an earlier result, by any spelling, so all paths here are resolved.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from simulflow.base.files import read_json
from simulflow.base.plugins import get_plugin_file
from simulflow.errors import SimulflowError
from simulflow.workflow.archive import MODEL_PARENT_DIRECTORIES, find_archived_model

OWNER_FILENAME = ".owner.json"


def find_named_results(config: object, results_directory: Path, key: str = "") -> dict[Path, str]:
    """Map each existing path in an experiment of `results_directory` that `config` names, also
    through a symbolic link, to the key that names it."""
    if isinstance(config, dict | list):
        items = config.items() if isinstance(config, dict) else enumerate(config)
        return {
            path: inner_key
            for name, value in items
            for path, inner_key in find_named_results(
                value, results_directory, f"{key}.{name}".lstrip(".")
            ).items()
        }
    if not isinstance(config, str) or not (paths := list(_resolve_value(config))):
        return {}
    experiments = {directory.resolve() for directory in results_directory.glob("*/")}
    return {path: key for path in paths if not experiments.isdisjoint(path.parents)}


def _resolve_value(value: str) -> Iterator[Path]:
    """The existing paths that a config's string may stand for, and a directory's link targets."""
    name = os.path.expanduser(value)  # noqa: PTH111
    names = [name, str(Path(os.getenv("SIMULFLOW_DATA", "")).expanduser() / name)]
    if ".py:" in value:
        names.append(str(get_plugin_file(value)))
    for path in {Path(name) for name in names if value and os.path.exists(name)}:  # noqa: PTH110
        yield path.resolve()
        if path.is_dir() and os.access(path, os.R_OK):
            with os.scandir(path) as entries:
                yield from (Path(entry).resolve() for entry in entries if entry.is_symlink())


def is_protected(path: Path, protected_paths: Collection[Path]) -> bool:
    """Whether `path` is one of `protected_paths`, lies in one, or contains one."""
    return any(_overlaps(path, other) for other in protected_paths)


def _overlaps(path: Path, protected_path: Path) -> bool:
    path = path.resolve()
    return path.is_relative_to(protected_path) or protected_path.is_relative_to(path)


def refuse_overwriting_inputs(
    outputs: Iterable[Path], named_results: dict[Path, str], experiment_directory: Path
) -> None:
    """Raise a SimulflowError if one of the scheduled `outputs` would replace a named result."""
    for output in outputs:
        for path, key in named_results.items():
            if _overlaps(output, path):
                is_model = output.parents[1] in [
                    experiment_directory / p for p in MODEL_PARENT_DIRECTORIES
                ]
                archived_path = is_model and find_archived_model(output.parent)
                remedy = f"its copy {archived_path}" if archived_path else "a copy of it"
                raise SimulflowError(
                    f"{key} names {os.path.relpath(path)} as an input, and this run would "
                    f"overwrite {output}. Name {remedy} instead"
                )


def read_protected_paths(experiment_directory: Path) -> list[Path]:
    """The results that the last run of this experiment, or of a sibling, had as inputs."""
    return [
        (owner_path.parents[1] / name).resolve()
        for owner_path in experiment_directory.absolute().parent.glob(f"*/{OWNER_FILENAME}")
        for name in _read_owner(owner_path).get("inputs", ())
    ]


def read_systems(experiment_directory: Path) -> list[str] | None:
    """The systems of the experiment's last run, or None if it has not recorded them."""
    return _read_owner(experiment_directory / OWNER_FILENAME).get("systems")


def _read_owner(path: Path) -> dict[str, Any]:
    return read_json(path) if os.access(path, os.R_OK) else {}
