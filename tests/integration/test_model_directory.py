import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import simulflow
from simulflow import SimulflowError
from simulflow.models.build import build_network
from simulflow.models.kinds import FAMILIES
from simulflow.models.model import Model, read_architecture
from simulflow.models.settings import (
    MODEL_CONFIG_FILENAME,
    RESCORERS_FILENAME,
    SENTENCEPIECE_FILENAME,
    WEIGHTS_FILENAME,
    Architecture,
)
from simulflow.models.vocabulary import Vocabulary

ARCHITECTURE = Architecture(32, 2, 48, 1, 2)
KEYS_BY_FORMAT_VERSION = {3: ["sha256", "languages"], 2: ["family", "image", "details", "extras"]}


@pytest.fixture(scope="module")
def vocabulary():
    return Vocabulary.train(["a small corpus", "of two sentences"], 300)


def build_untrained_model(vocabulary, kind="autoregressive", architecture=ARCHITECTURE):
    network = build_network(kind, architecture, vocabulary.size, 0, 8)
    weights = {
        name: tensor.detach().numpy() for name, tensor in network.get_stored_tensors().items()
    }
    return Model(kind, architecture, vocabulary, weights, 32, [5, 6])


@pytest.fixture
def model_directory(vocabulary, tmp_path):
    extras = {RESCORERS_FILENAME: {"encoders": np.ones((2, 300), np.float32)}}
    replace(build_untrained_model(vocabulary), extras=extras).save(tmp_path)
    return tmp_path


def edit_config(model_directory, removed_keys=(), **changes):
    config = json.loads((model_directory / MODEL_CONFIG_FILENAME).read_text()) | changes
    (model_directory / MODEL_CONFIG_FILENAME).write_text(
        json.dumps({key: value for key, value in config.items() if key not in removed_keys})
    )


def downgrade_format(model_directory, version):
    """Remove the later keys of model.json, and the header of the weights."""
    save_file(load_file(model_directory / WEIGHTS_FILENAME), model_directory / WEIGHTS_FILENAME)
    newer_keys = [
        key
        for added_in, keys in KEYS_BY_FORMAT_VERSION.items()
        if added_in > version
        for key in keys
    ]
    edit_config(model_directory, newer_keys, format_version=version)


def get_load_error(model_directory, runtime="fast"):
    with pytest.raises(SimulflowError) as error:
        simulflow.load(model_directory, runtime=runtime)
    assert str(model_directory) in str(error.value)
    return str(error.value)


@pytest.mark.parametrize("kind", FAMILIES["transformer"].kinds)
@pytest.mark.parametrize("image", [None, "first"])
def test_every_kind_round_trips(vocabulary, tmp_path, kind, image):
    model = build_untrained_model(vocabulary, kind, replace(ARCHITECTURE, image=image))
    model.save(tmp_path)
    assert read_architecture(tmp_path) == (kind, model.architecture)
    np.testing.assert_equal(Model.load(tmp_path).weights, model.weights)


@pytest.mark.parametrize("version", [1, 2])
def test_earlier_format_versions_load(model_directory, version):
    model = Model.load(model_directory)
    edit_config(model_directory, decoding={"policy": "reta", "mask": 1})
    downgrade_format(model_directory, version)
    old_model = Model.load(model_directory)
    assert (old_model.kind, old_model.architecture, old_model.decoding["mask"]) == (
        model.kind,
        model.architecture,
        1,
    )
    np.testing.assert_equal(old_model.weights, model.weights)


@pytest.mark.parametrize("version", [2, 3])
def test_invalid_or_missing_config_value_raises_error(model_directory, version):
    if version < 3:
        downgrade_format(model_directory, version)
    text = (model_directory / MODEL_CONFIG_FILENAME).read_text()
    config = json.loads(text)
    invalid_values = [(key, value) for key in config for value in ("x", -1, 1.5, [-1], [[]])]
    invalid_values += [("width", 64), ("heads", 1), ("feed_forward", 64), ("kind", "levt")]
    invalid_values += [("encoder_layers", 2), ("decoder_layers", 1), ("image", "first")]
    invalid_values += [("family", "fairseq"), ("common_words", [10**6]), ("longest_source", True)]
    if version == 3:
        invalid_values += [("kind", "waitk"), ("format_version", 4), ("sha256", {})]
    for key, value in invalid_values:
        (model_directory / MODEL_CONFIG_FILENAME).write_text(text)
        edit_config(model_directory, **{key: value})
        get_load_error(model_directory)
    for key in config.keys() - {"format_version"}:
        (model_directory / MODEL_CONFIG_FILENAME).write_text(text)
        edit_config(model_directory, [key])
        assert key in get_load_error(model_directory)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("name", [WEIGHTS_FILENAME, RESCORERS_FILENAME, SENTENCEPIECE_FILENAME])
def test_damaged_or_missing_file_raises_error(model_directory, name, version):
    if version < 3:
        downgrade_format(model_directory, version)
    content = (model_directory / name).read_bytes()
    half = len(content) // 2
    damaged_contents = [b"", content[:half]]
    if version == 3 or name != RESCORERS_FILENAME:
        damaged_contents.append(content[:half].ljust(len(content), b"\0"))
    for content in damaged_contents:
        (model_directory / name).write_bytes(content)
        assert "damaged" in get_load_error(model_directory)
    (model_directory / name).unlink()
    assert name in get_load_error(model_directory)


def test_files_of_another_model_are_rejected(vocabulary, model_directory):
    build_untrained_model(vocabulary).save(model_directory / "other")
    (model_directory / "other" / WEIGHTS_FILENAME).replace(model_directory / WEIGHTS_FILENAME)
    assert "checksum" in get_load_error(model_directory)
    (model_directory / SENTENCEPIECE_FILENAME).write_bytes(
        Vocabulary.train(["other words"], 300).sentencepiece_bytes
    )
    assert "not the vocabulary" in get_load_error(model_directory)


@pytest.mark.parametrize("family", ["transformer", "lstm"])
def test_wrong_shape_or_infinite_weight_raises_error(vocabulary, tmp_path, family):
    model = build_untrained_model(vocabulary, architecture=replace(ARCHITECTURE, family=family))
    embedding = model.weights["embedding"]
    for invalid_weight, message in ((embedding[:-1], "shape"), (embedding * np.inf, "not finite")):
        replace(model, weights=model.weights | {"embedding": invalid_weight}).save(tmp_path)
        for runtime in ("fast", "torch"):
            assert message in get_load_error(tmp_path, runtime)


@pytest.mark.slow
def test_loading_model_does_not_import_torch(model_directory):
    code = "import sys, pathlib; from simulflow.models.model import Model\n"
    code += "Model.load(pathlib.Path(sys.argv[1])); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, model_directory], check=True)
