"""Defines and configures policies. Built-in policies and plugins are both made by `@policy`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, get_type_hints

from simulflow.base.settings import Settings, coerce_value
from simulflow.errors import SimulflowError, require
from simulflow.runtimes.requests import Task
from simulflow.streaming.processors import ProcessorSettings, StyleSettings
from simulflow.streaming.stabilisers import Stabilisers
from simulflow.streaming.state import StreamState
from simulflow.streaming.waiting import Waiting

PolicyFunction = Callable[[StreamState, Any], Task[list[int]]]
Grid = Mapping[str, Sequence[Any]]  # Denotes the Cartesian product of each setting's values.


@dataclass(frozen=True)
class NoSettings(Settings):
    pass


@dataclass(frozen=True)
class Policy:
    """A named policy function with the arguments of its `@policy` decorator."""

    name: str
    function: PolicyFunction
    settings_type: type
    network: str
    sweep: Sequence[Grid]
    append_only: bool
    stabilisers: Stabilisers

    @cached_property
    def setting_types(self) -> dict[str, Any]:
        """The type of each setting that the policy accepts, by name."""
        classes = [self.settings_type, StyleSettings, ProcessorSettings]
        if not self.append_only:
            classes.insert(0, Stabilisers)
        return {f.name: get_type_hints(cls)[f.name] for cls in classes for f in fields(cls)}

    def configure(self, /, **values: Any) -> "DecodingConfig":
        """Return the policy with the settings `values`, and defaults for the others.

        Raises:
            SimulflowError: If a value is invalid, or the policy has no setting of that name.
        """
        types = self.setting_types
        for name, value in values.items():
            require(
                name in types, f"{self.name} has no setting '{name}'; it has {', '.join(types)}"
            )
            values[name] = coerce_value(name, value, types[name])
        policy_values, style_values, processor_values = (
            {f.name: values.pop(f.name) for f in fields(cls) if f.name in values}
            for cls in (self.settings_type, StyleSettings, ProcessorSettings)
        )
        try:
            return DecodingConfig(
                self,
                stabilisers=replace(self.stabilisers, **values),
                style=StyleSettings(**style_values),
                processing=ProcessorSettings(**processor_values),
                settings=self.settings_type(**policy_values),
            )
        except ValueError as error:
            raise SimulflowError(str(error)) from None


@dataclass(frozen=True)
class DecodingConfig:
    """A policy with its own settings, and those of the stabilisers and text processors."""

    policy: Policy
    settings: Any
    stabilisers: Stabilisers
    style: StyleSettings
    processing: ProcessorSettings

    @cached_property
    def append_only(self) -> bool:
        """Whether displayed text is never revised."""
        return self.policy.append_only or bool(self.stabilisers.agreement or self.stabilisers.whole)

    @cached_property
    def patience(self) -> int | None:
        """The timeout in source words, or None unless the policy has a confidence threshold."""
        if isinstance(self.settings, Waiting) and self.settings.confidence:
            return self.settings.patience
        return None


def policy(
    settings: type = NoSettings,
    sweep: Grid | Sequence[Grid] = ({},),
    network: str = "autoregressive",
    appends: bool = False,
    stabilisers: Stabilisers | None = None,
) -> Callable[[PolicyFunction], Policy]:
    """Define a policy from a generator function.

    The function takes a `StreamState` and the settings, yields requests, and returns the token ids
    of the new translation.

    Args:
        settings: A dataclass with a default for each field.
        sweep: The grids of settings that tuning tries, unless the config has its own.
        network: The kind of network that the policy runs, and that is trained for it.
        appends: Whether the policy never revises its output. It then accepts no stabilisers.
        stabilisers: The defaults of the stabilisers.

    Returns:
        A decorator that turns the function into a `Policy`.
    """

    def define_policy(function: PolicyFunction) -> Policy:
        name = function.__name__.replace("_", "-")
        require(is_dataclass(settings), f"the settings of {name} must be a dataclass")
        require(inspect.isgeneratorfunction(function), f"{name} must yield its requests")
        grids = [sweep] if isinstance(sweep, Mapping) else sweep
        return Policy(
            name, function, settings, network, grids, appends, stabilisers or Stabilisers()
        )

    return define_policy


def expand_sweep(sweep: Sequence[Grid]) -> list[dict[str, Any]]:
    """Return the distinct combinations of settings in the grids of `sweep`."""
    points = (
        dict(zip(grid, values, strict=True)) for grid in sweep for values in product(*grid.values())
    )
    return list({tuple(sorted(point.items())): point for point in points}.values())
