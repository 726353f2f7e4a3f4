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
from tools.stop_rule.sets import SETS


def examples_of(name: str, folder: Path | None) -> list[examples.Examples]:
    if folder and (folder / name).exists():
        return pickle.loads((folder / name).read_bytes())
    print(name, flush=True)
    found = examples.collect(name, SETS[name]())
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(pickle.dumps(found))
    return found


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--keep", type=Path, help="a folder for the examples, from which a later run takes them")
folder = parser.parse_args().keep
found = [each for name in SETS for each in examples_of(name, folder)]
weights = [network.fit([each for each in found if each.stage == stage]) for stage in examples.STAGES]
np.save(package.LOCATION / WEIGHTS, np.array(weights, np.float32))
