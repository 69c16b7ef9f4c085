import shutil

import pytest
import yaml

from orchestrator.data.names import Split
from ssel import InputError
from tests.data.reading import class_counts, command, counts, plan_of, read, touch_all
from tests.samples import held_out, write_dataset

VLCS_MINI = {
    "bird": ["vogel", "flying"],
    "car": ["auto", "drive", "vehicle"],
    "chair": ["stuhl", "sit", "sofa"],
    "dog": ["hund", "husky"],
    "person": ["mensch", "sapiens"],
}


def test_wrappers_and_clutter_are_not_data(tmp_path):
    root = write_dataset(tmp_path / "PACS" / "kfold", per_class=2)
    touch_all(
        root,
        [
            "README.md",
            "splits/a.txt",
            "image_list/b.txt",
            "a/.DS_Store",
            "a/flat/._0.png",
            "a/flat/Thumbs.db",
        ],
    )
    (root / "a/flat/0.png").rename(root / "a/flat/0.PNG")
    (root / "a/flat/loop").symlink_to(root / "a")
    assert counts(dataset := read(tmp_path)) == {"a": 6, "b": 6, "c": 6} and not dataset.notes


def test_images_of_other_kinds_are_not_dropped_silently(root):
    touch_all(root, ["a/flat/x.HEIC", "b/tall/y.heic"])
    assert read(root).notes == ["data: Files of other kinds are not read: 2 .heic."]


def test_a_class_keeps_its_name_across_spellings_and_gaps(tmp_path):
    root = write_dataset(tmp_path, per_class=1, classes=["Alarm Clock", "bed", "train"])
    (root / "b" / "Alarm Clock").rename(root / "b" / "alarm_clock")
    shutil.rmtree(root / "c" / "bed")
    classes = [sorted(read(root).manifest.classes(name)) for name in "bc"]
    assert classes == [["Alarm Clock", "bed", "train"], ["Alarm Clock", "train"]]


@pytest.mark.parametrize(
    "layout", ["{domain}/{split}", "{split}/{domain}", "x/images/{domain}/{domain}/{split}"]
)
def test_split_folders_are_joined_unless_their_splits_are_asked_for(tmp_path, layout):
    sizes = {"train": 3, "val": 2, "Test": 1}
    folders = [
        (layout.format(domain=domain, split=split), size) for domain in "ab" for split, size in sizes.items()
    ]
    touch_all(
        tmp_path,
        [f"{folder}/{label}/{n}.jpg" for folder, size in folders for label in "xy" for n in range(size)],
    )
    assert class_counts(joined := read(tmp_path), "b") == {"x": 6, "y": 6} and not joined.follows_splits
    splits = [image.splits for image in read(tmp_path, splits="official").manifest.domains["a"]]
    assert [splits.count(split) for split in Split] == [6, 4, 2]


def test_a_wrapper_inside_each_domain(tmp_path):
    assert counts(read(write_dataset(tmp_path, ["amazon/images", "dslr/images"], 1))) == {
        "amazon": 3,
        "dslr": 3,
    }


@pytest.mark.parametrize("full", [["train_1", "train_2", "crossval_1"], ["1", "2", "3"]])
@pytest.mark.parametrize("parts", [["train", "crossval", "test", "full"], ["full", "test"]])
def test_vlcs_in_its_older_layout_has_every_image_once(tmp_path, full, parts):
    names = {"train": ["train_1", "train_2"], "crossval": ["crossval_1"], "test": ["test_1"], "full": full}
    domains = ["CALTECH", "LABELME", "PASCAL", "SUN"]
    files = [
        f"{d}/{part}/{n}/{name}.jpg"
        for d in domains
        for part in parts
        for n in range(5)
        for name in names[part]
    ]
    touch_all(tmp_path / "VLCS", files)
    (part,) = plan_of("vlcs", data_root=str(tmp_path), targets=["VOC2007", "sun"]).datasets
    assert held_out(part) == ["PASCAL", "SUN"]
    assert class_counts(part.dataset, "SUN") == dict.fromkeys(["bird", "car", "chair", "dog", "person"], 4)


@pytest.mark.parametrize(
    ("domains", "inner", "cause"),
    [
        (["only"], "", "one domain only, as in only/flat/0.png. Expected <domain>/<class>/<image>"),
        (["a", "b"], "a", "holds flat/0.png. Expected <domain>/<class>/<image>"),
        (["train", "val"], "", "holds the splits train, val and no domains"),
        (["a/train", "a/val", "a/extra", "b/train"], "", "holds extra beside the splits train, val"),
        (["Real World", "real_world"], "", "name the same domain"),
        (["mean", "b"], "", "a domain called mean"),
    ],
)
def test_other_layouts_are_refused_with_what_was_found(tmp_path, domains, inner, cause):
    with pytest.raises(InputError, match=cause):
        read(write_dataset(tmp_path, domains, per_class=1) / inner)


def test_official_splits_that_do_not_exist_are_refused(root):
    with pytest.raises(InputError, match="names no split"):
        read(root, splits="official")


def test_vlcs_mini_is_refused_with_the_map_to_write_and_runs_with_it(real_data):
    with pytest.raises(InputError, match="differently: only caltech has auto, hund") as refusal:
        read(real_data / "vlcs_mini")
    template = yaml.safe_load(str(refusal.value).split("\n", 2)[2])["class_map"]
    common = {own: name for name, others in VLCS_MINI.items() for own in others}
    filled = {domain: {own: common.get(own, own) for own in names} for domain, names in template.items()}
    for class_map in (VLCS_MINI, common, filled):
        dataset = read({"path": real_data / "vlcs_mini", "class_map": class_map})
        assert counts(dataset) == {"caltech": 55, "labelme": 77, "sun": 55}
        assert class_counts(dataset, "sun") == {"bird": 8, "car": 9, "chair": 4, "dog": 19, "person": 15}


@pytest.mark.parametrize(
    ("class_map", "cause"),
    [
        ({"flatt": "x"}, "Did you mean 'flat'"),
        ({"z": {"flat": "x"}}, "Unknown domain in class_map 'z'"),
        ({"x": ["flat"], "y": ["Flat"]}, "makes Flat both x and y"),
        ({"flat": None}, "must be a class's common name"),
    ],
)
def test_a_wrong_class_map_is_refused(root, class_map, cause):
    with pytest.raises(InputError, match=cause):
        read(root, class_map=class_map)


def test_names_that_yaml_would_convert_stay_names(tmp_path):
    write_dataset(tmp_path / "scans", ["NO", "007"], 1, classes=["yes", "no"])
    write_dataset(tmp_path / "scans", ["1.10"], 1, classes=["Tumour.1", "010"])
    text = "datasets: scans\nencoder: small_cnn\ntargets: [NO, 007]\n"
    text += "class_map:\n  1.10: {Tumour.1: yes, 010: no}\n"
    (tmp_path / "e.yaml").write_text(text)
    assert "holds out 007, NO" in command("run", tmp_path / "e.yaml", "--dry-run")
    assert "holds out 1.10\n" in command("run", tmp_path / "e.yaml", "targets=1.10", "--dry-run")


def test_full_and_test_may_reuse_file_names(tmp_path):
    write_dataset(tmp_path, ["a/full", "b/full"], 4)
    write_dataset(tmp_path, ["a/test_set", "b/test_set"], 4, noise=30)
    assert counts(read(tmp_path)) == {"a": 24, "b": 24}


def test_a_domain_does_not_vanish_silently(root):
    touch_all(root, ["d/flat/1.heic", "e.zip", "a/flat/IM0001"])
    assert all(kind in read(root).notes[0] for kind in ("1 .heic", "1 .zip", "1 without a suffix"))
    (root / "f").symlink_to("unmounted")
    with pytest.raises(InputError, match="f is a link to nothing"):
        read(root)


def test_two_sets_of_domains_with_no_class_in_common_are_refused(tmp_path):
    write_dataset(
        write_dataset(tmp_path, "ab", 1, classes=["cat", "dog"]), "cd", 1, noise=30, classes=["katze", "hund"]
    )
    assert "only c has hund, katze" in command("data", "check", tmp_path, expect=2)
