"""A shop's rows, and the documented ranking of all of them in plain NumPy and Python."""

import datetime as dt
import math
from collections import Counter
from decimal import Decimal

import numpy as np

import pqdb
from tests import oracle
from tests.text.reference import Plain, words

NOW = dt.datetime(2026, 6, 1, tzinfo=dt.UTC)
METRICS = {"image": "cosine", "taste": "dot", "shape": "l2"}
DIMS = {"image": 20, "taste": 6, "shape": 17}
FILTERS = [
    ({"stock": {"$gt": 3}}, lambda row: row.get("stock", 0) > 3),
    ({"brand": {"$in": ["b1", "b2"]}}, lambda row: row.get("brand") in ("b1", "b2")),
    ({"tags": "t0"}, lambda row: "t0" in row.get("tags", ())),
    ({"brand": {"$ne": "b0"}}, lambda row: row.get("brand") != "b0"),
    ({"stock": 9, "brand": "b3"}, lambda row: row.get("stock") == 9 and row.get("brand") == "b3"),
]


def metadata(rng):
    """Every field may be absent, or hold what a boost cannot read."""
    moment = NOW - dt.timedelta(days=rng.exponential(200))
    elsewhere = moment.astimezone(dt.timezone(dt.timedelta(hours=9)))
    choices = {
        "sold": [int(rng.pareto(1) * 10) - 3] * 6 + ["many", True, None, math.nan, math.inf, [4]],
        "price": [rng.uniform(0, 100), Decimal(int(rng.integers(10000))) / 100],
        "added": [moment, elsewhere, moment.replace(tzinfo=None), moment.date(), "2026-01-01", 5],
        "shop": [{"lat": rng.normal(48, 3), "lon": rng.normal(2, 3)}] * 3
        + [{"lat": rng.uniform(-90, 90), "lon": rng.uniform(-180, 180)}, {"lat": 48}, {"lat": 99, "lon": 0}],
        "stock": [int(rng.integers(10))],
        "brand": [f"b{rng.integers(12)}"],
        "tags": [[f"t{each}" for each in rng.integers(0, 20, rng.integers(3))]],
        "body": [words(rng, rng.integers(1, 12))],
    }
    return {name: each[rng.integers(len(each))] for name, each in choices.items() if rng.random() < 0.9}


def _number(value):
    return float(value) if type(value) in (int, float, Decimal) and math.isfinite(value) else None


def _seconds(value):
    if not isinstance(value, dt.date):
        return None
    value = value if isinstance(value, dt.datetime) else dt.datetime.combine(value, dt.time())
    return (value if value.tzinfo else value.replace(tzinfo=dt.UTC)).timestamp()


def _metres(place, origin):
    if not isinstance(place, dict) or "lon" not in place or abs(place["lat"]) > 90:
        return None
    lat, lon, lat0, lon0 = map(math.radians, (place["lat"], place["lon"], origin["lat"], origin["lon"]))
    square = (
        math.sin((lat - lat0) / 2) ** 2 + math.cos(lat) * math.cos(lat0) * math.sin((lon - lon0) / 2) ** 2
    )
    return 2 * 6_371_008.8 * math.asin(math.sqrt(square))


def holds(where, row):
    return where is None or next(test for each, test in FILTERS if each == where)(row)


def value_of(term, row):
    if "where" in term:
        return float(holds(term["where"], row))
    value, near, half = row.get(term["field"]), term.get("near"), term.get("half")
    if near is None:
        return math.log1p(max(_number(value) or 0, 0)) if term.get("log") else _number(value) or 0.0
    if isinstance(near, dict):
        gap = _metres(value, near)
    else:
        read, half = (_seconds, half.total_seconds()) if isinstance(near, dt.date) else (_number, half)
        gap = None if read(value) is None else abs(read(value) - read(near))
    return 0.0 if gap is None else 0.5 ** (gap / half)


class Shop:
    """Rows by position. A missing vector is all NaN, and a deleted row's metadata is None."""

    def __init__(self, db, count, seed=0):
        self.database, self.rng = db, (rng := np.random.default_rng(seed))
        self.ids = [f"id{n}" if n % 3 == 0 else n - 50 for n in range(count)]
        self.rows = [metadata(rng) for _ in range(count)]
        self.vectors = {name: oracle.clustered(count, dim, seed + dim) / 8 for name, dim in DIMS.items()}
        self.vectors["shape"] = self.vectors["shape"].astype(np.float16).astype(np.float32)
        self.queries = {
            name: oracle.clustered(count + 200, dim, seed + dim)[count:] / 8 for name, dim in DIMS.items()
        }
        for name, lacking in (("image", 0.03), ("taste", 0.2), ("shape", 0.1)):
            self.vectors[name][rng.random(count) < lacking] = np.nan
        keeps = {"shape": "float16"}
        spaces = {name: pqdb.Space(DIMS[name], metric=METRICS[name], keep=keeps.get(name)) for name in DIMS}
        self.collection = db.create_collection("shop", spaces=spaces, text="body", auto_train=False)
        self.write(range(count - 320))

    def write(self, places):
        vectors = {
            name: [None if np.isnan(rows[n, 0]) else rows[n] for n in places]
            for name, rows in self.vectors.items()
        }
        self.collection.upsert([self.ids[n] for n in places], vectors, [self.rows[n] for n in places])
        self._text = None

    def churn(self):
        """Leave rows in a large run, a small one and the tail, with gaps and replaced values."""
        count = len(self.ids)
        self.write(range(count - 320, count - 20))
        self.write(range(count - 20, count))
        changed = self.rng.choice(count, 40, replace=False)
        for place in changed[:25]:
            self.rows[place] = metadata(self.rng)
        self.write(changed[:25])
        self.collection.delete([self.ids[n] for n in changed[25:]])
        for place in changed[25:]:
            self.rows[place] = None

    def bm25(self, text):
        self._text = self._text or Plain(
            {n: row for n, row in enumerate(self.rows) if row is not None}, {"body": 1}
        )
        scores = self._text.scores(text)
        return np.array([scores.get(n, 0.0) for n in range(len(self.rows))]).round(12)

    def score_in(self, space, query):
        """NaN without a vector."""
        return (METRICS[space] == "cosine") - oracle.distances(METRICS[space], self.vectors[space], query)

    def ordered(self, places, scores):
        places = [n for n in places if not np.isnan(scores[n])]
        return sorted(places, key=lambda n: (-scores[n], type(self.ids[n]) is str, self.ids[n]))

    def similarity_in(self, space, query):
        score, square = self.score_in(space, query), np.sum(np.square(query, dtype=np.float64))
        return {"cosine": score, "dot": score / square, "l2": 1 - score**2 / (2 * square)}[METRICS[space]]

    def by_vectors(self, query, options):
        """The weighted sum, NaN where the row is no hit by its vectors, and the first space's distances."""
        measure = self.similarity_in if "text" in options else self.score_in
        total, weights = 0, options.get("weights", {})
        for space, vector in query.items():
            own, is_optional = measure(space, vector), len(query) > 1 and METRICS[space] != "l2"
            total = total + weights.get(space, 1) * (np.nan_to_num(own) if is_optional else own)
        first, vector = next(iter(query.items()))
        return total, np.nan_to_num((METRICS[first] == "cosine") - self.score_in(first, vector), nan=np.inf)

    def by_best_example(self, liked, unliked, options):
        """The same for `liked`, a list of queries each with a weight; and the rows that are ruled out."""
        scores, distances = map(
            np.array, zip(*(self.by_vectors(query, options) for query, _ in liked), strict=True)
        )
        weighted = scores * np.array([weight for _, weight in liked])[:, None]
        chosen = np.nan_to_num(weighted).argmax(axis=0), np.arange(len(self.rows))
        plain = {"weights": options["weights"]}
        closest = np.max([self.by_vectors(query, plain)[0] for query, _ in liked], axis=0)
        is_out = np.zeros(len(self.rows), bool)
        for query in unliked:
            is_out |= self.by_vectors(query, plain)[0] > closest
        return weighted[chosen], distances[chosen], is_out

    def ranking(self, scored, options, spaces):
        """The places of all hits in order, and every row's score and distance."""
        among, exclude = set(options.get("among", self.ids)), set(options.get("exclude", ()))
        rows = zip(self.ids, self.rows, strict=True)
        places = [
            n for n, (id, row) in enumerate(rows)
            if row is not None and id in among and id not in exclude and holds(options.get("where"), row)
        ]  # fmt: skip
        scores, distances, *vetoes = scored or (None, None)
        is_out = vetoes[0] if vetoes else np.zeros(len(self.rows), bool)
        if "text" in options:
            bm25 = self.bm25(options["text"])
            worded = np.where(bm25 > 0, bm25, np.nan)
            if scored is None:
                scores, distances = worded, -bm25
            else:
                weight = options.get("text_weight", 0.55)
                scores = np.where(np.isnan(scores), 0 * worded, scores) if len(spaces) == 1 else scores
                scores = (1 - weight) * scores + weight * bm25 / self._text.total_idf(options["text"])
        for term in options.get("boost", ()):
            scores = scores + term.get("weight", 1) * np.array(
                [value_of(term, row or {}) for row in self.rows]
            )
        is_out = (
            is_out
            | (scores < options.get("min_score", -np.inf))
            | (distances > options.get("max_distance", np.inf))
        )
        return self.ordered(places, np.where(is_out, np.nan, scores)), scores, distances

    def groups(self, place, options):
        value = self.rows[place].get(options.get("group_by"))
        return set() if value is None else set(value) if isinstance(value, list) else {value}

    def grouped(self, places, options, earlier):
        """Those of the places that fit, in order, after the `earlier` ones."""
        sizes, earlier = Counter(group for n in earlier for group in self.groups(n, options)), set(earlier)
        for place in places:
            groups = self.groups(place, options)
            if place not in earlier and all(sizes[group] < options.get("per_group", 1) for group in groups):
                sizes.update(groups)
                yield place

    def diversified(self, pool, scores, k, options, spaces):
        if not pool:
            return []
        apart = 0
        for space in spaces:
            metric, rows = METRICS[space], self.vectors[space][pool].astype(np.float64)
            if metric == "l2":
                rows[np.isnan(rows[:, 0])] = 0 if np.isnan(rows).all() else np.nanmean(rows, axis=0)
            own = np.nan_to_num(
                [oracle.distances(metric, rows, row) for row in rows], nan=float(metric == "cosine")
            )
            apart = apart + abs(options.get("weights", {}).get(space, 1)) * own
        scores, diversity, chosen = scores[pool], options["diversity"], [0]
        if "text" in options:
            scores = scores * np.ptp(apart[0]) / (np.ptp(scores) or 1)
        while len(chosen) < min(k, len(pool)):
            merits = diversity * apart[chosen].min(axis=0) + (1 - diversity) * scores
            merits[chosen] = -np.inf
            chosen.append(int(merits.round(11).argmax()))
        return [pool[n] for n in chosen]


def random_terms(rng):
    terms = [
        {"field": "sold", "log": True, "weight": 0.1},
        {"field": "sold", "weight": 0.002},
        {"field": "price", "weight": -0.004},
        {"field": "price", "near": 30, "half": 7.5},
        {"field": "added", "near": NOW, "half": dt.timedelta(days=30)},
        {"field": "added", "near": dt.date(2025, 12, 24), "half": dt.timedelta(days=9), "weight": 0.3},
        {"field": "shop", "near": {"lat": 48.9, "lon": 2.4}, "half": 50_000},
        {"field": "shop", "near": {"lat": -30, "lon": 179}, "half": 5e6, "weight": 0.5},
        *({"where": where, "weight": 0.3} for where, _ in FILTERS[:3]),
    ]
    chosen = [terms[n] for n in rng.choice(len(terms), rng.integers(1, 4), replace=False)]
    return [term | {"weight": term.get("weight", 1) * rng.choice([0.1, 1, 1, 5, -1])} for term in chosen]
