"""Which fields are indexed, how much each weighs, and in what language."""

import itertools
from collections.abc import Sequence

import numpy as np

from pqdb.indexes.text.tokens import encode
from pqdb.values.metadata import unpack_each
from pqdb.values.paths import flatten

_SCALES = np.arange(1, 21)


class Scheme:
    def __init__(self, weights: dict[str, float], language: str | None) -> None:
        self.fields, self.language = list(weights), language
        # Weights are kept in a unit that makes them whole, where there is one, so that counts fit in bytes.
        scaled = np.outer(_SCALES, list(weights.values())).astype(np.float64)
        is_whole = (abs(scaled - scaled.round()) / scaled).max(axis=1) <= 1e-12
        place = int(is_whole.argmax())
        self.scale, self.weights = place + 1, scaled[place].round() if is_whole[place] else scaled[place]

    def texts(self, metadata: Sequence[bytes]) -> tuple[np.ndarray, list[bytes]]:
        """Which rows have text, and each field of each of those, encoded."""
        rows = unpack_each(metadata)
        if any("." in field for field in self.fields):
            rows = map(flatten, rows)
        values = [row.get(field) for row in rows for field in self.fields]
        texts = [each.encode() if type(each) is str and each.isascii() else encode(each) for each in values]
        has_text = np.fromiter(map(len, texts), bool, len(texts)).reshape(len(metadata), -1).max(axis=1)
        return has_text, list(itertools.compress(texts, has_text.repeat(len(self.fields)).tolist()))
