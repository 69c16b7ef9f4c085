import os
import re
import shutil
from hashlib import sha256

import pytest
from PIL import Image

from orchestrator.data import digests
from orchestrator.data.shards import plan_shards, read_images
from orchestrator.planning.trial_spec import specify_trials
from orchestrator.report.terminal import table_lines
from orchestrator.training.leg import labelled
from ssel import InputError
from ssel.loop import fit
from ssel.store import ImageStore
from tests.data.reading import as_csv, command, decode_here, plan_of, trials_of
from tests.orchestration.records import grid_of, made_up_run
from tests.samples import write_dataset


def records(root):
    (domains,) = trials_of(root).datasets.values()
    return domains


def test_a_fingerprint_follows_images_and_labels_but_not_paths(root):
    before = records(root)
    (root / "a/flat/0.png").rename(root / "a/flat/renamed.png")
    (root / "b/flat/0.png").rename(root / "b/tall/relabelled.png")
    shutil.copy(root / "a/flat/1.png", root / "c/flat/0.png")
    assert [own.fingerprint == before[name].fingerprint for name, own in records(root).items()] == [
        True,
        False,
        False,
    ]


def test_shards_are_named_by_content_and_a_new_file_changes_one(tmp_path):
    def names(count, folder, side=268):
        files = {sha256(str(number).encode()).hexdigest(): f"{folder}/{number}" for number in range(count)}
        return {shard.path for shard in plan_shards(files, side, tmp_path)}

    before = names(3000, "here")
    assert len(before) > 10 and before == names(3000, "moved")
    assert len(before - names(3001, "here")) == 1
    assert not before & names(3000, "here", side=269)


def test_only_a_changed_file_is_read_again_even_if_it_keeps_its_size_and_time(root, monkeypatch):
    monkeypatch.setattr(digests, "SETTLED_NS", 0)
    paths = [str(path) for path in root.rglob("*.png")]
    before, status = digests.hash_files(paths).by_path, (changed := root / "b/flat/0.png").stat()
    changed.write_bytes(changed.read_bytes()[::-1])
    os.utime(changed, ns=(status.st_atime_ns, status.st_mtime_ns))
    opened, location = [], digests.location
    monkeypatch.setattr(digests, "location", lambda path: opened.append(path) or location(path))
    assert digests.hash_files(paths).by_path == before | {
        str(changed): sha256(changed.read_bytes()).hexdigest()
    }
    assert [path for path in opened if path.endswith(".png")] == [str(changed)]


def test_only_a_shard_that_changed_or_was_cut_short_is_decoded_again(root):
    (spec, *_) = trials_of(root).specs.values()
    (cut,) = spec.domains["a"].shards
    cut.write_bytes(cut.read_bytes()[:-10])
    Image.new("RGB", (9, 9)).save(root / "b/flat/0.png")
    redone = []
    specify_trials(plan_of(root), lambda shards: decode_here(redone.extend(shards) or shards))
    assert [min(shard.files.values()) for shard in redone] == [f"{root}/{name}/flat/0.png" for name in "ab"]


def test_many_unreadable_files_are_an_error(root):
    for number in range(5):
        (root / "b" / "flat" / f"broken{number}.jpg").write_text(str(number))
    assert len(records(root)["b"].unreadable) == 5
    (root / "b" / "flat" / "dangling.jpg").symlink_to("nowhere")
    with pytest.raises(InputError, match="6 of the 21 files of domain b are unreadable"):
        records(root)
    assert "6 of the 21 files" in command("data", "check", root, expect=2)


def test_a_listed_file_that_is_missing_is_named_and_counted(root):
    file = as_csv(root, root / "m.csv")
    (root / "c/tall/2.png").unlink()
    assert records(file)["c"].unreadable == {f"{root}/c/tall/2.png": "No such file or directory"}


def test_a_domain_that_is_a_copy_of_another_is_refused(root):
    (root / "latest").symlink_to("a")
    with pytest.raises(InputError, match="a and latest hold the same images"):
        records(root)


def test_a_missing_class_changes_no_other_label(root):
    def labels():
        (spec,) = trials_of(root, targets="c").specs.values()
        return dict(zip(spec.domains["a"].keys, spec.labels(spec.domains["a"]), strict=True))

    before = labels()
    shutil.rmtree(root / "a" / "flat")
    assert len(after := labels()) == 10 and after.items() <= before.items()


def test_the_check_finds_every_fault(tmp_path):
    root = write_dataset(tmp_path / "[red]", per_class=10)
    shutil.rmtree(root / "c/tall")
    for number in range(2, 10):
        (root / f"b/tiled/{number}.png").unlink()
    shutil.copy(root / "a/flat/0.png", root / "a/tall/copy.png")
    shutil.copy(root / "a/flat/1.png", root / "c/flat/copy.png")
    (root / "a/flat/empty.jpg").touch()
    (root / "a/flat/text.jpg").write_text("text")
    Image.open(root / "a/flat/0.png").resize((200, 200)).save(cut := root / "a/flat/cut.jpg")
    cut.write_bytes(cut.read_bytes()[:2000])
    shown = re.sub(" +", " ", command("data", "check", root).replace(f"{root}/", ""))
    for expected in [
        "[red]: 74 images, 3 domains, 3 classes",
        "flat 10 10 11\ntall 11 10 0\ntiled 10 2 10\n(all) 31 22 21\n",
        "c has no image of: tall.",
        "b is imbalanced: 10 of flat (45%), 2 of tiled.",
        "Unreadable files: 3\n a/flat/cut.jpg: image file is truncated",
        "a/flat/empty.jpg: empty\n a/flat/text.jpg: not an image\n",
        "within a domain: 1\n a/flat/0.png, a/tall/copy.png\n",
        "across domains: 1\n a/flat/1.png, c/flat/copy.png\n",
        "with different labels: 1\n",
    ]:
        assert expected in shown


def test_a_table_does_not_pass_a_changed_copy_off_as_the_benchmark(tmp_path):
    grid = grid_of(made_up_run(tmp_path))
    grid.run.benchmarks = {"set": "pacs"}
    lines = table_lines(grid)
    assert lines[1].startswith("set (modified) ") and "set is not the published pacs" in "".join(lines)


def test_odd_images_a_class_of_two_and_a_domain_smaller_than_the_batch_train(root):
    for number, mode in enumerate(["L", "P", "RGBA", "CMYK", "I;16"]):
        Image.new(mode, (9 + 20 * number, 50), 40 * number).save(root / f"a/flat/{number}.TIFF")
    for number in range(2):
        (root / "a/rare").mkdir(exist_ok=True)
        Image.new("RGB", (8, 8), number).save(root / f"a/rare/{number}.png")
    (spec,) = trials_of(root, targets="c", **{"train.epochs": 1}).specs.values()
    stores = {name: ImageStore.of(read_images(own.shards[0])) for name, own in spec.sources.items()}
    result = fit({name: labelled(spec, own, stores[name]) for name, own in spec.sources.items()}, spec.recipe)
    assert len(stores["a"].sizes) == 22 and result.progress.images == 64
    assert spec.classes.index("rare") not in result.validation["a"].labels


@pytest.mark.long
def test_every_pass_over_100000_files_shows_progress(root, monkeypatch):
    monkeypatch.setattr("orchestrator.progress.FIRST_LINE_AFTER_S", 0)
    for number in range(100_000):
        (root / f"a/flat/{number}.bmp").hardlink_to(root / f"a/flat/{number % 5}.png")
    shown = command("data", "check", root)
    assert re.match(r"(Listing: .*\n)+(Reading: .*\n)+(Decoding: .*\n)+data: 100,045 images", shown)
