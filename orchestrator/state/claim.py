"""Only one command at a time may change a run folder."""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from orchestrator.console import say
from orchestrator.storage import Location, Remote
from ssel.errors import InputError
from ssel.files import write_whole

RENEW_S, EXPIRY_S = 3, 20


class ClaimLostError(InputError):
    """The command has ended, or was taken for dead and another has begun."""


@dataclass(frozen=True)
class Claim:
    """Whoever writes checks it first, since a worker or a frozen driver can outlive its command."""

    folder: Location
    token: str

    @property
    def file(self) -> Location:
        return self.folder / ".owner"

    def check(self) -> None:
        try:
            owner = self.file.read_bytes().decode()
        except FileNotFoundError:
            owner = None
        if owner != self.token:
            raise ClaimLostError(f"Another command has taken over {self.folder}, or this node cannot see it.")


@contextmanager
def claimed(folder: Location) -> Iterator[Claim]:
    claim = Claim(folder, uuid.uuid4().hex)
    with _leased(folder / ".leases" / claim.token) if isinstance(folder, Remote) else _locked(folder):
        write_whole(claim.file, claim.token.encode())
        yield claim


def is_live(folder: Location) -> bool:
    if isinstance(folder, Remote):
        renewals = _leases(folder / ".leases")
        return any(
            time.time() - renewed < EXPIRY_S and not _has_ended(own) for own, renewed in renewals.items()
        )
    if not (folder / ".lock").exists():
        return False
    try:
        with FileLock(folder / ".lock", timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # a copy that this user cannot write to
        return False


def _busy(folder: Location) -> InputError:
    return InputError(f"Another command is running in {folder}. Wait, or use another --out.")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / ".lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0.5)  # `is_live` holds it for an instant
    except Timeout:
        raise _busy(folder) from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _leased(lease: Remote) -> Iterator[None]:
    """A bucket has no locks. Each writes a lease and then looks for others: one must see the other."""
    holder = json.dumps([socket.gethostname(), os.getpid(), psutil.Process().create_time()]).encode()
    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(RENEW_S):
            with suppress(OSError):
                lease.impatient().write_bytes(holder)

    renewing = threading.Thread(target=renew, daemon=True)
    try:
        lease.impatient().write_bytes(holder)
    except OSError as error:
        raise InputError(f"Cannot write to {lease.parent.parent}: {error.__cause__}") from error
    try:
        _outwait_others(lease, holder)
        renewing.start()
        yield
    finally:
        ended.set()
        if renewing.is_alive():
            renewing.join(RENEW_S)
        with suppress(OSError):
            lease.impatient().unlink(missing_ok=True)


def _outwait_others(lease: Remote, holder: bytes) -> None:
    first_seen: dict[Remote, float] = {}
    while True:
        renewals = _leases(lease.parent)
        now = renewals.pop(lease, time.time())  # by the store's clock
        for other, renewed in list(renewals.items()):
            if now - renewed > EXPIRY_S or _has_ended(other):
                other.unlink(missing_ok=True)
                del renewals[other]
            elif first_seen.get(other, renewed) != renewed:
                raise _busy(lease.parent.parent)
        if not renewals:
            return
        if not first_seen:
            say(f"Waiting up to {EXPIRY_S} s to see whether an earlier command is still running.")
        first_seen = renewals | first_seen
        time.sleep(1)
        lease.write_bytes(holder)


def _leases(folder: Remote) -> dict[Remote, float]:
    return {
        folder / info.base_name: info.mtime_ns / 1e9
        for info in folder.listing(recursive=False)
        if info.is_file
    }


def _has_ended(lease: Remote) -> bool:
    """Known only of a command on this machine."""
    try:
        host, pid, started = json.loads(lease.read_bytes())
        return host == socket.gethostname() and abs(psutil.Process(pid).create_time() - started) > 2
    except (FileNotFoundError, psutil.NoSuchProcess):
        return True
