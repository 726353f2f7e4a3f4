"""Read any ann-benchmarks HDF5 file, and build the real sets: python -m bench.datasets [SET...]

A file has `train`, `test` (queries that are not in `train`), `neighbors` (the exact top 100) and the
attribute `distance`. Some also have `other`, queries of another kind.
"""

import sys
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np

from bench.recipes import RECIPES
from bench.truth import Truth, nearest

FOLDER = Path(__file__).parent / "data"
METRICS = {"euclidean": "l2", "angular": "cosine", "dot": "dot", "ip": "dot"}
MOST_QUERIES = 1000


class Dataset:
    """A set by name (built on first use) or by path. The rows are read only when asked for.

    With `:other` after it, the queries are the set's other kind.
    """

    def __init__(self, source: str | Path):
        self.source, source = str(source), str(source).removesuffix(":other")
        self.path = build(str(source)) if str(source) in RECIPES else Path(source)
        if not self.path.is_file():
            sys.exit(f"{source} is neither a file nor one of {', '.join(RECIPES)}")
        self.name = self.path.stem
        with h5py.File(self.path) as file:
            distance = file.attrs["distance"]
            if distance not in METRICS:
                sys.exit(f"{source}: distance must be one of {', '.join(METRICS)}, not {distance!r}")
            self.metric = METRICS[distance]
            self.count, self.dim = file["train"].shape
            self.test = file["test"][:MOST_QUERIES].astype(np.float32)
            self.other = file["other"][:].astype(np.float32) if "other" in file else None
            self._neighbors = file["neighbors"][:MOST_QUERIES] if "neighbors" in file else None
        self.queries = "test" if self.source == source else "other"
        if self.queries == "other":
            self.test, self._neighbors = self.other, None

    @cached_property
    def train(self) -> np.ndarray:
        with h5py.File(self.path) as file:
            return file["train"][:].astype(np.float32, copy=False)

    @cached_property
    def truth(self) -> Truth:
        return Truth(self.train, self.test, self.metric, self._neighbors)


def build(name: str) -> Path:
    path = FOLDER / f"{name}.hdf5"
    if not path.exists():
        print(f"building {path}", file=sys.stderr)
        distance, arrays = RECIPES[name]()
        arrays = {key: array.astype(np.float32) for key, array in arrays.items()}
        arrays["neighbors"], arrays["distances"] = nearest(arrays["train"], arrays["test"], METRICS[distance])
        FOLDER.mkdir(exist_ok=True)
        with h5py.File(path.with_suffix(".part"), "w") as file:
            file.attrs["distance"] = distance
            file.update(arrays)
        path.with_suffix(".part").rename(path)
    return path


if __name__ == "__main__":
    for source in sys.argv[1:] or RECIPES:
        data = Dataset(source)
        print(f"{data.path}: {data.count:,} x {data.dim}, {data.metric}")
