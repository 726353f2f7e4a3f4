import csv

import numpy as np
import pytest

import pqdb
from examples import films

MOVIES = [
    (1, "Harbour Lights, The (1994)", "Drama|Romance"),
    (2, "Été (1931) (2003) ", "Drama"),
    (3, "Tin Moon (2011)", "Sci-Fi"),
    (4, "Tin Moon II (2014)", "Sci-Fi|Drama"),
    (5, "Untitled", "(no genres listed)"),
    (6, "Never Rated (1999)", "Sci-Fi"),
]
RATINGS = [(1, 1, 5), (1, 2, 4.5), (2, 3, 5), (2, 4, 4), (3, 3, 4), (3, 5, 1), (7, 1, 3), (7, 4, 0.5)]


def write_folder(folder, ratings=RATINGS, encoding="utf-8", **dialect):
    folder.mkdir(exist_ok=True)
    for name, rows in {
        "movies.csv": [("movieId", "title", "genres"), *MOVIES],
        "ratings.csv": [("userId", "movieId", "rating", "timestamp"), *((*row, 0) for row in ratings)],
    }.items():
        with (folder / name).open("w", newline="", encoding=encoding) as file:
            csv.writer(file, **dialect).writerows(rows)
    return folder


def test_the_model_reproduces_the_ratings_and_describes_the_films(tmp_path):
    model = films.fit(write_folder(tmp_path, [(2, 4, 1), *reversed(RATINGS)], "utf-8-sig"))
    expected = np.zeros((4, 6))
    for user, film, stars in RATINGS:
        expected[model.users[0].index(user), film - 1] = stars
    np.testing.assert_allclose(model.users[1] @ model.films[1].T, expected, atol=1e-9)
    assert [user["seen"] for user in model.users[2]] == [[1, 2], [3, 4], [3, 5], [1, 4]]
    assert model.films[2][1] == {
        "title": "Été (1931) (2003)",
        "genres": ["Drama"],
        "year": 2003,
        "ratings": 1,
    }
    assert model.films[2][4] == {"title": "Untitled", "genres": [], "ratings": 1}


def test_the_factors_are_nearly_as_good_as_a_full_svds():
    rng = np.random.default_rng(0)
    ratings = rng.integers(1, 6, (150, 300)) * (rng.random((150, 300)) < 0.2)
    users, items = np.nonzero(ratings)
    left, right = films.factorise(users, items, ratings[users, items], 300, seed=0)
    least = np.linalg.norm(np.linalg.svd(ratings)[1][films.FACTORS :])
    assert np.linalg.norm(ratings - left @ right.T) < 1.01 * least


def test_the_film_commands(tmp_path, monkeypatch, capsys):
    def ids(*arguments):
        films.main(list(arguments))
        return [int(line.split()[0]) for line in capsys.readouterr().out.splitlines()]

    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="no database"):
        ids("for", "1")
    assert ids("fit", str(write_folder(tmp_path / "data"))) == [6]
    assert sorted(ids("for", "1")) == [3, 4, 5, 6]
    assert ids("for", "1", "--genre", "Drama", "--since", "2000") == [4]
    assert ids("like", "3", "-k", "2") == [4, 5]
    assert sorted(ids("like", "3", "--per-genre", "1")) == [4, 5]
    assert (
        ids("for", "1", "--popularity", "-100")[:2] == [6, 5]
        and ids("like", "3", "--around", "1999", "--popularity", "-9")[0] == 6
    )
    assert sorted(ids("like", "3", "2", "--strategy", "spread", "-k", "2")) == [1, 4]
    films.main(["for", "1", "-k", "3"])
    first = capsys.readouterr()
    assert sorted(
        ids("for", "1", first.err.split()[-1]) + [int(line.split()[0]) for line in first.out.splitlines()]
    ) == [3, 4, 5, 6]
    with pytest.raises(SystemExit, match="no user 4"):
        ids("for", "4")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"delimiter": ";"}, "movies.csv, line 1: expected a header"),
        ({"encoding": "cp1252"}, "movies.csv is not UTF-8"),
        ({"ratings": [(1, 1, 5), (1, 2, "nan")]}, "ratings.csv, line 3: a rating"),
        ({"ratings": [(1, 1, 4, 5)]}, "line 2: expected 4 values, got 5"),
        ({"ratings": [(1, 99, 5)]}, "film 99"),
        ({"ratings": []}, "no ratings"),
    ],
)
def test_a_bad_folder_is_explained_and_creates_nothing(tmp_path, change, message):
    with pytest.raises(SystemExit, match=message):
        films.main(["fit", str(write_folder(tmp_path, **change)), "--db", str(tmp_path / "db")])
    assert not (tmp_path / "db").exists()


def test_an_interrupted_swap_leaves_the_old_pair_serving(db, tmp_path, monkeypatch):
    films.publish(db, films.fit(write_folder(tmp_path / "data")))
    before, rename = films.for_user(db, 3), pqdb.Collection.rename_space
    newer = films.fit(write_folder(tmp_path / "data", [*RATINGS, (3, 1, 5)]))

    def fail_on_the_second(rows, old, new, replace):
        if rows.name == "users":
            raise KeyboardInterrupt
        rename(rows, old, new, replace=replace)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pqdb.Collection, "rename_space", fail_on_the_second)
        films.publish(db, newer)
    assert films.for_user(db, 3) == before
    films.publish(db, newer)
    assert list(db["films"].info().spaces) == list(db["users"].info().spaces) == ["default"]
    assert sorted(films.for_user(db, 3).ids) == [2, 4, 6]


def test_a_swap_keeps_what_was_written_since_the_fit(db, tmp_path):
    model = films.fit(write_folder(tmp_path / "data"))
    films.publish(db, model)
    db["films"].insert(7, model.films[1][0], {"title": "New", "genres": []})
    db["users"].update_metadata(3, {"seen": [3, 5, 6], "plan": "paid"})
    films.publish(db, model)
    assert sorted(films.for_user(db, 3).ids) == [1, 2, 4, 7] and db["users"].get(3).metadata["plan"] == "paid"
