"""The paths of the rules and the project template, in a checkout or an installed package."""

import shutil
from pathlib import Path

from simulflow.errors import require

_PACKAGED_ROOT = Path(__file__).parents[1] / "_project"
ROOT = _PACKAGED_ROOT if _PACKAGED_ROOT.is_dir() else Path(__file__).parents[3]
RULES_DIRECTORY, SCRIPTS_DIRECTORY = ROOT / "workflow" / "rules", ROOT / "workflow" / "scripts"
FAIRSEQ_ENVIRONMENT = ROOT / "workflow" / "envs" / "fairseq.yaml"
REPORT_ASSETS = sorted((Path(__file__).parents[1] / "report" / "assets").glob("*.*"))
_TEMPLATE_NAMES = ("Snakefile", "config", "slurm", "profiles")
_MANUAL_NAMES = ("docs", "examples")  # Merged into existing directories of these names.


def create_project(directory: Path) -> None:
    """Copy the template and the manual. The rules stay in the package, and are upgraded with it."""
    files = [
        file.relative_to(ROOT)
        for name in (*_TEMPLATE_NAMES, *_MANUAL_NAMES)
        for file in [ROOT / name, *(ROOT / name).rglob("*")]
        if file.is_file() and "__pycache__" not in file.parts
    ]
    existing_names = [name for name in _TEMPLATE_NAMES if (directory / name).exists()]
    require(
        not existing_names,
        f"{directory} already has {', '.join(existing_names)}; nothing was written",
    )
    for file in files:
        if not (destination := directory / file).exists():
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(ROOT / file, destination)
