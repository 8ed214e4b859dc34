"""Expands the entries under `systems` into runs: one per combination of list values and seed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice, product
from pathlib import Path
from typing import Any

from simulflow.base.validation import validate_settings
from simulflow.config.entries import (
    MAX_RUNS,
    GridChoices,
    SystemDefaults,
    SystemEntry,
    expand_grid,
    get_network_kind,
    is_pretrained_network,
)
from simulflow.config.sources import Name
from simulflow.config.systems import (
    CallableSystem,
    DirectorySystem,
    NetworkOwner,
    PretrainedSystem,
    SharedNetworkSystem,
    System,
    SystemRun,
    TrainedSystem,
)
from simulflow.errors import SimulflowError, require
from simulflow.models.kinds import can_run_policy
from simulflow.models.model import is_pretrained, read_architecture
from simulflow.models.settings import MODEL_CONFIG_FILENAME
from simulflow.streaming.policies import get_default_policy
from simulflow.streaming.policies.retranslation import RESCORERS
from simulflow.training.settings import TrainingSettings, get_fine_tuning_defaults

# Adaptation data has a few hundred pairs, so these override the top-level `training` section.
_ADAPTATION_DEFAULTS = {"steps": 20, "learning_rate": 0.001, "validations": 1}
_PRETRAINED_POLICY = get_default_policy("pretrained").name


@dataclass(frozen=True)
class _SystemVariant:
    """An entry with one value from each of its lists."""

    name: str
    choices: GridChoices
    seeds: list[System]  # One system per seed.
    network: NetworkOwner | None  # The owner of the first seed's network.

    def get_run_name(self, seed_index: int) -> str:
        return f"{self.name}-seed{seed_index + 1}" if seed_index else self.name


def expand_systems(
    section: Any, defaults: SystemDefaults
) -> tuple[dict[str, SystemRun], dict[str, System]]:
    """Return the runs by name, and the models that `teacher` or `start_from` names directly.

    Those models are not evaluated.
    """
    sections = validate_settings(dict[Name, dict[str, Any] | None], section, key_prefix="systems")
    entries = {
        name: SystemEntry.from_section(name, values or {}) for name, values in sections.items()
    }
    expansion, runs = _Expansion(entries, defaults), dict[str, SystemRun]()
    for entry in entries.values():
        budget = entry.resolve_budget(defaults)
        for variant in expansion.expand_entry(entry.name):
            sweep = entry.expand_sweep(variant.seeds[0], variant.network)
            weights = (point.get(name) for point in sweep for name in RESCORERS)
            needs_rescorers = variant.seeds[0].policy == "reta" and any(weights)
            for seed_index, system in enumerate(variant.seeds):
                name = variant.get_run_name(seed_index)
                require(name not in runs, f"two systems would be named {name}")
                runs[name] = SystemRun(
                    name, system, sweep, needs_rescorers, budget, variant.name, entry.name
                )
        require(len(runs) <= MAX_RUNS, f"the lists and seeds make over {MAX_RUNS} systems")
    for name in runs.keys() & expansion.given_models:
        raise SimulflowError(f"two systems would be named {name}")
    return runs, expansion.given_models


@dataclass
class _Expansion:
    entries: dict[str, SystemEntry]
    defaults: SystemDefaults
    variants_by_entry: dict[str, list[_SystemVariant]] = field(default_factory=dict)
    given_models: dict[str, System] = field(default_factory=dict)

    def expand_entry(self, name: str, ancestors: tuple[str, ...] = ()) -> list[_SystemVariant]:
        require(
            name not in ancestors,
            f"systems refer to each other in a cycle: {', '.join(ancestors)}",
        )
        if name not in self.variants_by_entry:
            entry = self.entries[name]
            expand = {
                TrainedSystem: self._expand_trained,
                SharedNetworkSystem: self._expand_shared,
            }.get(entry.system_type, _expand_supplied)
            self.variants_by_entry[name] = list(
                islice(expand(entry, (*ancestors, name)), MAX_RUNS + 1)
            )
        return self.variants_by_entry[name]

    def _resolve_parents(
        self, entry: SystemEntry, key: str, ancestors: tuple[str, ...]
    ) -> list[_SystemVariant]:
        """Resolve `key`. An entry's name gives all its variants, and a variant's name only one."""
        name = str(entry.system_values[key])
        if name in self.entries:
            parents = self.expand_entry(name, ancestors)
        else:
            prefixes = [
                prefix
                for prefix in self.entries
                if name.startswith(prefix) and prefix not in ancestors
            ]
            variants = (
                variant for prefix in prefixes for variant in self.expand_entry(prefix, ancestors)
            )
            parents = [replace(variant, choices={}) for variant in variants if variant.name == name]
        if not parents and key != "network":
            parents = self._resolve_model(name)
        require(parents, f"{entry.key_path} refers to '{name}', which is not a system or a model")
        is_callable_teacher = key == "teacher" and isinstance(parents[0].seeds[0], CallableSystem)
        require(
            parents[0].network or is_callable_teacher,
            f"{entry.key_path} refers to {name}, which has no network",
        )
        return parents

    def _resolve_model(self, name: str) -> list[_SystemVariant]:
        """The variant for a model directory or a pretrained model. Empty for any other name."""
        if is_pretrained(name):
            model: NetworkOwner = PretrainedSystem(_PRETRAINED_POLICY, name)
        elif policy := _find_default_policy(name):
            model = DirectorySystem(policy, name)
        else:
            return []
        system_name = "from-" + re.sub(r"[^\w.-]+", "-", name).strip("-")
        require(
            self.given_models.setdefault(system_name, model) == model,
            f"two systems would be named {system_name}",
        )
        return [_SystemVariant(system_name, {}, [model], model)]

    def _expand_shared(
        self, entry: SystemEntry, ancestors: tuple[str, ...]
    ) -> Iterator[_SystemVariant]:
        for owner in self._resolve_parents(entry, "network", ancestors):
            uses_fairseq = isinstance(owner.network, TrainedSystem) and owner.network.uses_fairseq
            policy = entry.resolve_policy(uses_fairseq, owner.seeds[0].policy)
            require(
                owner.network
                and can_run_policy(
                    get_network_kind(owner.network), entry.get_required_kind(policy)
                ),
                f"{entry.key_path}: policy {policy} cannot run the network of {owner.name}",
            )
            seed_count = entry.options.seeds or len(owner.seeds)
            require(
                seed_count <= len(owner.seeds),
                f"{entry.key_path}: {owner.name} needs {seed_count} seeds too",
            )
            seeds: list[System] = [
                SharedNetworkSystem(policy, owner.get_run_name(n)) for n in range(seed_count)
            ]
            yield _SystemVariant(
                _format_variant_name(entry, owner.choices), owner.choices, seeds, owner.network
            )

    def _expand_trained(
        self, entry: SystemEntry, ancestors: tuple[str, ...]
    ) -> Iterator[_SystemVariant]:
        options = entry.options
        start_variants = (
            self._resolve_parents(entry, "start_from", ancestors)
            if "start_from" in entry.system_values
            else []
        )
        is_fine_tuned = any(is_pretrained_network(variant.network) for variant in start_variants)
        inherited_policy = start_variants[0].seeds[0].policy if start_variants else None
        training, training_defaults = options.training, self.defaults.training
        if is_fine_tuned:
            trains_all_weights = (training_defaults | training).get("lora") == 0
            training_defaults = get_fine_tuning_defaults(trains_all_weights) | training_defaults
        if "adapt" in entry.system_values:
            training = (
                _ADAPTATION_DEFAULTS
                | ({"learning_rate": 0.0001} if is_fine_tuned else {})
                | training
            )
        model = {} if "start_from" in entry.system_values else self.defaults.model
        keys = [key for key in ("teacher", "start_from") if key in entry.system_values]
        for parents, (model_values, model_choices), (settings, training_choices) in product(
            product(*(self._resolve_parents(entry, key, ancestors) for key in keys)),
            expand_grid({"": model, entry.name: options.model}),
            expand_grid({"": training_defaults, entry.name: training}),
        ):
            parent_by_key = dict(zip(keys, parents, strict=True))
            parts = [*(parent.choices for parent in parents), model_choices, training_choices]
            choices = {key: value for part in parts for key, value in part.items()}
            if any(choices[key] != value for part in parts for key, value in part.items()):
                continue  # A list that is shared with a parent must have the same value in both.
            parent = parent_by_key.get("start_from") or parent_by_key.get("teacher")
            architecture = entry.resolve_architecture(
                model_values, self.defaults, parent.network if parent else None
            )
            values = entry.system_values | {
                key: variant.name for key, variant in parent_by_key.items()
            }
            values |= {
                "policy": entry.resolve_policy(architecture.family == "fairseq", inherited_policy),
                "model": architecture,
                "training": validate_settings(
                    TrainingSettings, settings, key_prefix=f"{entry.key_path}.training"
                ),
            }
            first_seed = validate_settings(TrainedSystem, values, key_prefix=entry.key_path)
            entry.check_kind(first_seed)
            seeds = [
                _derive_seed(entry, first_seed, n, parent_by_key) for n in range(options.seeds or 1)
            ]
            yield _SystemVariant(_format_variant_name(entry, choices), choices, [*seeds], seeds[0])


def _expand_supplied(entry: SystemEntry, _: object) -> Iterator[_SystemVariant]:
    """Expand a system that is not trained here and shares no network."""
    if entry.system_type in (DirectorySystem, PretrainedSystem):
        default_policy = (
            _PRETRAINED_POLICY
            if entry.system_type is PretrainedSystem
            else _find_default_policy(entry.system_values["folder"])
        )
        policy = entry.resolve_policy(False, default_policy)
        model: Any = validate_settings(
            entry.system_type, entry.system_values | {"policy": policy}, key_prefix=entry.key_path
        )
        require(
            can_run_policy(get_network_kind(model), entry.get_required_kind(policy)),
            f"{entry.key_path}: policy {policy} cannot run a {get_network_kind(model)} model",
        )
        yield _SystemVariant(entry.name, {}, [model], model)
        return
    system: System = validate_settings(
        entry.system_type, entry.system_values, key_prefix=entry.key_path
    )
    require(
        entry.options.policy in (None, system.policy),
        f"{entry.key_path}: with traces or callable, the policy is {system.policy}",
    )
    yield _SystemVariant(entry.name, {}, [system], None)


def _find_default_policy(name: object) -> str | None:
    """The default policy of the model directory `name`, or None if there is no such model."""
    directory = Path(str(name)).expanduser()
    if not (directory / MODEL_CONFIG_FILENAME).is_file():
        return None
    return get_default_policy(read_architecture(directory)[0]).name


def _format_variant_name(entry: SystemEntry, choices: GridChoices) -> str:
    parts = [entry.name]
    for (owner, key), value in choices.items():
        parts += [key, value] if owner in ("", entry.name) else [owner, key, value]
    return re.sub(r"[^\w.-]", "_", "-".join(map(str, parts)))


def _derive_seed(
    entry: SystemEntry,
    first_seed: TrainedSystem,
    seed_index: int,
    parent_by_key: dict[str, _SystemVariant],
) -> TrainedSystem:
    names: dict[str, Any] = {}
    for key, parent in parent_by_key.items():
        parent_seed_index = 0 if entry.options.share_teacher else seed_index
        require(
            parent_seed_index < len(parent.seeds),
            f"{entry.key_path} has share_teacher: false, so {parent.name} needs as many seeds",
        )
        names[key] = parent.get_run_name(parent_seed_index)
    training = replace(first_seed.training, seed=first_seed.training.seed + seed_index)
    return replace(first_seed, training=training, **names)
