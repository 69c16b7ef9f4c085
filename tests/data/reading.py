"""Reads datasets as a run does, and writes one set of images in every form."""

import csv
import json
import shutil
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
from typer.testing import CliRunner

from orchestrator.cli import app
from orchestrator.data import shards
from orchestrator.planning.draft import make_plan
from orchestrator.planning.experiment import parse_experiment
from orchestrator.planning.trial_spec import specify_trials
from orchestrator.settings.reading import read_settings

SMALL = {"encoder": "small_cnn", "seeds": 1, "train.image_size": 16}


def plan_of(dataset, **settings):
    values = SMALL | {"datasets": [dataset]} | settings
    return make_plan(parse_experiment(read_settings(values)), need_data=True)


def read(dataset, **settings):
    return plan_of(dataset, **settings).datasets[0].dataset


def counts(dataset):
    return {name: len(images) for name, images in dataset.manifest.domains.items()}


def class_counts(dataset, domain):
    return Counter(image.label for image in dataset.manifest.domains[domain])


def contents(dataset):
    return {name: sorted(images) for name, images in dataset.manifest.domains.items()}


def decode_here(missing):
    """The end-to-end tests run these tasks on Ray."""
    for shard in missing:
        job = {"path": str(shard.path), "side": shard.side, "files": shard.files}
        assert not shards._write_shard({"item": json.dumps(job)})["problem"]


def trials_of(dataset, **settings):
    return specify_trials(plan_of(dataset, **settings), decode_here)


def command(*arguments, expect=0):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == expect, result.output
    return result.output


def rows_of(root):
    """Path, label and domain."""
    return [
        (p.relative_to(root).as_posix(), p.parent.name, p.parents[1].name) for p in sorted(root.glob("*/*/*"))
    ]


def as_csv(root, file, rows=None, header=("path", "label", "domain")):
    with file.open("w", newline="", encoding="utf-8") as opened:
        csv.writer(opened, lineterminator="\n").writerows([header, *(rows or rows_of(root))])
    return file


def as_lists(root, folder, prefix=""):
    """Numbered backwards, as no folder reader would."""
    rows = rows_of(root)
    numbers = {label: number for number, label in enumerate(sorted({row[1] for row in rows}, reverse=True))}
    folder.mkdir(exist_ok=True)
    for domain in {row[2] for row in rows}:
        lines = [f"{prefix}{path} {numbers[label]}\n" for path, label, own in rows if own == domain]
        (folder / f"{domain}.txt").write_text("".join(lines), encoding="utf-8")
    return folder


def as_parquet(root, file, rows=None):
    rows = rows or rows_of(root)
    names = sorted({row[1] for row in rows}, reverse=True)
    columns = {
        "image": [
            {"bytes": (root / path).read_bytes(), "path": path.rpartition("/")[2]} for path, _, _ in rows
        ],
        "domain": [domain for _, _, domain in rows],
        "label": [names.index(label) for _, label, _ in rows],
    }
    info = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns, metadata={"huggingface": json.dumps(info)}), file)
    return file


def as_archive(root, stem, kind):
    return shutil.make_archive(stem, kind, root.parent, root.name)


def touch_all(root, paths):
    """Placeholders, for tests that only count."""
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root
