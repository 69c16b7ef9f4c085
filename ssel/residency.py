"""Keeps the training data on the GPU when it fits, also from one call of `fit` to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import torch

from ssel.domain import Domain
from ssel.hardware import Hardware
from ssel.store import Store

RESIDENT_SHARE = 0.25  # of a card's memory, at most

_copies: WeakKeyDictionary[Store, tuple[torch.device, Store]] = WeakKeyDictionary()


def resident(parts: Sequence[Mapping[str, Domain]], hardware: Hardware) -> list[dict[str, Domain]]:
    """The same domains, reading from the device if all their stores fit there."""
    stores = {domain.store for part in parts for domain in part.values()}
    for store, (device, _) in list(_copies.items()):
        if store not in stores or device != hardware.device:
            del _copies[store]
    missing = stores - set(_copies)
    free_bytes, card_bytes = hardware.device_memory()
    fits = sum(store.nbytes for store in stores) <= RESIDENT_SHARE * card_bytes
    if not (fits and sum(store.nbytes for store in missing) <= free_bytes / 2):
        _copies.clear()
        return [dict(part) for part in parts]
    _copies.update({store: (hardware.device, store.to(hardware.device)) for store in missing})
    return [{name: replace(own, store=_copies[own.store][1]) for name, own in part.items()} for part in parts]
