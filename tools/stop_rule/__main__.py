"""Fit the stop rule's weights and write them into the package: python -m tools.stop_rule

Run it after any change to kernels/signs.py, or to how rows are coded or cells ordered. It builds the real
sets of bench/ on first use, and then takes about six minutes of one core.
"""

import numpy as np

from pqdb.indexes.ivfpq.search.worker import WEIGHTS
from tools.stop_rule import examples, network
from tools.stop_rule.sets import SETS

found = []
for name, make in SETS.items():
    print(name, flush=True)
    found += examples.collect(name, make())
np.save(WEIGHTS, np.array([network.fit(stage) for stage in zip(*found, strict=True)], np.float16))
