"""Between dotted keys and typed config classes, with errors that name the key."""

import json
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from ssel.errors import InputError

Section = TypeVar("Section")


def section_defaults(section: Any, prefix: str = "") -> dict[str, Any]:
    """By dotted key."""
    defaults: dict[str, Any] = {}
    for option in fields(section):
        key = prefix + option.name
        defaults |= (
            section_defaults(option.type, f"{key}.") if is_dataclass(option.type) else {key: option.default}
        )
    return defaults


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        inner = nested
        for section in sections:
            if section in flat:
                raise InputError(f"{section} and {key} are both set. Keep one.")
            inner = inner.setdefault(section, {})
        inner[name] = value
    return nested


_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def parse_section(
    section: type[Section], values: Mapping[str, Any], prefix: str, *, names_in_full: bool = True
) -> Section:
    try:
        # Strict JSON takes 2 for a float and a list for a tuple, but not true for a number.
        return _adapter(section).validate_json(json.dumps(values, default=str), strict=True)
    except ValidationError as error:
        problems = error.errors()
        for problem in problems:
            if isinstance(cause := problem.get("ctx", {}).get("error"), InputError):
                raise cause if names_in_full else InputError(f"{prefix}{cause}") from None
        key, value = prefix.rstrip("."), values
        for part in problems[0]["loc"]:
            if isinstance(value, Mapping) and part in value:
                key, value = f"{key}.{part}".lstrip("."), value[str(part)]
        # A union reports each of its members; those that concern this key's value are the choices.
        same_key = [problem for problem in problems if key.rpartition(".")[2] in problem["loc"]]
        choices = dict.fromkeys(problem["msg"].removeprefix("Input should be ") for problem in same_key)
        expected = " or ".join(choices).replace("a valid array", "a list").replace("an object", "a section")
        raise InputError(f"{key} must be {expected}, but is {value!r}.") from None
