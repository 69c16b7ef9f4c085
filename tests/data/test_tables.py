import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from orchestrator.training.leg import labelled
from ssel import InputError
from ssel.splitting import split
from tests.data.reading import as_csv, as_parquet, class_counts, contents, counts, read, rows_of, trials_of
from tests.samples import write_dataset

SAVED = {
    "excel": (lambda text: text.replace("\n", "\r\n"), "utf-8-sig"),
    "excel in Europe": (lambda text: "sep=;\n" + text.replace(",", ";"), "cp1252"),
    "unicode text": (lambda text: text.replace(",", "\t"), "utf-16"),
    "old mac": (lambda text: text.replace("\n", "\r"), "utf-8"),
    "decomposed": (lambda text: unicodedata.normalize("NFD", text), "utf-8"),
    "header": (lambda text: text.replace("path,label,domain", " File Name , CLASS,Domain"), "utf-8"),
    "spaces": (lambda text: text.replace(",", " ,  ").replace("\n", " \n"), "utf-8"),
    "title": (lambda text: "Scans, by domain;,,\n,,\n" + text.replace("\n", "\n,,\n\n"), "utf-8"),
    "quoted": (lambda text: re.sub(r"([^,\n]+)", r'"\1"', text), "utf-8"),
    "empty columns": (lambda text: re.sub(r"(.+)", r",\1,,", text), "utf-8"),
    "two exports": (lambda text: text + text.partition("\n")[0], "utf-8"),
    "backslashes": (lambda text: text.replace("/", "\\"), "utf-8"),
    "typed by hand": (
        lambda text: text.replace("alarm clock,Real World", "Alarm_Clock,real world", 1),
        "utf-8",
    ),
}


@pytest.mark.parametrize("saved", SAVED)
def test_a_manifest_as_people_save_it(tmp_path, saved):
    root = write_dataset(tmp_path, ["Real World", "café"], 2, classes=["alarm clock", "thé"])
    file, (change, encoding) = as_csv(root, root / "m.csv"), SAVED[saved]
    file.write_text(change(file.read_text()), encoding, newline="")

    def plain(dataset):
        text = unicodedata.normalize("NFC", str([sorted(images) for images in contents(dataset).values()]))
        return text.replace("Alarm_Clock", "alarm clock")

    assert plain(read(file)) == plain(read(root))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("path,label,domain", "path,label,site", "has no column domain, only path, label, site"),
        ("path,label,domain", "path,label,domain,Label", "has the columns label, Label"),
        ("path,label,domain\n", "", "has no column path"),
        ("1.png,flat,a", "1.png,,a", "line 3 has no label"),
        ("1.png,flat,a", "1.png,#N/A,a", r"line 3 has no label \(#N/A\)"),
        ("1.png,flat,a", "1,5.png,flat,a", "line 3 has more cells than the header"),
        ("a/flat/1.png", '"a/flat/1.png', "line 3"),
        ("1.png,flat,a", "0.png,tall,a", r"two labels: flat in .*line 2, and tall in .*line 3"),
        (
            "0.png,flat,a\na/flat/1.png,flat",
            "0.png,1,a\na/flat/1.png,1.0",
            "line 2 has the label 1, and .*line 3 has 1.0",
        ),
        ("\nc/", "\nelsewhere/c/", "line 32: there is no file elsewhere/c/flat/0.png"),
    ],
)
def test_an_ambiguous_manifest_is_refused_with_its_line(root, old, new, cause):
    file = as_csv(root, root / "m.csv")
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        read(file)


def test_other_columns_are_pointed_out_and_can_be_chosen(root):
    rows = [(*row, f"p{number % 4}") for number, row in enumerate(rows_of(root))]
    file = as_csv(root, root / "m.csv", rows, ("path", "label", "Hospital", "patient id"))
    assert read(file, columns={"domain": "hospital"}).notes == ["m: Columns that are not read: patient id."]
    dataset = read(file, columns={"domain": "hospital", "group": "Patient_ID"})
    assert {image.group for image in dataset.manifest.domains["a"]} == {"p0", "p1", "p2", "p3"}


def sides_of(spec):
    sources = {name: labelled(spec, domain.as_source(), None) for name, domain in spec.sources.items()}
    return split(sources, spec.seed)


def test_a_group_reaches_the_split(root):
    rows = [(*row, f"{row[2]}{row[0][-5]}") for row in rows_of(root)]
    file = as_csv(root, root / "m.csv", rows, ("path", "label", "domain", "group"))
    trials = trials_of(file, seeds=3)
    assert not trials.specs.keys() & trials_of(root, seeds=3).specs.keys()
    for spec in trials.specs.values():
        training, validation = sides_of(spec)
        for name in training:
            assert len(validation[name]) == 3 and not set(training[name].groups) & set(
                validation[name].groups
            )


def with_splits(root, splits, **groups):
    rows = [(*row, splits[int(row[0][-5])], groups.get(f"n{row[0][-5]}", row[0])) for row in rows_of(root)]
    return as_csv(root, root / "m.csv", rows, ("path", "label", "domain", "split", "group"))


def test_a_split_column_is_followed_unless_told_otherwise(root):
    file = with_splits(root, ["train", "Train", "val", "validation", "test"])
    (spec,) = trials_of(file, targets="c").specs.values()
    assert [len(side["a"]) for side in sides_of(spec)] == [6, 6] and len(
        spec.domains["c"].as_target().rows
    ) == 3
    assert not read(file, splits="random").follows_splits


@pytest.mark.parametrize(
    ("splits", "groups", "cause"),
    [
        (
            ["train"] * 4 + ["val"],
            {"n0": "007", "n4": "7"},
            "group 7 in both its training and its validation split",
        ),
        (["train"] * 4 + ["spare"], {}, "line 6: split must be train, val or test"),
        (["train"] * 5, {"n0": "p", "n1": "N/A"}, "line 3 has no group"),
        (["test"] * 5, {}, "has no training split"),
    ],
)
def test_splits_that_cannot_be_followed_are_refused(root, splits, groups, cause):
    with pytest.raises(InputError, match=cause):
        read(with_splits(root, splits, **groups))


@pytest.mark.parametrize(
    "name", ["{domain}/{split}-00000-of-00001", "{domain}/{split}/0000", "{domain}_{split}"]
)
def test_parquet_files_without_a_domain_column_take_it_from_their_names(root, tmp_path, name):
    for domain in "ab":
        rows = [row for row in rows_of(root) if row[2] == domain]
        for part, own in {"train": rows[3:], "test": rows[:3]}.items():
            file = as_parquet(
                root, tmp_path / "hub" / f"{name.format(domain=domain, split=part)}.parquet", own
            )
            table = pq.read_table(file)
            pq.write_table(table.drop_columns("domain").append_column("path", table["domain"]), file)
    assert class_counts(dataset := read(tmp_path / "hub", splits="official"), "b") == {
        "flat": 5,
        "tall": 5,
        "tiled": 5,
    }
    assert counts(dataset) == {"a": 15, "b": 15}


def test_a_parquet_file_may_hold_paths(root):
    columns = dict(zip(("path", "label", "domain"), np.array(rows_of(root)).T, strict=True))
    pq.write_table(pa.table(columns), root / "m.parquet")
    assert contents(read(root / "m.parquet")) == contents(read(root))


def test_a_changed_or_damaged_parquet_file_is_not_read_from_the_cache(root, tmp_path):
    file = as_parquet(root, tmp_path / "x.parquet")
    assert counts(read(file))["c"] == 15
    assert counts(read(as_parquet(root, file, rows_of(root)[:-1])))["c"] == 14
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InputError, match="as Parquet"):
        read(file)
