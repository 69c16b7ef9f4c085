"""`ssel predict`."""

import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, redirect_stdout

from orchestrator.console import say
from orchestrator.data.folders import skipped_files
from orchestrator.data.listing import files_of, read_tree
from orchestrator.data.names import is_image_name
from orchestrator.shipping.answers import COLUMNS, readable_answers
from orchestrator.shipping.model_file import ModelFile
from orchestrator.shipping.output_file import output_file, writing_text
from orchestrator.state.records import row_writer
from orchestrator.storage import Remote, user_location
from ssel.errors import InputError


def predict_images(model: ModelFile, given: Sequence[str], out: str | None) -> bool:
    """Whether every file was readable."""
    path = None if out is None else output_file("--out", out, ".csv")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # file names need not be valid UTF-8
    rows = writing_text(path) if path else nullcontext(sys.stdout)
    # Standard output holds rows and nothing else, so that it can be piped.
    with redirect_stdout(sys.stderr):
        paths = [own for text in given for own in _image_paths(text)]
        engine, count = model.start(), 0
        with rows as file:
            write = row_writer(file, COLUMNS)
            for number, answer in readable_answers(engine, paths, shows_progress=not file.isatty()):
                write(answer.row(paths[number], engine.card.classes))
                count += 1
            file.flush()
        if path or count < len(paths):
            say(f"Classified {count:,} of {len(paths):,} files" + (f" into {path}." if path else "."))
    return count == len(paths)


def _image_paths(text: str) -> Iterator[str]:
    """They begin as the user wrote them. A file that is named is tried whatever its suffix."""
    if isinstance(root := user_location("IMAGE_OR_FOLDER", text), Remote):
        root.check_bucket()
    written = str(root) if isinstance(root, Remote) else os.path.expanduser(text)  # noqa: PTH111
    if not (text and root.exists()):
        raise InputError(f"There is no file or folder {text}.")
    if not root.is_dir():
        yield written
        return
    tree = read_tree(root)
    for note in skipped_files(tree):
        say(note)
    if not any(map(is_image_name, files_of(tree))):
        raise InputError(f"{text} holds no JPEG, PNG, TIFF or other image file.")
    yield from filter(is_image_name, files_of(tree, f"{written.rstrip('/')}/"))
