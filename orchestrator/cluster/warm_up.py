"""A private Ray's first workers import this as they start, and so load PyTorch while the driver plans.

Tune's actors then take those workers. A task could not prepare them: Ray never gives an actor a worker
that has run one.
"""

import gc
import os
from importlib import import_module
from pathlib import Path

from orchestrator.cluster.reaper import MARK


def _take_ticket() -> list[str]:
    """The modules to import. Later workers find no ticket, and stay light."""
    for ticket in Path(os.environ[MARK]).glob("*.ticket"):
        try:
            return ticket.rename(ticket.with_suffix(".taken")).read_text().split()
        except FileNotFoundError:
            continue
    return []


if MARK in os.environ and (_modules := _take_ticket()):
    # The imports make a million objects that live for ever, and scanning them takes a third of the time.
    gc.disable()
    for _name in _modules:
        import_module("ssel.encoder_names").import_timm() if _name == "timm" else import_module(_name)
    gc.freeze()
    gc.enable()
