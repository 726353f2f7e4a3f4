"""The sets and queries that the weights are fitted on. None of the made workloads in bench/ is among them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bench.datasets import Dataset

SPARE = 1000  # rows that are kept back as queries


class Set(NamedTuple):
    rows: np.ndarray
    spare: np.ndarray
    metric: str
    other: np.ndarray | None = None  # queries of another kind
    options: dict[str, Any] | None = None
    late: int = 0  # the last rows, written after training
    has_graph: bool = False
    is_ordered: bool = False  # whether neighbouring coordinates are alike, as pixels are


def _split(points: np.ndarray, metric: str, **more: Any) -> Set:
    points = points[np.random.default_rng(0).permutation(len(points))]
    return Set(points[SPARE:], points[:SPARE], metric, **more)


def real(name: str, count: int, metric: str | None = None, columns: Any = slice(None), **options: Any) -> Set:
    data = Dataset(name)
    other = None if data.other is None else data.other[:, columns]
    return Set(data.train[:count, columns], data.test[:, columns], metric or data.metric, other, options)


def mixture(
    count: int, dim: int, inner: int, centres: int, noise: float, decay=0.0, norms=0.0, widths=0.0, seed=1
) -> np.ndarray:
    """Clusters whose centres span `inner` dimensions, with a spectrum that decays and norms that vary."""
    rng = np.random.default_rng([seed, count, dim])
    basis = np.linalg.qr(rng.normal(size=(dim, dim)))[0] * (1 + np.arange(dim))[:, None] ** -decay
    middles = rng.normal(size=(centres, inner)) @ rng.normal(size=(inner, dim)) / inner**0.5
    own = rng.integers(centres, size=count + SPARE)
    scatter = noise * rng.lognormal(0, widths, centres)[own, None] * rng.normal(size=(len(own), dim))
    return (middles[own] + scatter) @ basis * rng.lognormal(0, norms, (len(own), 1))


def made(metric: str, *shape: Any, **options: Any) -> Set:
    return _split(mixture(*shape), metric, options=options)


def texts(metric: str, count: int, dim: int, words: int, length: int, skew: float) -> Set:
    """Sums of random word vectors, with shorter texts of rarer words as the other queries."""
    rng = np.random.default_rng([count, dim])
    vectors = rng.normal(size=(words, dim)).astype(np.float32)

    def draw(size: int, terms: int, power: float) -> np.ndarray:
        odds = np.arange(1, words + 1) ** -power
        return vectors[rng.choice(words, (size, terms), p=odds / odds.sum())].sum(axis=1)

    short = np.vstack([draw(SPARE // 4, *each) for each in ((1, 0.6), (2, 0.3), (2, 0.7), (3, 0.6))])
    return _split(draw(count, length, skew), metric, other=rng.permutation(short))


def copies(name: str, count: int, times: int, noise: float) -> Set:
    base = real(name, count)
    rows = np.repeat(base.rows, np.random.default_rng(0).geometric(1 / times, count), axis=0)
    return base._replace(rows=rows + noise * rows.std() * np.random.default_rng(1).normal(size=rows.shape))


def two_lines(
    metric: str, share: float, length: float, is_late: bool, dim: int = 48, decay: float = 0.7, kinds: int = 3
) -> Set:
    """A few rows from another model, and queries that like one of each."""
    old = _split(mixture(50_000, dim, dim, 100, 0.6, decay, 0.3), metric)
    new = mixture(int(50_000 * share), dim, dim, kinds, 1.0, 0.0, 0.1)
    new *= np.linalg.norm(old.rows, axis=1).mean() / np.linalg.norm(new, axis=1).mean()
    rows, both = np.vstack([old.rows, length * new[SPARE:]]), old.spare + new[:SPARE]
    both[::2] = old.spare[::2] + length * new[np.arange(SPARE // 2) - SPARE // 2]  # rows that are stored
    return old._replace(rows=rows, other=both, late=is_late * (len(new) - SPARE))


def counts(metric: str, count: int, dim: int, length: int, skew: float) -> Set:
    """Sparse rows of word counts, with a few of a row's words as the other queries."""
    rng, odds = np.random.default_rng([count, dim]), np.arange(1, dim + 1) ** -skew
    words = rng.choice(dim, (count + SPARE, length), p=odds / odds.sum())
    rows = np.zeros((count + SPARE, dim), np.float32)
    np.add.at(rows, (np.arange(len(rows))[:, None], words), (1 + words) ** 0.25)
    return _split(rows, metric, other=rows[:SPARE] * (rng.random((SPARE, dim)) < 0.4) + 1e-3)


def newcomers(data: Set, share: float) -> Set:
    """The rows nearest to a few others are written after training, and some are the other queries."""
    rows = data.rows.astype(np.float32)
    anchors = rows[np.random.default_rng(0).choice(len(rows), 100)]
    is_new = (rows @ anchors.T - np.square(anchors).sum(axis=1) / 2).argmax(axis=1) < 100 * share
    new = np.random.default_rng(0).permutation(rows[is_new])
    return data._replace(rows=np.vstack([rows[~is_new], new[128:]]), other=new[:128], late=len(new) - 128)


def pictures(name: str, count: int, metric: str, columns: Any = slice(None)) -> Set:
    return real(name, count, metric, columns)._replace(is_ordered=True)


def linked(make: Callable[[], Set]) -> Callable[[], Set]:
    return lambda: make()._replace(has_graph=True)


SETS: dict[str, Callable[[], Set]] = {
    "passages": partial(real, "passages", 1_000_000),
    "passages narrow": partial(real, "passages", 350_000, "dot", slice(128)),
    "passages l2": partial(real, "passages", 200_000, "l2", slice(64, 320)),
    "pictures dot": partial(pictures, "fashion", 40_000, "dot", slice(None, None, 2)),
    "pictures' middles dot": partial(pictures, "fashion", 15_000, "dot", slice(112, 672)),
    "pictures l2": partial(pictures, "fashion", 35_000, "l2", slice(56, 728)),
    "pictures cosine": partial(pictures, "fashion", 20_000, "cosine", slice(1, None, 2)),
    "descriptors dot": partial(pictures, "wallpapers", 60_000, "dot"),
    "wordnet dot": partial(real, "wordnet", 30_000, "dot"),
    "phrases wide dot": partial(real, "phrases", 40_000, "dot"),
    "tokens wide dot": partial(real, "tokens", 25_000, "dot"),
    "fashion": partial(real, "fashion", 60_000),
    "fashion cosine": partial(real, "fashion", 30_000, "cosine", slice(None, None, 3)),
    "fashion dot": partial(real, "fashion", 20_000, "dot"),
    "wordnet": partial(real, "wordnet", 116_000),
    "wordnet narrow": partial(real, "wordnet", 30_000, "dot", slice(96)),
    "wordnet 8 bits": partial(real, "wordnet", 40_000, subspaces=24, bits=8),
    "wordnet few cells": partial(real, "wordnet", 60_000, None, slice(192), nlist=48),
    "wallpapers": partial(real, "wallpapers", 1_000_000),
    "wallpapers small": partial(real, "wallpapers", 100_000),
    "wallpapers large cells": partial(real, "wallpapers", 300_000, "cosine", nlist=256),
    "wallpapers tiny": partial(real, "wallpapers", 4000, nlist=32),
    "wallpapers long codes": partial(real, "wallpapers", 50_000, subspaces=64, bits=8),
    "factors": partial(real, "factors", 110_000),
    "factors cosine": partial(real, "factors", 80_000, "cosine"),
    "factors l2": partial(real, "factors", 40_000, "l2"),
    "factors tiny": partial(real, "factors", 8000),
    "phrases": partial(real, "phrases", 60_000),
    "phrases dot": partial(real, "phrases", 25_000, "dot", slice(192)),
    "phrases l2": partial(real, "phrases", 30_000, "l2", slice(128)),
    "tokens": partial(real, "tokens", 30_000),
    "tokens dot": partial(real, "tokens", 40_000, "dot", slice(256)),
    "tokens cosine": partial(real, "tokens", 49_000, "cosine", slice(192)),
    "normal": partial(made, "l2", 40_000, 32, 1, 1, 1.0),
    "normal dot": partial(made, "dot", 20_000, 96, 1, 1, 1.0, 0.0, 0.2),
    "normal wide": partial(made, "cosine", 15_000, 160, 1, 1, 1.0),
    "plane": partial(made, "l2", 30_000, 3, 3, 5, 1.0),
    "low": partial(made, "l2", 60_000, 8, 8, 20, 0.7),
    "low dot": partial(made, "dot", 40_000, 16, 16, 20, 1.0, 0.3, 0.3),
    "tight": partial(made, "l2", 50_000, 128, 24, 500, 0.5, 0.0, 0.0, 0.3),
    "tight cosine": partial(made, "cosine", 40_000, 64, 48, 120, 0.4, 0.1),
    "small groups": partial(made, "cosine", 40_000, 80, 30, 3000, 0.6, 0.3),
    "decaying": partial(made, "cosine", 40_000, 64, 64, 150, 1.2, 0.8),
    "steep": partial(made, "l2", 30_000, 96, 96, 50, 1.5, 1.1, 0.1),
    "uneven": partial(made, "dot", 60_000, 64, 64, 150, 1.0, 0.6, 0.5),
    "very uneven": partial(made, "dot", 25_000, 48, 48, 40, 1.5, 0.3, 1.0),
    "broad": partial(made, "cosine", 30_000, 192, 40, 30, 0.8, 0.2),
    "one cell": partial(made, "l2", 20_000, 48, 20, 30, 1.0, 0.4, nlist=1),
    "many rows": partial(made, "l2", 600_000, 32, 16, 1000, 0.8, 0.4, nlist=512),
    "texts": partial(texts, "cosine", 30_000, 128, 3000, 6, 0.9),
    "short texts": partial(texts, "cosine", 24_000, 192, 4000, 3, 1.0),
    "wide texts": partial(texts, "cosine", 16_000, 320, 8000, 5, 1.1),
    "texts dot": partial(texts, "dot", 25_000, 192, 8000, 3, 1.1),
    "texts l2": partial(texts, "l2", 30_000, 96, 2000, 5, 1.0),
    "near copies": partial(copies, "wallpapers", 12_000, 6, 0.1),
    "noisy copies": partial(copies, "phrases", 4000, 12, 0.25),
    "exact copies": partial(copies, "factors", 3000, 15, 0.0),
    "close copies": partial(copies, "wallpapers", 800, 50, 0.01),
    "two lines": partial(two_lines, "dot", 0.03, 1.6, False),
    "two wide lines": partial(two_lines, "dot", 0.015, 2.2, False, 80),
    "two lines l2": partial(two_lines, "l2", 0.04, 0.8, False),
    "two steep lines": partial(two_lines, "dot", 0.025, 1.8, False, 56, 0.9),
    "two short lines": partial(two_lines, "dot", 0.01, 1.1, False, 72, 0.8),
    "two lines, one new kind": partial(two_lines, "dot", 0.03, 2.4, False, 60, 0.75, 1),
    "two lines, many new rows": partial(two_lines, "dot", 0.06, 1.7, False, 96, 0.65, 1),
    "two lines, few new rows": partial(two_lines, "dot", 0.012, 2.0, False, 52, 0.8, 2),
    "two lines cosine": partial(two_lines, "cosine", 0.02, 1.0, False, 64, 0.8),
    "counts": partial(counts, "cosine", 20_000, 300, 10, 1.0),
    "counts dot": partial(counts, "dot", 15_000, 640, 20, 0.8),
    "counts l2": partial(counts, "l2", 20_000, 128, 8, 0.7),
    "late clusters": lambda: newcomers(made("cosine", 40_000, 80, 40, 100, 0.6, 0.1), 0.1),
    "late wide clusters": lambda: newcomers(made("l2", 30_000, 128, 24, 200, 0.8), 0.12),
    "late pictures": lambda: newcomers(real("fashion", 25_000, None, slice(None, None, 2)), 0.1),
    "late words": lambda: newcomers(real("wordnet", 30_000, None, slice(192)), 0.1),
    "islands": partial(made, "cosine", 50_000, 112, 28, 350, 0.65),
    "islands l2": partial(made, "l2", 25_000, 72, 36, 200, 0.6),
    "late line": partial(two_lines, "dot", 0.02, 2.5, True),
}
LINKED = (
    *("passages", "passages narrow", "passages l2", "wordnet", "wallpapers large cells", "factors"),
    *("factors cosine", "phrases", "tokens cosine", "fashion", "normal", "tight", "small groups", "uneven"),
    *("texts", "near copies", "exact copies", "counts", "islands", "two lines"),
)
SETS |= {name: linked(SETS[name]) for name in LINKED}


def _directions(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def kinds_of_query(data: Set, count: int, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    def some() -> np.ndarray:
        return data.spare[rng.integers(len(data.spare), size=count)]

    centre = data.spare.mean(axis=0)
    noise = (data.spare - centre).std() * rng.normal(size=(count, len(centre)))
    first, half = some(), rng.random((count, 1)) < 0.5
    yield "plain", some()
    yield "blend", np.where(half, (first + some()) / 2, np.mean([some() for _ in range(6)], axis=0))
    yield "difference", first + np.where(half, 0.5, 1.0) * (np.where(half, first, some()) - some())
    yield "noisy", np.where(half, some() + 0.7 * noise, centre + noise)
    others = data.rows[:20_000].astype(np.float32)
    nearest = (first.astype(np.float32) @ others.T - np.square(others).sum(axis=1) / 2).argmax(axis=1)
    yield "detail", np.where(half, centre, 1e-3 * centre) + first - others[nearest]
    yield "with a stored row", data.rows[rng.integers(len(data.rows), size=count)] + half * some()
    # From another model: nothing of such a query lies where the rows' energy does, but by chance.
    length = np.linalg.norm(data.spare, axis=1).mean()
    unlike = np.where(half, rng.permuted(some(), axis=1), length * _directions(noise))
    yield "foreign", unlike
    energies, axes = np.linalg.eigh(np.cov(others[:5000].T))
    weaker = axes[:, : max(1, len(centre) // 2)]
    weak = _directions(rng.normal(size=(count, weaker.shape[1])) @ weaker.T)
    yield "weak axes", some() + length * rng.choice([0.7, 1.0, 2.0], (count, 1)) * weak
    for power in (0.25, 0.5, 0.5) if data.is_ordered else ():
        whitened = (some() - half * centre) @ axes / (energies + energies.mean() / 10) ** power @ axes.T
        yield "whitened", length * _directions(whitened)
        starts = rng.integers(len(centre), size=(count, 1))
        yield (
            "in part",
            some() * ((np.arange(len(centre)) - starts) % len(centre) < len(centre) * 0.55) + 1e-3,
        )
    for _ in range(3 * data.has_graph):  # the hardest for a walk, so they decide its calibration
        yield "mean of four", np.mean([some() for _ in range(4)], axis=0)
    if data.other is not None:
        yield "other", data.other[:count]
        yield "other", data.other[count : 2 * count]
