"""Recommend to every MovieLens user and compare with float64 NumPy: python -m bench.movielens FOLDER

The model is that of examples/films.py. Seen films are always excluded. Under the filter each user asks for
another genre and first year. Exits with 1 if an untrained result is not exact or a mean recall is under 0.95.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

import pqdb
from bench.ours import scratch
from bench.report import hardware, table
from examples import films

K, TARGET = 10, 0.95
YEARS = (1980, 1990, 2000, 2010)


def measure(db: pqdb.Database, model: films.Model, filtered: bool) -> dict:
    ids, vectors, about = model.films
    vectors = vectors.astype(np.float32).astype(np.float64)  # as stored
    years = np.array([film.get("year", 0) for film in about])
    genres = sorted({genre for film in about for genre in film["genres"]})
    has_genre = {genre: np.array([genre in film["genres"] for film in about]) for genre in genres}
    recalls, seconds = [], []
    for number, (user, taste, history) in enumerate(zip(*model.users, strict=True)):
        allowed, where = ~np.isin(ids, history["seen"]), None
        if filtered:
            genre, since = genres[number % len(genres)], YEARS[number // len(genres) % len(YEARS)]
            allowed &= has_genre[genre] & (years >= since)
            where = films.film_filter(genre, since)
        started = time.perf_counter()
        hits = films.for_user(db, user, K, where=where)
        seconds.append(time.perf_counter() - started)
        scores = np.where(allowed, vectors @ taste.astype(np.float32), -np.inf)
        best = np.sort(scores[allowed])[::-1][:K]
        found = scores[np.searchsorted(ids, sorted(set(hits.ids)))]
        # Many films have the very same vector, so a tie with the last of the best counts.
        right = np.count_nonzero(found >= best[-1] - 1e-9 * abs(best[-1])) if len(best) else 0
        recalls.append(right / max(len(best), len(hits)) if len(best) or len(hits) else 1.0)
    return {
        "filter": "genre and year" if filtered else "none",
        "users": len(recalls),
        "equal to exact": recalls.count(1.0),
        "mean recall": float(np.mean(recalls)),
        "5th percentile": float(np.quantile(recalls, 0.05)),
        "median ms": 1000 * float(np.median(seconds)),
    }


def compare(folder: Path, path: Path) -> list[dict]:
    model, rows = films.fit(folder), []
    with pqdb.open(path) as db:
        films.publish(db, model)
        steps = {
            "as loaded": lambda: None,
            "train()": db["films"].train,
            "train(), tune(users)": lambda: db["films"].tune(model.users[1]),
        }
        for name, step in steps.items():
            step()
            for filtered in (True, False):
                row = {"index": name, "trained": db["films"].info().trained, **measure(db, model, filtered)}
                rows.append(row | {"met": row["mean recall"] >= (TARGET if row["trained"] else 1.0)})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds ratings.csv and movies.csv")
    folder = parser.parse_args().folder
    with scratch() as place:
        rows = compare(folder, place / "db")
    print(f"{hardware()}\n")
    table(
        "MovieLens, seen films excluded", [{k: v for k, v in row.items() if k != "trained"} for row in rows]
    )
    sys.exit(not all(row["met"] for row in rows))


if __name__ == "__main__":
    main()
