"""The benchmarks that an experiment may name without a path: their counts, spellings, sources and terms."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from orchestrator.data.archives import SUFFIX
from orchestrator.data.names import name_key
from orchestrator.settings.reading import AUGMENTATIONS, STRONGER_AUGMENTATIONS


@dataclass(frozen=True)
class Download:
    urls: Mapping[str, str | None]  # address -> checksum; None where the address pins a revision
    into: str  # below data_root
    size: str
    terms: str


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    name: str
    counts: Mapping[str, int]  # of each domain's images, as published
    classes: int
    source: str
    download: Download | None = None
    other_names: tuple[str, ...] = ()
    other_domain_names: Mapping[str, str] = field(default_factory=dict)
    class_numbers: tuple[str, ...] = ()  # what class folders called 0, 1, ... hold
    targets: tuple[str, ...] = ()  # held out by `targets: all`, if not every domain
    defaults: Mapping[str, Any] = field(default_factory=dict)  # training settings
    remark: str = ""  # on copies that differ

    def domain(self, spelling: str) -> str | None:
        """The published name of a domain."""
        names = {name: name for name in self.counts} | dict(self.other_domain_names)
        return next((own for other, own in names.items() if _key(other) == _key(spelling)), None)


def _hub(repository: str, revision: str, file: str) -> str:
    return f"https://huggingface.co/datasets/{repository}/resolve/{revision}/data/{file}"


MNIST = Download(
    {
        f"https://ossci-datasets.s3.amazonaws.com/mnist/{name}": f"md5:{checksum}"
        for name, checksum in {
            "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
        }.items()
    },
    "MNIST/raw",
    "12 MB",
    "By LeCun, Cortes and Burges; said to be under CC BY-SA 3.0.",
)
# In these, colour or orientation is what is being tested.
NOT_AUGMENTED = {f"train.augment.{name}": False for name in AUGMENTATIONS + STRONGER_AUGMENTATIONS}
DOMAINBED = "domainbed/scripts/download.py in https://github.com/facebookresearch/DomainBed"
PACS_REVISION = "394113073258ead631f617d2e13bb377c0715c4b"
PACS_CHECKSUM = "sha256:4fc041ee92eec6043fe6e2859e8bdd138e5f958bc621afd153879812cbe65ff5"
OFFICE_HOME_REVISION = "2a083645e3177afbd91ba4fa2651238f8994d335"
CIFAR_URL = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"

BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in (
        Benchmark(
            name="pacs",
            counts={"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929},
            classes=7,
            source="https://github.com/MachineLearning2020/Homework3-PACS, folder PACS",
            download=Download(
                {_hub("flwrlabs/pacs", PACS_REVISION, "train-00000-of-00001.parquet"): PACS_CHECKSUM},
                "pacs",
                "191 MB",
                "By Li, Yang, Song and Hospedales (2017). It has no licence; use it for research only.",
            ),
        ),
        Benchmark(
            name="officehome",
            counts={"Art": 2427, "Clipart": 4365, "Product": 4439, "Real World": 4357},
            classes=65,
            source="https://www.hemanthdv.org/officeHomeDataset.html",
            download=Download(
                {
                    _hub(
                        "flwrlabs/office-home", OFFICE_HOME_REVISION, f"train-0000{part}-of-00003.parquet"
                    ): None
                    for part in range(3)
                },
                "officehome",
                "1.2 GB",
                "By Venkateswara et al. (2017). Fair use, for non-commercial research and teaching only.",
            ),
            other_names=("OfficeHomeDataset_10072016", "OfficeHomeDataset", "office_home_dg"),
        ),
        Benchmark(
            name="vlcs",
            counts={"Caltech101": 1415, "LabelMe": 2656, "SUN09": 3282, "VOC2007": 3376},
            classes=5,
            source=DOMAINBED,
            other_domain_names={"CALTECH": "Caltech101", "SUN": "SUN09", "PASCAL": "VOC2007"},
            class_numbers=("bird", "car", "chair", "dog", "person"),
        ),
        Benchmark(
            name="terraincognita",
            counts={"location_100": 4879, "location_38": 9767, "location_43": 4020, "location_46": 6122},
            classes=10,
            source=f"https://lila.science/datasets/caltech-camera-traps, arranged by {DOMAINBED}",
            other_names=("terra",),
            other_domain_names={f"L{number}": f"location_{number}" for number in (100, 38, 43, 46)},
            remark="Newer downloads hold 24,330 images, and the papers' copy 24,788.",
        ),
        Benchmark(
            name="domainnet",
            counts={
                "clipart": 48129,
                "infograph": 51605,
                "painting": 72266,
                "quickdraw": 172500,
                "real": 172947,
                "sketch": 69128,
            },
            classes=345,
            source="http://ai.bu.edu/M3SDA/, the cleaned version",
            remark="The published counts are those of its lists, which `splits: official` reads.",
        ),
        Benchmark(
            name="office_caltech",
            counts={"amazon": 958, "Caltech": 1123, "dslr": 157, "webcam": 295},
            classes=10,
            source="https://github.com/ChristophRaab/Office_Caltech_DA_Dataset",
            other_names=("office_caltech_10", "Office_Caltech_DA_Dataset"),
            other_domain_names={"caltech10": "Caltech"},
        ),
        Benchmark(
            name="coloredmnist",
            counts={"+90%": 23334, "+80%": 23333, "-90%": 23333},
            classes=2,
            source="the four IDX files of MNIST",
            download=MNIST,
            other_names=("cmnist", "colouredmnist"),
            defaults=NOT_AUGMENTED,
        ),
        Benchmark(
            name="rotatedmnist",
            counts={"0": 11667, "15": 11667, "30": 11667, "45": 11667, "60": 11666, "75": 11666},
            classes=10,
            source="the four IDX files of MNIST",
            download=MNIST,
            other_names=("rmnist",),
            defaults=NOT_AUGMENTED,
        ),
        Benchmark(
            name="palettemnist",
            counts={f"palette{number}": 7000 for number in range(10)},
            classes=10,
            source="the four IDX files of MNIST",
            download=MNIST,
            other_names=("mnistcolor10",),
            defaults=NOT_AUGMENTED,
        ),
        Benchmark(
            name="cifar10",
            counts={"train": 50000, "test": 10000},
            classes=10,
            source=CIFAR_URL,
            download=Download(
                {CIFAR_URL: "md5:c58f30108f718f92721af3b95e74349a"},
                "cifar10",
                "170 MB",
                "By Krizhevsky (2009), who asks that his report be cited.",
            ),
            targets=("test",),
        ),
    )
}


def _key(name: str) -> str:
    return re.sub(r"(?<=\w)-", "", name_key(name))


def benchmark_named(name: str) -> Benchmark | None:
    key = _key(SUFFIX.sub("", name))
    return next((own for own in BENCHMARKS.values() if key in map(_key, (own.name, *own.other_names))), None)


def benchmark_with(domains: Iterable[str]) -> Benchmark | None:
    """Numbers, train and test are too common as domain names to tell a benchmark by."""
    names = list(domains)
    for own in BENCHMARKS.values():
        if not (own.defaults or own.targets) and sorted(own.domain(n) or "" for n in names) == sorted(
            own.counts
        ):
            return own
    return None
