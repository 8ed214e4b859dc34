"""Validates settings with pydantic, and turns its errors into readable messages."""

import difflib
import typing
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from simulflow.errors import SimulflowError

_get_type_adapter: Any = cache(TypeAdapter)


def validate_settings[T](
    settings_type: type[T], values: Any, origin: str = "", key_prefix: str = ""
) -> T:
    """Build a `settings_type` from `values`, or raise an error that lists every problem.

    Args:
        settings_type: A dataclass or another type that pydantic can validate.
        values: The parsed input, usually a dictionary.
        origin: The prefix of the error message, such as a file name.
        key_prefix: The dotted key of `values` within the config, for error messages.

    Returns:
        The validated settings.
    """
    try:
        return typing.cast(T, _get_type_adapter(settings_type).validate_python(values))
    except ValidationError as error:
        problems = "; ".join(
            dict.fromkeys(
                _describe_error(problem, settings_type, key_prefix) for problem in error.errors()
            )
        )
        raise SimulflowError(f"{origin}: {problems}" if origin else problems) from None


def describe_unknown_key(key: str, known_keys: Iterable[str]) -> str:
    suggestions = difflib.get_close_matches(
        key.rpartition(".")[2].lower().replace("-", "_"), known_keys, 1
    )
    return f"unknown key '{key}'" + (f" (did you mean '{suggestions[0]}'?)" if suggestions else "")


def _describe_error(problem: Any, settings_type: type, key_prefix: str) -> str:
    path = [str(part) for part in problem["loc"]]
    key = ".".join(filter(None, [key_prefix, *path]))
    if problem["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
        return describe_unknown_key(key, _list_allowed_keys(settings_type, path[:-1]))
    if problem["type"] == "missing":
        return f"the key '{key}' is missing"
    if problem["type"] == "value_error":
        cause = str(problem["ctx"]["error"])
        return f"{key}: {cause}" if key else cause
    expects_mapping = problem["type"] in ("dataclass_type", "dict_type")
    message = "should be a mapping" if expects_mapping else problem["msg"].removeprefix("Input ")
    return f"{key}: {message}, not {problem['input']!r:.60}"


def _list_allowed_keys(value_type: Any, path: list[str]) -> list[str]:
    """Return the keys that `value_type` allows in the nested mapping at `path`."""
    if is_dataclass(value_type):
        if not path:
            return [field.name for field in fields(value_type)]
        return _list_allowed_keys(typing.get_type_hints(value_type).get(path[0]), path[1:])
    inner_path = path[1:] if typing.get_origin(value_type) in (dict, list) else path
    return [
        key
        for argument in typing.get_args(value_type)
        for key in _list_allowed_keys(argument, inner_path)
    ]
