"""Configs that read a model directory, and the imports that planning and jobs need."""

import subprocess
import sys

import pytest

from simulflow.config.experiment import parse_config
from simulflow.models.model import Model

pytestmark = pytest.mark.slow


def test_architecture_is_inherited_from_model_directory(trained_models):
    entry = {"file": "data.tsv"}
    systems = {
        "old": {"policy": "reta", "folder": str(trained_models["reta"])},
        "gsimt": {"start_from": "old"},
    }
    config = {"source": "de", "target": "en", "model": {"heads": 2}, "systems": systems}
    config |= {"corpora": {"mine": entry}, "dev": entry, "tests": {"test": entry}}
    architecture = parse_config(config, "x", "x.yaml").systems["gsimt"].system.model
    assert architecture == Model.load(trained_models["reta"]).architecture
    assert (architecture.width, architecture.heads) == (64, 2)


@pytest.mark.parametrize(
    ("modules", "forbidden_libraries"),
    [
        ("cli", "torch numpy pydantic snakemake"),
        ("config.experiment workflow.parameter_builder", "torch numba pyarrow snakemake"),
        ("workflow.job", "numpy pydantic snakemake"),
        ("translation.translator", "torch pydantic snakemake"),
        ("training.loop runtimes.torch_runtime", "pydantic snakemake pyarrow"),
    ],
)
def test_modules_do_not_import_heavy_libraries(modules, forbidden_libraries):
    imports = "".join(f"import simulflow.{module}; " for module in modules.split())
    command = [sys.executable, "-c", f"{imports}import sys; print(*sys.modules)"]
    imported_modules = subprocess.check_output(command, text=True).split()
    assert not set(forbidden_libraries.split()) & set(imported_modules)
