"""Methods by name."""

from ssel.errors import InputError, unknown
from ssel.method import Method
from ssel.methods.erm import ERM
from ssel.methods.ssel import SSEL

METHODS: dict[str, type[Method]] = {method.name: method for method in (ERM, SSEL)}


def parse_methods(text: str) -> list[type[Method]]:
    """The methods of `a+b+c`, in the order that their hooks run."""
    names = [name.strip().lower() for name in text.split("+")]
    for name in names:
        if name not in METHODS:
            raise unknown("method", name, METHODS)
        if names.count(name) > 1:
            raise InputError(f"{text} names {name} twice.")
    # Every method starts from ERM, so naming it beside another adds nothing.
    return [METHODS[name] for name in names if name != ERM.name] or [ERM]
