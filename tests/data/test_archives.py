import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from orchestrator.data.unpacked import unpacked_root
from ssel import InputError
from tests.data.reading import as_archive, as_csv, counts, read, rows_of

ALL = {"a": 15, "b": 15, "c": 15}


def test_an_archive_for_each_domain(root, tmp_path):
    for domain, kind in zip("abc", ["zip", "gztar", "tar"], strict=True):
        as_archive(root / domain, tmp_path / "parts" / domain, kind)
    assert counts(read(tmp_path / "parts")) == ALL


def test_an_archive_from_windows_with_a_manifest(root, tmp_path):
    rows = [(f"all/{number}.png", *row[1:]) for number, row in enumerate(rows_of(root))]
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.write(as_csv(root, tmp_path / "m.csv", rows), "set\\m.csv")
        for new, old in zip(rows, rows_of(root), strict=True):
            archive.write(root / old[0], "set\\" + new[0].replace("/", "\\"))
    assert counts(dataset := read(tmp_path / "x.zip")) == ALL and dataset.name == "x"


@pytest.mark.parametrize(("kind", "kept"), [("zip", 9000), ("gztar", 9000), ("tar", 9000), ("tar", None)])
def test_half_an_archive_is_refused_and_leaves_nothing(root, tmp_path, kind, kept):
    file = Path(as_archive(root, tmp_path / "x", kind))
    if kept is None:
        with tarfile.open(file) as archive:
            kept = archive.getmembers()[-2].offset
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(InputError, match="Cannot unpack"):
        read(file)
    assert not any(unpacked_root().iterdir())


@pytest.mark.parametrize("member", ["zip", "tar", "link"])
def test_an_archive_never_writes_outside_its_folder(tmp_path, member):
    if member == "zip":
        with zipfile.ZipFile(file := tmp_path / "x.zip", "w") as archive:
            archive.writestr("a/../../escaped.png", "x")
    else:
        with tarfile.open(file := tmp_path / "x.tar", "w") as archive:
            link = tarfile.TarInfo("out")
            link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
            for info in (
                [link, tarfile.TarInfo("out/escaped.png")]
                if member == "link"
                else [tarfile.TarInfo("../escaped.png")]
            ):
                archive.addfile(info, io.BytesIO())
    with pytest.raises(InputError, match="is refused"):
        read(file)
    assert not [*tmp_path.rglob("escaped.png"), *unpacked_root().iterdir()]


def test_an_archive_that_would_grow_too_much_is_refused_before_it_is_written(tmp_path):
    huge = tarfile.TarInfo("a/x/1.png")
    huge.size = 3 * 10**9
    (tmp_path / "x.tar").write_bytes(huge.tobuf() + bytes(10240))
    with pytest.raises(InputError, match=r"unpacks to more than 2\.0 GB"):
        read(tmp_path / "x.tar")


def test_a_cache_with_too_little_room_is_named(root, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=1000))
    with pytest.raises(InputError, match=r"needs more than the 1\.0 kB free"):
        read(as_archive(root, tmp_path / "x", "zip"))


def test_the_parts_of_one_download_are_merged(root, tmp_path):
    (tmp_path / "parts").mkdir()
    for part in range(2):
        with zipfile.ZipFile(tmp_path / "parts" / f"data-00{part}.zip", "w") as archive:
            for path, _, _ in rows_of(root)[part::2]:
                archive.write(root / path, f"data/{path}")
    assert counts(read(tmp_path / "parts")) == ALL


def test_a_manifest_in_an_archive_goes_before_its_folders(root, tmp_path):
    as_csv(
        root,
        root / "m.csv",
        [(path, "sick" if label == "flat" else "well", own) for path, label, own in rows_of(root)],
    )
    assert read(as_archive(root, tmp_path / "x", "zip")).manifest.classes("a") == {"sick", "well"}
