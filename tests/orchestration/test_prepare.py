import json
import shutil

import pytest

from orchestrator import prepare, shards
from orchestrator.manifest import read_folders
from ssel import InputError
from tests.samples import write_dataset


@pytest.fixture
def prepared(tmp_path, monkeypatch):
    """Runs the decoding tasks in this process; the end-to-end tests run them on Ray."""

    def write_here(planned):
        for shard in planned:
            job = {"path": str(shard.path), "side": shard.side, "files": shard.files}
            assert not shards._write_shard({"item": json.dumps(job)})["problem"]

    monkeypatch.setattr(prepare, "write_missing", write_here)
    return lambda root: prepare.prepare(read_folders(root), [16], tmp_path / "cache")[16]


def test_a_fingerprint_follows_images_and_labels_but_not_paths(prepared, tmp_path):
    def fingerprints():
        return [domain.record.fingerprint for domain in prepared(root).values()]

    root = write_dataset(tmp_path / "data")
    before = fingerprints()
    (root / "a/flat/0.png").rename(root / "a/flat/renamed.png")
    (root / "b/flat/0.png").rename(root / "b/tall/relabelled.png")
    shutil.copy(root / "a/flat/1.png", root / "c/flat/0.png")
    assert [old == new for old, new in zip(before, fingerprints(), strict=True)] == [True, False, False]


def test_many_unreadable_files_are_an_error(prepared, tmp_path):
    root = write_dataset(tmp_path / "data")
    for number in range(5):
        (root / "b" / "flat" / f"broken{number}.jpg").write_text(str(number))
    assert len(prepared(root)["b"].record.unreadable) == 5
    (root / "b" / "flat" / "dangling.jpg").symlink_to("nowhere")
    with pytest.raises(InputError, match="6 of the 36 files of domain b are unreadable"):
        prepared(root)


def test_a_domain_that_is_a_copy_of_another_is_refused(prepared, tmp_path):
    root = write_dataset(tmp_path / "data")
    (root / "latest").symlink_to("a")
    with pytest.raises(InputError, match="a and latest hold the same images"):
        prepared(root)
