"""Several vectors a row: writing them, reading them back, and searching one space at a time."""

import pickle
import threading

import numpy as np
import pandas
import polars
import pyarrow
import pytest

import pqdb
from pqdb.rows import bits, tail
from tests import oracle

SPACES = {"image": pqdb.Space(12, metric="l2"), "taste": pqdb.Space(6, metric="dot", keep="float16")}


def vectors_for(rng, name, count):
    return list(rng.normal(size=(count, SPACES[name].dim)).astype(np.float16).astype(np.float32))


def assert_agrees(items, model, rng):
    assert {record.id: record.vectors.keys() for record in items.scan()} == {
        id: own.keys() for id, own in model.items()
    }
    for name, space in SPACES.items():
        having = {id: own[name] for id, own in model.items() if name in own}
        assert set(items.missing(name)) == model.keys() - having.keys()
        assert items.info().spaces[name].count == len(having)
        assert all(
            np.array_equal(record.vectors[name], having[record.id]) for record in items.get(list(having))
        )
        (query,), even = vectors_for(rng, name, 1), [id for id in having if id % 2 == 0]
        for ids, options in ((list(having), {}), (even, {"among": range(0, 600, 2)})):
            expected = (
                np.sort(oracle.distances(space.metric, [having[id] for id in ids], query))[:7] if ids else []
            )
            for effort in ({"exact": True}, {"nprobe": 99, "candidates": 999}):
                np.testing.assert_allclose(
                    items.search({name: query}, 7, **options, **effort).distances, expected
                )


@pytest.mark.parametrize("seed", range(3))
def test_random_writes_agree_with_a_plain_model(
    monkeypatch,
    db,
    seed,
):
    monkeypatch.setattr(tail, "MOST_ROWS", 20)
    monkeypatch.setattr(bits, "PAGE_SLOTS", 24)
    items, model, rng = db.create_collection("items", spaces=SPACES, bits=4), {}, np.random.default_rng(seed)
    for step in range(70):
        ids, choice = rng.choice(600, rng.choice([1, 4, 60])).tolist(), rng.integers(6)
        if choice == 0:
            items.delete(ids)
            model = {id: own for id, own in model.items() if id not in ids}
        elif choice == 1:
            items.update_metadata([id for id in ids if id in model], {"step": step})
        else:
            ids = [id for id in ids if id in model] if choice == 2 else ids
            given = {
                name: [None if rng.random() < 0.2 else each for each in vectors_for(rng, name, len(ids))]
                for name in SPACES
                if rng.random() < 0.7
            }
            (items.update_vectors if choice == 2 else items.upsert)(ids, given)
            for row, id in enumerate(ids):
                own = model.get(id, {}) | {name: each[row] for name, each in given.items()}
                model[id] = {name: each for name, each in own.items() if each is not None}
        if step % 25 == 24:
            items.train()
        if step % 16 == 15:
            db.compact()
        if step % 5 == 0:
            assert_agrees(items, model, rng)
            assert db.verify() == []


@pytest.mark.parametrize("column", [pandas.Series, polars.Series, pyarrow.array])
def test_a_null_in_a_column_leaves_the_row_without_that_space(db, column):
    items = db.create_collection("items", spaces={"a": 2})
    items.insert([1, 2], {"a": column([None, [1.0, 2.0]])})
    assert list(items.missing("a")) == [1] and items.get(2).vector.tolist() == [1, 2]


def test_plain_arrays_mean_the_default_space_or_the_only_one(db):
    only = db.create_collection("only", spaces={"image": 2})
    only.insert(1, [1, 2])
    assert only.search([1, 2]).ids == [1] and only.info().dim == 2 and only.get(1).vector.tolist() == [1, 2]
    assert list(pickle.loads(pickle.dumps(only.get(1))).vectors) == ["image"]
    only.add_space("taste", 3)
    assert only.get(1).vector is None and only.info().dim is None and only.info().count == 1
    with pytest.raises(pqdb.InvalidInput, match="name one of 'image', 'taste'"):
        only.search([1, 2])
    only.rename_space("image", "default")
    assert only.search([1, 2]).ids == [1] and only.info().dim == 2


def test_a_space_takes_the_collections_options_as_defaults(db):
    items = db.create_collection(
        "items", spaces={"a": 4, "b": pqdb.Space(2, metric="dot")}, metric="l2", recall=0.9
    )
    items.add_space("c", pqdb.Space(3, keep="float16"))
    described = {
        name: (each.metric, each.keep, each.target_recall) for name, each in items.info().spaces.items()
    }
    assert described == {
        "a": ("l2", "float32", 0.9),
        "b": ("dot", "float32", 0.9),
        "c": ("l2", "float16", 0.9),
    }
    db.create_collection("items", spaces={"a": 4}, metric="l2", exist_ok=True)
    for spaces, message in (({"a": 5}, "dim=4 in 'a', not 5"), ({"z": 4}, "without the space 'z'")):
        with pytest.raises(pqdb.AlreadyExists, match=message):
            db.create_collection("items", spaces=spaces, exist_ok=True)


def test_calls_that_take_a_space(db):
    items, rng = db.create_collection("items", spaces=SPACES, bits=4), np.random.default_rng(0)
    taste = vectors_for(rng, "taste", 300)
    items.insert(range(400), {"image": vectors_for(rng, "image", 400), "taste": taste + [None] * 100})
    best = oracle.distances("dot", taste, taste[0]).argsort().tolist()
    best.remove(0)
    assert items.recommend(0, space="taste").ids == dict(items.neighbors(space="taste"))[0].ids == best[:10]
    assert len(items.within(taste[0], min_score=-1e9, space="taste")) == 300
    assert len(list(items.duplicates(max_distance=1e9, space="taste"))) == 300 * 299 // 2
    assert items.evaluate(space="taste").queries == 300
    with pytest.raises(pqdb.NotFound, match="the row 350 has no vector in 'taste'"):
        items.recommend(350, space="taste")
    items.drop_vectors(space="taste")
    items.tune(vectors_for(rng, "image", 20), recall=0.9, space="image")
    items.update_vectors(399, {"taste": 9 * taste[0]})
    items.update_metadata(0, {"seen": True})
    assert [(each.keep, each.trained) for each in items.info().spaces.values()] == [
        ("float32", False),
        ("codes", True),
    ]
    assert items.search({"taste": taste[0]}, 1).ids == [399]
    before = list(items.scan())
    db.compact()
    assert list(items.scan()) == before


def test_swapping_the_model_of_a_live_collection_loses_no_write(db):
    items, is_swapped = db.create_collection("items", 2, metric="l2"), threading.Event()
    items.insert(range(500), [[id, 0] for id in range(500)])

    def keep_writing():
        while not is_swapped.is_set():
            with db.transaction():
                id, dim = len(items), items.info().dim
                items.insert(id, [id] + [0] * (dim - 1))

    def embed_missing():
        ids = list(items.missing("next"))
        items.update_vectors(ids, {"next": [[id, 0, 0] for id in ids]})

    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        items.add_space("next", 3)
        with pytest.raises(pqdb.InvalidInput, match="have a vector in 'default' but none in 'next'"):
            items.rename_space("next", "default", replace=True)
        embed_missing()
        with db.transaction():
            embed_missing()
            items.rename_space("next", "default", replace=True)
    finally:
        is_swapped.set()
        writer.join()
    assert [record.vector.tolist() for record in items.get(range(len(items)))] == [
        [id, 0, 0] for id in range(len(items))
    ]
    assert list(items.info().spaces) == ["default"]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda c: c.insert(2, {"c": [1, 2]}), pqdb.InvalidInput, "there is no space 'c'"),
        (lambda c: c.insert(2, [1, 2]), pqdb.InvalidInput, "several spaces"),
        (lambda c: c.insert([2, 3], {"a": [None, [1, np.nan]]}), pqdb.InvalidInput, r"vectors\['a'\], row 1"),
        (lambda c: c.insert([2, 3], {"a": [[1, 2]]}), pqdb.InvalidInput, "each of 2 ids"),
        (lambda c: c.update_vectors([1, 2], {"a": np.ones((2, 2))}), pqdb.NotFound, "ids, row 1"),
        (lambda c: c.search({"c": [1, 2]}), pqdb.InvalidInput, "the collection has 'a', 'b'"),
        (lambda c: c.missing("c"), pqdb.InvalidInput, "no space 'c'"),
        (lambda c: c.train(space="c"), pqdb.InvalidInput, "no space 'c'"),
        (lambda c: c.add_space("a", 2), pqdb.AlreadyExists, "already"),
        (lambda c: c.add_space("", 2), pqdb.InvalidInput, "a space's name"),
        (lambda c: c.add_space("c", 0), pqdb.InvalidInput, "dim"),
        (lambda c: c.drop_space(None), pqdb.InvalidInput, "a space's name"),
        (lambda c: c.rename_space("a", "b"), pqdb.AlreadyExists, "replace=True"),
        (lambda c: pqdb.Space(2, metric="manhattan"), pqdb.InvalidInput, "metric"),
        (lambda c: c.configure(metadata=[1]), pqdb.InvalidInput, "metadata"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(db, call, error, message):
    items = db.create_collection("items", spaces={"a": 2, "b": 3}, metadata={"model": "first"})
    items.insert(1, {"a": [1, 2], "b": [1, 2, 3]})
    before = list(items.scan())
    with pytest.raises(error, match=message):
        call(items)
    assert list(items.scan()) == before and items.metadata == {"model": "first"}
