"""The errors that users can cause, and how they are worded."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something the user gave cannot work. The message names the cause."""


class NonFiniteLossError(ArithmeticError):
    """Training diverged."""


def require(holds: object, name: str, value: object, expected: str) -> None:
    if not holds:
        raise InputError(f"{name} must be {expected}, but is {value!r}.")


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """An error that suggests the nearest known name, or lists the names if there are few."""
    choices = sorted(known)
    message = f"Unknown {kind} {name!r}."
    section = name.rpartition(".")[0]
    # A shared prefix such as `train.` would make every sibling look near.
    cutoff = 0.75 if section else 0.6
    if nearest := get_close_matches(name.lower(), choices, n=1, cutoff=cutoff):
        return InputError(f"{message} Did you mean {nearest[0]!r}?")
    siblings = [choice for choice in choices if choice.startswith(section)]
    if 0 < len(siblings) <= 30:
        return InputError(f"{message} Choose from: {', '.join(siblings)}.")
    return InputError(message)
