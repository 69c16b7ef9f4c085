"""The datasets that an experiment may name without a path."""

from dataclasses import dataclass
from pathlib import Path

from orchestrator.names import name_key


@dataclass(frozen=True)
class Benchmark:
    name: str
    domains: tuple[str, ...]
    source: str

    def find(self, data_root: Path) -> Path | None:
        folders = sorted(data_root.iterdir()) if data_root.is_dir() else []
        return next((path for path in folders if path.is_dir() and benchmark_named(path.name) is self), None)

    def how_to_get(self, data_root: Path) -> str:
        return (
            f"{self.name} is not in {data_root}. Set data_root, or put a copy at "
            f"{data_root / self.name}/<domain>/<class>/<image>, with the domains {', '.join(self.domains)}. "
            f"Source: {self.source}."
        )


BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in (
        Benchmark(
            "pacs",
            ("art_painting", "cartoon", "photo", "sketch"),
            "https://github.com/MachineLearning2020/Homework3-PACS, folder PACS",
        ),
        Benchmark(
            "officehome",
            ("Art", "Clipart", "Product", "Real World"),
            "https://www.hemanthdv.org/officeHomeDataset.html",
        ),
        Benchmark(
            "vlcs",
            ("Caltech101", "LabelMe", "SUN09", "VOC2007"),
            "domainbed/scripts/download.py in https://github.com/facebookresearch/DomainBed",
        ),
    )
}


def benchmark_named(name: str) -> Benchmark | None:
    return BENCHMARKS.get(name_key(name).replace("-", "").removesuffix("dataset10072016"))
