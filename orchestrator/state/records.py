"""The run folder: what it holds, and how it is read and written. These files are the record."""

import csv
import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TextIO, TypeVar

from pydantic import BaseModel, Field

from orchestrator.state.asha import Rung
from orchestrator.storage import Location
from ssel.errors import InputError
from ssel.files import check_format, write_whole

FORMAT = 1
NEAR_CHANCE = 0.1  # of the way from chance to a perfect score
MEAN = "mean"  # the target that stands for the average over held-out domains

Name = Annotated[str, Field(pattern=r"^[\w-]+$")]  # becomes part of a path, so it must not leave the folder


Rule = Literal["source", "leave_one_out", "oracle"]


class Stored(BaseModel):
    format: int = FORMAT


class PlannedTrial(BaseModel):
    id: Name
    params: dict[str, Any]
    epochs: int
    warm_epochs: int = 0
    tests_last_epoch: bool = False
    inner: list[Name] = []  # under leave-one-out selection, a training without each source


class Bracket(BaseModel):
    dataset: str
    sources: list[str]
    target: str  # a label, unless it is the only target
    method: str  # the table row
    seed: int
    rungs: list[Rung]
    trials: list[PlannedTrial]
    epoch_images: int  # weighs this bracket's epochs in the time left
    targets: list[str] | None = None  # None: `target` alone
    names_source: bool = False
    shared: dict[str, int] = {}  # by target: its images that these sources hold too
    adaptation: bool = False
    selection: Rule = "source"

    @property
    def scored_on(self) -> list[str]:
        return [self.target] if self.targets is None else self.targets

    def column(self, target: str) -> str:
        return f"{self.sources[0]} → {target}" if self.names_source else target


class DomainRecord(BaseModel):
    fingerprint: str
    class_counts: dict[str, int]
    unreadable: dict[str, str]  # path -> reason
    shared: int = 0  # images of which another domain holds a byte-identical copy
    shared_groups: int = 0
    follows_splits: bool = False  # the dataset's own


class RunRecord(Stored):
    """The experiment that was last run in this folder."""

    uid: Name  # keeps this folder's W&B runs apart from another folder's
    name: str
    experiment: dict[str, Any]
    versions: dict[str, str]
    datasets: dict[str, dict[str, DomainRecord]]
    benchmarks: dict[str, str] = {}  # dataset -> the known benchmark that it is a copy of
    brackets: list[Bracket]
    wandb: dict[str, Any]  # project and entity
    started: float = 0  # when the latest command first made progress, in Unix time
    images_at_start: int = 0
    command: str | None = None  # the latest one, as a user would type it


class Score(BaseModel):
    test_acc: float
    n_test: int
    n_unseen_class: int  # held-out images of a class that no source has; they count as wrong


class Readout(BaseModel):
    """The same training under another vote, at the epoch that validates best with that vote."""

    val_acc: float
    test_acc: dict[str, float]  # by target


class TrialRecord(Stored):
    settings: dict[str, Any] = {}  # what the trial's id is the hash of
    runtime: dict[str, Any] = {}  # device, precision, threads, workers, versions
    val_curve: list[float] = []  # each epoch's val_acc
    other_curve: list[float] = []  # what selection reads, if that is not val_acc
    epoch_share: float = 0  # of the epoch under way, which no checkpoint holds yet
    oracle_score: float | None = None
    seconds: float = 0
    train_seconds: list[float] = []  # of each epoch's steps alone
    images: int = 0
    scores: dict[str, Score] = {}  # by target; filled when the trial finishes
    readouts: dict[str, Readout] = {}
    tested_epoch: int | None = None
    chance: float | None = None  # the val_acc of always answering with the commonest class
    error: str | None = None

    @property
    def is_finished(self) -> bool:
        """A training on all domains has no scores."""
        return bool(self.scores) or self.tested_epoch is not None

    @property
    def score_curve(self) -> list[float]:
        return self.other_curve or self.val_curve

    @property
    def score(self) -> float | None:
        return self._at_tested_epoch(self.score_curve)

    @property
    def val_acc(self) -> float | None:
        return self._at_tested_epoch(self.val_curve)

    def _at_tested_epoch(self, curve: list[float]) -> float | None:
        """Of the weights that were tested, or would be so far."""
        if not (scores := self.score_curve):
            return None
        return curve[self.tested_epoch - 1 if self.tested_epoch else scores.index(max(scores))]

    @property
    def is_at_chance(self) -> bool:
        if not self.is_finished or self.chance is None:
            return False
        return (self.val_acc or 0) - self.chance <= NEAR_CHANCE * (1 - self.chance)


Record = TypeVar("Record", bound=Stored)


def write_text(path: Location, text: str) -> None:
    write_whole(path, text.encode(errors="backslashreplace"))


def write_record(path: Location, record: Stored) -> None:
    # The standard encoder, unlike pydantic's, keeps file names that are not valid UTF-8.
    write_text(path, json.dumps(record.model_dump(), indent=1, default=str))


def read_record(path: Location, kind: type[Record]) -> Record:
    try:
        values = json.loads(path.read_bytes())
        check_format(path, values["format"], FORMAT)
        return kind.model_validate(values)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or is not a record of ssel. Move it away to go on.") from error


def write_rows(path: Location, rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> None:
    text = io.StringIO()
    write = row_writer(text, columns or list(rows[0]))
    for row in rows:
        write(row)
    write_text(path, text.getvalue())


def row_writer(file: TextIO, columns: Sequence[str]) -> Callable[[Mapping[str, Any]], object]:
    writer = csv.DictWriter(file, columns, lineterminator="\n")
    writer.writeheader()
    return lambda row: writer.writerow({name: _cell(value) for name, value in row.items()})


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    # A spreadsheet would run a name such as =1+1 as a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


def read_numbers(path: Location) -> list[dict[str, Any]]:
    try:
        file = io.StringIO(path.read_bytes().decode(), newline="")
    except FileNotFoundError:
        return []
    return [{name: json.loads(text) for name, text in row.items()} for row in csv.DictReader(file)]


class TrialFolder:
    def __init__(self, path: Location) -> None:
        self.path = path
        self.record = path / "trial.json"
        self.history = path / "history.csv"
        self.trace = path / "trace.csv"
        self.checkpoint = path / "checkpoint.pt"
        self.model = path / "model.safetensors"
        self.outputs = path / "outputs.safetensors"
        self.traceback = path / "error.txt"
        self.keep_model = path / "keep-model"
        self.mirrored = path / "wandb.json"

    def read(self) -> TrialRecord:
        try:
            return read_record(self.record, TrialRecord)
        except FileNotFoundError:
            return TrialRecord()

    def write(self, record: TrialRecord) -> None:
        write_record(self.record, record)


@dataclass(frozen=True)
class RunFolder:
    path: Location

    @property
    def record(self) -> Location:
        return self.path / "run.json"

    @property
    def stop_note(self) -> Location:
        """Why the latest command ended early, if it did."""
        return self.path / "stopped.txt"

    def stop_lines(self) -> list[str]:
        return [f"Stopped early. {self.stop_note.read_bytes().decode()}"] if self.stop_note.exists() else []

    def trial(self, trial_id: str) -> TrialFolder:
        return TrialFolder(self.path / "trials" / trial_id)

    def read(self) -> RunRecord:
        if not self.record.is_file():
            raise InputError(f"{self.path} holds no run yet: there is no {self.record.name} in it.")
        return read_record(self.record, RunRecord)
