"""A result is stale once a file that the user's code read, or a library that it uses, changes."""

import shutil
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from simulflow.base.fingerprint import analyse_code
from simulflow.base.libraries import find_versions
from simulflow.base.plugins import load_plugin
from simulflow.workflow.access import AccessTracker
from simulflow.workflow.dependencies import DependencyRecord, compute_revision
from tests.support.files import write_lines

IMPORTS = """
import os, subprocess
from pathlib import Path
import pyarrow
from safetensors import safe_open
from safetensors.numpy import load_file
"""
LIBRARY = """
from safetensors.numpy import load_file
class Model:
    @classmethod
    def load(cls, *args, **kwargs):
        return load_file(kwargs["directory"] + "/weights.bin")
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model").mkdir()
    save_weights(0)
    Path("site-packages").mkdir()
    write_lines(Path("site-packages/model_library.py"), LIBRARY)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")


def save_weights(value):
    save_file({"weight": np.full(2, value)}, "model/weights.bin")


def record_dependencies(*statements):
    """Run a user's function that consists of `statements`, as a job does."""
    write_lines(Path("mine.py"), IMPORTS, "def translate(text):", *(f"    {s}" for s in statements))
    plugin = f"{Path.cwd()}/mine.py:translate"
    tracker = AccessTracker(analyse_code(plugin).user_files)
    with tracker.track():
        write_lines(Path("unrelated.txt"), "a").read_text()
        load_plugin(plugin)("model")
    return DependencyRecord.from_tracker(tracker, "")


@pytest.mark.parametrize(
    "statement",
    [
        "open(text + '/weights.bin', 'rb').close()",
        "(Path(__file__).parent / text / 'weights.bin').read_bytes()",
        "load_file(f'{text}/weights.bin')",
        "safe_open(os.path.join(text, 'weights.bin'), 'numpy')",
        "safe_open(framework='numpy', filename='model/weights.bin')",
        "pyarrow.memory_map(f'{text}/weights.bin')",
        "from model_library import Model; Model.load(directory=text)",
    ],
)
def test_changed_weights_file_makes_record_stale(statement):
    record = record_dependencies(statement)
    write_lines(Path("unrelated.txt"), "b")
    write_lines(Path("mine.py"), "# Only the fingerprint decides on the code.")
    save_weights(0)
    assert record.is_current()
    save_weights(1)
    assert not record.is_current()


@pytest.mark.parametrize(
    "statement", ["max(Path(text).glob('*.bin'))", "(Path(text) / 'newer.bin').exists()"]
)
def test_new_file_that_code_looks_for_makes_record_stale(statement):
    record = record_dependencies(statement)
    assert record.is_current()
    write_lines(Path("model/newer.bin"), "weights")
    assert not record.is_current()


def test_module_that_fingerprint_misses_is_recorded(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    module_path = write_lines(Path("model/remote_module.py"), "VALUE = 1")
    record = record_dependencies(
        "import sys; sys.path.append(os.path.abspath(text))", "import remote_module"
    )
    assert record.is_current()
    write_lines(module_path, "VALUE = 2")
    assert not record.is_current()


def test_file_that_code_writes_is_no_dependency():
    record = record_dependencies("with open('calls.log', 'a') as file: file.write(text)")
    write_lines(Path("calls.log"), "more")
    assert record.is_current()


def test_subprocess_makes_record_stale_at_once():
    assert not record_dependencies("subprocess.run(['true'])").is_current()


def test_record_follows_moved_project(tmp_path, tmp_path_factory, monkeypatch):
    record = record_dependencies("load_file(Path(__file__).parent / 'model/weights.bin')")
    monkeypatch.chdir(shutil.copytree(tmp_path, tmp_path_factory.mktemp("moved") / "project"))
    assert record.is_current()
    save_weights(1)
    assert not record.is_current()


def test_revision_changes_only_when_record_is_stale():
    record_dependencies("load_file('model/weights.bin')").write(Path("record.json"))
    assert compute_revision.__wrapped__("record.json") == compute_revision("absent.json")
    save_weights(1)
    assert compute_revision.__wrapped__("record.json") != compute_revision("absent.json")


def test_versions_cover_used_libraries_and_their_requirements():
    write_lines(
        Path("mine.py"), "import pytest, rich, torch", "def run(): return pytest.fail, rich.print"
    )
    versions = find_versions(analyse_code(f"{Path.cwd()}/mine.py:run").libraries)
    assert versions["pytest"] == version("pytest") and versions["pluggy"] == version("pluggy")
    assert not {"torch", "rich"} & versions.keys()
