import gzip
import hashlib
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torchvision.datasets import CIFAR10

from orchestrator.data import copies
from orchestrator.data.known import BENCHMARKS, MNIST
from orchestrator.planning.draft import make_plan
from orchestrator.planning.experiment import parse_experiment
from orchestrator.settings.reading import read_settings
from ssel import AugmentConfig, InputError
from tests.data.reading import as_archive, as_parquet, command, counts, plan_of, read, touch_all
from tests.samples import held_out, write_dataset
from tests.servers import file_server

PACS_FILE = "train-00000-of-00001.parquet"


@pytest.mark.parametrize(
    ("name", "total"),
    {
        "pacs": 9991,
        "officehome": 15588,
        "vlcs": 10729,
        "terraincognita": 24788,
        "domainnet": 586575,
        "office_caltech": 2533,
        "coloredmnist": 70000,
        "rotatedmnist": 70000,
        "palettemnist": 70000,
        "cifar10": 60000,
    }.items(),
)
def test_the_domains_add_up_to_the_published_total(name, total):
    assert sum(BENCHMARKS[name].counts.values()) == total


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("PACS", "pacs/images"),
        ("Office-Home", "OfficeHomeDataset_10072016"),
        ("officehome", "office_home_dg"),
        ("terraincognita", "terra_incognita"),
        ("domainnet", "domain_net"),
        ("office_caltech", "Office-Caltech-10"),
    ],
)
def test_a_benchmark_is_found_in_its_usual_folders(tmp_path, name, folder):
    write_dataset(tmp_path / folder, per_class=1)
    assert counts(read(name, data_root=str(tmp_path))) == {"a": 3, "b": 3, "c": 3}


@pytest.mark.parametrize("spelling", ["Real World", "Real_World", "real_world", "Realworld"])
def test_every_spelling_is_the_same_office_home_domain(tmp_path, spelling):
    write_dataset(tmp_path / "office_home", ["Art", "Clipart", "Product", spelling], 1)
    (part,) = plan_of("officehome", data_root=str(tmp_path), targets="Real World").datasets
    assert (
        held_out(part) == [spelling]
        and "Product 3 of 4,439, Real World 3 of 4,357. " in part.dataset.notes[0]
    )


def test_five_deleted_files_show_against_the_published_counts(tmp_path):
    sizes = BENCHMARKS["office_caltech"].counts
    touch_all(
        tmp_path, [f"{name}/class{n % 10}/{n}.jpg" for name, size in sizes.items() for n in range(size)]
    )
    assert not read(tmp_path).notes
    for number in range(5):
        (tmp_path / f"dslr/class{number}/{number}.jpg").unlink()
    (note,) = read(tmp_path).notes
    assert "is not the published office_caltech" in note and "Caltech 1,123 of 1,123, dslr 152 of 157" in note


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A server's folder, and the paths that it was asked for."""
    (folder := tmp_path / "served").mkdir()
    with file_server(folder) as (address, asked):
        monkeypatch.setenv(copies.MIRROR_VARIABLE, address)
        yield folder, asked


def pin(monkeypatch, name, folder):
    """Takes the files in `folder` for the published ones."""
    urls = BENCHMARKS[name].download.urls
    for url in urls:
        monkeypatch.setitem(urls, url, hashlib.sha256((folder / Path(url).name).read_bytes()).hexdigest())


@pytest.mark.parametrize("fault", ["404", "web page", "half"])
def test_a_failed_download_leaves_nothing_and_the_next_try_works(
    served, tmp_path, monkeypatch, capsys, fault
):
    folder, data_root = served[0], tmp_path / "root"
    file = as_parquet(write_dataset(tmp_path / "images", BENCHMARKS["pacs"].counts, 2), folder / PACS_FILE)
    pin(monkeypatch, "pacs", folder)
    whole = file.read_bytes()
    file.unlink() if fault == "404" else file.write_bytes(whole[:999] if fault == "half" else b"<html>")
    with pytest.raises(
        InputError, match=f"Cannot download http://127.* put a copy at {data_root}/pacs/.*Source: "
    ):
        read("pacs", data_root=str(data_root))
    assert not any(data_root.iterdir()) and "research only" in capsys.readouterr().out

    file.write_bytes(whole)
    for _ in range(2):
        assert counts(read("pacs", data_root=str(data_root))) == dict.fromkeys(BENCHMARKS["pacs"].counts, 6)
    assert served[1] == [f"/{PACS_FILE}"] * 2


def test_a_download_without_a_checksum_must_still_be_parquet(served):
    for url in BENCHMARKS["officehome"].download.urls:
        (served[0] / Path(url).name).write_text("<html>Quota exceeded</html>")
    with pytest.raises(InputError, match="not the expected file"):
        read("officehome")


def test_nothing_is_downloaded_while_another_dataset_cannot_be_or_in_a_dry_run(served):
    assert "vlcs is not in" in command("run", "full_grid", expect=2)
    assert "Did you mean" in command("run", "full_grid", "datasets=pacs", "targets=skech", expect=2)
    assert "not on disk yet" in command("run", "full_grid", "datasets=pacs", "--dry-run")
    assert "ssel data prepare pacs" in command("data", "check", "pacs", expect=2)
    assert not served[1]


def test_the_mnist_variants_come_from_one_download(served, monkeypatch, tmp_path):
    digits = np.arange(1200, dtype=np.uint8) % 10
    images = np.zeros((1200, 28, 28), np.uint8)
    images[:, 4:24, 14] = 100 + digits[:, None]
    for url, array in zip(MNIST.urls, [images[:900], digits[:900], images[900:], digits[900:]], strict=True):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (served[0] / Path(url).name).write_bytes(gzip.compress(header + array.tobytes()))
    pin(monkeypatch, "coloredmnist", served[0])
    monkeypatch.setattr(copies, "_is_writable", lambda folder: False)
    settings = read_settings(
        "full_grid", ["datasets=[coloredmnist, RotatedMNIST, mnistcolor10]", "train.augment.crop=0.9"]
    )
    colored, rotated, palettes = make_plan(parse_experiment(settings), need_data=True).datasets
    assert len(served[1]) == 4 and not (Path.home() / "data").exists()
    assert colored.recipes[0].train.augment == AugmentConfig(crop=0.9, flip=False, color=0, grey=0)

    for domain, agreement in {"+90%": 0.9, "+80%": 0.8, "-90%": 0.1}.items():
        own = colored.dataset.manifest.domains[domain]
        labels = np.array([int(image.label) for image in own])
        strokes = np.array([Image.open(image.path).getpixel((14, 14)) for image in own])
        assert (strokes.argmax(axis=1) == labels).mean() == pytest.approx(agreement, abs=0.05)
        assert ((strokes.max(axis=1) < 105) == labels).mean() == pytest.approx(0.75, abs=0.06)
    assert counts(rotated.dataset) == dict.fromkeys(["0", "15", "30", "45", "60", "75"], 200)
    rows, columns = np.nonzero(np.asarray(Image.open(rotated.dataset.manifest.domains["45"][0].path)) > 30)
    assert np.polyfit(rows, columns, 1)[0] == pytest.approx(1, abs=0.1)
    assert [*counts(palettes.dataset).values()] == [120] * 10
    assert Image.open(palettes.dataset.manifest.domains["palette1"][0].path).getpixel((0, 0)) == (44, 160, 44)


def test_cifar10_holds_out_its_test_images_and_loads_no_other_pickle(served, monkeypatch, tmp_path):
    def batch(count):
        return {
            "data": np.random.default_rng(count).integers(256, size=(count, 3072), dtype=np.uint8),
            "labels": [0, 1] * (count // 2),
        }

    (folder := tmp_path / CIFAR10.base_folder).mkdir()
    files = {
        "data_batch_1": batch(8),
        "test_batch": batch(4),
        "batches.meta": {"label_names": ["cat", "dog"]},
    }
    sums = {}
    for name, value in files.items():
        (folder / name).write_bytes(data := pickle.dumps(value))
        sums[name] = hashlib.md5(data).hexdigest()
    as_archive(folder, served[0] / "cifar-10-python", "gztar")
    pin(monkeypatch, "cifar10", served[0])
    with pytest.raises(InputError, match="is not CIFAR-10 as published"):
        read("cifar10")

    monkeypatch.setattr(CIFAR10, "train_list", [["data_batch_1", sums["data_batch_1"]]])
    monkeypatch.setattr(CIFAR10, "test_list", [["test_batch", sums["test_batch"]]])
    monkeypatch.setitem(CIFAR10.meta, "md5", sums["batches.meta"])
    (part,) = plan_of("CIFAR-10").datasets
    assert (held_out(part), counts(part.dataset)) == (["test"], {"test": 4, "train": 8})
    assert part.dataset.manifest.classes("test") == {"cat", "dog"}
