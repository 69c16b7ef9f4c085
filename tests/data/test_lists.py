import re

import pytest

from orchestrator.data.names import Split, domains_and_splits
from ssel import InputError
from tests.data.reading import as_lists, class_counts, command, contents, counts, read, touch_all
from tests.samples import write_dataset


def placeholders(lists, root, prefix=""):
    lines = [line for file in lists.glob("*.txt") for line in file.read_text().splitlines()]
    return touch_all(root, {line.rpartition(" ")[0].removeprefix(prefix) for line in lines})


def test_the_pacs_lists(real_data, tmp_path):
    lists = real_data / "lists" / "pacs_kfold"
    dataset = read(lists, image_root=str(placeholders(lists, tmp_path / "kfold").parent), splits="official")
    assert counts(dataset) == {"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929}
    assert all(
        own.label == own.path.split("/")[-2] for images in contents(dataset).values() for own in images
    )
    splits = [image.splits for image in dataset.manifest.domains["sketch"]]
    assert [sum(bool(own & split) for own in splits) for split in Split] == [3531, 398, 3929]
    first, second = dataset.notes
    assert "art_painting_crossval_kfold.txt, line 1 has label 0" in first and "counts as dog" in first
    assert "art_painting_crossval_kfold.txt, line 2 and line 17 name the same file" in second


def test_the_office_home_lists(real_data, tmp_path):
    lists = real_data / "lists" / "office_home"
    with pytest.raises(
        InputError, match=r"Art.txt, line 1: there is no file \.\./DatasetCollection/office-home/Art/Drill"
    ):
        read(lists)
    placeholders(lists, tmp_path, "../DatasetCollection/office-home/")
    (tmp_path / "Realworld").rename(tmp_path / "Real World")
    dataset = read(lists, image_root=str(tmp_path))
    assert counts(dataset) == {"Art": 2427, "Clipart": 4365, "Product": 4439, "Realworld": 4357}
    assert len(class_counts(dataset, "Art")) == 65 and dataset.manifest.domains["Art"][0].label == "Drill"
    assert dataset.benchmark.name == "officehome" and not dataset.notes


def test_the_vlcs_lists(real_data, tmp_path):
    lists = real_data / "lists" / "vlcs_splits"
    dataset = read(lists, image_root=str(placeholders(lists, tmp_path, "/home/fmc/data/VLCS/")))
    assert counts(dataset) == {"CALTECH": 1415, "LABELME": 2656, "PASCAL": 3376, "SUN": 3282}
    assert class_counts(dataset, "SUN") == {"bird": 20, "car": 932, "chair": 1036, "dog": 30, "person": 1264}


def test_a_single_list_is_counted_though_it_cannot_run(real_data, tmp_path):
    lists = real_data / "lists" / "vlcs_named"
    picture = next(real_data.glob("vlcs_mini/sun/dog/*")).read_bytes()
    for path in placeholders(lists, tmp_path).rglob("*.jpg"):
        path.write_bytes(picture)
    shown = command("data", "check", lists, f"image_root={tmp_path}", expect=2)
    table = dict(re.findall(r"^(\S+) +([\d,]+)$", shown, re.MULTILINE))
    assert table == {
        "bird": "237",
        "car": "123",
        "chair": "118",
        "dog": "67",
        "person": "870",
        "(all)": "1,415",
    }
    assert "one domain only, Caltech101" in shown


@pytest.fixture
def spaced(tmp_path):
    return write_dataset(
        tmp_path / "my data", ["Real World", "café"], 4, classes=["alarm clock", "bed 2", "thé"]
    )


@pytest.mark.parametrize("prefix", ["", "./", "/home/else/my data/", "C:\\Users\\x\\", "../../up/"])
def test_paths_from_another_computer(spaced, tmp_path, prefix):
    lists = as_lists(spaced, tmp_path / "lists", prefix)
    if "\\" in prefix:
        for file in lists.iterdir():
            file.write_text(file.read_text().replace("/", "\\"))
    assert contents(read(lists, image_root=str(spaced))) == contents(read(spaced))
    with pytest.raises(InputError, match=r"line 1: there is no file .*0\.png.* Set image_root"):
        read(lists)


@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (lambda text: text.replace("\n", "\r\n"), "utf-8-sig"),
        (lambda text: text.replace(".png ", ".png\t"), "utf-16"),
        (lambda text: text.replace(".png ", ".png;"), "cp1252"),
        (lambda text: re.sub(r"(.*) (\d)", r' "\1" , \2.0 ', text), "utf-8"),
        (lambda text: "My images, 2024\n\npath label\n" + text.replace("\n", "\n\n") + "# done", "utf-8"),
        (str.upper, "utf-8"),
        (lambda text: re.sub(r" \d$", "", text, flags=re.MULTILINE), "utf-8"),
    ],
)
def test_a_list_as_people_save_it(spaced, change, encoding):
    as_lists(spaced, spaced / "splits")
    for file in (spaced / "splits").iterdir():
        file.write_text(change(file.read_text()), encoding, newline="")
    assert (
        contents(read(spaced / "splits"))
        == contents(read(spaced / "splits" / "*.txt"))
        == contents(read(spaced))
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a/flat/0.png 0", r"two labels: 2 in .*a.txt, line 1, and 0 in .*a.txt, line 16"),
        ("a/flat/new.png 0", "line 16 has label 0, but its folder flat is otherwise 2"),
        ("a/flat/new.png", "line 16 has no label"),
        ("a/flat/new.png 2 7", "line 16: expected an image's path and one label"),
        ("a/flat/scan.dcm 2", "line 16: expected an image's path and one label"),
        ("b/flat/0.png 2", "two domains: a in .*line 16, and b in"),
    ],
)
def test_an_ambiguous_line_is_named(root, line, cause):
    file = as_lists(root, root / "splits") / "a.txt"
    touch_all(root, ["a/flat/new.png"])
    file.write_text(file.read_text() + line)
    with pytest.raises(InputError, match=cause):
        read(root / "splits")


@pytest.mark.parametrize("folder", ["{domain}", "{domain}/patient{number}"])
def test_numbers_are_the_classes_where_folders_are_not(tmp_path, folder):
    for domain in "ab":
        paths = [f"{folder.format(domain=domain, number=n // 2)}/{n}.png" for n in range(20)]
        touch_all(tmp_path / "images", paths)
        (tmp_path / f"{domain}_list.txt").write_text(
            "".join(f"{own} {int(n < 2)}\n" for n, own in enumerate(paths))
        )
    assert class_counts(read(tmp_path / "*.txt"), "b") == {"0": 18, "1": 2}


@pytest.mark.parametrize(
    ("stems", "expected"),
    [
        (["day", "full_day"], [("day", ""), ("full_day", "")]),
        (["train-a", "val_b c"], [("a", "train"), ("b c", "val")]),
        (["a_b_Eval_list", "test"], [("a_b", "eval"), ("", "test")]),
    ],
)
def test_a_files_name_gives_its_domain_and_split(stems, expected):
    assert domains_and_splits(stems) == expected
