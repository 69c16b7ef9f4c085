import shutil

import pytest

from orchestrator.manifest import read_folders
from orchestrator.shards import plan_shards
from ssel import InputError
from tests.samples import write_dataset


def counts(root):
    return {name: len(images) for name, images in read_folders(root).domains.items()}


def test_wrappers_and_clutter_are_not_data(tmp_path):
    root = write_dataset(tmp_path / "PACS" / "kfold", per_class=2)
    (root / "splits").mkdir()
    for clutter in ("README.md", "splits/a.txt", "a/.DS_Store", "a/flat/._0.png", "a/flat/Thumbs.db"):
        (root / clutter).write_text("x")
    (root / "a/flat/0.png").rename(root / "a/flat/0.PNG")
    assert counts(tmp_path) == {"a": 6, "b": 6, "c": 6}


def test_a_class_keeps_its_name_across_spellings_and_gaps(tmp_path):
    root = write_dataset(tmp_path, per_class=1, classes=["Alarm Clock", "bed", "cup"])
    (root / "b" / "Alarm Clock").rename(root / "b" / "alarm_clock")
    shutil.rmtree(root / "c" / "bed")
    manifest = read_folders(root)
    assert [sorted(manifest.classes(name)) for name in "bc"] == [
        ["Alarm Clock", "bed", "cup"],
        ["Alarm Clock", "cup"],
    ]


@pytest.mark.parametrize(
    ("domains", "inner", "cause"),
    [
        (["only"], "", "one domain only, as in only/flat/0.png"),
        (["a", "b"], "a", "holds flat/0.png"),
        (["a/train", "a/val", "b/train"], "", "holds a/train/flat/0.png"),
        (["train/a", "train/b", "test/a", "test/b"], "", "holds test/a/flat/0.png"),
        (["Real World", "real_world"], "", "name the same domain"),
    ],
)
def test_other_layouts_are_refused_with_what_was_found(tmp_path, domains, inner, cause):
    with pytest.raises(InputError, match=cause):
        read_folders(write_dataset(tmp_path, domains, per_class=1) / inner)


def test_real_folders(real_data):
    assert counts(real_data / "pacs_mini") == dict.fromkeys(
        ["art_painting", "cartoon", "photo", "sketch"], 175
    )
    with pytest.raises(InputError, match="name their classes differently: only caltech has auto, hund"):
        read_folders(real_data / "vlcs_mini")


def test_shards_are_named_by_content_and_a_new_file_changes_one(tmp_path):
    from hashlib import sha256

    def names(count, folder, side=268):
        files = {sha256(str(number).encode()).hexdigest(): f"{folder}/{number}" for number in range(count)}
        return {shard.path for shard in plan_shards(files, side, tmp_path)}

    before = names(3000, "here")
    assert len(before) > 10 and before == names(3000, "moved")
    assert len(before - names(3001, "here")) == 1
    assert not before & names(3000, "here", side=269)
