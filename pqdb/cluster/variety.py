"""Grouping and diversity over merged hits. The shards cannot do them, as each choice depends on all."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pqdb.query.variety import most_varied
from pqdb.results import Hit, Hits
from pqdb.values.keys import NULL, OTHER, flatten, value_key
from pqdb.values.metadata import Id


def fetch_size(k: int) -> int:
    """How many hits to ask for in a round of grouping. A round trip costs more than many hits do."""
    return 4 * k + 32


def grouped(
    hits: Hits, more: Callable[[dict[str, Any], list[Id]], Hits], k: int, field: str, per_group: int
) -> list[Hit]:
    """Take hits while their groups have room. `more` searches again, with a filter and without some ids."""
    taken: list[Hit] = []
    sizes: Counter[bytes] = Counter()
    values: dict[bytes, Any] = {}
    while True:
        for hit in hits:
            value = flatten(hit.metadata).get(field)
            groups = {value_key(each): each for each in (value if type(value) is list else [value])}
            keys = groups.keys() - {NULL, OTHER}
            if len(taken) < k and all(sizes[key] < per_group for key in keys):
                taken.append(hit)
                sizes.update(keys)
                values |= groups
        if len(taken) == k or len(hits) < fetch_size(k):
            return sorted(taken, key=lambda hit: hit.distance)
        full = [values[key] for key, size in sizes.items() if size >= per_group]
        hits = more({field: {"$nin": full}}, [hit.id for hit in taken])


def diversified(hits: Sequence[Hit], vectors: np.ndarray, metric: str, k: int, diversity: float) -> list[Hit]:
    """Maximal marginal relevance, as a single collection computes it."""
    distances = np.array([hit.distance for hit in hits])
    return [hits[place] for place in most_varied(metric, vectors, distances, k, diversity)]
