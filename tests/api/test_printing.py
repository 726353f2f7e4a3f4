"""What a collection and its `info()` look like in a terminal and in a notebook."""

import pqdb

ODD = "<b>$x$</b>\x1b[2J\n"


def test_a_collection_says_what_it_holds(db):
    films = db.create_collection("films", 3, metric="l2")
    films.insert([1, 2], [[1, 2, 3], [4, 5, 6]])
    assert repr(films) == f"<pqdb.Collection 'films' in {str(db.path)!r}: 2 rows, 3 dimensions (l2)>"
    lines = [line.split(None, 1) for line in str(films.info()).splitlines()]
    assert lines[:5] == [
        ["pqdb.Info"],
        ["name", "films"],
        ["rows", "2"],
        ["dimensions", "3"],
        ["metric", "l2"],
    ]
    assert "<td>dimensions</td><td>3</td>" in films._repr_html_()
    assert "dimensions  3" in repr(films.info().spaces)


def test_spaces_and_text_are_listed(db):
    items = db.create_collection(
        "items", spaces={"a": 2, "b": pqdb.Space(1, metric="dot")}, text={"title": 2}
    )
    items.insert(1, {"a": [1, 2]})
    assert repr(items).endswith(
        "1 row, 'a' of 2 dimensions (cosine), 'b' of 1 dimension (dot), text in 'title'>"
    )
    words = " ".join(str(items.info()).split())
    assert "a: rows 1 a: dimensions 2" in words and "b: rows 0" in words and "text title (weight 2)" in words
    assert "dimensions" not in str(db.create_collection("notes", text="body").info())


def test_users_names_stay_text(db):
    odd = db.create_collection(ODD, spaces={ODD: 2}, text=ODD)
    for text in (repr(odd), *repr(odd.info()).splitlines()):
        assert text.isprintable()
    for page in (odd._repr_html_(), odd.info()._repr_html_()):
        assert "<b>" not in page and "&lt;b&gt;" in page


def test_a_handle_prints_after_its_collection_or_database_is_gone(db):
    films = db.create_collection("films", 3)
    db.drop_collection("films")
    assert "no collection" in repr(films) and films._repr_html_() is None
    db.close()
    assert repr(films).endswith("the database is closed>")


def test_escape_codes_in_results_stay_text(db):
    odd = db.create_collection(ODD, spaces={ODD: 2})
    odd.insert(ODD, {ODD: [1, 0]}, {ODD: 1, "inner": {ODD: ODD}})
    hits, batch = odd.search([1, 0], boost={"field": ODD}), odd.search_many([[1, 0]])
    shown = [hits, hits[0], batch, odd.get(ODD), odd.health(), hits.explain(), batch.explain()]
    assert all(line.isprintable() for each in shown for line in str(each).split("\n"))
    assert len(hits.explain().splitlines()) == 2
