"""Parses an entry under `systems`, and resolves the settings that it implies or inherits."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import product
from typing import Annotated, Any, Literal, cast

from pydantic import BeforeValidator

from simulflow.base.plugins import is_plugin, load_stored_plugin
from simulflow.base.settings import Settings
from simulflow.base.validation import describe_unknown_key, validate_settings
from simulflow.config.sources import ensure_list
from simulflow.config.systems import (
    CallableSystem,
    DirectorySystem,
    NetworkOwner,
    NetworkSystem,
    PretrainedSystem,
    RecogniserSystem,
    RecordedSystem,
    SharedNetworkSystem,
    System,
    TrainedSystem,
    is_pretrained_family,
)
from simulflow.errors import SimulflowError, require
from simulflow.metrics.settings import DEFAULT_BUDGET
from simulflow.models.kinds import KINDS, NetworkKind, can_run_policy, get_family
from simulflow.models.model import read_architecture
from simulflow.models.settings import MODEL_CONFIG_FILENAME, Architecture
from simulflow.streaming.policies import POLICIES, get_policy
from simulflow.streaming.policies.retranslation import FULL_SENTENCE_SWEEP, build_rescoring_sweep
from simulflow.streaming.policy import Grid, expand_sweep
from simulflow.streaming.processors import StyleSettings
from simulflow.training.settings import TrainingSettings

MAX_RUNS = 1000
# The key that selects each type of system. An entry with none of them is trained.
_SYSTEM_TYPE_BY_KEY: dict[str, type] = {
    "network": SharedNetworkSystem,
    "folder": DirectorySystem,
    "traces": RecordedSystem,
    "callable": CallableSystem,
    "huggingface": PretrainedSystem,
    "recogniser": RecogniserSystem,
}
# The system names that imply an LSTM, each with its `model.image`.
_IMAGE_MODE_BY_LSTM_NAME = {
    "text-only": None,
    "image-global": "first",
    "image-regions": "regions",
    "image-threads": "threads",
}
# The value chosen from each list, by entry name and key. A top-level section has the name "".
GridChoices = dict[tuple[str, str], Any]


def _parse_exponent(value: Any) -> Any:
    """YAML 1.1 parses 1e-3 as a string."""
    has_exponent = isinstance(value, str) and re.fullmatch(r"[+-]?[\d.]*\d\.?[eE][+-]?\d+", value)
    return float(value) if has_exponent else value


_SweepValues = Annotated[
    list[Annotated[bool | int | float | str, BeforeValidator(_parse_exponent)]],
    BeforeValidator(ensure_list),
]


@dataclass(frozen=True)
class SystemDefaults(Settings):
    """The top-level sections that an entry can override, key by key."""

    model: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    budget: dict[str, float | None] = field(default_factory=lambda: dict(DEFAULT_BUDGET))
    engine: Literal["simulflow", "fairseq"] = "simulflow"

    def __post_init__(self) -> None:
        # Validated before merging, so that an error names the top-level key.
        for values, _ in expand_grid({"": self.training}):
            validate_settings(TrainingSettings, values, key_prefix="training")
        for key in self.model.keys() - _get_field_names(Architecture):
            raise SimulflowError(
                describe_unknown_key(f"model.{key}", _get_field_names(Architecture))
            )

    @property
    def text_architecture(self) -> Architecture:
        """The architecture of a round-trip network: the first of the grid, without images."""
        return validate_settings(
            Architecture,
            next(expand_grid({"": self.model}))[0] | {"image": None},
            key_prefix="model",
        )


@dataclass(frozen=True)
class _EntryOptions(Settings):
    """The keys of an entry that are resolved first, and not passed on to its system unchanged."""

    policy: str | None = None
    sweep: Annotated[list[dict[str, _SweepValues]], BeforeValidator(ensure_list)] | None = None
    rescore: bool = False
    rewrite: bool = False
    brevity: float | None = None
    literals: bool = True
    budget: dict[str, float | None] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    engine: Literal["simulflow", "fairseq"] | None = None
    seeds: int | None = None
    share_teacher: bool = True

    def __post_init__(self) -> None:
        self.require_at_least(1, "seeds")
        require((self.seeds or 1) <= MAX_RUNS, f"seeds must be at most {MAX_RUNS}")


@dataclass(frozen=True)
class SystemEntry:
    name: str
    system_type: type
    options: _EntryOptions
    system_values: dict[str, Any]  # The other keys, which are fields of `system_type`.

    @property
    def key_path(self) -> str:
        return f"systems.{self.name}"

    @property
    def is_named_lstm(self) -> bool:
        return (
            self.name in _IMAGE_MODE_BY_LSTM_NAME
            and not self.options.policy
            and issubclass(self.system_type, NetworkSystem)
        )

    @staticmethod
    def from_section(name: str, section: dict[str, Any]) -> "SystemEntry":
        key_path, values = f"systems.{name}", {k: v for k, v in section.items() if v is not None}
        known_keys = {
            key
            for type_ in (_EntryOptions, TrainedSystem, *_SYSTEM_TYPE_BY_KEY.values())
            for key in _get_field_names(type_)
        }
        for key in values.keys() - known_keys:
            raise SimulflowError(describe_unknown_key(f"{key_path}.{key}", known_keys))
        family = values.pop("network") if is_plugin(values.get("network")) else None
        type_key = next((key for key in _SYSTEM_TYPE_BY_KEY if key in values), None)
        system_type = _SYSTEM_TYPE_BY_KEY[type_key] if type_key else TrainedSystem
        if type_key:
            allowed_keys = {"policy", "sweep", "rescore", "budget", *_get_field_names(system_type)}
            if issubclass(system_type, NetworkSystem):
                allowed_keys |= _get_field_names(StyleSettings) | {"literals"}
            if system_type is RecogniserSystem:
                allowed_keys = {"budget", type_key}
            if system_type is SharedNetworkSystem:
                allowed_keys.add("seeds")
            invalid_keys = [
                key for key in section if key not in allowed_keys and section[key] is not None
            ]
            reason = (
                "uses another system's network"
                if system_type is SharedNetworkSystem
                else f"has {type_key}"
            )
            require(
                not invalid_keys, f"{key_path} {reason}, so it cannot set {', '.join(invalid_keys)}"
            )
        options = validate_settings(
            _EntryOptions,
            {k: values.pop(k) for k in _get_field_names(_EntryOptions) & {*values}},
            key_prefix=key_path,
        )
        if family:
            require(
                "family" not in options.model, f"{key_path}: give either network or model.family"
            )
            options = replace(options, model=options.model | {"family": family})
        return SystemEntry(name, system_type, options, values)

    def resolve_policy(self, uses_fairseq: bool, fallback: str | None = None) -> str:
        implied = "reta" if self.is_named_lstm else self.name if self.name in POLICIES else fallback
        policy = self.options.policy or implied
        if not policy:
            raise SimulflowError(f"the key '{self.key_path}.policy' is missing")
        require(
            self.get_required_kind(policy) in KINDS,
            f"{self.key_path}: policy {policy} goes with traces or callable",
        )
        # `levt` and `fretna` mean fairseq's policies on a network that fairseq trained.
        return f"fairseq-{policy}" if uses_fairseq and f"fairseq-{policy}" in POLICIES else policy

    def get_required_kind(self, policy: str) -> Any:
        try:
            return get_policy(policy).network
        except SimulflowError as error:
            raise SimulflowError(f"{self.key_path}: {error}") from None

    def check_kind(self, system: TrainedSystem) -> None:
        kinds = get_family(system.model.family).kinds
        if system.model.image:
            kinds = tuple(kind for kind in kinds if not KINDS[kind].has_causal_encoder)

        def is_supported(required_kind: str) -> bool:
            return any(can_run_policy(kind, required_kind) for kind in kinds)

        supported_policies = ", ".join(
            name for name, policy in POLICIES.items() if is_supported(policy.network)
        )
        require(
            is_supported(self.get_required_kind(system.policy)),
            f"{self.key_path}: this {system.model.family} model can run only {supported_policies}",
        )

    def resolve_architecture(
        self, values: dict[str, Any], defaults: SystemDefaults, parent: NetworkOwner | None
    ) -> Architecture:
        """Keys that `values` lacks are inherited from `parent`, the `start_from` or the teacher."""
        inherited: dict[str, Any] = {}
        start_from, teacher = (
            self.system_values.get("start_from"),
            self.system_values.get("teacher"),
        )
        engine = self.options.engine or defaults.engine
        if start_from and parent:
            inherited = asdict(get_architecture(parent))
        elif isinstance(parent, TrainedSystem):
            teacher_values = asdict(parent.model) | {"image": None}
            inherited = (
                teacher_values
                if teacher_values["family"] == values.get("family", "transformer")
                else {}
            )
        implied: dict[str, Any] = {"family": "fairseq"} if engine == "fairseq" else {}
        if self.is_named_lstm:
            family = (inherited | implied | self.options.model).get("family")
            require(
                family == "lstm" or not (family or teacher),
                f"{self.key_path}: this name stands for an LSTM. For another network, give it "
                "a policy or another name; for an LSTM with a teacher, add model: {family: lstm}",
            )
            implied = {"family": "lstm", "image": _IMAGE_MODE_BY_LSTM_NAME[self.name]}
        overrides = {key: values[key] for key in self.options.model}
        is_top_level = not self.options.model and values == defaults.model
        key_path = "model" if is_top_level else f"{self.key_path}.model"
        architecture = validate_settings(
            Architecture, inherited | values | implied | overrides, key_prefix=key_path
        )
        require(
            (architecture.family == "fairseq") == (engine == "fairseq"),
            f"{self.key_path}: model.family fairseq goes with engine: fairseq",
        )
        require(
            is_pretrained_family(architecture.family)
            == (bool(start_from) and is_pretrained_network(parent)),
            f"{self.key_path}: model.family pretrained goes with start_from and a pretrained model",
        )
        overridable_keys = ("image", "family") if is_plugin(architecture.family) else ("image",)
        for key, value in inherited.items():
            if start_from and key not in overridable_keys and getattr(architecture, key) != value:
                raise SimulflowError(
                    f"{self.key_path} starts from {start_from}, whose {key} is {value}, so its own "
                    f"cannot be {getattr(architecture, key)}"
                )
        return architecture

    def expand_sweep(self, system: System, network: NetworkOwner | None) -> list[dict[str, Any]]:
        """The decoding settings to try."""
        if isinstance(system, RecogniserSystem):
            return [{}]
        options, policy = self.options, get_policy(system.policy)
        require(
            not options.rescore or policy.name == "reta",
            f"{self.key_path}: rescore needs the policy reta",
        )
        require(
            not (options.rescore and is_pretrained_network(network)),
            f"{self.key_path}: the re-scorers cannot read a pretrained model's tokens",
        )
        is_lstm = (
            network.model.family == "lstm"
            if isinstance(network, TrainedSystem)
            else self.is_named_lstm
        )
        is_full_sentence = is_lstm and policy.name == "reta"
        sweep: list[Grid] = list(FULL_SENTENCE_SWEEP if is_full_sentence else policy.sweep)
        if options.rescore:
            sweep += build_rescoring_sweep(is_full_sentence)
        points = expand_sweep(sweep if options.sweep is None else options.sweep)
        if options.rewrite:
            points = [{"rewrite": True} | point for point in points]
        if options.brevity is not None:
            points = [{"brevity": options.brevity} | point for point in points]
        if not options.literals:
            points = [{"literals": False} | point for point in points]
        try:
            require(points, "the sweep is empty")
            for point in points:
                has_dynamic_mask = policy.configure(**point).stabilisers.dynamic_mask
                require(
                    not (has_dynamic_mask and isinstance(system, RecordedSystem)),
                    "traces allow no dynamic_mask",
                )
        except SimulflowError as error:
            raise SimulflowError(f"{self.key_path}: {error}") from None
        return points

    def resolve_budget(self, defaults: SystemDefaults) -> dict[str, float]:
        limits = self.options.budget
        # The LSTM systems translate whole sentences, so the default latency limits do not apply.
        if not self.is_named_lstm or self.options.sweep is not None:
            limits = defaults.budget | limits
        return {name: limit for name, limit in limits.items() if limit is not None}


def _get_field_names(settings_type: type) -> set[str]:
    return {key.name for key in fields(settings_type)}


def expand_grid(
    layers: Mapping[str, dict[str, Any]],
) -> Iterator[tuple[dict[str, Any], GridChoices]]:
    """Merge `layers`, of which the last wins, and yield each combination of list values."""
    merged = {
        key: (owner, value) for owner, layer in layers.items() for key, value in layer.items()
    }
    lists = {
        (owner, key): value for key, (owner, value) in merged.items() if isinstance(value, list)
    }
    for (_, key), values in lists.items():
        require(values, f"the list of values for {key} is empty")
    for index, combination in enumerate(product(*lists.values())):
        require(index < MAX_RUNS, f"the lists make over {MAX_RUNS} systems")
        choices = dict(zip(lists, combination, strict=True))
        yield (
            {key: choices.get((owner, key), value) for key, (owner, value) in merged.items()},
            choices,
        )


def get_network_kind(network: NetworkOwner) -> NetworkKind:
    """For a missing model directory, which is reported later, it is the kind of the policy."""
    if (
        isinstance(network, DirectorySystem)
        and (network.directory / MODEL_CONFIG_FILENAME).exists()
    ):
        return read_architecture(network.directory)[0]
    if isinstance(network, PretrainedSystem) or (
        isinstance(network, TrainedSystem) and network.is_fine_tuned
    ):
        return "pretrained"
    return cast(NetworkKind, get_policy(network.policy).network)


def is_pretrained_network(system: System | None) -> bool:
    """Whether `system` owns a pretrained model, fine-tuned or not."""
    return isinstance(system, NetworkOwner) and KINDS[get_network_kind(system)].is_pretrained


def get_architecture(network: NetworkOwner) -> Architecture:
    if isinstance(network, TrainedSystem):
        return network.model
    if isinstance(network, PretrainedSystem):
        return Architecture(family="pretrained")
    architecture = read_architecture(network.directory)[1]
    # Training trusts the class that `family` names, so apply the checks for a stored name first.
    if is_plugin(architecture.family):
        load_stored_plugin(architecture.family, network.directory)
    return architecture
