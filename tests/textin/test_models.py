import pickle
import threading

import numpy as np
import pytest

import pqdb
from tests.textin.conftest import Bags


def texts(*each):
    return [{"text": text} for text in each]


def test_only_new_and_changed_text_is_embedded(notes, bags):
    notes.upsert([1, 2, 3], None, texts("cats purr", "dogs bark", "cats purr"))
    assert bags.taken() == ["cats purr", "dogs bark"]
    notes.upsert([1, 2, 2], None, [{"text": "cats purr", "n": 1}, *texts("lost", "owls hoot")])
    notes.update_metadata(3, {"n": 2})
    notes.upsert(3, None, None)
    assert bags.taken() == ["owls hoot"]
    assert notes.update_metadata(metadata={"text": "bees hum"}, where={"n": {"$gte": 1}}) == 2
    assert bags.taken() == ["bees hum"]
    for row in notes:
        np.testing.assert_array_equal(row.vector, bags.vector(row.metadata["text"]))


@pytest.mark.parametrize("count", [3, 400])  # in the tail, and in blocks
def test_given_vectors_stay_and_a_row_without_text_has_none(notes, bags, count):
    own = np.ones(64, np.float32)
    rows = [{"text": "given"}, {"n": 1}, *texts(*(f"row {n}" for n in range(2, count)))]
    notes.insert(range(count), {"default": [own] + [None] * (count - 1)}, rows)
    assert "given" not in bags.taken() and list(notes.missing("default")) == [1]
    notes.upsert(range(count), None, rows)
    assert bags.taken() == [] and (notes.get(0).vector == own).all()
    notes.update_metadata(range(2, count), unset=["text"])
    assert sorted(notes.missing("default")) == list(range(1, count))


def test_fields_and_prefixes(db, bags):
    model = pqdb.Model("bags", fields=["title", "a.tags"], query_prefix="q: ", document_prefix="d: ")
    rows = db.create_collection("rows", model=model)
    bags.taken()
    rows.insert(1, None, {"title": "Boot", "a": {"tags": ["red", "wet"]}, "text": "not this"})
    assert rows.search("boot").ids == [1] and bags.taken() == ["d: Boot\nred\nwet", "q: boot"]
    assert (rows.info().model, rows.info().dim) == ("bags", 64)
    db.create_collection("rows", model="bags", exist_ok=True)
    for other in ("other", pqdb.Model("bags", fields="title")):
        with pytest.raises(pqdb.AlreadyExists, match="the model"):
            db.create_collection("rows", model=other, exist_ok=True)


def test_the_model_runs_outside_the_write_lock_and_a_racing_write_is_seen(tmp_path, bags):
    def model(given):
        if given == ["new\nold"]:
            other = threading.Thread(target=rows.update_metadata, args=(1, {"body": "raced"}))
            other.start()
            other.join()
        return bags(given)

    with pqdb.open(tmp_path / "db", models={"m": model}, timeout=5) as db:
        rows = db.create_collection("rows", text=["title", "body"], model="m")
        rows.insert(1, None, {"body": "old"})
        rows.update_metadata(1, {"title": "new"})
        np.testing.assert_array_equal(rows.get(1).vector, bags.vector("new raced"))


def test_progress_in_batches_and_a_refused_write_embeds_nothing(notes, bags):
    calls = []
    notes.insert(range(300), None, texts(*map(str, range(300))), progress=lambda *call: calls.append(call))
    assert calls[:3] == [("embedding", done, 300) for done in (128, 256, 300)]
    bags.taken()
    with pytest.raises(pqdb.AlreadyExists):
        notes.insert([1, 999], None, texts("a", "b"))
    assert bags.taken() == []


@pytest.mark.parametrize(
    ("models", "message"),
    [({}, "models={'bags'"), ({"bags": Bags(salt="x")}, "has changed"), ({"bags": Bags(8)}, "8 dimensions")],
)
def test_rows_outlive_their_model(db, notes, bags, models, message):
    notes.insert([1, 2], None, texts("cats purr", "dogs bark"))
    with pqdb.open(db.path, models=models) as again:
        rows = again.create_collection("notes", model="bags", exist_ok=True)
        for call in (lambda: rows.search("cats"), lambda: rows.upsert(3, None, {"text": "new"})):
            with pytest.raises(pqdb.ModelError, match=message):
                call()
        rows.update_metadata(1, {"seen": True})
        assert len(rows) == 2 and rows.search(bags.vector("dogs"), 1).ids == [2]
        assert rows.search(text="cat").ids == rows.search("cat", text_weight=1).ids == [1]


@pytest.mark.parametrize("given", [[[1, 2]] * 2, [1], [[float("nan")]], "no", [[]]])
def test_a_function_that_gives_no_vectors_is_refused(tmp_path, given):
    with pqdb.open(tmp_path / "db", models={"m": lambda _: given}) as db:
        with pytest.raises(pqdb.ModelError, match="'m'"):
            db.create_collection("rows", model="m")
        assert db.collections() == []


def test_bad_options(db, notes, tmp_path):
    for options in ({"model": len}, {"model": "bags", "dim": 3}, {"model": "bags", "metric": "hamming"}):
        with pytest.raises(pqdb.InvalidInput):
            db.create_collection("rows", **options)
    for place in (tmp_path / "nowhere", tmp_path):
        with pytest.raises(pqdb.ModelError, match="folder"):
            db.create_collection("rows", model=place)
    with pytest.raises(pqdb.InvalidInput, match="no model"):
        db.create_collection("plain", 2).search("a question")
    with pytest.raises(pqdb.InvalidInput, match="empty"):
        notes.search(" ")


def test_changing_the_model(db, notes, tmp_path):
    notes.insert([1, 2, 3], None, [*texts("cats purr", "dogs bark"), {}])
    notes.add_space("next", pqdb.Space(model="other"))
    notes.insert(4, None, {"text": "owls hoot"})
    with pytest.raises(pqdb.InvalidInput, match="none in 'next'"):
        notes.rename_space("next", "default", replace=True)
    assert (notes.embed(space="next"), notes.embed()) == (2, 0)
    assert notes.search({"next": "dogs"}, 1).ids == [2]
    notes.rename_space("next", "default", replace=True)
    db.compact()
    db.backup(tmp_path / "copy")
    with pqdb.open(tmp_path / "copy", models={"other": Bags(32)}) as copy:
        assert copy["notes"].info().model == "other" and copy["notes"].search("owls", 1).ids == [4]
    assert pickle.loads(pickle.dumps(notes)).search("owls", 1).ids == [4]


def test_a_question_is_its_vector_and_its_words(notes, bags):
    notes.insert(range(3), None, texts("cats purr", "dogs bark at cats", "owls hoot"))
    questions = ["cats", "hoot hoot"]
    expected = [notes.search(bags.vector(each), text=each) for each in questions]
    assert [notes.search(each) for each in questions] == expected
    assert (
        notes.search_many(questions).ids
        == notes.search_many(np.array(questions)).ids
        == [e.ids for e in expected]
    )
    first = notes.search("cats", 1)
    assert first.ids + notes.search("cats", 2, after=first.cursor).ids == expected[0].ids


def test_a_question_within_a_range(notes):
    notes.insert(range(3), None, texts("cats purr", "cats", "owls hoot"))
    assert notes.within("cats", min_score=0.5).ids == [1, 0]


def test_a_misspelt_field_is_pointed_out(db):
    rows = db.create_collection("rows", model=pqdb.Model("bags", fields="titel"))
    rows.insert(1, None, {"title": "Boot"})
    with pytest.warns(pqdb.UnknownFieldWarning, match="none has text in 'titel'") as caught:
        assert rows.search("boot").ids == []
    assert caught[0].filename == __file__


def test_a_compressed_space_keeps_its_model(notes):
    notes.insert(range(2000), None, texts(*(f"a{n} b{n} c{n} d{n} e{n}" for n in range(2000))))
    notes.compress(4)
    notes.update_metadata(5, {"text": "cats purr"})
    assert notes.info().model == "bags" and notes.search("cats purr", 1, text_weight=0).ids == [5]


def test_rerank(notes):
    notes.insert(range(9), None, [{"text": "cats " + "z" * n, "n": n} for n in range(9)])
    asked = []

    def longest(question, given):
        asked.append((question, len(given)))
        return map(len, given)

    hits = notes.search("cats", 2, rerank=longest, where={"n": {"$lt": 8}}, fields=["n"])
    assert hits.ids == [7, 6] and hits.scores.tolist() == [12, 11] and hits.cursor is None
    assert hits[0].metadata == {"n": 7} and hits[0].parts == {"rerank": 12}
    assert hits[0].distance == pytest.approx(notes.search("cats", among=[7])[0].distance)
    assert notes.search_many(["cats", "z"], 1, rerank=longest).ids == [[8], [8]]
    notes.search(text="cats", k=1, rerank=longest, rerank_depth=3)
    assert asked == [("cats", 8), ("cats", 9), ("z", 9), ("cats", 3)]
    assert notes.search("cats", rerank=longest, among=[]).ids == []
    for options in ({"rerank": lambda *_: [1]}, {"rerank": 3}, {"rerank_depth": 3}):
        with pytest.raises(pqdb.InvalidInput, match="rerank"):
            notes.search("cats", **options)


def test_rerank_on_a_results_page(notes):
    notes.insert(range(9), None, [{"text": "cats " + "z" * n, "odd": n % 2} for n in range(9)])
    options = {"rerank": lambda _, given: map(len, given), "pinned": {3: 1}, "total": True, "facets": ["odd"]}
    first, second = (notes.search("cat", 3, offset=offset, **options) for offset in (0, 3))
    assert first.ids + second.ids == [8, 3, 7, 6, 5, 4]
    assert (first.total, first.facets) == (9, {"odd": {0: 5, 1: 4}})
    assert first[0].snippet("text").startswith("<mark>cats</mark>")


async def test_async(tmp_path, folder, bags):
    (folder / "a.txt").write_text("cats purr")
    async with pqdb.open_async(tmp_path / "db", models={"bags": bags}) as db:
        rows = await db.create_collection("rows", text="text", model="bags")
        assert (await rows.ingest(folder)).added == 1
        async with db.transaction() as tx:
            await tx["rows"].upsert(1, None, {"text": "dogs bark"})
            assert (await tx["rows"].search("dogs", 1)).ids == [1]
        assert (await rows.search("cats", 1, context=1))[0].context == "cats purr"
