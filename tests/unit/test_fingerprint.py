"""A fingerprint changes with all of the logic behind a definition, and with nothing else."""

import pytest

from simulflow import SimulflowError
from simulflow.base.fingerprint import compute_fingerprint

FILES = {
    "my.py": '''
"""Mine."""
import helpers
import patches
import tools.deep as deep
from math import floor as rounded
from simulflow.errors import require
from tools import lag, scale
from starred import *

LIMIT = 3
TABLE = {}
TABLE["a"] = 1

def network(size: int):
    """A network."""
    from late import later
    policy = rounded(size)  # A local name.
    require(size < LIMIT, "too large")
    if not size:
        raise ValueError(f"{size} is empty")
    log.info("built")
    return helpers.used(policy) + deep.DEPTH + lag() + scale(TABLE) + later() + star()

def policy():
    return helpers.unused() + 10

if __name__ == "__main__":
    print(network(policy()))
''',
    "helpers.py": "def used(x):\n    return x + 20\n\ndef unused():\n    return 30",
    "patches.py": "import random\nrandom.seed(40)",
    "late.py": "def later():\n    return 50",
    "starred.py": "def star():\n    return 60",
    "tools/__init__.py": "from .lag import lag\nfrom . import deep\n\ndef scale(x):\n    return 70",
    "tools/lag.py": "from .deep import WIDTH\n\ndef lag():\n    return WIDTH",
    "tools/deep.py": "DEPTH = 80\nWIDTH = 90\nOTHER = 100",
}


def find_changed_definitions(directory, old, new):
    """The definitions in my.py whose fingerprint changes when `old` is replaced by `new`."""
    assert any(old in text for text in FILES.values())
    for version, replacement in (("before", old), ("after", new)):
        for name, text in FILES.items():
            (directory / version / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / version / name).write_text(text.replace(old, replacement))
    return {
        name
        for name in ("network", "policy")
        if compute_fingerprint(f"{directory}/before/my.py:{name}")
        != compute_fingerprint(f"{directory}/after/my.py:{name}")
    }


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        *((f" {n}", " 0", "network") for n in (20, 50, 60, 70, 80, 90)),
        ("LIMIT = 3", "LIMIT = 4", "network"),
        ("size < LIMIT", "size <= LIMIT", "network"),
        ("floor as", "ceil as", "network"),
        ("ValueError", "KeyError", "network"),
        ("+ 10", "+ 11", "policy"),
        (" 30", " 31", "policy"),
        ("(40)", "(41)", "network policy"),
        ('["a"] = 1', '["a"] = 2', "network policy"),
        ("OTHER = 100", "OTHER = 0", ""),
        ("A network.", "Another.", ""),
        ("A local name", "Hm", ""),
        ("too large", "large", ""),
        ("is empty", "is nil", ""),
        ('log.info("built")', "", ""),
        ("size: int", "size: float", ""),
        ("import helpers\n", "import os\nimport helpers\nimport sys\n", ""),
        ("print(network(policy()))", "print()", ""),
    ],
)
def test_edit_changes_only_dependent_fingerprints(tmp_path, old, new, expected):
    assert find_changed_definitions(tmp_path, old, new) == set(expected.split())


def test_excluded_definition_does_not_affect_fingerprint(tmp_path):
    def compute_digests(name, constant):
        text = f"def a(): return 1\ndef b(): return {constant}\nALL = a, b\ndef run(n): ALL[n]()"
        (file := tmp_path / name).write_text(text)
        with_exclusion = compute_fingerprint(f"{file}:run", f"{file}:a", excluded=(f"{file}:ALL",))
        return with_exclusion, compute_fingerprint(f"{file}:run")

    before, after = compute_digests("one.py", 2), compute_digests("other.py", 3)
    assert before[0] == after[0] and before[1] != after[1]


def test_import_for_type_checking_does_not_add_side_effects(tmp_path):
    def compute_digest(guard, seed):
        (directory := tmp_path / f"{guard}{seed}").mkdir()
        (directory / "patches.py").write_text(f"import random\nrandom.seed({seed})")
        (directory / "my.py").write_text(f"if {guard}:\n    import patches\ndef run(): return 1")
        return compute_fingerprint(f"{directory}/my.py:run")

    assert compute_digest("TYPE_CHECKING", 1) == compute_digest("TYPE_CHECKING", 2)
    assert compute_digest("ENABLED", 1) != compute_digest("ENABLED", 2)


def test_syntax_error_names_file_and_line(tmp_path):
    (tmp_path / "my.py").write_text("x = 1\ndef (")
    with pytest.raises(SimulflowError, match=r"my\.py.*line 2"):
        compute_fingerprint(f"{tmp_path}/my.py:x")
