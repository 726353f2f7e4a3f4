"""Fit the stop rule's weights and write them into the package: python -m tools.stop_rule

Run it after any change to the signals, or to how rows are coded, cells ordered or edges chosen. It builds the
real sets of bench/ on first use, and then takes about twenty minutes of one core.
"""

import argparse
import pickle
from pathlib import Path

import numpy as np

from pqdb.indexes.ivfpq.search.worker import WEIGHTS
from pqdb.platform import package
from tools.stop_rule import examples, network
from tools.stop_rule.sets import LINKED, SETS


def examples_of(name: str, folder: Path | None, only_walks: bool) -> list[examples.Examples]:
    if folder and (folder / name).exists():
        return pickle.loads((folder / name).read_bytes())
    print(name, flush=True)
    found = examples.collect(name, SETS[name](), only_walks)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(pickle.dumps(found))
    return found


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--keep", type=Path, help="a folder for the examples, from which a later run takes them")
parser.add_argument("--walk", action="store_true", help="fit only the walk's weights, which is much quicker")
args, weights = parser.parse_args(), np.load(package.LOCATION / WEIGHTS)
found = [each for name in (LINKED if args.walk else SETS) for each in examples_of(name, args.keep, args.walk)]
for stage in ["walk"] if args.walk else examples.STAGES:
    weights[examples.STAGES.index(stage)] = network.fit([each for each in found if each.stage == stage])
np.save(package.LOCATION / WEIGHTS, weights)
