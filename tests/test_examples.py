import csv
import sys
import types
import zlib

import numpy as np
import pytest

import pqdb
from examples import films, texts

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


def bags_of_words(passages):
    vectors = np.zeros((len(passages), texts.DIM))
    for vector, passage in zip(vectors, passages, strict=True):
        np.add.at(vector, [zlib.crc32(word.encode()) % texts.DIM for word in passage.split()], 1)
    return vectors


def test_passages_keep_every_word_and_their_line_numbers():
    text = "\n  one\ttwo\nthree\n \n" + "word " * 400 + "\nend\n\n" + "字" * 800
    found = list(texts.passages(text))
    assert found[0] == (2, "one two three")
    assert [line for line, _ in found] == [2, 5, 5, 5, 8, 8]
    assert max(len(words) for _, words in found) <= texts.MOST_CHARACTERS
    assert "".join("".join(words for _, words in found).split()) == "".join(text.split())


def test_only_changed_files_are_embedded_again(db, tmp_path):
    folder, other = tmp_path / "notes", tmp_path / "other"
    for path in (folder / ".git", other):
        path.mkdir(parents=True)
    for name in ("a.txt", "b.MD", "gone.txt", "emptied.txt", "c.png", ".git/d.txt"):
        (folder / name).write_text("first\n\nsecond")
    assert texts.refresh(db, folder, bags_of_words) == 4
    (folder / "a.txt").write_text("changed")
    (folder / "emptied.txt").write_text("\n")
    (folder / "gone.txt").unlink()
    assert [texts.refresh(db, each, bags_of_words) for each in (folder, folder, other)] == [1, 0, 0]
    stored = {record.id: record.metadata["text"] for record in texts.collection_for(db, folder).scan()}
    assert stored == {"a.txt#0": "changed", "b.MD#0": "first", "b.MD#1": "second"}


def test_the_text_command(tmp_path, monkeypatch, capsys):
    module = types.SimpleNamespace(SentenceTransformer=lambda _: types.SimpleNamespace(encode=bags_of_words))
    monkeypatch.setitem(sys.modules, "sentence_transformers", module)
    (tmp_path / "pets.txt").write_bytes(b"\xef\xbb\xbfdogs bark\r\n\r\ncats purr\r\n\r\ncats sleep")
    (tmp_path / "wild.txt").write_text("big cats roar loudly")
    (tmp_path / "old.txt").write_bytes("café".encode("cp1252"))
    texts.main([str(tmp_path), "cats purr", "--db", str(tmp_path / "db"), "--text-weight", "0"])
    printed = capsys.readouterr()
    assert " ".join(printed.out.split()) == "1.00 pets.txt:3 cats purr 0.35 wild.txt:1 big cats roar loudly"
    assert "old.txt: it is not UTF-8" in printed.err
    texts.main([str(tmp_path), "Roaring", "--db", str(tmp_path / "db"), "-k", "1"])
    assert "wild.txt:1" in capsys.readouterr().out
