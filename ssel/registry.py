"""Methods by name."""

from importlib import import_module
from typing import NamedTuple

from ssel.errors import InputError, unknown
from ssel.method import Method
from ssel.plugins import installed, load_plugin

GROUP = "ssel.methods"
_BUILT_IN = """ERM SSEL DANN GroupDRO ANDMask SagNet VREx CORAL MMD IRM Mixup MixStyle Fourier RandConv
RSC SWAD EMA MIRO LPFT MASF DFAS DIVA HDUVA JiGen MLDG DIAL MatchDG Fishr Fuzzy_WMMD"""

METHODS: dict[str, type[Method]] = {
    name.lower(): getattr(import_module(f"ssel.methods.{name.lower()}"), name.replace("_", ""))
    for name in _BUILT_IN.split()
}


class Found(NamedTuple):
    cls: type[Method]
    source: str | None = None  # a plugin's hash


def find_method(name: str) -> Found:
    if name.lower() in METHODS:
        if other := installed(GROUP).get(name.lower()):
            raise InputError(f"{other} is installed as {name}, which is the name of a built-in method.")
        return Found(METHODS[name.lower()])
    if not (path := name if ":" in name else installed(GROUP).get(name.lower())):
        raise unknown("method", name, [*METHODS, *installed(GROUP)])
    cls = (plugin := load_plugin(path)).loaded
    if not (isinstance(cls, type) and issubclass(cls, Method)):
        raise InputError(f"{path} is not a subclass of ssel.Method.")
    own = vars(cls).get("name", "")
    if not (own.isidentifier() and own.islower()) or METHODS.get(own, cls) is not cls:
        raise InputError(f"{path} needs a `name` of its own, in lower case and without dots.")
    if "__dataclass_fields__" not in vars(cls.Config):
        raise InputError(f"The Config of {path} needs @dataclass(frozen=True, kw_only=True).")
    if cls.defines("restyle") and "an encoder with stages" not in cls.needs:
        raise InputError(f'{path} defines restyle, so its `needs` must hold "an encoder with stages".')
    return Found(cls, plugin.source)


def parse_methods(text: str) -> tuple[Found, ...]:
    """The methods of `a+b+c`, in the order that their hooks run."""
    methods = [find_method(name.strip()) for name in text.split("+")]
    names = [own.cls.name for own in methods]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{text} names {name} twice.")
    # Every method starts from ERM, so naming it beside another adds nothing.
    return tuple(own for own in methods if own.cls.name != "erm") or (Found(METHODS["erm"]),)
