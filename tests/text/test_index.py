"""Adding, changing and dropping the text index; bad input; copies, damage and other processes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pqdb
from pqdb.indexes.text import tokens
from pqdb.indexes.text.segment import Kind
from pqdb.rows.access import view_of
from pqdb.rows.head import write_head
from pqdb.store import keys
from tests.faults.support import flip, layout_of
from tests.text.reference import Plain, assert_best, words
from tools.faults.processes import Child

_rng = np.random.default_rng(0)
ROWS = {id: {"title": words(_rng, 3), "doc": {"body": words(_rng, 12)}} for id in range(700)}
FLAT = {id: {"title": row["title"], "doc.body": row["doc"]["body"]} for id, row in ROWS.items()}
QUERY = words(_rng, 8)


def filled(db, **options):
    rows = db.create_collection("rows", 1, **options)
    for ids in (range(600), range(600, 700)):
        rows.insert(ids, np.ones((len(ids), 1)), [ROWS[id] for id in ids])
    return rows


def test_configure_adds_changes_and_drops_the_index(db):
    rows = filled(db)
    for weights in ({"title": 1}, {"title": 3, "doc.body": 1}):
        rows.configure(text=weights)
        rows.configure(recall=0.9)
        assert (rows.info().text, rows.info().language) == (weights, "english")
        assert_best(rows.search(text=QUERY, k=700), Plain(FLAT, weights).scores(QUERY), 700)
    assert rows.health().disk["text index"] > 0 and rows.search(text="baxing babxing").ids
    rows.configure(language=None)
    assert (rows.info().text, rows.info().language) == (weights, None)
    assert rows.count({"doc.body": {"$match": "babxs"}}) == 0 < rows.count({"doc.body": {"$match": "babx"}})
    rows.configure(text=[])
    assert rows.info().text == {} and "text index" not in rows.health().disk
    for call in (lambda: rows.search(text="a"), lambda: rows.count({"title": {"$match": "a"}})):
        with pytest.raises(pqdb.InvalidInput, match="no text index"):
            call()


def test_a_collection_without_vectors(db):
    notes = db.create_collection("notes", text=["title", "tags"])
    assert notes.search(text="fox").ids == [] and notes.count({"tags": {"$phrase": "red fox"}}) == 0
    notes.upsert(
        ["a", "b", 3], None, [{"title": "Fox"}, {"tags": ["red fox", 1]}, {"title": b"fox", "tags": {}}]
    )
    hits = notes.search(text="foxes")
    assert (
        hits.ids == ["a", "b"]
        and (hits.distances == -hits.scores).all()
        and hits[0].metadata == {"title": "Fox"}
    )
    assert notes.delete(where={"$or": [{"tags": {"$match": "red"}}, {"title": "none"}]}) == 1
    assert notes.get("a").vector is None and db.create_collection(
        "notes", text=["tags", "title"], exist_ok=True
    )
    with pytest.raises(pqdb.AlreadyExists, match="language='english', not 'german'"):
        db.create_collection("notes", text=["title", "tags"], language="german", exist_ok=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": "a", "language": "englsh"}, "closest is 'english'"),
        ({"text": "a", "language": 3}, "language must be"),
        ({"language": "german"}, "pass text too"),
        ({"text": 3}, "text"),
        ({"text": ["a", None]}, "must name metadata fields"),
        ({"text": ""}, "must name metadata fields"),
        ({"text": {"a": 0}}, r"text\['a'\]"),
        ({"text": {"a": float("nan")}}, r"text\['a'\]"),
        ({"text": list(map(str, range(65)))}, "at most 64"),
    ],
)
def test_bad_settings_change_nothing(db, options, message):
    rows = db.create_collection("rows", 2)
    for call in (lambda: db.create_collection("new", 2, **options), lambda: rows.configure(**options)):
        with pytest.raises(pqdb.InvalidInput, match=message):
            call()
    assert db.collections() == ["rows"] and rows.info().text == {}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rows: rows.search(), "needs a query vector, a text"),
        (lambda rows: rows.search(text=b"a"), "text must be a str"),
        (lambda rows: rows.search([1], text=["a"]), "text must be a str"),
        (lambda rows: rows.search(text="a " * 50_001), "limit of 100,000"),
        (lambda rows: rows.search(text="a", k=0), "k must be"),
        (lambda rows: rows.search([1], text="a", k=-1), "k must be"),
        (lambda rows: rows.search([1, 2], text="a"), "query"),
        (lambda rows: rows.search([1], text="a", text_weight=2), "text_weight"),
        (lambda rows: rows.search([1], text_weight=0.5), "needs both"),
        (lambda rows: rows.search_many([[1]], text_each=["a", "b"]), "2 texts for 1 queries"),
        (lambda rows: rows.search_many(None, text_each="a"), "text_each"),
        (lambda rows: rows.search_many(None, text_each=["a", None]), r"text_each\[1\]"),
        (lambda rows: rows.count({"doc.body": {"$match": "a"}}), "not in the text index, which has 'title'"),
        (lambda rows: rows.count({"title": {"$phrase": ["a"]}}), "must be a str"),
        (lambda rows: rows.delete(where={"$not": {"title": {"$match": " "}}}), "empty"),
    ],
)
def test_bad_queries_are_explained(db, call, message):
    rows = filled(db, text="title")
    with pytest.raises(pqdb.InvalidInput, match=message):
        call(rows)
    assert len(rows) == 700


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("repeats", [1, 200])
def test_only_rows_without_words_remain(db, repeats):
    rows = db.create_collection("rows", text="title")
    rows.insert(range(400), None, [{"title": "..."}] + [{"title": "word " * repeats}] * 399)
    rows.delete(range(1, 400))
    rows.wait()
    assert rows.search(text="word").ids == [] and "text index" not in rows.health().disk


def test_another_process_sees_each_write_at_once(tmp_path):
    with pqdb.open(tmp_path) as db:
        rows = filled(db, text="title")
        for ids in ([5], range(1000, 1400)):
            assert len(rows.search(text=f"mark{len(ids)}")) == 0
            Child(
                lambda ids=ids: rows.upsert(ids, [[1]] * len(ids), [{"title": f"mark{len(ids)}"}] * len(ids))
            ).result()
            assert rows.search(text=f"mark{len(ids)}", k=500).ids == list(ids)


def test_a_snapshot_keeps_its_words(db):
    rows = filled(db, text="title")
    expected = Plain(FLAT, {"title": 1}).scores(QUERY)
    with db.snapshot():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: (rows.delete(range(400)), rows.search(text=QUERY))).result()
        assert_best(rows.search(text=QUERY, k=700), expected, 700)


def test_deleted_and_replaced_words_are_in_no_copy(tmp_path):
    marks = ["deletedmark", "replacedmark", "taildeletedmark", "tailreplacedmark", "keptmark"]
    with pqdb.open(tmp_path / "db") as db:
        rows = db.create_collection("rows", text="title")
        rows.insert(range(700), None, [{"title": title} for title in marks + [words(_rng, 3)] * 695])
        rows.delete([0, *range(400, 700)])
        rows.upsert([1, *range(100, 400)], None, [{"title": "new"}] * 301)
        rows.delete(2)
        rows.update_metadata(3, {"title": "new"})
        before = rows.search(text="new keptmark", k=700)
        db.backup(tmp_path / "copy")
        db.compact()
    for folder in (tmp_path / "db", tmp_path / "copy"):
        data = (folder / "data.mdb").read_bytes()
        terms = [tokens.terms_of([mark.encode()], "english")[0].tobytes() for mark in marks]
        assert (
            [term in data for term in terms] == [mark.encode() in data for mark in marks] == [0, 0, 0, 0, 1]
        )
        with pqdb.open(folder) as db:
            assert db["rows"].search(text="new keptmark", k=700) == before and db.verify() == []


@pytest.mark.parametrize("kind", Kind, ids=lambda kind: kind.name)
def test_damage_is_noticed_and_mended_by_indexing_again(tmp_path, kind):
    with pqdb.open(tmp_path) as db:
        rows = filled(db, text="title")
        rows.upsert(range(0, 600, 2), np.ones((300, 1)), [{"title": "of the new"}] * 300)
        rows.delete(range(400, 690))
    values = layout_of(tmp_path).values
    flip(tmp_path, values[max(key for key in values if keys.split(key)[1] == kind)].start + 50, 3)
    with pqdb.open(tmp_path) as db:
        assert kind.name.lower().replace("_", " ") in db.verify()[0]
        for call in (
            lambda: db["rows"].search(text=QUERY, prefix=True, where={"title": {"$phrase": "of the"}}),
            db.compact,
        ):
            with pytest.raises(pqdb.Corrupt):
                call()
        db["rows"].configure(text=[])
        db["rows"].configure(text="title")
        assert db.verify() == [] and db["rows"].search(text=QUERY).ids


def change_index(rows, **fields):
    def work(txn):
        head = view_of(rows._connection.environment, txn, rows.name).head.copy()
        vars(head.index("text")).update(fields)
        write_head(txn, head, 1)

    rows._connection.write(work)


@pytest.mark.parametrize(
    "fields", [{"language": "dutch"}, {"weights": {"doc.body": 1}}, {"weights": {"title": 2}}]
)
def test_verify_compares_the_index_with_the_rows(tmp_path, fields):
    with pqdb.open(tmp_path) as db:
        change_index(filled(db, text="title"), **fields)
        assert any("differs from the text of" in problem for problem in db.verify())


@pytest.mark.parametrize("other", [{"stemmer": "0.1"}, {"unicode": "99.0.0"}, {"revision": 0}])
def test_terms_of_other_versions_are_never_used_and_are_replaced(db, other):
    rows, expected = filled(db, text="title", language=None), Plain(FLAT, {"title": 1}).scores(QUERY)
    change_index(rows, **{"language": "english", "stemmer": tokens.stemmer_version("english")} | other)
    assert db.verify() == []
    assert_best(rows.search(text=QUERY, k=700), expected, 700)
    rows.update_metadata(0, {"seen": True})
    rows.wait()
    assert not rows._read(lambda local: local.view.head.index("text").is_stale)
    assert_best(rows.search(text=QUERY, k=700), expected, 700)


def test_a_language_that_this_stemmer_lacks_is_named(db):
    rows = filled(db, text="title")
    change_index(rows, language="klingon", stemmer="99")
    with pytest.raises(pqdb.UnsupportedFormat, match=r"in Klingon, which .* upgrade PyStemmer"):
        rows.search(text=QUERY)
    assert rows.get(3).metadata == ROWS[3] and len(rows.search([1])) == 10 and db.verify() == []
    rows.configure(language="english")
    assert rows.search(text=QUERY).ids


def test_phrases_that_repeat_their_words(db):
    rng, notes = np.random.default_rng(0), db.create_collection("notes", text="body", language=None)

    def repetitive(pieces):
        units = [list(rng.choice(list("xyz"), rng.integers(1, 4), p=[0.6, 0.3, 0.1])) for _ in range(pieces)]
        return " ".join(word for unit in units for word in unit * rng.integers(1, 9))

    texts = [repetitive(4) for _ in range(300)]
    notes.upsert(range(300), None, [{"body": text} for text in texts])
    telling = 0
    for _ in range(200):
        phrase = repetitive(rng.integers(1, 3))
        expected = [id for id, text in enumerate(texts) if phrase in text]
        assert [record.id for record in notes.scan(where={"body": {"$phrase": phrase}})] == expected, phrase
        telling += bool(expected)
    assert telling > 100
