"""The names that rules, scripts and fingerprints share as strings, which mypy cannot check."""

import inspect
import pkgutil
import re

import pytest
import yaml

from simulflow.base.fingerprint import analyse_code
from simulflow.config.experiment import parse_config
from simulflow.workflow.parameter_builder import EXCLUDED_CODE, ParameterBuilder
from simulflow.workflow.plan import ExperimentPlan
from simulflow.workflow.project import RULES_DIRECTORY, SCRIPTS_DIRECTORY

RULE_TEXTS = {
    match[1]: match[0]
    for path in RULES_DIRECTORY.glob("*.smk")
    for match in re.finditer(r"(?m)^rule (\w+):\n(?:    .*\n)*", path.read_text())
}
CONFIG = """
source: de
target: en
corpora: {mine: {file: train.tsv}}
dev: {file: dev.tsv}
tests: {test: {file: test.tsv}}
systems: {reta: {}, twin: {policy: reta}, other: {policy: reta, engine: fairseq}}
"""


def create_builder(**overrides):
    config = parse_config(yaml.safe_load(CONFIG) | overrides, "name", "name.yaml")
    return ParameterBuilder(ExperimentPlan(config))


def get_training_stamp(builder, system="reta"):
    return builder.bind("train.py", builder.build_train)["stamp"]({"system": system})


def list_declared_names(rule_text, directive):
    block = re.search(rf"(?m)^    {directive}:\n((?:        .*\n)*)", rule_text)
    names = set(re.findall(r"(?m)^        (\w+)=", block[1])) if block else set()
    return names | {"recognised", "segments"} if "build_speech_inputs" in rule_text else names


@pytest.mark.parametrize("path", sorted(SCRIPTS_DIRECTORY.glob("*.py")), ids=lambda path: path.stem)
def test_script_uses_files_and_record_of_its_rule(path):
    script, rule_text = path.read_text(), RULE_TEXTS[path.stem]
    assert f'"../scripts/{path.name}"' in rule_text
    input_names = set(re.findall(r'job\.(?:get_input|find_input|list_inputs)\(\s*"(\w+)"', script))
    assert input_names <= list_declared_names(rule_text, "input")
    output_names = set(re.findall(r'job\.get_output\(\s*"(\w+)"', script))
    assert output_names and output_names <= list_declared_names(rule_text, "output")

    assert re.findall(r'builder\.bind\(\s*"([\w.]+)"', rule_text) in ([], [path.name])
    if method := re.search(r"builder\.(build_\w+)", rule_text):
        record_type = inspect.signature(getattr(ParameterBuilder, method[1])).return_annotation
        assert f"(snakemake, {record_type.__name__})" in script


def test_fingerprint_sources_exist():
    builder = create_builder()
    sources = [
        *EXCLUDED_CODE,
        *builder.build_train({"system": "reta"}).extra_code,
        *builder.build_train({"system": "other"}).extra_code,
        *builder.build_stream({"system": "reta", "test": "test"}).extra_code,
    ]
    assert all(map(pkgutil.resolve_name, sources))


def test_training_stamp_depends_on_settings_but_not_on_names_or_resources():
    expected = get_training_stamp(create_builder())
    assert get_training_stamp(create_builder(name="renamed"), "twin") == expected
    assert get_training_stamp(create_builder(resources={"checkpoint_minutes": 1})) == expected
    assert get_training_stamp(create_builder(training={"seed": 2})) != expected


def test_training_fingerprint_excludes_evaluation_libraries():
    extra_code = create_builder().build_train({"system": "reta"}).extra_code
    code = analyse_code(SCRIPTS_DIRECTORY / "train.py", *extra_code, excluded=EXCLUDED_CODE)
    assert "torch" in code.libraries
    assert not code.libraries & {"sacrebleu", "matplotlib", "pydantic"}
