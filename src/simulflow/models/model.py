"""A model directory: model.json, model.safetensors, a vocabulary and optional extra arrays.

model.json holds the checksums of the other files. The header of the weights repeats the kind and
the architecture, because some edits to model.json, such as another kind, change no tensor shape.
This module does not import torch.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from simulflow.base.arrays import read_arrays, write_arrays
from simulflow.base.files import compute_sha256, read_json, write_atomically, write_json
from simulflow.base.hub import is_hub_name
from simulflow.base.plugins import is_plugin
from simulflow.base.ragged import Array
from simulflow.errors import SimulflowError, require
from simulflow.models.fairseq.layout import check_layout
from simulflow.models.fairseq.vocabulary import SPECIAL_TOKENS, FairseqVocabulary
from simulflow.models.kinds import KINDS, NetworkKind, get_family
from simulflow.models.pretrained.reference import REFERENCE_FILENAME, PretrainedReference
from simulflow.models.pretrained.vocabulary import PretrainedVocabulary
from simulflow.models.settings import (
    EXTRA_FILENAMES,
    IMAGE_PROJECTION_KEY,
    MODEL_CONFIG_FILENAME,
    SENTENCEPIECE_FILENAME,
    SIZE_FIELDS,
    WEIGHTS_FILENAME,
    Architecture,
)
from simulflow.models.vocabulary import Vocabulary
from simulflow.models.weights import check_shapes, get_transformer_shapes
from simulflow.text.languages import score_language_match

ModelConfig = dict[str, Any]  # The content of model.json.

# The keys of model.json whose values are those of a field of `Model`.
_FIELDS_BY_KEY = {
    "kind": "kind",
    "longest_source": "max_source_length",
    "common_words": "common_token_ids",
    "decoding": "decoding",
    "details": "details",
    "languages": "languages",
}
# Entry n upgrades model.json from format version n + 1.
_MIGRATIONS: list[Callable[[ModelConfig], ModelConfig]] = [
    lambda config: {"family": "transformer", "image": None, "details": {}, "extras": []} | config,
    lambda config: {"sha256": None, "languages": None} | config,
]
_TYPES_BY_KEY: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(SIZE_FIELDS, (int,)),
    **dict.fromkeys(("family", "kind", "vocabulary_sha256"), (str,)),
    **dict.fromkeys(("common_words", "extras"), (list,)),
    **dict.fromkeys(("decoding", "details"), (dict,)),
    "longest_source": (int,),
    "image": (str, type(None)),
    "languages": (list, type(None)),
    "sha256": (dict, type(None)),
}


@dataclass(frozen=True)
class Model:
    """The content of a model directory, independent of any runtime."""

    kind: NetworkKind
    architecture: Architecture
    vocabulary: Vocabulary
    weights: dict[str, Array]
    max_source_length: int  # In tokens. A stream splits a longer sentence into segments.
    common_token_ids: list[int]  # Frequent source tokens, which dynamic masking appends as probes.
    decoding: dict[str, Any] = field(default_factory=dict)  # The default policy and its settings.
    details: dict[str, Any] = field(default_factory=dict)  # Hyperparameters of a fairseq network.
    extras: dict[str, dict[str, Array]] = field(default_factory=dict)  # Arrays, by filename.
    languages: list[str] | None = None  # The source and target language codes, if known.
    directory: Path | None = None  # The directory that it was loaded from.

    @property
    def image_size(self) -> int:
        """The length of an image feature vector, or 0 for a text-only network."""
        projection = self.weights.get(IMAGE_PROJECTION_KEY)
        return 0 if projection is None else int(projection.shape[-1])

    @staticmethod
    def from_pretrained(reference: PretrainedReference) -> "Model":
        """Wrap a pretrained model. `weights` stays empty until it is fine-tuned."""
        vocabulary = PretrainedVocabulary(reference)
        # Punctuation is a plausible next token in any language.
        common_token_ids = [vocabulary.encode([mark])[-1] for mark in ",.?-"]
        return Model(
            "pretrained",
            Architecture(family="pretrained"),
            vocabulary,
            {},
            vocabulary.max_source_length,
            common_token_ids,
            languages=vocabulary.languages,
        )

    @staticmethod
    def from_name(name: str, languages: Sequence[str] | None = None, prompt: str = "") -> "Model":
        """Load a model directory or a pretrained model.

        Args:
            name: A model directory, a Hugging Face model's directory, or a name on the hub.
            languages: The source and target codes. A model directory must have the same ones.
            prompt: The prompt template of a pretrained model.
        """
        if is_pretrained(name, bool(languages or prompt)):
            return Model.from_pretrained(PretrainedReference.from_name(name, prompt, languages))
        model = Model.load(Path(name).expanduser())
        require(not prompt, f"{name} is a model directory, and takes no prompt")
        if languages and model.languages:
            source, target = model.languages
            require(
                all(map(score_language_match, model.languages, languages)),
                f"{name} translates {source} to {target}, not {' to '.join(languages)}",
            )
        return model

    def save(self, directory: Path) -> None:
        """Write all files to `directory`, and model.json last."""
        config = asdict(self.architecture)
        if not get_family(self.architecture.family).has_configurable_size:
            config = {key: value for key, value in config.items() if key not in SIZE_FIELDS}
        config |= {key: getattr(self, name) for key, name in _FIELDS_BY_KEY.items()}
        weights = save(self.weights, {"network": json.dumps(_get_weights_header(config))})
        for filename, content in (*self.vocabulary.files.items(), (WEIGHTS_FILENAME, weights)):
            with write_atomically(directory / filename) as temporary_path:
                temporary_path.write_bytes(content)
        checksums = {WEIGHTS_FILENAME: hashlib.sha256(weights).hexdigest()}
        for filename, arrays in self.extras.items():
            write_arrays(directory / filename, arrays)
            checksums[filename] = compute_sha256(directory / filename)
        config |= {
            "extras": list(self.extras),
            "vocabulary_sha256": self.vocabulary.digest,
            "sha256": checksums,
        }
        write_json(directory / MODEL_CONFIG_FILENAME, config, version=1 + len(_MIGRATIONS))

    @staticmethod
    def load(directory: Path) -> "Model":
        """Read and validate a model directory of any release."""
        config, architecture = _read_config(directory)
        try:
            model = Model(
                architecture=architecture,
                vocabulary=_read_checked_vocabulary(directory, config),
                weights=_read_checked_arrays(directory / WEIGHTS_FILENAME, config),
                extras={
                    filename: _read_checked_arrays(directory / filename, config)
                    for filename in config["extras"]
                },
                directory=directory,
                **{name: config[key] for key, name in _FIELDS_BY_KEY.items()},
            )
            _check_weights(model, config, directory / WEIGHTS_FILENAME)
        except (SimulflowError, SafetensorError, OSError) as error:
            problem = "cannot be opened" if KINDS[config["kind"]].is_pretrained else "is damaged"
            raise SimulflowError(f"the model in {directory} {problem}: {error}") from None
        return model


def is_pretrained(name: str, allow_bare_name: bool = False) -> bool:
    """Whether `name` is a Hugging Face model, in a local directory or on the hub.

    A name without a slash counts as a hub name only if `allow_bare_name` is true.
    """
    path = Path(name).expanduser()
    if path.is_dir():
        return (path / "config.json").exists() and not (path / MODEL_CONFIG_FILENAME).exists()
    return is_hub_name(name) and (allow_bare_name or "/" in name)


def read_architecture(directory: Path) -> tuple[NetworkKind, Architecture]:
    """Read a model's kind and architecture without loading its weights."""
    config, architecture = _read_config(directory)
    return config["kind"], architecture


def get_vocabulary_path(directory: Path, family: str) -> Path:
    return directory / (REFERENCE_FILENAME if family == "pretrained" else SENTENCEPIECE_FILENAME)


def read_vocabulary(path: Path) -> Vocabulary:
    """`path` is a SentencePiece model, or the reference to a pretrained model."""
    if path.name == REFERENCE_FILENAME:
        return PretrainedVocabulary(PretrainedReference.from_file(path))
    return Vocabulary(path.read_bytes())


def _read_config(directory: Path) -> tuple[ModelConfig, Architecture]:
    path = directory / MODEL_CONFIG_FILENAME
    require(path.is_file(), f"{directory} is not a model directory: it has no {path.name}")
    config = read_json(path, _MIGRATIONS)
    if config.get("family") == "pretrained":
        config = asdict(Architecture()) | config
    try:
        for key, types in _TYPES_BY_KEY.items():
            require(key in config, f"the key '{key}' is missing")
            value = config[key]
            require(type(value) in types, f"'{key}' cannot be {json.dumps(value):.60}")
        architecture = Architecture(**{key.name: config[key.name] for key in fields(Architecture)})
        kinds = get_family(architecture.family).kinds
        require(config["kind"] in kinds, f"'kind' must be one of {', '.join(kinds)}")
        require(config["longest_source"] >= 1, "'longest_source' must be at least 1")
        require(
            config["languages"] is None or list(map(type, config["languages"])) == [str, str],
            "'languages' must be two language codes",
        )
        for name in config["extras"]:
            require(name in EXTRA_FILENAMES, f"'extras' cannot contain {json.dumps(name):.60}")
    except SimulflowError as error:
        raise SimulflowError(f"{path} is damaged: {error}") from None
    return config, architecture


def _read_checked_vocabulary(directory: Path, config: ModelConfig) -> Vocabulary:
    try:
        if get_family(config["family"]).is_imported:
            vocabulary: Vocabulary = FairseqVocabulary.load(directory)
        else:
            vocabulary = read_vocabulary(get_vocabulary_path(directory, config["family"]))
    except SimulflowError:
        raise
    except (RuntimeError, ValueError, LookupError, TypeError):
        raise SimulflowError("its vocabulary cannot be read") from None
    require(
        vocabulary.digest == config["vocabulary_sha256"],
        f"{' with '.join(vocabulary.files)} is not the vocabulary that it was trained with",
    )
    source_size = vocabulary.size
    if isinstance(vocabulary, FairseqVocabulary):
        source_size = len(SPECIAL_TOKENS) + len(vocabulary.settings["source"])
    require(
        all(type(value) is int and 0 <= value < source_size for value in config["common_words"]),
        f"'common_words' in {MODEL_CONFIG_FILENAME} must be token ids below {source_size}",
    )
    return vocabulary


def _read_checked_arrays(path: Path, config: ModelConfig) -> dict[str, Array]:
    checksums = config["sha256"]
    require(path.is_file(), f"{path.name} is missing")
    require(
        checksums is None or checksums.get(path.name) == compute_sha256(path),
        f"{path.name} does not match its checksum in {MODEL_CONFIG_FILENAME}",
    )
    arrays = read_arrays(path)
    for name, array in arrays.items():
        # A user's network may store an attention mask of infinities in a buffer.
        is_valid = ~np.isnan(array) if is_plugin(config["family"]) else np.isfinite(array)
        require(is_valid.all(), f"{name} in {path.name} is not finite")
        # Old formats have no checksum. An incomplete download leaves preallocated zeros.
        if checksums is None and path.name == WEIGHTS_FILENAME and array.ndim == 2:
            require(array.any(), f"{name} in {path.name} is all zeros")
    return arrays


def _check_weights(model: Model, config: ModelConfig, weights_path: Path) -> None:
    """Check the weights against `config`. `load_network` checks the shapes of the families that
    run only in torch."""
    with safe_open(weights_path, "numpy") as file:
        header = json.loads((file.metadata() or {}).get("network", "{}"))
    for key, value in header.items():
        require(
            config[key] == value,
            f"{MODEL_CONFIG_FILENAME} has {key} {config[key]}, but the weights are for {value}",
        )
    family = get_family(model.architecture.family)
    error_prefix = f"{WEIGHTS_FILENAME} does not match {MODEL_CONFIG_FILENAME}"
    if family.is_imported:
        check_layout(model.kind, model.architecture, model.details, model.weights, error_prefix)
    if family.has_fast_runtime:
        shapes = get_transformer_shapes(
            model.kind, model.architecture, model.vocabulary.size, model.image_size
        )
        check_shapes(model.weights, shapes, error_prefix)
        for name, weight in model.weights.items():
            require(weight.dtype == np.float32, f"{name} in {WEIGHTS_FILENAME} is not float32")


def _get_weights_header(config: ModelConfig) -> ModelConfig:
    """The family is omitted, because it can name a plugin file that the user may move."""
    keys = (key.name for key in fields(Architecture) if key.name != "family")
    return {key: config[key] for key in ("kind", *keys, "details") if key in config}
