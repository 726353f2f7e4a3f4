"""Cursors: across writes and processes, and when they are garbled, foreign or forged."""

import base64
import datetime as dt
import pickle
import re
import subprocess
import sys
import uuid
import zlib
from collections import Counter

import msgpack
import numpy as np
import pytest

import pqdb
from pqdb.query import cursor, pipeline
from tests import oracle
from tests.ranking.reference import NOW

VECTORS, QUERIES = np.split(oracle.clustered(3004, 12), [3000])
POPULAR = [{"field": "views", "log": True, "weight": 0.05}]
IDS = [
    n if n % 2 else str(uuid.UUID(int=n * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128)) for n in range(3000)
]


def filled(db, count=3000):
    rows = db.create_collection("rows", 12, text="title")
    about = [
        {"views": n % 50, "brand": n % 60, "title": "red " * (1 + n % 3) + "hat " * (n % 7)}
        for n in range(count)
    ]
    rows.insert(IDS[:count], VECTORS[:count], about)
    return rows


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"boost": POPULAR},
        {"boost": POPULAR, "group_by": "brand", "per_group": 2, "fields": ["brand"]},
        {"text": "red hat", "diversity": 0.3},
    ],
)
def test_ten_pages_repeat_no_row_whatever_is_written(db, options):
    rows, rng, given, brands, after = filled(db), np.random.default_rng(0), [], Counter(), None
    rows.train()
    for page in range(10):
        hits = rows.search(QUERIES[0], 10, after=after, **options)
        assert len(hits) == 10 and re.fullmatch(r"[\w-]+", hits.cursor, re.ASCII)
        assert page == 0 or "text" in options or f"new {page - 1}" in hits.ids
        given, after = given + hits.ids, hits.cursor
        brands.update(hit.metadata["brand"] for hit in hits)
        # Rows already given fall far down, are deleted and come back, and a better one arrives.
        rows.update_metadata(hits.ids[:3], {"views": 0})
        rows.update_vectors(hits.ids[3], QUERIES[0] + rng.normal(size=12) * 2)
        record = rows.get(hits.ids[4])
        rows.delete([record.id, IDS[page]])
        rows.insert(record.id, QUERIES[0], record.metadata)
        rows.insert(
            f"new {page}", QUERIES[0], {"views": 99, "brand": 100 + page, "title": "red red hat hat hat"}
        )
        if page == 4:
            db.compact()
            rows.train()
    assert len(set(given)) == 100 and max(brands.values()) <= options.get("per_group", 100)


@pytest.mark.parametrize(
    "options", [{}, {"text": "red"}, {"boost": POPULAR}, {"where": {"views": {"$gte": 0}}}]
)
@pytest.mark.parametrize("query", [QUERIES[0], None])
def test_pages_end_with_the_last_row(db, scorer, query, options):
    rows, options = filled(db, 12), options | ({"text": "red"} if query is None else {})
    first = rows.search(query, 6, **options)
    second = rows.search(query, 6, after=first.cursor, **options)
    assert first.ids + second.ids == rows.search(query, 12, **options).ids
    assert second.cursor is rows.search(query, 12, **options).cursor is None
    assert rows.search(query, 3, after=first[:3].cursor, **options).ids == first.ids[3:]


@pytest.mark.parametrize("options", [{}, {"text": "red hat"}, {"group_by": "brand", "per_group": 9}], ids=str)
def test_many_pages_take_few_searches_and_give_what_their_cursors_alone_would(db, monkeypatch, options):
    rows, searches, search = filled(db, 1000), [], pipeline.search
    whole = rows.search(QUERIES[0], 1000, **options)
    monkeypatch.setattr(pipeline, "search", lambda *given: searches.append(1) or search(*given))
    pages = [rows.search(QUERIES[0], 3, **options)]
    while pages[-1].cursor:
        pages.append(rows.search(QUERIES[0], 3 + len(pages) % 4, after=pages[-1].cursor, **options))
    assert [id for page in pages for id in page.ids] == whole.ids and len(searches) < 15 < 100 < len(pages)
    for number in (1, 50, 50, 49):  # out of turn
        again = rows.search(QUERIES[0], len(pages[number]), after=pages[number - 1].cursor, **options)
        assert again.ids == pages[number].ids and again.scores == pytest.approx(pages[number].scores)
    following = rows.search(QUERIES[0], 3, after=pages[49].cursor, **options)
    rows.delete(pages[50].ids[3])
    assert rows.search(QUERIES[0], 1, after=following.cursor, **options).ids == pages[50].ids[4:5]


def test_a_row_that_a_page_missed_comes_later(db):
    rows = filled(db)
    rows.train()
    first = rows.search(QUERIES[1], 200, nprobe=1)
    missed = set(rows.search(QUERIES[1], 200, exact=True).ids) - set(first.ids)
    assert missed and missed <= set(rows.search(QUERIES[1], 200, after=first.cursor, exact=True).ids)


def test_a_cursor_works_in_another_process(db, tmp_path):
    rows, among = filled(db, 200), {*IDS[:100]}
    first = rows.search(np.ones(12), among=among, boost=POPULAR)
    program = (
        "import pqdb, sys; rows = pqdb.open(sys.argv[1], readonly=True)['rows']\n"
        f"print(rows.search([1] * 12, among={among!r}, boost={POPULAR!r}, after=sys.argv[2]).ids)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", program, tmp_path / "test.pqdb", first.cursor], text=True
    )
    assert printed.strip() == str(rows.search(np.ones(12), 20, among=among, boost=POPULAR).ids[10:])


def test_what_may_change_between_pages(db):
    rows, query = filled(db, 100), QUERIES[0].copy()
    rows.update_metadata(IDS[0], {"added": NOW})

    def fresh(now):
        return [{"field": "added", "near": now, "half": dt.timedelta(days=1)}]

    hits, plain = rows.search(query, boost=fresh(NOW)), rows.search(query)
    query[:] = 1  # the caller's own array
    later = {"boost": fresh(NOW + dt.timedelta(seconds=5)), "exclude": [IDS[0]], "fields": [], "recall": 0.9}
    assert (
        len(rows.search(QUERIES[0] * 1.001, 3, after=pickle.loads(pickle.dumps(hits)).cursor, **later)) == 3
    )
    assert len(rows.search(QUERIES[0].tolist(), after=plain.cursor)) == 10
    liked = rows.recommend(IDS[:2], strategy="spread")
    rows.update_vectors(IDS[0], QUERIES[3])
    assert not set(rows.recommend(IDS[:2], strategy="spread", after=liked.cursor).ids) & set(liked.ids)


def test_a_cursor_from_another_search_is_refused(db):
    rows, other = filled(db, 100), db.create_collection("other", 12)
    after = rows.search(QUERIES[0]).cursor
    changes = (
        {"where": {"views": 1}},
        {"boost": POPULAR},
        {"text": "red"},
        {"group_by": "brand"},
        {"among": [1]},
    )
    for call in [
        lambda: rows.search(QUERIES[1], after=after),
        lambda: other.search(QUERIES[0], after=after),
        lambda: rows.recommend(QUERIES[:1], after=after),
        lambda: rows.recommend([1], after=rows.recommend([3]).cursor),
        *(lambda change=change: rows.search(QUERIES[0], after=after, **change) for change in changes),
    ]:
        with pytest.raises(pqdb.InvalidInput, match="another search"):
            call()
    with pytest.raises(pqdb.InvalidInput, match="belongs to one query"):
        rows.search_many(QUERIES, after=after)


def test_a_garbled_or_forged_cursor_is_refused(db):
    rows = filled(db, 100)
    good = rows.search(QUERIES[0], 3, group_by="brand").cursor
    unpacker = msgpack.Unpacker()
    unpacker.feed(zlib.decompressobj(-15).decompress(base64.urlsafe_b64decode(good + "==")[12:]))
    (digest, sketch), (ids, _) = unpacker

    def forged(plain):
        if type(plain) is not list:
            return cursor._appended("", plain or msgpack.packb(None), 0)
        return cursor._appended("", msgpack.packb(plain[:2]) + msgpack.packb(plain[2:]), len(plain[2]))

    bad = ["", "é", good + "A", good + "\n", good + "=", *(good[:end] for end in range(len(good)))]
    bad += [good[:at] + "AB"[good[at] == "A"] + good[at + 1 :] for at in range(len(good))]
    bad += map(
        forged,
        [
            pickle.dumps(ids),
            b"\x91" * 5000,
            bytes(50_000_000),
            b"\xdd\xff\xff\xff\xff",
            b"\x81\x90\x01",
            None,
        ],
    )
    bad += [forged([digest, sketch, each, {}]) for each in ([1.5], [True], [""], [2**63], [[1]], {"a": 1})]
    bad += [forged([digest, sketch, ids, each]) for each in ({b"": 1}, {"a": 1}, {b"a": "1"}, [])]
    bad += [forged([digest, ["a"] * 4, ids, {}]), forged([digest, [float("nan")] * 4, ids, {}])]
    for after in [*bad, b"bytes", 7, "A" * (cursor.MOST_CHARACTERS + 1)]:
        with pytest.raises(pqdb.InvalidInput, match="cursor"):
            rows.search(QUERIES[0], group_by="brand", after=after)
    odd = forged([digest, sketch, ["x" * 5000, -(2**63)], {b"\0": 5, b"\xff" * 999: 2**63, b"\3": -1}])
    assert len(rows.search(QUERIES[0], group_by="brand", after=odd)) == 10


def test_a_cursor_past_the_limit_says_so(db, monkeypatch):
    monkeypatch.setattr(cursor, "MOST_CHARACTERS", 500)
    hits = filled(db, 100).search(QUERIES[0], 90)
    with pytest.raises(pqdb.InvalidInput, match="90 rows so far are too many"):
        _ = hits.cursor
