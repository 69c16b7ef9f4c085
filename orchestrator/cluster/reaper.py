"""Ends a private Ray's processes and removes its folder, also when the driver was killed.

It runs as a script beside the driver, and acts when its input closes. Left alone, Ray's agents would stay
for a minute, and Train's controller for longer.
"""

import os
import shutil
import sys
from contextlib import suppress

import psutil

MARK = "SSEL_RAY_FOLDER"  # in the environment of every process that this Ray starts


def marks(folder: str) -> dict[str, str]:
    # Without the second, a worker's new title overwrites the environment that others can read.
    return {MARK: folder, "SPT_NOENV": "1"}


def marked(folder: str) -> list[psutil.Process]:
    return [own for own in psutil.process_iter() if own.pid != os.getpid() and _is_marked(own, folder)]


def reap(folder: str) -> None:
    while processes := marked(folder):
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
    shutil.rmtree(folder, ignore_errors=True)


def _is_marked(process: psutil.Process, folder: str) -> bool:
    try:
        return process.environ().get(MARK) == folder
    except psutil.Error:
        return False


if __name__ == "__main__":
    sys.stdin.buffer.read()
    reap(sys.argv[1])
