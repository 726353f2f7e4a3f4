"""Prefixes, typos, spans and snippets."""

import html
import pickle
import re
import unicodedata

import numpy as np
import pytest

import pqdb
from pqdb.indexes.text.tokens import terms_of
from tests.page.reference import edit_distance, with_typo


def holding(db, texts, **options):
    rows = db.create_collection(f"c{len(db.collections())}", text="text", **options)
    rows.insert(range(len(texts)), None, [{"text": text} for text in texts])
    return rows


def found(rows, text, **options):
    return sorted(rows.search(text=text, k=100_000, **options).ids)


def test_typos_are_those_of_a_plain_edit_distance(db):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abeжд"), rng.integers(2, 11))) for _ in range(60)]
    words += [str(with_typo(rng, with_typo(rng, word) + "a")) for word in words * 4]
    rows = holding(db, words, language=None)
    for typed in words[:80]:
        most = (len(typed) >= 4) + (len(typed) >= 8)
        expected = [id for id, word in enumerate(words) if edit_distance(typed, word) <= most]
        assert found(rows, typed, typos=True) == expected
    edit_distance.cache_clear()


@pytest.mark.parametrize(
    ("text", "query", "options"),
    [
        ("Sneakers", "sneak", {"prefix": True}),
        ("running", "runni", {"prefix": True}),
        ("Crème brûlée", "brul", {"prefix": True}),
        ("T-shirt", "tshi", {"prefix": True}),
        ("tshirt", "t-shi", {"prefix": True, "match": "all"}),
        ("XR-500", "xr-5", {"prefix": True, "match": "all"}),
        ("a forest", "boots for", {"prefix": True}),
        ("КНИГАМИ", "кни", {"prefix": True}),
        ("東京都", "東", {"prefix": True}),
        ("Sneakers", "snekers", {"typos": True}),
        ("Café", "acfe", {"typos": True}),
        ("water-proof", "waterprof", {"typos": True}),
    ],
)
def test_an_unfinished_or_misspelt_word_finds_its_row(db, text, query, options):
    hits = holding(db, ["other", text]).search(text=query, **options)
    assert hits.ids == [1] and hits[0].spans("text")


def test_numbers_codes_and_short_words_stay_exact(db):
    rows = holding(db, ["12345", "a3f9e", "cat", "cone", "mp3s"])
    for query in ("12346", "a3f9f", "cot", "ERR_CONN_4012", "mpas"):
        assert found(rows, query, typos=True) == []
    assert found(rows, "ca dog", prefix=True) == []


def test_a_near_word_scores_less_than_the_word_itself(db):
    rows = holding(db, ["boot"] * 20 + ["boat", "bootleg", "other"])
    plain, near = rows.search(text="boot", k=30), rows.search(text="boot", k=30, prefix=True, typos=True)
    assert near[:20] == plain and near.ids[20:] == [20, 21] and near.scores[20] < near.scores[19]
    assert rows.search(text="botleg", typos=True).scores[0] < rows.search(text="bootleg").scores[0]


def test_a_deleted_word_leaves_the_dictionary_though_its_stem_stays(tmp_path):
    with pqdb.open(tmp_path / "db") as db:
        holding(db, ["running", "runs", *["filler"] * 300])
    with pqdb.open(tmp_path / "db") as db:
        rows = db["c0"]
        assert found(rows, "runn", prefix=True) == found(rows, "runnign", typos=True) == [0]
        rows.delete(0)
        assert found(rows, "runn", prefix=True) == found(rows, "runnign", typos=True) == []
        db.backup(tmp_path / "copy")
    with pqdb.open(tmp_path / "copy") as db:
        assert found(db["c0"], "ru", prefix=True) == [1] and found(db["c0"], "runn", prefix=True) == []
        assert db.verify() == []


def test_a_prefix_of_one_letter_finds_every_word_that_it_starts(db):
    rows = holding(db, [f"{'st'[id % 2]}{id}x" for id in range(6000)])
    assert rows.search(text="s", prefix=True, total=True).total == 3000


def test_only_so_many_words_of_a_query_may_have_typos(db):
    rows, others = holding(db, ["boot"]), [f"zzz{a}{b}" for a in "abcdefgh" for b in "abcd"]
    assert found(rows, " ".join([*others[1:] * 50, "boat"]), typos=True) == [0]
    assert found(rows, " ".join([*others, "boat"]), typos=True) == []
    assert found(rows, " ".join([*others, "boot"]), typos=True) == [0]


@pytest.mark.parametrize(
    ("text", "query", "marked"),
    [
        ("She RUNS; running is fun", "run", ["RUNS", "running"]),
        (
            "the \ufb01nal \uff21\uff22\uff23 Straße",
            "final abc strasse",
            ["\ufb01nal", "\uff21\uff22\uff23", "Straße"],
        ),
        ("🎉 Cafe\u0301 au lait", "cafe", ["Cafe\u0301"]),
        ("a hy\xadphen\u200d, İstanbul", "hyphen istanbul", ["hy\xadphen\u200d", "İstanbul"]),
        ("我住在東京都内", "東京都", ["東京都"]),
        ("ﾃｽﾄ ｶﾞｲﾄﾞ です", "ガイド", ["ｶﾞｲﾄﾞ"]),
        ("\u1109\u1165\u110b\u116e\u11af\u110b\u1166", "서울", ["\u1109\u1165\u110b\u116e\u11af"]),
        ("\ufdfa word مرحبـــا", "word مرحبا", ["word", "مرحبـــا"]),
        ("on Wi\u2011Fi, O\u2019Neill", "wifi oneill", ["Wi\u2011Fi", "O\u2019Neill"]),
        ("getHTTPResponse() of 750 ml", "response 750ml", ["Response", "750 ml"]),
        ("the cat", "the cat", ["cat"]),
    ],
)
def test_spans_count_in_the_stored_text(db, text, query, marked):
    (hit,) = holding(db, [text]).search(text=query)
    assert [text[start:stop] for start, stop in hit.spans("text")] == marked


def test_a_snippet_is_the_best_passage_and_only_text(db):
    text = "boots " + "filler " * 50 + "<script>alert('&')</script> red \"boots\" " + "more " * 50
    (hit,) = pickle.loads(pickle.dumps(holding(db, [text]).search(text="red boots", fields=[])))
    snippet = hit.snippet("text", width=90)
    assert "&lt;/script&gt; <mark>red</mark> &quot;<mark>boots</mark>&quot;" in snippet
    assert snippet.startswith(("…filler", "…&lt;")) and snippet.endswith(" more…")
    for width in range(1, 700, 7):
        plain = re.sub("</?mark>", "", hit.snippet("text", width))
        assert "<mark>" in hit.snippet("text", width) and not set(plain) & set("<>\"'")
        assert html.unescape(plain).strip("…") in text and len(html.unescape(plain).strip("…")) <= width


def test_snippets_of_other_fields_and_searches(db):
    rows = db.create_collection("rows", dim=2, text=["title", "tags"])
    rows.insert([1], [[1, 0]], [{"title": "A & B boots", "tags": ["red", 3, "boot"], "price": 4}])
    hit = rows.search_many(None, text_each=["none", "boot"])[1][0]
    assert hit.snippet("tags") == "red, <mark>boot</mark>"
    assert (hit.snippet("price"), hit.snippet("absent"), hit.spans("absent")) == ("", "", [])
    assert rows.search([1, 0])[0].snippet("title", 7) == "A &amp; B…"
    for call in (lambda: hit.spans("tags"), lambda: hit.spans(3), lambda: hit.snippet("title", 0)):
        with pytest.raises(pqdb.InvalidInput):
            call()


def test_letters_that_fold_to_spaces_are_words_like_any_other(db):
    folding = [chr(code) for code in range(0x80, 0x10000) if " " in unicodedata.normalize("NFKC", chr(code))]
    rows = holding(db, [f"left{each}right {each}" for each in folding])
    for number, each in enumerate(folding):
        assert number in found(rows, f"left{each}right", match="all", prefix=True, typos=True)


def test_each_spelling_has_one_term_even_with_spaces_in_it():
    terms, _ = terms_of([b"a b c d", b"", b"e"], None)
    assert len(set(terms.tolist())) == 3 and terms[2] == terms_of([b"e"], None)[0][0]
