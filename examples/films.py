"""A film recommender on a MovieLens folder (ratings.csv and movies.csv). See docs/guide/recommender.md.

python examples/films.py fit ml-latest-small
python examples/films.py for 1 --genre Comedy --since 2000 --popularity 0.2
python examples/films.py like 260 1196 --unlike 1721 --strategy best
"""

import argparse
import csv
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import pqdb

FACTORS = 64
YEAR = re.compile(r"\((\d{4})\)$")


class Model(NamedTuple):
    """Ids, vectors and metadata for each of the two collections."""

    films: tuple[list[int], np.ndarray, list[dict[str, Any]]]
    users: tuple[list[int], np.ndarray, list[dict[str, Any]]]


def read_table(path: Path, **columns: Callable[[str], Any]) -> Iterator[tuple[Any, ...]]:
    """The named columns of each row, converted."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.reader(file, strict=True, skipinitialspace=True)
        rows = ([" ".join(cell.split()) for cell in row] for row in reader if "".join(row).strip())
        try:
            header = [name.lower() for name in next(rows, [])]
            if not all(name.lower() in header for name in columns):
                raise ValueError(f"expected a header with {','.join(columns)}, separated by commas")
            readers = [(header.index(name.lower()), convert) for name, convert in columns.items()]
            for row in rows:
                if len(row) != len(header):
                    raise ValueError(f"expected {len(header)} values, got {len(row)}")
                yield tuple(convert(row[place]) for place, convert in readers)
        except UnicodeDecodeError:
            raise ValueError(f"{path} is not UTF-8; save it as that") from None
        except (ValueError, csv.Error) as error:
            raise ValueError(f"{path}, line {reader.line_num or 1}: {error}") from None


def stars(text: str) -> float:
    if not 0 < float(text) <= 5:
        raise ValueError(f"a rating is above 0 and at most 5, got {text}")
    return float(text)


def describe(title: str, genres: str) -> dict[str, Any]:
    film = {"title": title, "genres": [] if genres in ("", "(no genres listed)") else genres.split("|")}
    year = YEAR.search(title)
    return film | {"year": int(year[1])} if year else film


def factorise(
    users: np.ndarray, films: np.ndarray, ratings: np.ndarray, film_count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Vectors whose dot products approximate the ratings: a truncated SVD, by subspace iteration."""

    def product(to: np.ndarray, size: int, of: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return np.column_stack([np.bincount(to, ratings * column[of], size) for column in vectors.T])

    user_count = users.max() + 1
    sketch = np.random.default_rng(seed).normal(size=(film_count, FACTORS + 16))
    for _ in range(6):
        basis = np.linalg.qr(product(users, user_count, films, sketch))[0]
        sketch = product(films, film_count, users, basis)
    _, strengths, axes = np.linalg.svd(sketch, full_matrices=False)
    turn, share = axes[:FACTORS].T, np.sqrt(strengths[:FACTORS] + 1e-12)
    return basis @ turn * share, sketch @ turn / share


def fit(folder: Path, seed: int = 0) -> Model:
    catalogue = {
        film: describe(title, genres)
        for film, title, genres in read_table(folder / "movies.csv", movieId=int, title=str, genres=str)
    }
    table = np.fromiter(
        read_table(folder / "ratings.csv", userId=int, movieId=int, rating=stars),
        [("user", np.int64), ("film", np.int64), ("stars", np.float64)],
    )
    if not len(table):
        raise ValueError(f"{folder / 'ratings.csv'} has no ratings")
    film_ids = sorted(catalogue)
    if len(unknown := np.setdiff1d(table["film"], film_ids)):
        raise ValueError(f"ratings.csv rates film {unknown[0]}, which movies.csv does not have")
    # A user who rated a film twice meant the later rating.
    table = table[::-1][np.unique(table[["user", "film"]][::-1], return_index=True)[1]]
    user_ids, starts, users = np.unique(table["user"], return_index=True, return_inverse=True)
    films = np.searchsorted(film_ids, table["film"])
    user_vectors, film_vectors = factorise(users, films, table["stars"], len(film_ids), seed)
    histories = [{"seen": seen.tolist()} for seen in np.split(table["film"], starts[1:])]
    counts = np.bincount(films, minlength=len(film_ids)).tolist()
    about = [catalogue[film] | {"ratings": count} for film, count in zip(film_ids, counts, strict=True)]
    return Model(
        (film_ids, film_vectors, about),
        (user_ids.tolist(), user_vectors, histories),
    )


def publish(db: pqdb.Database, model: Model) -> None:
    """Swap users and films in one commit: vectors of different fits mean nothing to each other."""
    dim = model.films[1].shape[1]
    for name, (ids, vectors, _) in model._asdict().items():
        rows = db[name] if name in db else db.create_collection(name, dim, metric="dot")
        if "next" in rows.info().spaces:  # left by a run that was interrupted
            rows.drop_space("next")
        rows.add_space("next", pqdb.Space(dim, metric="dot", auto_train=name == "films"))
        rows.upsert(ids, {"next": vectors})
    films, users = db["films"], db["users"]
    if films.info().spaces["next"].trained and len(model.users[0]) >= 20:
        films.tune(model.users[1], space="next")  # the queries will be users, who are unlike the stored rows
    with db.transaction():
        films.update_metadata(model.films[0], model.films[2])
        # Users may have seen more since the ratings were saved.
        stored = (user.metadata.get("seen", []) for user in users.get(model.users[0], vectors=False))
        seen = [sorted({*old, *new["seen"]}) for old, new in zip(stored, model.users[2], strict=True)]
        users.update_metadata(model.users[0], [{"seen": each} for each in seen])
        for rows in (films, users):
            late = list(rows.missing("next"))  # the fit knows nothing of these
            rows.update_vectors(late, {"next": np.zeros((len(late), dim))})
            rows.rename_space("next", "default", replace=True)


def film_filter(genre: str | None, since: int | None) -> dict[str, Any] | None:
    where: dict[str, Any] = {} if genre is None else {"genres": genre}
    return (where if since is None else where | {"year": {"$gte": since}}) or None


def for_user(db: pqdb.Database, user_id: int, k: int = 10, **options: Any) -> pqdb.Hits:
    with db.snapshot():  # the user and the films come from the same fit, even during a swap
        user = db["users"].get(user_id)
        if user is None or "default" not in user.vectors:
            raise ValueError(f"there is no user {user_id}")
        return db["films"].search(user.vector, k, exclude=user.metadata.get("seen"), **options)


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    fitting = commands.add_parser("fit", help="fit a model and swap it in")
    fitting.add_argument("folder", type=Path)
    user = commands.add_parser("for", help="films that a user has not seen")
    user.add_argument("user", type=int)
    like = commands.add_parser("like", help="films like some and unlike others")
    like.add_argument("films", type=int, nargs="+")
    like.add_argument("--unlike", type=int, nargs="+", default=[])
    like.add_argument("--strategy", choices=["mean", "best", "spread"], default="mean")
    for command in (fitting, user, like):
        command.add_argument("--db", default="films.pqdb")
    for command in (user, like):
        command.add_argument("-k", type=int, default=10)
        command.add_argument("--genre")
        command.add_argument("--since", type=int, metavar="YEAR")
        command.add_argument("--per-genre", type=int, metavar="N", help="at most N films of any genre")
        command.add_argument(
            "--popularity", type=float, metavar="WEIGHT", help="of ln(1 + number of ratings)"
        )
        command.add_argument("--around", type=int, metavar="YEAR", help="add 1 at that year, halving every 5")
        command.add_argument("--after", metavar="CURSOR", help="the next page, as the last one printed it")
    return parser.parse_args(arguments)


def ranking(args: argparse.Namespace) -> dict[str, Any]:
    """The whole ranking, as options of one search."""
    boost: list[dict[str, Any]] = []
    if args.popularity is not None:
        boost.append({"field": "ratings", "log": True, "weight": args.popularity})
    if args.around is not None:
        boost.append({"field": "year", "near": args.around, "half": 5})
    groups = {} if args.per_genre is None else {"group_by": "genres", "per_group": args.per_genre}
    where = film_filter(args.genre, args.since)
    return {"k": args.k, "where": where, "boost": boost, "after": args.after, **groups}


def run(args: argparse.Namespace) -> None:
    if args.command == "fit":
        model = fit(args.folder)
        with pqdb.open(args.db) as db:
            publish(db, model)
        print(f"{len(model.films[0]):,} films and {len(model.users[0]):,} users are in {args.db}")
        return
    with pqdb.open(args.db, readonly=True) as db:
        if args.command == "for":
            hits = for_user(db, args.user, **ranking(args))
        else:
            hits = db["films"].recommend(args.films, args.unlike, strategy=args.strategy, **ranking(args))
    for hit in hits:
        print(f"{hit.id:>7} {hit.score:9.2f}  {hit.metadata['title']}  [{', '.join(hit.metadata['genres'])}]")
    if hits.cursor:
        print(f"more: --after={hits.cursor}", file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    try:
        run(parse(arguments))
    except (pqdb.Error, OSError, ValueError, OverflowError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
