"""A trial's id is a hash of its images and labels, so equal ids mean equal results."""

import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Subset, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

from ssel import InputError
from tests.data.reading import as_archive, as_csv, as_lists, as_parquet, class_counts, read, trials_of
from tests.servers import upload


def folders(root, **options):
    return {domain: ImageFolder(root / domain, **options) for domain in "abc"}


def wrapped(root):
    parts = range(0, 15, 2), range(1, 15, 2)
    return {name: ConcatDataset([Subset(own, part) for part in parts]) for name, own in folders(root).items()}


FORMS = {
    "lists": lambda root: as_lists(root, root / "splits"),
    "csv": lambda root: as_csv(root, root / "m.csv"),
    "parquet": lambda root: as_parquet(root, root.parent / "hub" / "data" / "train-0-of-1.parquet").parents[
        1
    ],
    "zip": lambda root: as_archive(root, root.parent / "x", "zip"),
    "tar": lambda root: as_archive(root, root.parent / "x", "gztar"),
    "ImageFolder": folders,
    "ToTensor": lambda root: {"name": "mine", "domains": folders(root, transform=ToTensor())},
    "wrappers": wrapped,
    "opened files": lambda root: {
        d: [(Image.open(p), p.parent.name) for p in root.glob(f"{d}/*/*")] for d in "abc"
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_same_photographs_gives_the_same_trials(root, form):
    for path in list(root.rglob("*.png")):
        Image.open(path).save(path.with_suffix(".jpg"))
        path.unlink()
    assert trials_of(root).specs.keys() == trials_of(FORMS[form](root)).specs.keys()


def test_tensors_give_the_trials_of_their_png_files(root):
    tensors = {
        name: [(image, own.classes[label]) for image, label in own]
        for name, own in folders(root, transform=ToTensor()).items()
    }
    assert trials_of(tensors).specs.keys() == trials_of(root).specs.keys()


def test_every_form_on_s3_gives_the_same_trials(root, bucket):
    expected = trials_of(root).specs.keys()
    for form in ("lists", "csv", "parquet", "zip"):
        FORMS[form](root)
    upload(root.parent, bucket / "my data")
    for name in ("data", "data/splits", "data/m.csv", "hub", "x.zip"):
        assert trials_of(f"{bucket}/my data/{name}", shard_cache=f"{bucket}/cache").specs.keys() == expected
    with pytest.raises(InputError, match=f"There is no folder or file {bucket}/nothing"):
        read(f"{bucket}/nothing")
    with pytest.raises(InputError, match="Cannot reach s3://no-such-bucket/x"):
        read("s3://no-such-bucket/x")


def test_each_image_folder_keeps_its_own_class_names(root):
    for path in (root / "b" / "flat").iterdir():
        path.unlink()
    (root / "b" / "flat").rmdir()
    assert class_counts(read(folders(root, transform=ToTensor())), "b") == {"tall": 5, "tiled": 5}


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [
        (torch.randn(4, 3, 8, 8), torch.arange(4), "Leave out Normalize"),
        (torch.rand(4, 7, 8, 8), torch.arange(4), "1, 3 or 4 channels"),
        (torch.rand(4, 3, 8, 8), torch.eye(4), "a name or a whole number"),
    ],
)
def test_items_that_are_not_images_and_labels_are_named(images, labels, cause):
    with pytest.raises(InputError, match=f"item 0 of domain a: .*{cause}"):
        read({name: TensorDataset(images, labels) for name in "ab"})


@pytest.mark.parametrize("uri", ["s3://key:hunter2@bucket/x", "s3://bucket/x?secret_key=hunter2"])
def test_a_key_in_an_address_is_refused_and_not_repeated(uri):
    with pytest.raises(InputError, match="must hold no key") as refusal:
        read(uri)
    assert "hunter2" not in str(refusal.value)
