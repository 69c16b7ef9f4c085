"""What the commands share."""

import errno
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.storage import Remote, user_location
from ssel.errors import InputError

if TYPE_CHECKING:
    from orchestrator.state.records import RunFolder

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

Folder = Annotated[str, typer.Argument(metavar="DIR", help="The --out of a run.")]


@contextmanager
def exit_statuses(*, resumes: bool = True) -> Iterator[None]:
    # `ray job stop` and schedulers send SIGTERM, which should end a run as cleanly as Ctrl-C does.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        yield
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(BAD_INPUT) from None
    except OSError as error:
        if isinstance(error, BrokenPipeError) and not resumes:
            raise  # as after `| head`; Typer ends without a word
        typer.echo(f"Error: {getattr(error, 'cause', error)}", err=True)  # Ray wraps a task's error
        is_bad_path = error.errno in (errno.ENAMETOOLONG, errno.EACCES, errno.ELOOP, errno.EROFS)
        raise typer.Exit(BAD_INPUT if is_bad_path else FAILED) from None
    except KeyboardInterrupt:
        typer.echo("Interrupted." + " The same command resumes." * resumes, err=True)
        raise typer.Exit(INTERRUPTED) from None


def open_run(text: str) -> "RunFolder":
    from orchestrator.state.records import RunFolder

    if isinstance(path := user_location("DIR", text), Remote):
        path.check_bucket()
    return RunFolder(path)
