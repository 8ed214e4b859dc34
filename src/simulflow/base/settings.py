"""The base class of settings, and the parsing of their values.

Settings are plain dataclasses, so that training and decoding work without pydantic.
`simulflow.base.validation` validates them with pydantic.
"""

import math
from contextlib import suppress
from numbers import Real
from typing import Any, ClassVar, Literal, get_args, get_origin

from simulflow.errors import SimulflowError, require


class Settings:
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid", "allow_inf_nan": False}

    def require_at_least(self, minimum: float, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            require(value is None or value >= minimum, f"{name} must be at least {minimum}")

    def require_fractions(self, *names: str) -> None:
        for name in names:
            require(0 <= getattr(self, name) <= 1, f"{name} must be between 0 and 1")


def coerce_value(name: str, value: Any, value_type: Any) -> Any:
    """Validate `value` for setting `name`, and convert it to `value_type`.

    The types int, float, bool, str and `Literal` are checked. Other values are returned unchanged.
    """
    if value_type in (int, float):
        require(isinstance(value, Real) and math.isfinite(value), f"{name} must be a number")
        require(value_type is float or value == int(value), f"{name} must be a whole number")
        return value_type(value)
    if value_type is bool:
        require(value in (0, 1), f"{name} must be true or false")
        return bool(value)
    if get_origin(value_type) is Literal:
        choices = get_args(value_type)
        require(value in choices, f"{name} must be one of {', '.join(map(str, choices))}")
    elif value_type is str:
        require(isinstance(value, str), f"{name} must be a string")
    return value


def parse_assignments(items: list[str] | None) -> dict[str, Any]:
    """Parse NAME=VALUE options into a dictionary. Each value is read as YAML."""
    if not items:
        return {}
    import yaml

    values = {}
    for item in items:
        name, equals, text = item.partition("=")
        require(equals, f"expected NAME=VALUE, not '{item}'")
        try:
            value = yaml.safe_load(text)
        except yaml.YAMLError as error:
            raise SimulflowError(f"cannot read a value of --set: {error}") from None
        if isinstance(value, str):
            with suppress(ValueError):
                value = float(text)  # YAML 1.1 reads 1e-3 as a string.
        values[name.strip().replace("-", "_")] = value
    return values
